"""Hooks for rq-scheduler, whose entries are jobs in Redis that any process can read or change."""

import re
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

from rq.job import Job
from rq.version import VERSION

# `RQSchedulerHooks` imports rq_scheduler, and with it crontab, before the polling thread starts.
lazy from crontab import CronTab
lazy from rq_scheduler import Scheduler

from cronwatch.adapter import (
    Attempt,
    DispatchContext,
    Entry,
    EntrySnapshot,
    Interval,
    Link,
    NameCandidate,
    Timing,
    get_local_zone,
    parse_cron_candidate,
)
from cronwatch_rq.compat import get_poll_interval
from cronwatch_rq.jobs import get_display_name, get_task_name, to_timestamp

_GENERATED_ID_PATTERN = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_DEFAULT_POLL_INTERVAL = 60.0
# With a larger `repeat`, the entry's end time is not computed.
_MAX_REPEAT_COUNT = 200


def is_entry(job: Any) -> bool:
    meta = job.meta
    return bool(meta.get("cron_string") or meta.get("interval"))


class RQSchedulerHooks:
    def __init__(self, link: Link, is_target: Callable[[Any], bool], target: Any) -> None:
        self._link = link
        self._is_target = is_target
        self._namer = link.create_namer()
        self._one_off_ids: set[str] = set()  # cached, so that each one-off is fetched once
        self._jobs_key = Scheduler.scheduled_jobs_key
        self._poll_interval = _DEFAULT_POLL_INTERVAL
        self._connection: Any = None
        self._has_scheduler = False
        self._poller = link.register_scheduler("rq-scheduler", list_entries=self._take_snapshot)
        if isinstance(target, Scheduler):
            self._bind_scheduler(target)
        link.patch_method(Scheduler, "run", self._wrap_run)
        link.patch_method(Scheduler, "enqueue_job", self._wrap_enqueue_job)

    def observe_entries(self, connection: Any) -> None:
        """Workers list the entries too, because the `rqscheduler` command loads no config."""
        if self._connection is None:
            self._connection = connection
        self._poller.observe()

    def resolve_unstamped_attempt(self, job: Any) -> Attempt | None:
        """For a job that an unwatched scheduler enqueued."""
        name, due = self._resolve_job_name(job), to_timestamp(job.enqueued_at)
        return self._link.tasks.create_attempt(name, due, get_task_name(job, self._link))

    def _bind_scheduler(self, scheduler: Any) -> None:
        self._connection, self._jobs_key = scheduler.connection, scheduler.scheduled_jobs_key
        self._poll_interval, self._has_scheduler = get_poll_interval(scheduler), True

    def _wrap_run(self, run: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_target(scheduler):
            return run(scheduler, *args, **kwargs)
        self._bind_scheduler(scheduler)
        with self._poller.running():
            return run(scheduler, *args, **kwargs)

    def _wrap_enqueue_job(self, enqueue_job: Callable[..., Any], scheduler: Any, job: Any) -> Any:
        dispatch = None
        with self._link.report_errors():
            if self._is_target(scheduler) and is_entry(job):
                self._bind_scheduler(scheduler)
                dispatch = self._prepare_dispatch(job)
        if dispatch is None:
            return enqueue_job(scheduler, job)
        with dispatch:
            result = enqueue_job(scheduler, job)
        self._poller.changed()
        return result

    def _prepare_dispatch(self, job: Any) -> DispatchContext:
        name, now = self._resolve_job_name(job), self._link.now()
        slot = None if job.meta.get("interval") else self._connection.zscore(self._jobs_key, job.id)
        return self._link.dispatch_slot(name, self._get_aliases(job), min(slot or now, now))

    def _get_aliases(self, job: Any) -> tuple[str, ...]:
        return (get_display_name(job), get_task_name(job, self._link))

    def _resolve_job_name(self, job: Any) -> str:
        if name := self._namer.get_name(job.id):
            return name
        jobs_by_id = {other.id: other for other, _ in self._fetch_entries()} | {job.id: job}
        return self._namer.assign_names(map(_build_name_candidate, jobs_by_id.values()))[job.id]

    def _fetch_entries(self) -> list[tuple[Any, float]]:
        """Return (job, next fire time) pairs. `Scheduler.get_jobs` would delete expired jobs."""
        scores = self._connection.zrange(self._jobs_key, 0, -1, withscores=True)
        next_times = {job_id.decode(): next_at for job_id, next_at in scores}
        self._one_off_ids &= next_times.keys()
        job_ids = [job_id for job_id in next_times if job_id not in self._one_off_ids]
        jobs = [job for job in Job.fetch_many(job_ids, self._connection) if job is not None]
        self._one_off_ids.update(job.id for job in jobs if not is_entry(job))
        return [(job, next_times[job.id]) for job in jobs if is_entry(job)]

    def _take_snapshot(self) -> EntrySnapshot | None:
        scheduled_jobs = [] if self._connection is None else self._fetch_entries()
        if not scheduled_jobs and not self._poller.is_live:
            return None
        names = self._namer.assign_names(_build_name_candidate(job) for job, _ in scheduled_jobs)
        entries = [
            Entry(
                names[job.id],
                _build_timing(job.meta, next_at, self._poll_interval)._replace(
                    start=_get_start(job, next_at)
                ),
                next_at,
                aliases=self._get_aliases(job),
                task=get_task_name(job, self._link),
            )
            for job, next_at in scheduled_jobs
        ]
        return EntrySnapshot(entries, complete=self._has_scheduler, can_lose_entries=True)


def _format_schedule(meta: dict[str, Any]) -> str:
    if interval := meta.get("interval"):
        return f"every {interval}s"
    return " ".join(meta["cron_string"].split())


def _build_name_candidate(job: Any) -> NameCandidate:
    base_name = get_display_name(job) if _GENERATED_ID_PATTERN.fullmatch(job.id) else job.id
    sort_key = f"{job.created_at} {job.id}"
    detail = _format_schedule(job.meta)
    return NameCandidate(
        job.id, base_name, detail, sort_key, entry_id=job.id, arguments=job.description
    )


def _get_start(job: Any, next_at: float) -> float | None:
    """Until an interval is first enqueued, `next_at` is its `scheduled_time`."""
    return next_at if job.meta.get("interval") and job.enqueued_at is None else None


def _build_timing(meta: dict[str, Any], next_at: float, poll_interval: float) -> Timing:
    """rq-scheduler dispatches a slot at its next poll, and counts an interval from that poll."""
    zone, text, period = get_local_zone(), _format_schedule(meta), int(meta.get("interval") or 0)

    def get_next_time(previous: float) -> float | None:
        if period:
            return previous + period
        wall_time = CronTab(text).next(
            datetime.fromtimestamp(previous), return_datetime=True, default_utc=False
        )
        return None if wall_time is None else wall_time.astimezone().timestamp()

    end: float | None = None
    if 0 < (meta.get("repeat") or 0) <= _MAX_REPEAT_COUNT:
        end = next_at
        for _ in range(meta["repeat"] - 1):
            end = get_next_time(end) or end
        end += 1 if period else 0  # rq-scheduler truncates its times to whole seconds
    fields = tuple(text.split())
    cron = parse_cron_candidate(fields, zone, either_day=False) if len(fields) == 5 else None
    return Timing(
        # How `astimezone` resolves a time in a DST gap has changed between Python versions.
        key=f"rq-scheduler {VERSION} {sys.version_info[:3]} {text}",
        label=f"{text}, {zone or 'local time'}",
        zone=zone or "UTC",
        get_next_time=get_next_time,
        candidate=Interval(period, zone or "UTC") if period else cron,
        end=end,
        jitter=poll_interval,
    )
