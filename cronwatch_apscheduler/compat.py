"""Every use of APScheduler's private names, and every difference between its 3.x releases."""

import copy
import inspect
import threading
from datetime import time, tzinfo
from types import SimpleNamespace
from typing import Any

from apscheduler import version_info
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from cronwatch.adapter import DstDelay, get_zone_name

# The scheduler calls this before each submission; no public hook exposes the executor.
LOOKUP_EXECUTOR_METHOD = "_lookup_executor"
# An executor calls this if a job fails outside its function; it emits no event for that.
EXECUTOR_ERROR_METHOD = "_run_job_error"

_UNREADABLE_JOB = SimpleNamespace(next_run_time=None)


def get_job_stores(scheduler: Any) -> dict[str, Any]:
    """By alias. `get_jobs` takes a lock that `shutdown` holds while it waits for jobs."""
    return dict(scheduler._jobstores.copy())


def get_pending_jobs(scheduler: Any) -> list[tuple[str, Any]]:
    """Return the store alias and the job for each job that was added before the start."""
    return [(alias, job) for job, alias, _ in list(scheduler._pending_jobs)]


def get_store_alias(job: Any) -> str:
    return str(job._jobstore_alias)


def is_memory_store(store: Any) -> bool:
    return isinstance(store, MemoryJobStore)


def stops_at_fork(scheduler: Any) -> bool:
    """Whether it runs on an OS thread. A greenlet, as under gevent's patches, survives a fork."""
    return isinstance(scheduler, BackgroundScheduler) and inspect.isbuiltin(threading.get_ident)


def read_job_store(store: Any) -> tuple[list[Any], bool]:
    """Return the readable jobs, and whether those are all. Takes no lock and deletes nothing."""
    if is_memory_store(store):
        # At each fire, a job is briefly absent from the sorted list, but never from the index.
        return [job for job, _ in list(store._jobs_index.values())], True

    def restore_job(state: Any) -> Any:
        try:
            return store._reconstitute_job(state)
        except BaseException:  # `get_all_jobs` would delete the row
            return _UNREADABLE_JOB

    reader = copy.copy(store)
    reader._reconstitute_job = restore_job
    all_jobs = reader.get_all_jobs()
    readable_jobs = [job for job in all_jobs if job is not _UNREADABLE_JOB]
    return readable_jobs, len(readable_jobs) == len(all_jobs)


def is_calendar_trigger(trigger: Any) -> bool:
    """`CalendarIntervalTrigger` cannot be imported before 3.11."""
    return type(trigger).__module__ == "apscheduler.triggers.calendarinterval"


def get_calendar_time(trigger: Any) -> time:
    """A `CalendarIntervalTrigger` has no public attribute for its time of day."""
    time_of_day: time = trigger._time
    return time_of_day


def get_dst_delay(scheduler_zone: tzinfo) -> DstDelay | None:
    """Before 3.11.3 the scheduler measured its sleep on the wall clock, except with pytz zones."""
    zone = get_zone_name(scheduler_zone)
    is_pytz = type(scheduler_zone).__module__.startswith("pytz")
    if zone is None or version_info[:3] >= (3, 11, 3) or is_pytz:
        return None
    return DstDelay(zone, "forward")
