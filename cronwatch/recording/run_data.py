"""A run's output, metrics and steps."""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
lazy from concurrent.futures import Future

from cronwatch.errors import CronwatchError
from cronwatch.events import (
    BaseFinished,
    BaseProgress,
    Finished,
    Progress,
    Started,
    StepTimes,
    TaskInfo,
)
from cronwatch.options import MAX_METRICS, Expectation
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run_options import matches_expectation
from cronwatch.recording.run_output import RunOutput
from cronwatch.text import (
    clip_output,
    collapse_whitespace,
    compute_digest,
    sanitize_text,
    truncate_name,
    truncate_text,
)

_MAX_STEPS = 200
_MAX_KEY_LENGTH = 100
_MAX_UNMASKED_LENGTH = 256 * 1024


class RunData:
    """Created on first use, because most runs log nothing and have no metric or step.

    Several threads may use it at once.
    """

    key: str | None = None
    logged_error_count = 0
    # The first log record at or above `failure_log_level`.
    logged_failure: str | None = None

    def __init__(
        self, recorder: Recorder, start_event: Started, expect: Expectation | None
    ) -> None:
        self._recorder = recorder
        self._start_event = start_event
        # Matched line by line, because the retained output may have had its middle truncated.
        self._line_expectation = None if callable(expect) else expect
        self.has_met_expectation = False
        # Only for `expect`, which sees the output before redaction. It is never stored.
        self._unmasked_lines: list[str] | None = None if expect is None else []
        self._unmasked_length = 0
        self.output = RunOutput(recorder.redact, lambda text: self.record_progress(text=text))
        self._metrics: dict[str, float] = {}
        self._steps: dict[int, StepTimes] = {}
        self._open_steps: list[str] = []
        self._failed_step: tuple[BaseException, str] | None = None
        self._marked_step: tuple[BaseException | str, str | None] | None = None
        self._sequence = itertools.count(1)

    def _next_sequence_number(self) -> int:
        """Order progress events, by the clock for a detached run, which processes may share."""
        return next(self._sequence) + (time.time_ns() // 1_000 if self._start_event.detached else 0)

    def add_line(self, line: str) -> None:
        self._keep_unmasked_line(line)
        self.output.add_line(line)
        if self._start_event.detached:
            self.output.flush()

    def add_log_record(self, line: str, level: int, failure_level: int | None) -> None:
        self._count_log_record(level, failure_level, line)
        self.add_line(line)

    def _count_log_record(self, level: int, failure_level: int | None, line: str) -> None:
        with self.output.lock:
            self.logged_error_count += level >= logging.ERROR
            if failure_level and level >= failure_level and self.logged_failure is None:
                self.logged_failure = line
                if self._marked_step is None:  # `run.fail` takes precedence
                    self.mark_failed_step(line)

    def set_key(self, key: object) -> None:
        """A digest keeps keys distinct that are redacted or truncated to the same text."""
        text = "" if key is None else str(key).strip()
        if not text:
            raise CronwatchError(f"key={key!r:.100} of job {self._start_event.job!r} is blank")
        label = truncate_text(collapse_whitespace(self._recorder.redact(text)), _MAX_KEY_LENGTH)
        self.key = label if label == text else f"{label}~{compute_digest(text)[:8]}"
        self.record_progress()  # another process may end the run

    def add_queued_record(
        self, line: str, level: int, failure_level: int | None, future: Future[str | None]
    ) -> None:
        """`expect` sees the line at once, so that a slow listener cannot fail the run."""
        self._keep_unmasked_line(line)
        self.output.add_queued_line(
            line, future, partial(self._count_log_record, level, failure_level)
        )

    def match_expectation(self, text: str) -> None:
        if self._line_expectation is not None and not self.has_met_expectation:
            self.has_met_expectation = matches_expectation(self._line_expectation, text)
            if self.has_met_expectation and self._start_event.detached:
                self.record_progress()  # `redact` may leave no text to carry the flag

    def get_unmasked_text(self) -> str:
        return clip_output(sanitize_text("".join(self._unmasked_lines or ())))

    def _keep_unmasked_line(self, line: str) -> None:
        if (lines := self._unmasked_lines) is None or self.has_met_expectation:
            return
        self.match_expectation(line)
        lines.append(line if line.endswith("\n") else line + "\n")
        self._unmasked_length += len(line) + 1
        if self._unmasked_length > _MAX_UNMASKED_LENGTH:
            count, self._unmasked_length = len(lines), 0  # another thread may append meanwhile
            lines[:count] = [clip_output(sanitize_text("".join(lines[:count])))]

    def set_metric(self, name: str, value: float) -> None:
        name, job = truncate_name(self._recorder.redact(str(name))), self._start_event.job
        if not hasattr(value, "__float__") or not math.isfinite(value):
            raise CronwatchError(f"metric {name!r} of job {job!r} is not a finite number")
        if name not in self._metrics and len(self._metrics) >= MAX_METRICS:
            raise CronwatchError(f"job {job!r} has more than {MAX_METRICS} metrics in one run")
        self._metrics[name] = float(value)
        if self._start_event.detached:
            self.record_progress(metrics={name: float(value)})

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        recorder, number = self._recorder, self._next_sequence_number()
        times = StepTimes(truncate_name(recorder.redact(str(name))), recorder.now())
        is_recorded = len(self._steps) < _MAX_STEPS
        self._open_steps.append(times.name)
        if is_recorded:
            self._steps[number] = times
            self.record_progress(steps={number: times})
        try:
            yield
        except BaseException as error:
            if self._find_failed_step(error) is None:
                self._failed_step = (error, times.name)
            raise
        finally:
            times.finished = recorder.now()
            self._open_steps.remove(times.name)
            if is_recorded:
                self.record_progress(steps={number: times})

    def mark_failed_step(self, error: BaseException | str) -> None:
        """Attribute `error` to the current step, unless it was raised in another one."""
        self._marked_step = (error, self._find_failed_step(error) or self._get_current_step())

    def _get_current_step(self) -> str | None:
        return next(iter(self._open_steps[-1:]), None)  # one read, as another thread may end it

    def record_progress(
        self,
        *,
        text: str = "",
        steps: dict[int, StepTimes] | None = None,
        metrics: dict[str, float] | None = None,
        stack: str | None = None,
        task: TaskInfo | None = None,
    ) -> None:
        recorder, step = self._recorder, self._get_current_step()
        if not recorder.journal.is_full:
            with recorder.report.report_errors():
                identity, number = self._start_event.get_identity(), self._next_sequence_number()
                fields = (number, text, step, steps, metrics, stack, self.has_met_expectation)
                values = (recorder.now(), *identity, *fields)
                key = self.key
                recorder.record(
                    Progress(*values, task, key) if task or key else BaseProgress(*values)
                )

    def populate_event(self, event: BaseFinished, error: object) -> None:
        if not self._start_event.detached:
            event.output = self.output.get_text()
        event.metrics, event.steps = self._metrics.copy() or None, self._steps.copy() or None
        event.step = self._find_failed_step(error)
        self._failed_step = self._marked_step = None
        if isinstance(event, Finished):
            event.key, event.logged_error_count = self.key, self.logged_error_count

    def _find_failed_step(self, error: object) -> str | None:
        chain = (error.__cause__, error.__context__) if isinstance(error, BaseException) else ()
        for step_error, name in filter(None, (self._marked_step, self._failed_step)):
            if any(cause is step_error for cause in (error, *chain)):
                return name
        return None
