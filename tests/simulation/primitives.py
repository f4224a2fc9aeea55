"""The parts of `time`, `threading` and `concurrent.futures` that cronwatch uses, on a kernel."""

import concurrent.futures
import threading
import time
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

from greenlet import getcurrent


class Lock:
    def __init__(self, kernel, is_reentrant=False):
        self._kernel = kernel
        self._is_reentrant = is_reentrant
        self._owner, self._depth, self._waiters = None, 0, []

    def acquire(self, blocking=True, timeout=-1):
        if self._depth and not (self._is_reentrant and self._owner is getcurrent()):
            timeout = 0 if not blocking else None if timeout < 0 else timeout
            if not self._kernel.wait_until(lambda: not self._depth, self._waiters, timeout):
                return False
        self._owner = getcurrent()
        self._depth += 1
        return True

    def release(self):
        self._depth -= 1
        if self._waiters and not self._depth:
            self._kernel.notify_all(self._waiters)

    def __enter__(self):
        return self.acquire()

    def __exit__(self, *exc_info):
        self.release()


class PerProcessLock:
    """Replaces a module's lock, of which every real process has its own."""

    def __init__(self, kernel):
        self._kernel = kernel
        self._locks = defaultdict(partial(Lock, kernel, is_reentrant=True))

    def __enter__(self):
        return self._locks[self._kernel.process].acquire()

    def __exit__(self, *exc_info):
        self._locks[self._kernel.process].release()


class Condition:
    """It needs no lock, since a thread runs until it blocks."""

    def __init__(self, kernel):
        self._kernel, self._waiters = kernel, []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        return None

    def wait_for(self, predicate, timeout=None):
        return self._kernel.wait_until(predicate, self._waiters, timeout)

    def notify_all(self):
        self._kernel.notify_all(self._waiters)


class Thread:
    ident = None

    def __init__(self, kernel, *, target, args=(), name=None, daemon=None):
        self._kernel = kernel
        self._function = partial(target, *args)
        self._is_alive, self._waiters = False, []

    def start(self):
        self._is_alive = True
        self._kernel.spawn(self._kernel.process, self._run).thread = self

    def _run(self):
        try:
            self._function()
        finally:
            self._is_alive = False
            self._kernel.notify_all(self._waiters)

    def is_alive(self):
        return self._is_alive

    def join(self, timeout=None):
        self._kernel.wait_until(lambda: not self._is_alive, self._waiters, timeout)


def build_replacements(kernel):
    """Return pairs of a standard library object and its simulated version."""

    def wait(futures, timeout=None):
        waiters = []
        for future in futures:
            future.add_done_callback(lambda _: kernel.notify_all(waiters))
        kernel.wait_until(lambda: all(future.done() for future in futures), waiters, timeout)
        return concurrent.futures.wait(futures, 0)

    class Future(concurrent.futures.Future):
        def result(self, timeout=None):
            wait([self], timeout)
            return super().result(0)

    simulated_time = SimpleNamespace(
        time=kernel.get_wall_time,
        time_ns=lambda: int(kernel.get_wall_time() * 1e9),
        monotonic=kernel.get_monotonic_time,
        perf_counter=kernel.get_monotonic_time,
        thread_time=lambda: 0.0,  # simulated time passes only while a thread waits
        sleep=kernel.sleep,
        tzname=("UTC", "UTC"),
    )
    simulated_threading = SimpleNamespace(
        Lock=partial(Lock, kernel),
        RLock=partial(Lock, kernel, is_reentrant=True),
        Condition=partial(Condition, kernel),
        Thread=partial(Thread, kernel),
        current_thread=lambda: getattr(getcurrent(), "thread", None),
        get_ident=lambda: id(getcurrent()),
        main_thread=threading.main_thread,
    )
    return [
        (time, simulated_time),
        (threading, simulated_threading),
        (concurrent.futures.wait, wait),
        (concurrent.futures.Future, Future),
    ]
