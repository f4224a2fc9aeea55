"""Hooks in the beat process: list the entries and stamp the messages that beat sends."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from celery import signals

from cronwatch.adapter import DispatchContext, Entry, EntrySnapshot, Link
from cronwatch_celery import beat_entries
from cronwatch_celery.beat_entries import BeatEntry
from cronwatch_celery.entries import EntryConverter, get_aliases
from cronwatch_celery.entry_problems import EntryProblemReporter
from cronwatch_celery.signals import connect_signal
from cronwatch_celery.timings import build_timing, find_dispatched_slot


class BeatHooks:
    def __init__(self, app: Any, link: Link, complete_listing: bool | None) -> None:
        self._app = app
        self._link = link
        self._converter = EntryConverter(app, link)
        self._problems = EntryProblemReporter(app, link)
        self._complete_listing = complete_listing
        # None until beat starts in this process.
        self._read_entries: Callable[[], Iterable[BeatEntry]] | None = None
        self._is_listing_complete = False
        self._schedule_copy: dict[str, Any] = {}
        # The entry object that was last sent, its `last_run_at`, and its slot.
        self._last_dispatch: tuple[object, float | None, float] = (None, None, 0.0)
        self._poller = link.register_scheduler(list_entries=self._list_entries)
        connect_signal(link, signals.beat_init, self._on_beat_init)

    def list_configured_entries(self) -> list[Entry]:
        converter = EntryConverter(self._app, self._link)
        return converter.convert_entries(beat_entries.read_configured_entries(self._app))

    def _list_entries(self) -> EntrySnapshot:
        if self._read_entries is None:
            self._app.finalize()  # many apps add their entries in `on_after_finalize`
            is_complete = beat_entries.is_builtin_scheduler(self._app.conf.beat_scheduler)
            is_complete = is_complete and self._complete_listing is not False
            return EntrySnapshot(self.list_configured_entries(), is_complete)
        entries = list(filter(self._converter.is_watched, self._read_entries()))
        self._problems.report_problems(entries)
        return EntrySnapshot(self._converter.convert_entries(entries), self._is_listing_complete)

    def _on_beat_init(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        scheduler, link, problems = sender.scheduler, self._link, self._problems
        is_complete = True
        if beat_entries.inherits_from_package(scheduler, "django_celery_beat"):
            problems.expect_entries(beat_entries.read_entries_to_store(self._app))
            self._read_entries = lambda: beat_entries.read_database_entries(scheduler)
            link.patch_method(scheduler, "all_as_schedule", self._wrap_reload)
        elif beat_entries.inherits_from_package(scheduler, "redbeat"):
            problems.expect_entries(beat_entries.read_entries_to_store(self._app))
            record_loss = problems.record_loss
            self._read_entries = lambda: beat_entries.read_redbeat_entries(scheduler, record_loss)
            beat_entries.observe_redbeat_losses(scheduler, link, record_loss)
            self._converter.has_dst_delay = True
        else:
            is_complete = beat_entries.has_builtin_listing(scheduler)
            self._schedule_copy = dict(scheduler.schedule)
            self._read_entries = lambda: map(beat_entries.parse_entry, self._schedule_copy.values())

            def wrap_tick(tick: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
                delay = tick(*args, **kwargs)
                self._copy_schedule(scheduler)
                return delay

            link.patch_method(scheduler, "tick", wrap_tick)
        override = self._complete_listing
        self._is_listing_complete = is_complete if override is None else override
        link.patch_method(scheduler, "apply_async", self._wrap_apply_async)
        link.patch_method(scheduler, "close", self._wrap_close)
        self._poller.started()

    def _copy_schedule(self, scheduler: Any) -> None:
        """Runs on beat's thread, because the schedule file is not thread-safe."""
        with self._link.report_errors():
            previous_copy, self._schedule_copy = self._schedule_copy, dict(scheduler.schedule)
            if previous_copy.keys() != self._schedule_copy.keys():
                self._poller.changed()

    def _wrap_reload(self, reload: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """django-celery-beat disables invalid rows while it reloads its schedule."""
        schedule = reload(*args, **kwargs)
        self._poller.changed()
        return schedule

    def _wrap_close(self, close: Callable[[], Any]) -> Any:
        try:
            return close()  # first, so that saving the schedule never waits for the store
        finally:
            self._poller.stopped()

    def _wrap_apply_async(
        self, apply_async: Callable[..., Any], entry: Any, *args: Any, **kwargs: Any
    ) -> Any:
        dispatch = None
        with self._link.report_errors():
            dispatch = self._prepare_dispatch(entry)
        with dispatch or nullcontext():
            return apply_async(entry, *args, **kwargs)

    def _prepare_dispatch(self, raw_entry: Any) -> DispatchContext | None:
        converter, now, entry = (
            self._converter,
            self._link.now(),
            beat_entries.parse_entry(raw_entry),
        )
        if not converter.is_watched(entry):
            return None
        name = converter.resolve_job_name(entry)
        if name is None and self._read_entries is not None:  # dispatched before its first listing
            entries_by_name = {other.name: other for other in (*self._read_entries(), entry)}
            converter.convert_entries(entries_by_name.values())
            name = converter.resolve_job_name(entry)
        if name is None:
            return None
        converter.last_dispatch_times[entry.name] = now
        self._poller.fired(name)
        # A scheduler may send one entry several times for a slot, such as once for each tenant.
        last_entry, last_run_at, due = self._last_dispatch
        if raw_entry is not last_entry or entry.last_run_at != last_run_at:
            due = find_dispatched_slot(entry.schedule, entry.last_run_at, now)
            self._last_dispatch = (raw_entry, entry.last_run_at, due)
        get_timing = None if entry.one_off else lambda: build_timing(entry.schedule, None)
        return self._link.dispatch_slot(
            name, get_aliases(entry), due, get_timing, entry.task, one_off=entry.one_off
        )
