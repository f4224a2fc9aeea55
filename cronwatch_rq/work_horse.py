"""Hooks in the process that executes a job: a work horse, or a `SimpleWorker`."""

import mmap
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rq.timeouts import JobTimeoutException

from cronwatch import ActiveRun
from cronwatch.adapter import PicklableAttempt, register_interrupt_exception
from cronwatch_rq import compat
from cronwatch_rq.jobs import HEADER_KEY, MAX_RETRIES_KEY

WORK_HORSE_DIED = "its work horse process died"
_REQUEST_ATTRIBUTE = "_cronwatch_recording_request"

register_interrupt_exception(JobTimeoutException)


@dataclass
class RecordingRequest:
    """The attempt that the parent resolved. `run` is set only in the process that executes it."""

    picklable_attempt: PicklableAttempt
    run: ActiveRun | None = None
    was_ended_by_parent: bool = False
    # A byte of shared memory that a forked work horse sets, unless it dies or calls `os._exit`.
    completion_flag: mmap.mmap | None = None


def set_recording_request(job: Any, request: RecordingRequest) -> None:
    setattr(job, _REQUEST_ATTRIBUTE, request)


def get_recording_request(job: Any) -> RecordingRequest | None:
    return getattr(job, _REQUEST_ATTRIBUTE, None)


def _wrap_perform_job(
    perform_job: Callable[..., Any], worker: Any, job: Any, *args: Any, **kwargs: Any
) -> Any:
    request = get_recording_request(job)
    if request is None or request.run is not None:
        return perform_job(worker, job, *args, **kwargs)
    runs, attempt = request.picklable_attempt
    request.run = runs.create_run(attempt)
    request.run.task_id = job.id
    if request.run.descendant is not None:
        request.run.descendant.is_retried_on_loss = job.should_retry
    try:
        if not request.run.acquire_guards():
            compat.skip_job_function(job)
            return perform_job(worker, job, *args, **kwargs)
        with request.run:
            succeeded = perform_job(worker, job, *args, **kwargs)
            request.run.result = compat.get_job_result(job)
            return succeeded
    finally:
        if request.completion_flag is not None:
            request.completion_flag[0] = 1


def _wrap_handle_job_failure(
    handle_failure: Callable[..., Any], worker: Any, job: Any, *args: Any, **kwargs: Any
) -> Any:
    """RQ's public handlers miss cases that this method receives.

    An exception handler is skipped if an earlier one returns False or raises.
    `work_horse_killed_handler` holds one function, which may be the application's. Neither is
    called for a stop command.
    """
    if request := get_recording_request(job):
        runs, attempt = request.picklable_attempt
        if job.should_retry:
            job.meta.setdefault(MAX_RETRIES_KEY, job.retries_left)  # saved with the retry
            _prepare_retry(request, job, job.get_retry_interval())
        if request.run is not None:
            _count_attempts(request.run, job)
            request.run.end("failed", sys.exception() or "it failed", final=not job.should_retry)
        elif compat.was_stopped_by_command(worker, job):
            request.was_ended_by_parent = True
            runs.end_run(attempt, "returned", "it was stopped by a command")
        else:
            end_lost_attempt(request, job)
    return handle_failure(worker, job, *args, **kwargs)


def end_lost_attempt(request: RecordingRequest, job: Any) -> None:
    """RQ retries a job whose work horse died, so such a descendant is still pending."""
    runs, attempt = request.picklable_attempt
    request.was_ended_by_parent = True
    is_final = not (attempt.descendant and job.should_retry)
    runs.end_run(attempt, "lost", WORK_HORSE_DIED, final=is_final, task_id=job.id)


def _prepare_retry(request: RecordingRequest, job: Any, delay: float) -> None:
    if request.run is not None and (descendant := request.run.descendant):
        runs, attempt = request.picklable_attempt
        descendant.retry_at = runs.now() + delay
        if attempt.descendant and isinstance(job.meta, dict):  # the job may have replaced `meta`
            job.meta[HEADER_KEY] = attempt.descendant.header


def _wrap_handle_job_success(
    handle_success: Callable[..., Any], worker: Any, job: Any, *args: Any, **kwargs: Any
) -> Any:
    """Only the first execution of a job with `Repeat` is a descendant."""
    if job.repeats_left and isinstance(job.meta, dict) and HEADER_KEY in job.meta:
        job.meta[HEADER_KEY] = None  # RQ would not save an empty `meta`
    return handle_success(worker, job, *args, **kwargs)


def _count_attempts(run: ActiveRun, job: Any) -> None:
    """`retries_left` counts the retries after an exception, and `number_of_retries` the others."""
    max_retries = job.meta.get(MAX_RETRIES_KEY, 0)
    run.max_attempts = 1 + max_retries + (job.number_of_retries or 0)
    run.attempt_number = run.max_attempts - (job.retries_left or 0)


def _wrap_handle_job_retry(
    handle_retry: Callable[..., Any], worker: Any, job: Any, *args: Any, **kwargs: Any
) -> Any:
    """The job returned a `Retry`. `perform_job` reports success even if no retry is left."""
    request = get_recording_request(job)
    if request is not None and request.run is not None:
        retry = compat.get_job_result(job)
        if job.number_of_retries and job.number_of_retries >= retry.max:
            request.run.attempt_number = request.run.max_attempts = job.number_of_retries + 1
            request.run.end("failed", "it requested a retry, and none was left")
        else:
            delay = retry.get_interval(job.number_of_retries or 0, retry.intervals)
            _prepare_retry(request, job, delay)
            request.run.end("returned", "the job requested a retry", final=False)
    return handle_retry(worker, job, *args, **kwargs)


# By the name of the `BaseWorker` method that each one wraps.
HOOKS: dict[str, Callable[..., Any]] = {
    "perform_job": _wrap_perform_job,
    "handle_job_failure": _wrap_handle_job_failure,
    "handle_job_success": _wrap_handle_job_success,
    "handle_job_retry": _wrap_handle_job_retry,
}
