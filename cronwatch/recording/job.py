"""The handle of a job declared with `Cronwatch.job`."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Any, cast

from cronwatch.events import RunExpected
from cronwatch.recording.deferred import defer_run
from cronwatch.recording.detached import DetachedRun
from cronwatch.recording.guards import GuardedRun, SlotClaimTracker
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run import ActiveRun, call_in_run, call_in_run_async
from cronwatch.recording.run_options import RunOptions
from cronwatch.schedules.schedule import Schedule


def is_async(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a coroutine function or has an async `__call__`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class Job:
    """Returned by `Cronwatch.job`. As a decorator, it records each call as one run."""

    def __init__(
        self, recorder: Recorder, name: str, options: RunOptions, schedule: Schedule | None
    ) -> None:
        self._recorder = recorder
        self.name = name
        self._options = options
        self._is_guarded = options.is_guarded
        self._claim_tracker = SlotClaimTracker(schedule) if options.once and schedule else None

    def __repr__(self) -> str:
        return f"<Job {self.name!r}>"

    def run(self) -> ActiveRun:
        """Return a run, to be used in `with` or `async with`."""
        if self._is_guarded:
            self._raise_guarded_block_error()
        return ActiveRun(self._recorder, self.name, self._options)

    def start(self) -> DetachedRun:
        """Begin a run to `finish()` or `fail(error)` later, in this process or another."""
        if self._is_guarded:
            self._raise_guarded_block_error()
        return DetachedRun(self._recorder, self.name, self._options).start()

    def resume(self, run_id: str) -> DetachedRun:
        """Return the run that `start` began with this `run_id`."""
        return DetachedRun(self._recorder, self.name, self._options).resume(run_id)

    def expect_at(self, when: datetime) -> None:
        """Expect one run at `when`. This replaces any earlier expectation."""
        now = self._recorder.now()
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise ValueError(f"when={when!r} must be an aware datetime, such as datetime.now(UTC)")
        if when.timestamp() < now:
            raise ValueError(f"when={when.isoformat()} is in the past")
        self._recorder.record(RunExpected(now, self.name, when.timestamp()), urgent=True)

    def cancel_expected(self) -> None:
        """Undo `expect_at`."""
        self._recorder.record(RunExpected(self._recorder.now(), self.name, None), urgent=True)

    def __call__[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        """Wrap `function`. A call that a guard rejects returns None."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"job {self.name!r} cannot decorate a generator function, whose call returns "
                "before its body runs: put `with job.run():` around the loop that consumes it"
            )
        if self._options.once and self._claim_tracker is None:
            raise ValueError(
                f"job {self.name!r} has once=True, which needs a schedule to define its slots"
            )

        async def run_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await call_in_run_async(self._create_run(), function, args, kwargs, defer_run)

        def run(*args: P.args, **kwargs: P.kwargs) -> Any:
            return call_in_run(self._create_run(), function, args, kwargs, defer_run)

        return cast(
            Callable[P, R], functools.wraps(function)(run_async if is_async(function) else run)
        )

    def _create_run(self) -> ActiveRun:
        if not self._is_guarded:
            return ActiveRun(self._recorder, self.name, self._options)
        run = GuardedRun(self._recorder, self.name, self._options)
        if self._claim_tracker is not None:
            run.claim = self._claim_tracker.get_claim(self._recorder.now())
            run.on_failure = self._claim_tracker.record_failure
        return run

    def _raise_guarded_block_error(self) -> None:
        raise ValueError(
            f"job {self.name!r} has once=True or overlap=False, and a block cannot be skipped: "
            "move the block into a function, and decorate it with the job"
        )
