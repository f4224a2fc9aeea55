"""Lists one scheduler's entries on a background thread whenever they may have changed."""

import inspect
import itertools
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from msgspec.structs import replace

from cronwatch.adapter.diff import EntryDiffer
from cronwatch.adapter.entries import Entry, EntrySnapshot
from cronwatch.adapter.keys import KeyValidator
from cronwatch.adapter.namer import NameRegistry
from cronwatch.adapter.options import WatchOptions
from cronwatch.adapter.problems import STARTUP_TIMEOUT, ProblemReporter
from cronwatch.adapter.runs import RunRecorder
from cronwatch.errors import CronwatchError
from cronwatch.events import SchedulerInfo, SchedulerRef, SchedulerStopped
from cronwatch.recording.journal_writer import generate_id
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.runtime.periodic import PeriodicThread
from cronwatch.system import forks
lazy from cronwatch.adapter.event_loop import AsyncLister

# Entries are added in bursts, especially at startup.
_DEBOUNCE_SECONDS = 0.05
# Other processes can change a shared job store without notifying this one.
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 5.0, 30.0
# Between those limits, the delay is a multiple of a listing's wall time while entries change, and
# of its CPU time while they do not.
_BUSY_FACTOR, _IDLE_FACTOR = 20, 2_500
# A token bucket overrides those delays, to keep polling under 1% of a core. Its capacity lets a
# short series of changes be listed without delay.
_CPU_SHARE, _BURST_CPU_SECONDS = 1 / 250, 0.2
_SLOW_POLL_SECONDS = 300.0
_SYNC_TIMEOUT = 300.0
# Short, because `stopped` may block an event loop, and `close` may wait again at exit.
_SHUTDOWN_TIMEOUT = 2.0

type _BlockingLister = Callable[[], EntrySnapshot | None]
type EntryLister = _BlockingLister | Callable[[], Coroutine[Any, Any, EntrySnapshot | None]]


@dataclass
class _Lifetime:
    """The state of one start of a scheduler. Its thread may still be listing after a restart."""

    scheduler: SchedulerInfo
    differ: EntryDiffer
    not_before: float
    thread: PeriodicThread = field(init=False)
    lock: threading.RLock = field(default_factory=threading.RLock)
    has_changes: bool = True
    is_listing: bool = False
    is_conclusive: bool = False
    has_had_entries: bool = False
    last_cpu_seconds: float = 0.0
    # When the token bucket is, or was, at zero.
    budget_available_at: float = float("-inf")


class SchedulerPoller:
    """The adapter reports when its scheduler starts, changes and stops.

    `list_entries` returns None while the scheduler cannot be listed.
    """

    def __init__(
        self,
        runtime: Runtime,
        options: WatchOptions,
        runs: RunRecorder,
        integration: str,
        source: str,
        list_entries: EntryLister | None,
        names: NameRegistry,
        keys: KeyValidator,
        problems: ProblemReporter,
    ) -> None:
        self._names, self._keys, self._problems = names, keys, problems
        self._runtime = runtime
        self._recorder = runtime.recorder
        self._options = options
        self._runs = runs
        self._integration = integration
        self._source = source
        self._lifetime: _Lifetime | None = None
        self._was_live_in_parent = False
        self._pushed: tuple[EntrySnapshot | None, float] = (None, 0.0)
        self._async_lister: AsyncLister | None = None
        if inspect.iscoroutinefunction(list_entries):
            self._async_lister = AsyncLister(list_entries)
            list_entries = self._async_lister.list_on_bound_loop
        self._list_entries = cast("_BlockingLister | None", list_entries)

    @property
    def is_live(self) -> bool:
        lifetime = self._lifetime
        return lifetime is not None and lifetime.scheduler.live

    def is_forked_copy(self) -> bool:
        """Whether the scheduler was started in a process from which this one was forked."""
        forks.detect_fork()
        return self._was_live_in_parent

    @contextmanager
    def running(self) -> Iterator[None]:
        """Call `started` before the block and `stopped` after it."""
        with self._recorder.report.report_errors():
            self.started()
        try:
            yield
        finally:
            self.stopped()

    def started(self) -> None:
        if not self._runtime.config.is_enabled:
            return
        forks.detect_fork()
        self._was_live_in_parent = False
        if self._options.check:
            self._runtime.start_checking()
        self.stop_polling()
        scheduler = self._start_polling(live=True)
        self._runs.scheduler = SchedulerRef(scheduler.id, scheduler.started_at)

    def observe(self) -> None:
        """Poll entries that another process fires, without counting as a live scheduler."""
        if self._lifetime is None and self._runtime.config.is_enabled:
            self._start_polling(live=False)

    def stopped(self) -> None:
        """Also ship the events, since the process may now exit without running `atexit`."""
        forks.detect_fork()
        was_live = self.is_live
        self.stop_polling()
        if was_live:
            with self._recorder.report.report_errors():
                self._runtime.drain(_SHUTDOWN_TIMEOUT)

    def stop_polling(self) -> None:
        lifetime, self._lifetime = self._lifetime, None
        if lifetime is None:
            return
        self._runtime.live_sources.discard((self._integration, lifetime.scheduler.source))
        lifetime.thread.stop()
        if self._async_lister:
            self._async_lister.unbind_loop()
        with lifetime.lock:
            if lifetime.scheduler.live:
                lifetime.scheduler = replace(lifetime.scheduler, live=False)
                self._recorder.record(SchedulerStopped(self._recorder.now(), lifetime.scheduler.id))

    def changed(self) -> None:
        if (lifetime := self._lifetime) and not lifetime.has_changes:
            lifetime.not_before = max(lifetime.not_before, time.monotonic() + _DEBOUNCE_SECONDS)
            lifetime.has_changes = True
            lifetime.thread.wake()

    def fired(self, name: str) -> None:
        """The scheduler has computed the entry's next fire, which explicit times must follow."""
        if (lifetime := self._lifetime) and lifetime.differ.has_explicit_times(name):
            self.changed()

    def push_snapshot(self, snapshot: EntrySnapshot) -> None:
        """Supply the entries in place of `list_entries`. It does no I/O; the last push wins."""
        if self._list_entries is not None:
            raise TypeError("push_snapshot needs a scheduler registered without list_entries")
        self._pushed = (snapshot._replace(entries=tuple(snapshot.entries)), self._recorder.now())
        self.changed()

    def resync(self) -> None:
        if lifetime := self._lifetime:
            lifetime.differ.needs_full_listing = True
            self.changed()

    def after_fork(self) -> None:
        self._was_live_in_parent |= self.is_live
        self._lifetime = None  # its thread, like the scheduler's, exists only in the parent

    def wait_until_synced(self, deadline: float, *, force: bool) -> bool:
        lifetime = self._lifetime
        if lifetime is None or not (force or lifetime.has_changes or lifetime.is_listing):
            return True
        if self._async_lister and self._async_lister.would_deadlock():
            self.changed()
            return False
        return lifetime.thread.run_now(deadline)

    def sync(self, register_entries: Callable[[Iterable[Entry]], None]) -> bool:
        lifetime, async_lister = self._lifetime, self._async_lister
        if async_lister and async_lister.would_deadlock():
            raise CronwatchError(
                "sync() would block the event loop that lists the entries: "
                "use `await asyncio.to_thread(watch.sync)`"
            )
        self._names.load_records()
        if async_lister and lifetime is None:
            snapshot = async_lister.list_on_new_loop()
        else:
            snapshot, _ = self._take_snapshot()
        register_entries(snapshot.entries if snapshot else ())
        if lifetime is not None:
            lifetime.is_conclusive = True
            return lifetime.thread.run_now(time.monotonic() + _SYNC_TIMEOUT)
        if self._names.is_provisional:
            return False
        if snapshot is not None:
            self._keys.register_entries(snapshot.entries, is_live=False)
            scheduler = self._create_scheduler_info(live=False)
            differ = EntryDiffer(self._runtime, self._options, self._names)
            if event := differ.diff(snapshot, scheduler, scheduler.started_at, conclusive=True):
                self._recorder.record(event)
        return True

    def _start_polling(self, *, live: bool) -> SchedulerInfo:
        if self._async_lister:
            self._async_lister.bind_running_loop()
        lifetime = _Lifetime(
            self._create_scheduler_info(live=live),
            EntryDiffer(self._runtime, self._options, self._names),
            not_before=time.monotonic() + _DEBOUNCE_SECONDS,
        )
        lifetime.thread = PeriodicThread(
            "lister",
            lambda is_requested: self._poll(lifetime, is_requested),
            self._recorder.report,
            _DEBOUNCE_SECONDS,
        )
        self._lifetime = lifetime
        lifetime.thread.start()
        return lifetime.scheduler

    def _take_snapshot(self) -> tuple[EntrySnapshot | None, float]:
        """Return the entries and the time at which they were read."""
        if self._list_entries is None:
            snapshot, pushed_at = self._pushed
            lifetime = self._lifetime  # a push can precede `started`
            return snapshot, max(pushed_at, lifetime.scheduler.started_at if lifetime else 0.0)
        taken_at = self._recorder.now()
        return self._list_entries(), taken_at

    def _poll(self, lifetime: _Lifetime, is_requested: bool) -> float:
        not_before = max(lifetime.not_before, lifetime.budget_available_at)
        if not is_requested and (delay := not_before - time.monotonic()) > 0:
            return delay
        if not is_requested and self._runtime.should_defer_imports():
            return 0.1
        self._names.load_records()
        lifetime.is_listing, lifetime.has_changes = True, False
        conclusive, lifetime.is_conclusive = lifetime.is_conclusive, False
        wall_start, cpu_start = time.perf_counter(), self._get_cpu_seconds()
        try:
            snapshot, taken_at = self._take_snapshot()
            wall_seconds = time.perf_counter() - wall_start
            self._review_entries(lifetime, snapshot.entries if snapshot else ())
            if self._names.is_provisional:
                snapshot = None
            if snapshot is not None and (
                event := lifetime.differ.diff(snapshot, lifetime.scheduler, taken_at, conclusive)
            ):
                with lifetime.lock:  # the scheduler may have stopped during the diff
                    event.scheduler = lifetime.scheduler
                    self._recorder.record(event, urgent=True)
        finally:
            lifetime.is_listing = False
            # The cheaper of two polls, because one may include imports and new entries.
            cpu_seconds = self._get_cpu_seconds() - cpu_start
            cost, lifetime.last_cpu_seconds = (
                min(cpu_seconds, lifetime.last_cpu_seconds),
                cpu_seconds,
            )
            if not is_requested:
                self._charge_budget(lifetime, cost)
        busy_delay = min(_MAX_POLL_SECONDS, wall_seconds * _BUSY_FACTOR)
        lifetime.not_before = time.monotonic() + busy_delay
        return min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, cost * _IDLE_FACTOR))

    def _charge_budget(self, lifetime: _Lifetime, cpu_seconds: float) -> None:
        delay = cpu_seconds / _CPU_SHARE
        earliest = time.monotonic() - _BURST_CPU_SECONDS / _CPU_SHARE
        lifetime.budget_available_at = max(lifetime.budget_available_at, earliest) + delay
        if delay > _SLOW_POLL_SECONDS:
            message = (
                f"listing the {self._integration} entries takes {cpu_seconds:.1f} s of CPU, so a "
                f"change is detected after up to {delay:.0f} s: remove entries or, with "
                "APScheduler, name the largest job store in exclude_stores"
            )
            self._recorder.report(CronwatchError(message), topic=f"polling {self._source}")

    def _get_cpu_seconds(self) -> float:
        return time.thread_time() + (self._async_lister.cpu_seconds if self._async_lister else 0.0)

    def _review_entries(self, lifetime: _Lifetime, entries: Sequence[Entry]) -> None:
        scheduler = lifetime.scheduler
        self._keys.register_entries(entries, scheduler.live)
        lifetime.has_had_entries |= bool(entries)
        key = f"{scheduler.integration} scheduler {scheduler.source} is empty"
        if lifetime.has_had_entries:
            self._problems.clear_problem(key)
        elif scheduler.live and self._recorder.now() >= scheduler.started_at + STARTUP_TIMEOUT:
            text = (
                f"the {scheduler.integration} scheduler of {scheduler.source} has shown no entries "
                "since it started, so no missed run is detected: check that the watch is attached "
                "to the scheduler that has them, and that the code that adds them is imported"
            )
            self._problems.report_problem(key, text)

    def _create_scheduler_info(self, *, live: bool) -> SchedulerInfo:
        source = self._reserve_source() if live else self._source
        return SchedulerInfo(generate_id(), self._integration, source, self._recorder.now(), live)

    def _reserve_source(self) -> str:
        """Number concurrent schedulers of one process, or they would look like two deploys."""
        reserved = self._runtime.live_sources
        numbered = (f"{self._source} #{number}" for number in itertools.count(2))
        candidates = itertools.chain([self._source], numbered)
        source = next(name for name in candidates if (self._integration, name) not in reserved)
        reserved.add((self._integration, source))
        return source
