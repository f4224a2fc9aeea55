"""Calls that may never return."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar

# True on a thread that repeats its work, and for which no job or request waits.
is_background_thread = ContextVar("is_background_thread", default=False)

_MAX_ABANDONED_CALLS = 20
# The wall clock ends a call only after this much real time, since that clock can jump.
_MIN_CALL_SECONDS = 5.0


def start_call[T](name: str, function: Callable[[], T]) -> Future[T]:
    """Call `function` on a new daemon thread, which the caller may abandon.

    An executor does not fit: it joins its threads at exit, and takes no work after that.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            result = function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    threading.Thread(target=run, name=f"cronwatch-{name}", daemon=True).start()
    return future


class DeadlineCaller:
    """Calls functions one at a time, and raises TimeoutError after `timeout` seconds."""

    def __init__(self, now: Callable[[], float], timeout: float) -> None:
        self._now = now
        self._timeout = timeout
        self._abandoned: list[Future[None]] = []

    def __call__(self, function: Callable[[], None]) -> None:
        self._abandoned = [call for call in self._abandoned if not call.done()]
        if len(self._abandoned) >= _MAX_ABANDONED_CALLS:
            raise TimeoutError(f"{len(self._abandoned)} earlier calls have not returned")
        wall_deadline, started_at = self._now() + self._timeout, time.monotonic()
        call = start_call("send", function)
        while not wait([call], min(1, self._timeout)).done:
            elapsed = time.monotonic() - started_at
            if elapsed >= self._timeout or (
                elapsed > _MIN_CALL_SECONDS and self._now() > wall_deadline
            ):
                self._abandoned.append(call)
                raise TimeoutError(f"the call did not return within {self._timeout:g} s")
        call.result()
