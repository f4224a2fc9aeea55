"""The proxy that an executor receives in place of a job, so that the stored job is unchanged."""

import inspect
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from apscheduler.util import iscoroutinefunction_partial

from cronwatch.adapter import Attempt, PicklableAttempt, call_in_run_async, hand_off_slot

_NEVER_AWAITED_ERROR = (
    "the job returned a coroutine that nothing will await, so its work was not done: "
    "give the coroutine function itself to an AsyncIOScheduler"
)


class RunTimeIterator(list[datetime]):
    """An executor calls the job once for each run time, but does not pass it the `current` one."""

    current: datetime | None = None

    def __iter__(self) -> Iterator[datetime]:
        for self.current in super().__iter__():
            yield self.current


class RecordingPlan(NamedTuple):
    """`can_await` is False for an executor that is known never to await a coroutine."""

    recording: PicklableAttempt
    attempts_by_due: dict[float, Attempt]
    can_await: bool
    is_handoff: bool


class JobProxy:
    def __init__(self, job: Any, run_times: RunTimeIterator, plan: RecordingPlan) -> None:
        self._job = job
        self._run_times = run_times
        self._plan = plan

    @property
    def func(self) -> Any:
        is_async = self._plan.can_await and iscoroutinefunction_partial(self._job.func)
        return self._call_job_async if is_async else self._call_job

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)

    def __str__(self) -> str:
        return str(self._job)

    def __repr__(self) -> str:
        return repr(self._job)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return JobProxy, (self._job, self._run_times, self._plan)

    def _get_current_attempt(self) -> Attempt:
        run_time = self._run_times.current or self._run_times[-1]
        return self._plan.attempts_by_due[run_time.timestamp()]

    def _call_job(self, /, *args: Any, **kwargs: Any) -> Any:
        runs, attempt = self._plan.recording.runs, self._get_current_attempt()
        if self._plan.is_handoff:
            with hand_off_slot(runs, attempt):
                return self._job.func(*args, **kwargs)
        run = runs.create_run(attempt)
        if not run.acquire_guards():
            return None
        with run:
            run.result = result = self._job.func(*args, **kwargs)
            if inspect.iscoroutine(result):
                run.end("failed", _NEVER_AWAITED_ERROR)
            return result

    async def _call_job_async(self, /, *args: Any, **kwargs: Any) -> Any:
        runs, attempt = self._plan.recording.runs, self._get_current_attempt()
        if self._plan.is_handoff:
            with hand_off_slot(runs, attempt):
                return await self._job.func(*args, **kwargs)
        return await call_in_run_async(runs.create_run(attempt), self._job.func, args, kwargs)
