"""Runs simulated threads as greenlets, one at a time, and jumps from one timer to the next."""

import heapq
import itertools
import math
import traceback
from dataclasses import dataclass, field

from greenlet import GreenletExit, getcurrent, greenlet

from tests.simulation.history import EPOCH

# Keeps a wait from spinning on a remainder that rounding has left.
_MIN_DELAY = 1e-6


@dataclass(eq=False)
class Host:
    name: str
    clock_offset: float = 0.0
    monotonic_offset: float = 1_000.0


@dataclass(eq=False)
class Process:
    name: str
    host: Host
    is_alive: bool = True
    freeze_count: int = 0
    # The threads that became runnable while the process was frozen.
    deferred: list = field(default_factory=list)


class Task(greenlet):
    """One thread. Only a timer with its current `ticket` resumes it."""

    ticket = 0
    is_job = False

    def __init__(self, function, process, parent):
        super().__init__(function, parent)
        self.process = process


class Kernel:
    """`now` is the true time, in seconds since the start."""

    def __init__(self):
        self.now = 0.0
        self.crashes = []
        self._main = getcurrent()
        self._timers = []
        self._sequence = itertools.count()
        self._tasks = {}

    @property
    def process(self):
        return getcurrent().process

    def get_wall_time(self):
        return EPOCH + self.now + getcurrent().process.host.clock_offset

    def get_monotonic_time(self):
        return self.now + getcurrent().process.host.monotonic_offset

    def spawn(self, process, function, *arguments):
        def run():
            try:
                function(*arguments)
            except Exception:
                self.crashes.append((self.now, process.name, traceback.format_exc()))
            finally:
                del self._tasks[task]

        task = Task(run, process, self._main)
        self._tasks[task] = None
        self.wake(task)
        return task

    def wake(self, task, delay=0.0):
        heapq.heappush(self._timers, (self.now + delay, next(self._sequence), task, task.ticket))

    def suspend(self, timeout=math.inf):
        """Block the current thread until `wake`, or for `timeout` seconds of true time."""
        task = getcurrent()
        if self._timers is None:  # a handler swallowed the GreenletExit from `shut_down`
            raise GreenletExit
        if timeout != math.inf:
            self.wake(task, max(timeout, _MIN_DELAY))
        self._main.switch()

    def sleep(self, seconds):
        self.suspend(seconds)

    def sleep_until(self, time):
        self.suspend(time - self.now)

    def wait_until(self, predicate, waiters, timeout=None):
        """Block on `waiters` until `predicate()` holds. `timeout` follows the monotonic clock."""
        deadline = math.inf if timeout is None else self.get_monotonic_time() + timeout
        while not (result := predicate()):
            remaining = deadline - self.get_monotonic_time()
            if remaining <= 0:
                break
            waiters.append(getcurrent())
            self.suspend(remaining)
            waiters.remove(getcurrent())
        return result

    def notify_all(self, waiters):
        if self._timers is not None:
            for task in waiters:
                self.wake(task)

    def thaw(self, process):
        process.freeze_count -= 1
        deferred, process.deferred = process.deferred, []
        for task in deferred:
            self.wake(task)

    def run_until(self, end):
        timers = self._timers
        while timers and timers[0][0] <= end:
            self.now, _, task, ticket = heapq.heappop(timers)
            if ticket != task.ticket or not task.process.is_alive:
                continue
            task.ticket += 1
            if task.process.freeze_count:
                task.process.deferred.append(task)
            else:
                task.switch()
        self.now = end

    def shut_down(self):
        """Unwind every thread, including those of killed processes."""
        self._timers = None
        for task in list(self._tasks):
            task.throw()
