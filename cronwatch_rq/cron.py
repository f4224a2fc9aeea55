"""Hooks for rq.cron: list its entries and stamp the jobs that it enqueues."""

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import rq
from rq.cron import CronJob, CronScheduler
from rq.version import VERSION

from cronwatch.adapter import (
    Attempt,
    Entry,
    EntrySnapshot,
    Interval,
    Link,
    NameCandidate,
    Namer,
    Timing,
    get_local_zone,
    parse_cron_candidate,
)
from cronwatch_rq.compat import CRON_USES_LOCAL_TIME, get_cron_registrations
from cronwatch_rq.jobs import to_timestamp
from cronwatch_rq.queued import QueuedJobTracker


class CronHooks:
    def __init__(self, link: Link, is_target: Callable[[Any], bool], target: Any) -> None:
        self._link = link
        self._is_target = is_target
        self._scheduler = target if isinstance(target, CronScheduler) else None
        self._namer = link.create_namer()
        self._queued_jobs = QueuedJobTracker(link)
        # `CronJob.enqueue` does not receive the scheduler that calls it.
        self._is_dispatching = ContextVar("cronwatch_rq_dispatching", default=False)
        is_listed = target is rq or self._scheduler is not None
        self._poller = link.register_scheduler(
            list_entries=self._take_snapshot if is_listed else None
        )
        link.patch_method(CronScheduler, "start", self._wrap_start)
        link.patch_method(CronScheduler, "enqueue_jobs", self._wrap_enqueue_jobs)
        link.patch_method(CronJob, "enqueue", self._wrap_enqueue)

    def _take_snapshot(self) -> EntrySnapshot | None:
        if self._scheduler is None:
            entries = list_configured_entries()
        else:
            entries = _build_entries(list(self._scheduler.get_jobs()), self._namer)
            self._queued_jobs.record_dropped_jobs(self._scheduler.connection)
        return EntrySnapshot(entries) if entries or self._poller.is_live else None

    def _wrap_start(self, start: Callable[..., Any], scheduler: Any) -> Any:
        if not self._is_target(scheduler):
            return start(scheduler)
        self._scheduler = scheduler
        with self._poller.running():
            return start(scheduler)

    def _wrap_enqueue_jobs(self, enqueue_jobs: Callable[..., Any], scheduler: Any) -> Any:
        if self._is_target(scheduler):
            self._scheduler = scheduler
        with self._is_dispatching.set(self._scheduler is scheduler):
            return enqueue_jobs(scheduler)

    def _wrap_enqueue(
        self, enqueue: Callable[..., Any], cron_job: Any, *args: Any, **kwargs: Any
    ) -> Any:
        link, attempt = self._link, None
        with link.report_errors():
            attempt = self._create_attempt(cron_job) if self._is_dispatching.get() else None
        if attempt is None or attempt.due is None:
            return enqueue(cron_job, *args, **kwargs)
        aliases = _get_aliases(cron_job)
        with link.dispatch_slot(attempt.job, aliases, attempt.due, lambda: _build_timing(cron_job)):
            job = enqueue(cron_job, *args, **kwargs)
        if not link.options.is_excluded(attempt.job, aliases):
            self._queued_jobs.track_job(job, attempt)
        self._poller.fired(attempt.job)
        return job

    def _create_attempt(self, cron_job: Any) -> Attempt | None:
        if self._namer.get_name(id(cron_job)) is None and self._scheduler is not None:
            # Dispatched before its first listing, which assigns the names.
            _build_entries(list(self._scheduler.get_jobs()), self._namer)
        name = self._namer.get_name(id(cron_job))
        if name is None:
            return None
        due = to_timestamp(cron_job.next_enqueue_time) if cron_job.cron else self._link.now()
        return Attempt(name, due)


def list_configured_entries() -> list[Entry]:
    """Return what the config module registered, in a process that runs no scheduler."""
    cron_jobs = []
    for arguments in get_cron_registrations():
        try:
            cron_jobs.append(CronJob(**arguments))
        except ValueError, TypeError:  # `rq cron` also logs and drops an invalid entry
            continue
    return _build_entries(cron_jobs, Namer())


def _build_entries(cron_jobs: Sequence[Any], namer: Namer) -> list[Entry]:
    names = namer.assign_names(
        NameCandidate(id(job), job.name, _format_schedule(job), arguments=_format_arguments(job))
        for job in cron_jobs
    )
    return [
        Entry(
            names[id(job)],
            _build_timing(job),
            to_timestamp(job.next_enqueue_time) if job.interval and job.next_enqueue_time else None,
            aliases=_get_aliases(job),
            task=job.func_name,
        )
        for job in cron_jobs
    ]


def _get_aliases(cron_job: Any) -> tuple[str, ...]:
    return (cron_job.func_name, cron_job.name)


def _format_arguments(cron_job: Any) -> str:
    """Only scalars, because `repr` of another object can do I/O."""
    values = (*cron_job.args, *cron_job.kwargs.values())
    return repr([value for value in values if type(value) in (str, int, float, bool, bytes)])


def _format_schedule(cron_job: Any) -> str:
    return " ".join(cron_job.cron.split()) if cron_job.cron else f"every {cron_job.interval}s"


def _build_timing(cron_job: Any) -> Timing:
    def get_next_time(previous: float) -> float:
        job_copy = copy.copy(cron_job)
        job_copy.latest_enqueue_time = datetime.fromtimestamp(previous, UTC)
        return to_timestamp(job_copy.get_next_enqueue_time())

    zone, text = get_local_zone() if CRON_USES_LOCAL_TIME else "UTC", _format_schedule(cron_job)
    label = f"{text}, {zone or 'local time'}"
    timing = Timing(f"rq {VERSION} {text}", label, zone or "UTC", get_next_time)
    if not cron_job.cron:
        period = cron_job.interval
        return timing._replace(candidate=Interval(period, timing.zone), period=period)
    fields = text.split()
    seconds_first = (*fields[5:], *fields[:5])  # in rq.cron, seconds are an optional sixth field
    return timing._replace(candidate=parse_cron_candidate(seconds_first, zone, either_day=True))
