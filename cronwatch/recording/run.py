"""A run in progress, and the helpers that call a function inside one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import datetime
from types import TracebackType
from typing import Any, Self, cast
lazy from concurrent.futures import Future

import msgspec

from cronwatch.errors import describe_error, reraise_interrupt
from cronwatch.events import BaseFinished, Finished, Started, TaskInfo
from cronwatch.model import RunStatus, to_datetime
from cronwatch.recording import log_capture, print_capture, stacks
from cronwatch.recording.descendants import DescendantRecorder
from cronwatch.recording.emissions import format_without_capture
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run_data import RunData
from cronwatch.recording.run_options import (
    RunOptions,
    describe_unmet_expectation,
    matches_expectation,
)
from cronwatch.recording.tracebacks import format_traceback
from cronwatch.recording.unstarted import LAZY_TYPES, describe_unstarted_result
from cronwatch.system import forks
from cronwatch.text import truncate_name, truncate_text

_MAX_SUMMARY_LENGTH = 500
# The stack is captured this long before the timeout, so that it is stored before the stuck alert.
_STACK_LEAD_SECONDS = 2.0

_current_run: ContextVar[ActiveRun | None] = ContextVar("cronwatch_run", default=None)


def current() -> ActiveRun | None:
    """Return the run in progress in this thread, task or greenlet, or None."""
    run = _current_run.get()
    return run if run is not None and run.is_open else None


class ActiveRun:
    """One run: a context manager, for `with` and `async with`. None of its methods raises."""

    _start_event: Started
    _outer_run: ActiveRun | None = None
    _data: RunData | None = None
    _data_type = RunData
    _execution_context: object = None
    _skip_reason: str | None = None
    _failure: BaseException | str | None = None
    _is_recorded = True
    _writes_run_events = True
    _has_captured_stack = False
    print_buffer: print_capture.PrintBuffer | None = None
    id = ""
    # The job's return value, which `expect` is checked against.
    result: object = None
    # Set by a queue's adapter, and recorded only if the run gets stuck or ends with an error.
    task_id: str | None = None
    attempt_number: int | None = None
    max_attempts: int | None = None
    # While True, leaving the `with` block does not end the run.
    is_deferred = False
    # Set if the run executes a descendant of another run.
    descendant: DescendantRecorder | None = None
    # The number of `DescendantSent` events whose root and sender is this run.
    sent_count = 0

    def __init__(
        self,
        recorder: Recorder,
        job: str,
        options: RunOptions,
        due: float | None = None,
        sent: float | None = None,
        manual: bool = False,
        run_id: str = "",
    ) -> None:
        self._recorder = recorder
        self.job = job
        self._options = options
        self._start_arguments = (run_id, due, sent, manual)

    @property
    def is_open(self) -> bool:
        """False after the run has ended, and in a process forked during the run."""
        return self.id in self._recorder.open_runs

    @property
    def deadline(self) -> datetime:
        """When the run counts as stuck, for jobs that stop themselves. It is never cancelled."""
        started = self._start_event.started if self.id else self._recorder.now()
        return to_datetime(started + self._options.timeout)

    def log(self, text: object) -> None:
        """Add a line to the run's output."""
        try:
            if self.is_open:
                self._get_data().add_line(str(text))
        except Exception as error:
            self._recorder.report(error)

    def metric(self, name: str, value: float) -> None:
        """Store a number with the run. A later `value` for the same `name` replaces it."""
        try:
            if self.is_open:
                self._get_data().set_metric(name, value)
        except Exception as error:
            self._recorder.report(error)

    def step(self, name: str) -> AbstractContextManager[None]:
        """Time a part of the run. Alerts name the step in which the run failed or stalled."""
        return self._get_data().step(name) if self.is_open else nullcontext()

    def skip(self, reason: str = "") -> None:
        """Mark the run as skipped. If it raises afterwards, it still counts as failed."""
        self._skip_reason = str(reason)

    def fail(self, error: BaseException | str) -> None:
        """Mark the run as failed, even if it returns normally. The first `error` is kept."""
        if self.is_open and self._failure is None:
            self._failure = "run.fail() was called"  # if `error` is blank, or `str` raises
            with self._recorder.report.report_errors():
                if isinstance(error, BaseException):
                    self._failure = error
                else:
                    self._failure = str(error).strip() or self._failure
                self._get_data().mark_failed_step(self._failure)

    def set_key(self, key: object) -> None:
        """Name the object that the run serves. Only a success with that `key` ends its failure."""
        if self.is_open:
            with self._recorder.report.report_errors():
                self._get_data().set_key(key)

    def capture_line(self, format_line: Callable[[], str], level: int) -> None:
        try:
            line = format_without_capture(format_line)
            self._get_data().add_log_record(line, level, self._options.failure_log_level)
        except Exception as error:
            self._recorder.report(error)

    def capture_queued_line(
        self, format_line: Callable[[], str], level: int, future: Future[str | None]
    ) -> None:
        try:
            line = format_without_capture(format_line)
            self._get_data().add_queued_record(line, level, self._options.failure_log_level, future)
        except Exception as error:
            future.cancel()
            self._recorder.report(error)

    def create_print_buffer(self) -> print_capture.PrintBuffer:
        return print_capture.PrintBuffer(
            self.log, lambda text: self._get_data().match_expectation(text)
        )

    def acquire_guards(self) -> bool:
        """Return whether the job may run. Only a `GuardedRun` can return False."""
        return True

    async def acquire_guards_async(self) -> bool:
        return True

    def begin(self) -> Self:
        recorder = self._recorder
        try:
            forks.detect_fork()
            run_id, due, sent, manual = self._start_arguments
            if self.id:  # the object is being reused
                self.sent_count = 0
                vars(self).pop("_data", None)
                self._skip_reason = self.result = None
            self.id, now = run_id or recorder.generate_run_id(), recorder.now()
            self._start_event = Started(now, self.job, self.id, now, due, sent, manual, False)
            self._outer_run = _current_run.get()
            if self._writes_run_events:
                self._execution_context = stacks.get_execution_context()
            recorder.open_runs[self.id] = self
            _current_run.set(self)
            if recorder.journal.is_full:
                self._is_recorded = False
            else:
                if self._writes_run_events:
                    recorder.record(self._start_event)
                if self.descendant is not None:
                    self.descendant.record_start(now)
            if self._options.capture_print:
                self.print_buffer = self.create_print_buffer()
                print_capture.install_hooks(current)
        except Exception as error:
            recorder.report(error)
        return self

    def end(
        self, status: RunStatus, error: BaseException | str | None = None, *, final: bool = True
    ) -> None:
        if _current_run.get() is self:
            _current_run.set(self._outer_run)
        outer_run, self._outer_run = self._outer_run, None
        # A decorated function inside a descendant alerts on its own job.
        if outer_run and outer_run.descendant and not self.descendant and status == "failed":
            outer_run.descendant.inner_failure = (self.job, error)
        if self.is_open:
            try:
                if self.print_buffer is not None:
                    self.print_buffer.flush()
                if self._data is not None:
                    self._data.output.wait_for_queued_lines()
                self._record_finished(status, error, final)
            except Exception as recording_error:
                self._recorder.report(recording_error)
            finally:
                self._recorder.open_runs.pop(self.id, None)
                self._failure = None  # its traceback references the job's frames

    def activate(self) -> None:
        """Make the run current in this context."""
        self._outer_run = _current_run.get()
        self._execution_context = stacks.get_execution_context()
        _current_run.set(self)

    def deactivate(self) -> None:
        if _current_run.get() is self:
            _current_run.set(self._outer_run)

    def detach(self) -> None:
        """Stop recording without ending the run. Another process records its outcome."""
        self.deactivate()
        self._recorder.flush_sends()
        if self.print_buffer is not None:
            self.print_buffer.flush()
        if self._recorder.open_runs.pop(self.id, None) and self._data is not None:
            self._data.output.wait_for_queued_lines()
            self._data.output.flush()

    def flush_progress(self, now: float, get_frames: stacks.GetFrames) -> None:
        """Record buffered output and, near the timeout, the stack. Runs on the shipper's thread."""
        if self._data is not None:
            self._data.output.flush()
        timeout = self._options.timeout
        if not self._has_captured_stack and now > self._start_event.started + max(
            timeout / 2, timeout - _STACK_LEAD_SECONDS
        ):
            self._has_captured_stack = True
            stack = stacks.format_stack(self._execution_context, get_frames)
            task = build_task_info(self._recorder, self.task_id)
            if stack or task:
                stack = stack and self._recorder.redact(stack)
                self._get_data().record_progress(stack=stack, task=task)

    def __enter__(self) -> Self:
        return self.begin()

    def __exit__(
        self, error_type: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.is_deferred:
            return
        if error is None or (isinstance(error, SystemExit) and error.code in (0, None)):
            self.end("ok")
        else:
            self.end("failed", error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, error_type: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.__exit__(error_type, error, trace)

    def _get_data(self) -> RunData:
        if self._data is not None:
            return self._data
        data = self._data_type(self._recorder, self._start_event, self._options.expect)
        # `setdefault` is atomic, and two threads may get here.
        return cast(RunData, vars(self).setdefault("_data", data))

    def _record_finished(
        self, status: RunStatus, error: BaseException | str | None, final: bool
    ) -> None:
        recorder, has_returned = self._recorder, status == "ok"
        data = self._data
        if self._failure is not None and status != "failed":
            status, error, has_returned = "failed", self._failure, False
        elif data is not None and data.logged_failure and status in ("ok", "skipped"):
            status, error, has_returned = "failed", data.logged_failure, False
        elif status == "ok" and self._skip_reason is not None:
            status, error = "skipped", self._skip_reason or None
        elif (
            status == "ok"
            and type(self.result) in LAZY_TYPES
            and (error := describe_unstarted_result(self.result))
        ):
            status, has_returned = "failed", False
        elif status == "ok" and self._options.expect is not None:
            error = self._check_expectation()
            status = "ok" if error is None else "failed"
        if status == "ok" and not (self._is_recorded or self.descendant or self.sent_count):
            recorder.count_dropped_run(self.job, self._start_event.started)
            return
        if error is None:
            is_extended = data is not None and (data.key or data.logged_error_count)
            event_type = Finished if is_extended else BaseFinished
            event = event_type(recorder.now(), *self._start_event.get_identity(), status)
        else:
            event = Finished(recorder.now(), *self._start_event.get_identity(), status)
            event.error, event.summary = format_error(recorder, error)
            if data is not None and error is data.logged_failure:  # a traceback may follow
                event.summary = event.summary.partition("\n")[0]
            event.final, event.failed_expectation_only = final, has_returned and status == "failed"
            event.task = build_task_info(
                recorder, self.task_id, self.attempt_number, self.max_attempts, final=final
            )
        if self.sent_count:
            recorder.flush_sends()
            event = Finished(*msgspec.structs.astuple(event))
            event.sent_count = self.sent_count
        if self._data is not None:
            self._data.populate_event(event, error)
        if self._writes_run_events:
            recorder.record(event, urgent=status != "ok")
        if self.descendant is not None:
            self.descendant.record_end(event, error)

    def _check_expectation(self) -> BaseException | str | None:
        """Return why the output and the result fail `expect`, or None if they satisfy it."""
        expect, data = self._options.expect, self._get_data()
        result_text = self.result if isinstance(self.result, str) else ""
        text = "\n".join(filter(None, (data.get_unmasked_text().removesuffix("\n"), result_text)))
        if expect is None or data.has_met_expectation:
            return None
        candidates = [text, result_text] if result_text and not callable(expect) else [text]
        try:
            return (
                None
                if any(matches_expectation(expect, candidate) for candidate in candidates)
                else describe_unmet_expectation(expect)
            )
        except Exception as error:
            reraise_interrupt(error)
            return error


def format_error(recorder: Recorder, error: BaseException | str) -> tuple[str, str]:
    """Return the chained traceback of `error` and its summary for an alert, both redacted."""
    if isinstance(error, str):
        full_text = summary = recorder.redact(error)
    else:
        full_text = recorder.redact(format_traceback(error))
        summary = recorder.redact(describe_error(error))
    return full_text, truncate_text(summary, _MAX_SUMMARY_LENGTH)


def build_task_info(
    recorder: Recorder,
    task_id: str | None,
    attempt_number: object = None,
    max_attempts: object = None,
    *,
    final: bool = True,
) -> TaskInfo | None:
    """Omit counts that would mislead, as in 'attempt 1 of 4' for an error that is not retried."""
    if task_id is None:
        return None
    task_id = truncate_name(recorder.redact(str(task_id)))
    if type(attempt_number) is not int or attempt_number < (2 if final else 1):
        return TaskInfo(task_id)
    if type(max_attempts) is int and (
        attempt_number == max_attempts if final else attempt_number < max_attempts
    ):
        return TaskInfo(task_id, attempt_number, max_attempts)
    return TaskInfo(task_id, attempt_number)


def capture_logging() -> None:
    log_capture.install_hook(current)


def call_in_run(
    run: ActiveRun,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    defer: Callable[[ActiveRun, Any], Any] | None = None,
) -> Any:
    """An unstarted coroutine or generator fails the run, unless `defer` takes over its ending."""
    if not run.acquire_guards():
        return None
    with run:
        run.result = result = function(*args, **kwargs)
        if type(result) in LAZY_TYPES and defer and describe_unstarted_result(result):
            return defer(run, result)
        return result


async def call_in_run_async(
    run: ActiveRun,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    defer: Callable[[ActiveRun, Any], Any] | None = None,
) -> Any:
    if not await run.acquire_guards_async():
        return None
    async with run:
        run.result = result = await function(*args, **kwargs)
        if type(result) in LAZY_TYPES and defer and describe_unstarted_result(result):
            return defer(run, result)
        return result
