"""A background thread that repeats one step."""

import os
import threading
import time
from collections.abc import Callable

from cronwatch.errors import ErrorReporter, StoreError
from cronwatch.system.threads import is_background_thread

_RETRY_SECONDS = 1.0


class PeriodicThread:
    """`step(is_requested)` runs one iteration and returns the seconds until the next one, or None
    to sleep until woken. `is_requested` is True if a caller is waiting for the iteration.

    Callers wait for the thread instead of running the step themselves, so a frozen store or
    channel cannot block them past their deadline, which is a `time.monotonic` value.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[bool], float | None],
        report: ErrorReporter,
        initial_delay: float | None,
    ) -> None:
        self._name = name
        self._step = step
        self._report = report
        self._condition = threading.Condition()
        self._is_woken = self._is_stopping = self._is_suspended = False
        self._requested_ticket = self._completed_ticket = self._succeeded_ticket = 0
        self._thread = self._create_thread(initial_delay)
        self._successor: threading.Thread | None = None  # set by a thread that `suspend` ended

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        if not self._is_woken:
            with self._condition:
                self._is_woken = True
                self._condition.notify_all()

    def request_iteration(self) -> int:
        """Request an iteration that starts after this call, and return its ticket."""
        with self._condition:
            self._requested_ticket += 1
            self._condition.notify_all()
            return self._requested_ticket

    def wait_for_iteration(self, ticket: int, deadline: float) -> bool:
        """Return whether the iteration for `ticket` succeeded before `deadline`."""
        if self.is_current:
            return False
        with self._condition:
            self._condition.wait_for(
                lambda: self._completed_ticket >= ticket or self._is_stopping,
                deadline - time.monotonic(),
            )
            return self._succeeded_ticket >= ticket

    def run_now(self, deadline: float) -> bool:
        return self.wait_for_iteration(self.request_iteration(), deadline)

    def stop(self) -> None:
        with self._condition:
            self._is_stopping = True
            self._condition.notify_all()

    def join(self, deadline: float) -> bool:
        """Return whether the thread exited before `deadline`."""
        if self._thread.is_alive() and not self.is_current:
            self._thread.join(max(0, deadline - time.monotonic()))
        return not self._thread.is_alive()

    def suspend(self, deadline: float) -> bool:
        """End the OS thread between iterations. Return whether it exited before `deadline`."""
        with self._condition:
            self._is_suspended = True
            self._condition.notify_all()
        if not self.join(deadline):
            return False
        # Linux still counts a joined thread for a moment.
        task_path = f"/proc/self/task/{self._thread.native_id}"
        while os.path.exists(task_path) and time.monotonic() < deadline:
            time.sleep(0.0005)
        return True

    def resume(self) -> None:
        """Undo `suspend`. The wait for the next iteration continues where it was interrupted."""
        with self._condition:
            self._is_suspended = False
            if self._successor is not None:
                self._thread, self._successor = self._successor, None
                self._thread.start()

    def _create_thread(self, delay: float | None) -> threading.Thread:
        return threading.Thread(
            target=self._run, args=(delay,), name=f"cronwatch-{self._name}", daemon=True
        )

    def _should_run(self) -> bool:
        is_requested = self._requested_ticket > self._completed_ticket
        return self._is_woken or self._is_stopping or self._is_suspended or is_requested

    def _run(self, delay: float | None) -> None:
        is_background_thread.set(True)
        while True:
            with self._condition:
                waiting_since = time.monotonic()
                self._condition.wait_for(self._should_run, delay)
                if self._is_stopping:
                    return
                if self._is_suspended:
                    elapsed = time.monotonic() - waiting_since
                    self._successor = self._create_thread(delay and max(0, delay - elapsed))
                    return
                self._is_woken, ticket = False, self._requested_ticket
            try:
                delay = self._step(ticket > self._completed_ticket)
                self._succeeded_ticket = ticket
            except Exception as error:
                delay = _RETRY_SECONDS
                self._report(error, topic="store" if isinstance(error, StoreError) else None)
            with self._condition:
                self._completed_ticket = ticket
                self._condition.notify_all()
