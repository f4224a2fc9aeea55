"""Converts each `BeatEntry` to the adapter kit's `Entry`, and assigns job names."""

from collections.abc import Iterable
from typing import Any

from cronwatch.adapter import Entry, Link, NameCandidate, OneOffNamer
from cronwatch_celery.beat_entries import BeatEntry
from cronwatch_celery.compat import bind_schedule
from cronwatch_celery.timings import ScheduleEvaluator, build_timing, format_schedule, get_period

_CLEANUP_TASK = "celery.backend_cleanup"


class EntryConverter:
    def __init__(self, app: Any, link: Link) -> None:
        self._app = app
        self._link = link
        self._namer = link.create_namer()
        self._one_off_namer = OneOffNamer()
        # By entry name. A scheduler may write `last_run_at` to its database minutes later.
        self.last_dispatch_times: dict[str, float] = {}
        self.has_dst_delay = False

    def is_watched(self, entry: BeatEntry) -> bool:
        """Celery adds its cleanup entry even without a result backend, so that one is opt-in."""
        if entry.task != _CLEANUP_TASK:
            return True
        return entry.name in self._app.conf.beat_schedule or entry.name in self._link.options.jobs

    def resolve_job_name(self, entry: BeatEntry) -> str | None:
        """Return None for a recurring entry that `convert_entries` has not yet named."""
        if entry.one_off:
            self._one_off_namer.register_id(entry.task, _get_explicit_name(entry) or "0")
            return self._one_off_namer.get_name(entry.task)
        return self._namer.get_name(entry.name)

    def convert_entries(self, beat_entries: Iterable[BeatEntry]) -> list[Entry]:
        watched_entries = [
            entry._replace(schedule=bind_schedule(entry.schedule, self._app))
            for entry in beat_entries
            if self.is_watched(entry)
        ]
        self.last_dispatch_times = {
            entry.name: dispatched_at
            for entry in watched_entries
            if (dispatched_at := self.last_dispatch_times.get(entry.name))
        }
        names = self._namer.assign_names(
            _build_name_candidate(entry) for entry in watched_entries if not entry.one_off
        )
        for entry in watched_entries:  # a one-off's job name depends on all one-offs of its task
            self.resolve_job_name(entry)
        return [
            self._convert_entry(entry, names.get(entry.name))
            for entry in watched_entries
            if not self._has_ended(entry)
        ]

    def _has_ended(self, entry: BeatEntry) -> bool:
        if entry.end is not None and entry.end < self._link.now():
            return True
        return entry.one_off and (not entry.enabled or entry.name in self.last_dispatch_times)

    def _convert_entry(self, beat_entry: BeatEntry, name: str | None) -> Entry:
        schedule, start = beat_entry.schedule, beat_entry.start
        entry = Entry(
            name or self._one_off_namer.get_name(beat_entry.task),
            None,
            paused=not beat_entry.enabled,
            aliases=get_aliases(beat_entry),
            task=beat_entry.task,
        )
        try:
            if isinstance(schedule, Exception):
                raise schedule
            if beat_entry.one_off:
                return entry._replace(next_at=_get_one_off_time(beat_entry))
            dispatched_at = self.last_dispatch_times.get(beat_entry.name, 0)
            last_run_at = max(beat_entry.last_run_at or 0, dispatched_at) or None
            timing = build_timing(schedule, last_run_at, has_dst_delay=self.has_dst_delay)
        except Exception as error:
            return entry._replace(timing=f"its schedule cannot be read ({type(error).__name__})")
        period = get_period(schedule)
        # A `last_run_at` in the future is a fault, and must not look like a postponement.
        now = self._link.runs.now()
        next_at = min(last_run_at, now) + period if period and last_run_at else None
        if period and start:
            next_at = max(next_at or 0, start)
        timing = timing._replace(start=start, end=beat_entry.end, jitter=beat_entry.countdown)
        return entry._replace(timing=timing, next_at=next_at, description=beat_entry.description)


def get_aliases(entry: BeatEntry) -> tuple[str, ...]:
    return (entry.task, _get_explicit_name(entry) or entry.task)


def _get_one_off_time(entry: BeatEntry) -> float | None:
    if clocked_time := getattr(entry.schedule, "clocked_time", None):
        return max(float(clocked_time.timestamp()), entry.start or 0)
    if entry.start is not None and get_period(entry.schedule):
        return entry.start
    previous = max(entry.last_run_at or 0, (entry.start or 0) - 0.001)
    return ScheduleEvaluator(entry.schedule).get_next_time(previous)


def _get_explicit_name(entry: BeatEntry) -> str | None:
    """Without `name=`, `add_periodic_task` uses the signature's repr, which includes arguments."""
    name = str(entry.name)
    is_canvas = entry.task.startswith("celery.") and name.endswith(")")
    return None if is_canvas or name.startswith(f"{entry.task}(") or not name.strip() else name


def _build_name_candidate(entry: BeatEntry) -> NameCandidate:
    if name := _get_explicit_name(entry):
        return NameCandidate(entry.name, name, entry.task)
    detail = format_schedule(entry.schedule)
    return NameCandidate(entry.name, entry.task, detail, entry.name, arguments=entry.name)
