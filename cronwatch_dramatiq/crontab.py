"""Hooks for dramatiq-crontab, which sends messages from its own APScheduler instance."""

from contextlib import suppress
from datetime import datetime
from typing import Any

# dramatiq-crontab has already imported these modules, so no import runs on the polling thread.
lazy import apscheduler
lazy from apscheduler import events
lazy from apscheduler.jobstores.base import JobLookupError

from cronwatch.adapter import (
    Attempt,
    Entry,
    EntrySnapshot,
    Interval,
    Link,
    NameCandidate,
    Timing,
    get_zone_name,
    parse_cron_candidate,
)

_CRON_FIELDS = ("minute", "hour", "day", "month", "day_of_week")


class CrontabHooks:
    def __init__(self, link: Link, broker: Any, package: Any) -> None:
        self._link = link
        self._broker = broker
        self._scheduler = package.scheduler
        self._namer = link.create_namer()
        # Set when the scheduler starts, after which `job.func` no longer identifies the actor.
        self._actor_jobs: list[tuple[Any, str]] | None = None
        self._poller = link.register_scheduler("dramatiq-crontab", list_entries=self._take_snapshot)
        self._scheduler.add_listener(self._on_event)
        link.on_detach(lambda: self._scheduler.remove_listener(self._on_event))

    def list_entries(self) -> list[Entry]:
        jobs = self._find_actor_jobs() if self._actor_jobs is None else self._actor_jobs
        names = self._namer.assign_names(
            NameCandidate(job.id, actor_name, _format_trigger(job.trigger))
            for job, actor_name in jobs
        )
        return [
            Entry(
                names[job.id],
                _build_timing(job.trigger),
                _get_next_run_time(job),
                aliases=(actor_name,),
                task=actor_name,
            )
            for job, actor_name in jobs
        ]

    def _take_snapshot(self) -> EntrySnapshot | None:
        entries = self.list_entries()
        return EntrySnapshot(entries) if entries or self._poller.is_live else None

    def _find_actor_jobs(self) -> list[tuple[Any, str]]:
        """Return (job, actor name) pairs, without dramatiq-crontab's heartbeat and lock jobs."""
        return [
            (job, actor.actor_name)
            for job in self._scheduler.get_jobs()
            if (actor := getattr(job.func, "__self__", None)) is not None
            and getattr(actor, "broker", None) is self._broker
            and not actor.fn.__module__.startswith("dramatiq_crontab.")
        ]

    def _on_event(self, event: Any) -> None:
        with self._link.report_errors():
            match event.code:
                case events.EVENT_SCHEDULER_STARTED:
                    self._on_scheduler_started()
                case events.EVENT_SCHEDULER_SHUTDOWN:
                    self._poller.stopped()
                case events.EVENT_JOB_SUBMITTED:
                    self._poller.fired(self._namer.get_name(event.job_id) or "")
                case events.EVENT_JOB_MISSED:
                    self._record_misfire(event)

    def _on_scheduler_started(self) -> None:
        self._actor_jobs = self._find_actor_jobs()
        for (job, _), entry in zip(self._actor_jobs, self.list_entries(), strict=True):
            self._wrap_job_function(job, entry)
        self._poller.started()

    def _record_misfire(self, event: Any) -> None:
        name = self._namer.get_name(event.job_id)
        if name and self._link.is_watched(name):
            attempt = Attempt(name, event.scheduled_run_time.timestamp())
            self._link.runs.end_run(attempt, "returned", "the scheduler dropped it as a misfire")

    def _wrap_job_function(self, job: Any, entry: Entry) -> None:
        """Until detach, the message that `job` sends is stamped with `entry` and its slot."""
        link, send, trigger = self._link, job.func, job.trigger

        def send_with_stamp() -> Any:
            now = link.now()  # within 1 s of the slot, or the job would have misfired
            due = now // 60 * 60 if _is_cron_trigger(trigger) else now
            name = self._namer.get_name(job.id) or entry.name  # a listing can change it
            with link.dispatch_slot(name, entry.aliases, due, lambda: _build_timing(trigger)):
                return send()

        def restore_function() -> None:
            with suppress(JobLookupError):  # a scheduler removes its jobs at shutdown
                job.modify(func=send)

        job.modify(func=send_with_stamp)
        link.on_detach(restore_function)


def _is_cron_trigger(trigger: Any) -> bool:
    return hasattr(trigger, "fields")


def _get_next_run_time(job: Any) -> float | None:
    next_run_time = getattr(job, "next_run_time", None)  # unset until the scheduler starts
    return next_run_time.timestamp() if next_run_time else None


def _format_trigger(trigger: Any) -> str:
    if not _is_cron_trigger(trigger):
        return f"every {trigger.interval_length:g}s"
    fields = {field.name: str(field) for field in trigger.fields}
    return " ".join(fields[name] for name in _CRON_FIELDS)


def _build_timing(trigger: Any) -> Timing:
    def get_next_time(previous: float) -> float | None:
        next_time = trigger.get_next_fire_time(
            datetime.fromtimestamp(previous, trigger.timezone),
            datetime.fromtimestamp(previous + 0.001, trigger.timezone),
        )
        return next_time.timestamp() if next_time else None

    zone, text = get_zone_name(trigger.timezone), _format_trigger(trigger)
    period = getattr(trigger, "interval_length", None)
    return Timing(
        key=f"dramatiq-crontab {apscheduler.version_info} {text}",
        label=f"{text}, {zone}",
        zone=zone or "UTC",
        get_next_time=get_next_time,
        candidate=Interval(period, zone or "UTC")
        if period
        else parse_cron_candidate(tuple(text.split()), zone, either_day=False),
        period=period,
    )
