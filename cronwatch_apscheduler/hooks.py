"""Records a scheduler's events, and each slot that it submits to an executor."""

import weakref
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from apscheduler import events
from apscheduler.executors.base import MaxInstancesReachedError

from cronwatch import CronwatchError
from cronwatch.adapter import Attempt, Link, PicklableAttempt, get_qualified_name
from cronwatch_apscheduler import compat
from cronwatch_apscheduler.entries import EntryReader, is_one_off
from cronwatch_apscheduler.job_proxy import JobProxy, RecordingPlan, RunTimeIterator
from cronwatch_apscheduler.triggers import build_timing

_ENTRIES_CHANGED = (
    events.EVENT_JOB_ADDED
    | events.EVENT_JOB_MODIFIED
    | events.EVENT_JOB_REMOVED
    | events.EVENT_ALL_JOBS_REMOVED
    | events.EVENT_JOBSTORE_ADDED
    | events.EVENT_JOBSTORE_REMOVED
)
_JOB_SAVED = events.EVENT_JOB_ADDED | events.EVENT_JOB_MODIFIED
_SLOT_ENDED = events.EVENT_JOB_EXECUTED | events.EVENT_JOB_ERROR | events.EVENT_JOB_MISSED
_SLOT_FIRED = events.EVENT_JOB_SUBMITTED | events.EVENT_JOB_MAX_INSTANCES
_SYNC_EXECUTOR_MODULES = tuple(
    f"apscheduler.executors.{name}" for name in ("pool", "gevent", "debug")
)


class _Submission(NamedTuple):
    attempts_by_due: dict[float, Attempt]
    last_attempt: Attempt
    destination: str
    misfire_grace_time: int | None
    is_handoff: bool


class SchedulerHooks:
    """No hook takes the scheduler's locks, which `shutdown` holds while it waits for jobs."""

    def __init__(self, scheduler: Any, link: Link, excluded_stores: frozenset[str]) -> None:
        self._scheduler = scheduler
        self._link = link
        self._excluded_stores = excluded_stores
        self._reader = EntryReader(scheduler, link, excluded_stores)
        self._poller = link.register_scheduler(list_entries=self._reader.list_entries)
        self._patched_executors: weakref.WeakSet[Any] = weakref.WeakSet()
        # By job id and slot: events carry nothing else, and a last fire has removed its job.
        self._submissions: dict[tuple[str, float], _Submission] = {}
        self._unknown_executor: str | None = None

    def install(self) -> None:
        scheduler, link = self._scheduler, self._link
        link.patch_method(scheduler, compat.LOOKUP_EXECUTOR_METHOD, self._look_up_executor)
        scheduler.add_listener(self._on_event)
        link.on_detach(lambda: scheduler.remove_listener(self._on_event))
        if scheduler.running:
            self._on_started()

    def _on_event(self, event: Any) -> None:
        try:
            self._handle_event(event)
        except Exception as error:
            self._link.report_error(error)

    def _handle_event(self, event: Any) -> None:
        code, poller = event.code, self._poller
        if getattr(event, "jobstore", None) in self._excluded_stores:
            return
        if code & _SLOT_ENDED:
            self._on_slot_ended(event)
        elif code & _SLOT_FIRED:
            poller.fired(self._reader.get_name(event.jobstore, event.job_id) or "")
        elif code & _ENTRIES_CHANGED:
            if code == events.EVENT_JOB_REMOVED and self._unknown_executor is not None:
                self._record_unknown_executor(event)
            if poller.is_forked_copy() and code & _JOB_SAVED:
                # After a fork that ran no hooks, a new thread would reuse the stack on which the
                # scheduler's thread was waiting, and the scheduler's next wakeup would crash.
                with self._link.append_only():
                    self._report_change_in_forked_copy(event)
            elif code == events.EVENT_JOBSTORE_ADDED:
                self._link.clear_problem(f"exclude_stores {event.alias}")
            poller.changed()
        elif code in (events.EVENT_SCHEDULER_PAUSED, events.EVENT_SCHEDULER_RESUMED):
            self._reader.is_suspended = code == events.EVENT_SCHEDULER_PAUSED
            poller.changed()
        elif code == events.EVENT_SCHEDULER_STARTED:
            self._on_started()
        elif code == events.EVENT_SCHEDULER_SHUTDOWN:
            poller.stopped()

    def _on_started(self) -> None:
        # A scheduler that starts paused is a standby: another process must still run its slots.
        self._reader.is_suspended, self._reader.has_started = False, True
        self._poller.started()
        aliases = compat.get_job_stores(self._scheduler).keys()
        for alias in self._excluded_stores - aliases:
            self._link.report_problem(
                f"exclude_stores {alias}",
                f"exclude_stores names {alias!r}, but the scheduler's job stores are "
                f"{sorted(aliases)}",
            )

    def _report_change_in_forked_copy(self, event: Any) -> None:
        """A persistent job store is valid here: the parent's scheduler reads it."""
        store = compat.get_job_stores(self._scheduler)[event.jobstore]
        if not compat.stops_at_fork(self._scheduler) or not compat.is_memory_store(store):
            return
        job = store.lookup_job(event.job_id)
        if job is not None and not self._reader.is_excluded(job):
            self._link.report_problem(
                f"forked copy {event.jobstore}",
                f"job {job.id!r} ({get_qualified_name(job.func)}) was added or modified in a "
                "forked copy of the scheduler, which has no scheduler thread, so the change has no "
                "effect: start the scheduler after the fork (uWSGI: lazy-apps; gunicorn: no "
                "--preload), or use a persistent job store",
                notice=True,
            )

    def _look_up_executor(self, original: Callable[[str], Any], alias: str) -> Any:
        try:
            executor = original(alias)
        except KeyError:
            self._unknown_executor = alias
            raise
        self._unknown_executor = None
        if executor not in self._patched_executors:
            link = self._link
            with link.report_errors():
                self._patched_executors.add(executor)
                can_await = type(executor).__module__ not in _SYNC_EXECUTOR_MODULES
                link.patch_method(executor, "submit_job", partial(self._submit_job, can_await))
                link.patch_method(executor, compat.EXECUTOR_ERROR_METHOD, self._on_executor_error)
        return executor

    def _record_unknown_executor(self, event: Any) -> None:
        alias, self._unknown_executor = self._unknown_executor, None
        name = self._reader.get_name(event.jobstore, event.job_id) or event.job_id
        if self._link.is_watched(name):
            reason = f"there is no executor {alias!r}, so APScheduler removed the entry"
            self._link.runs.end_run(Attempt(name, self._link.now()), "failed", reason)

    def _submit_job(
        self, can_await: bool, original: Callable[..., Any], job: Any, run_times: list[datetime]
    ) -> Any:
        submission = None
        try:
            if submission := self._record_submission(job, run_times):
                run_times = RunTimeIterator(run_times)
                plan = RecordingPlan(
                    PicklableAttempt(self._link.runs, submission.last_attempt),
                    submission.attempts_by_due,
                    can_await,
                    submission.is_handoff,
                )
                job = JobProxy(job, run_times, plan)
        except Exception as error:
            self._link.report_error(error)
        try:
            return original(job, run_times)
        except BaseException as error:
            if submission is not None:
                self._record_failed_submission(job.id, submission, error)
            raise

    def _record_submission(self, job: Any, run_times: list[datetime]) -> _Submission | None:
        link = self._link
        if compat.get_store_alias(job) in self._excluded_stores:
            return None
        name, aliases = self._reader.identify_job(job)
        if not link.is_watched(name, aliases):
            return None
        one_off = is_one_off(job)
        get_timing = (
            None if one_off else partial(build_timing, job.trigger, self._scheduler.timezone)
        )
        due_times = [run_time.timestamp() for run_time in run_times]
        attempts = {
            due: link.create_slot_attempt(name, aliases, due, get_timing) for due in due_times
        }
        submission = _Submission(
            attempts,
            attempts[due_times[-1]],
            f"the executor {job.executor!r}",
            job.misfire_grace_time,
            self._is_handoff(job, name, aliases),
        )
        for due in due_times:
            self._submissions[job.id, due] = submission
        link.runs.record_dispatch(submission.last_attempt, submission.destination, one_off=one_off)
        return submission

    def _is_handoff(self, job: Any, name: str, aliases: tuple[str, ...]) -> bool:
        """Whether the job only sends a message, so that a worker records the run."""
        handoff = self._link.options.get_run_options(name, aliases).handoff
        if handoff and not self._link.has_queue_watch():
            self._link.report_error(
                CronwatchError(
                    f"job {name!r} has handoff=True, but no watch of this client is attached to a "
                    "queue, so the send is recorded as its run"
                )
            )
            return False
        return self._reader.find_sent_task(job) is not None if handoff is None else handoff

    def _on_slot_ended(self, event: Any) -> None:
        due = event.scheduled_run_time.timestamp()
        submission = self._submissions.pop((event.job_id, due), None)
        if submission is not None and event.code == events.EVENT_JOB_MISSED:
            reason = (
                "APScheduler dropped it as a misfire: it could not start within its "
                f"misfire_grace_time of {submission.misfire_grace_time} s"
            )
            self._link.runs.end_run(submission.attempts_by_due[due], "returned", reason)

    def _on_executor_error(
        self,
        original: Callable[..., Any],
        job_id: str,
        error: BaseException,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """A pool process died, or the job could not be pickled."""
        for (submitted_id, _), submission in self._submissions.copy().items():
            if submitted_id == job_id:
                self._record_failed_submission(job_id, submission, error)
                break
        return original(job_id, error, *args, **kwargs)

    def _record_failed_submission(
        self, job_id: str, submission: _Submission, error: BaseException
    ) -> None:
        attempts_by_due, attempt, destination, *_ = submission
        for due in attempts_by_due:
            self._submissions.pop((job_id, due), None)
        if isinstance(error, MaxInstancesReachedError):
            reason = "APScheduler dropped it at max_instances: an earlier run was still running"
            self._link.runs.end_run(attempt, "returned", reason)
        else:  # only the type, because the error's message can quote the job's arguments
            reason = (
                f"{destination} could not run it ({type(error).__name__}); see APScheduler's log"
            )
            self._link.runs.record_dispatch(attempt, destination, problem=reason)
