"""Runs an async `list_entries` on the scheduler's event loop, for a caller on another thread."""

import asyncio
import concurrent.futures
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cronwatch.adapter.entries import EntrySnapshot
from cronwatch.errors import CronwatchError

_LISTING_TIMEOUT = 30.0
# A loop that closes never completes its futures, so the wait has to poll for that.
_CLOSE_POLL_SECONDS = 0.1


class AsyncLister:
    def __init__(
        self, list_entries: Callable[[], Coroutine[Any, Any, EntrySnapshot | None]]
    ) -> None:
        self._list_entries = list_entries
        self._loop: asyncio.AbstractEventLoop | None = None
        # The loop's CPU time during all listings. It includes other tasks that ran meanwhile.
        self.cpu_seconds = 0.0

    def bind_running_loop(self) -> None:
        self._loop = _find_running_loop()
        if self._loop is None:
            raise CronwatchError(
                "list_entries is a coroutine function, so started() and observe() must be called "
                "on the scheduler's event loop"
            )

    def unbind_loop(self) -> None:
        self._loop = None

    def would_deadlock(self) -> bool:
        """Whether the calling thread runs the loop that a listing needs."""
        running_loop = _find_running_loop()
        return running_loop is not None and self._loop in (None, running_loop)

    def list_on_new_loop(self) -> EntrySnapshot | None:
        """For `sync()` in a process whose scheduler is not running."""
        return asyncio.run(self._list_entries())

    def list_on_bound_loop(self) -> EntrySnapshot | None:
        """Return None if the loop is not running, or shuts down during the listing."""
        loop = self._loop
        if loop is None or not loop.is_running():
            return None
        coroutine, deadline = self._list_and_measure(), time.monotonic() + _LISTING_TIMEOUT
        try:
            future = asyncio.run_coroutine_threadsafe(coroutine, loop)
        except RuntimeError:  # the loop has just closed
            coroutine.close()
            return None
        while not future.done():
            concurrent.futures.wait([future], _CLOSE_POLL_SECONDS)
            if loop.is_closed() and not future.done():
                if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                    coroutine.close()  # avoids a "never awaited" warning in the host
                return None
            if time.monotonic() > deadline and future.cancel():
                raise CronwatchError(f"list_entries did not return within {_LISTING_TIMEOUT:g} s")
        return None if future.cancelled() else future.result()

    async def _list_and_measure(self) -> EntrySnapshot | None:
        cpu_start = time.thread_time()
        snapshot = await self._list_entries()
        self.cpu_seconds += time.thread_time() - cpu_start
        return snapshot


def _find_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
