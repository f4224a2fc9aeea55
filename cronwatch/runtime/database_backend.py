"""The backend for a database store. It runs the checker and delivery threads."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from cronwatch.config import ClientConfig
from cronwatch.events import Event, ProcessInfo, StoredJob
from cronwatch.model import Alert
from cronwatch.recording.recorder import Recorder
from cronwatch.runtime.backend import StoreVersion
from cronwatch.runtime.guards import DatabaseGuards
from cronwatch.runtime.pauses import PauseDetector
from cronwatch.runtime.periodic import PeriodicThread
from cronwatch.runtime.progress import ProgressTracker
from cronwatch.schedules.schedule import Times
from cronwatch.system import forks
lazy from cronwatch.runtime.session import DatabaseSession

# Bounds the delay before a deadline or an alert that another process stored is noticed.
_POLL_SECONDS = 1.5
# A standby keeps a connection that it has needed for this long, in case it needs it again.
_IDLE_CONNECTION_SECONDS = 2.0
# The time that retention may take between two background checks, and in a requested check.
_CLEANUP_SECONDS, _REQUESTED_CLEANUP_SECONDS = 0.1, 5.0


class DatabaseBackend(DatabaseGuards):
    def __init__(
        self, config: ClientConfig, recorder: Recorder, before_connect: Callable[[], None]
    ) -> None:
        super().__init__(config.store_url, recorder, before_connect)
        self._config = config
        self._app = recorder.journal.process_info.app
        self._session: DatabaseSession | None = None
        self._is_checking = self._is_standby = self._has_delivery_work = False
        self._pauses = PauseDetector(recorder.now)
        self._start_lock = threading.Lock()
        self._checker_thread: PeriodicThread | None = None
        self._delivery_threads: list[PeriodicThread] = []

    @property
    def session(self) -> DatabaseSession:
        if self._session is None:
            with forks.fork_lock:
                if self._session is None:
                    self._recorder.journal.acquire_ownership()
                    self._session = DatabaseSession(
                        self.database, self._config, self._recorder, self._pauses, self._on_commit
                    )
        return self._session

    @property
    def is_loaded(self) -> bool:
        return self._session is not None

    @property
    def has_failed(self) -> bool:
        return self._database is not None and self._database.has_failed

    @property
    def store_version(self) -> StoreVersion | None:
        return self._session.store_version if self._session else None

    @property
    def checked_at(self) -> float | None:
        return self._session.checker.checked_at if self._session else None

    def submit(
        self,
        app: str,
        events: Iterable[tuple[ProcessInfo, Event]],
        live_processes: Collection[ProcessInfo],
    ) -> Mapping[str, bool]:
        return self.session.submit(app, events, live_processes)

    def get_comparisons(self, fingerprints: Collection[str]) -> dict[str, Times | None]:
        return self.session.queries.get_comparisons(self._app, fingerprints)

    def list_stored_jobs(self) -> list[StoredJob]:
        return self.session.queries.list_stored_jobs(self._app)

    def get_jobs_by_task(self) -> dict[str, str]:
        return self.session.queries.get_jobs_by_task(self._app)

    def get_bookmark(self, name: str) -> str | None:
        return self.session.queries.get_bookmark(self._app, name)

    def start(self, ship_all: Callable[[], object], checking: ProgressTracker) -> None:
        with self._start_lock:
            if self._checker_thread is not None:
                return
            report = self._recorder.report
            self._delivery_threads = [
                PeriodicThread("delivery", partial(self._run_delivery, name), report, None)
                for name in self._config.channels
            ]
            self._checker_thread = PeriodicThread(
                "checker", partial(self._run_checker, ship_all, checking), report, _POLL_SECONDS
            )
            for thread in (self._checker_thread, *self._delivery_threads):
                thread.start()

    def set_role(self, *, is_checking: bool, is_standby: bool) -> None:
        self._pauses.poll()
        self._pauses.uses_wall_clock = is_checking
        was_checking, was_standby = self._is_checking, self._is_standby
        self._is_checking, self._is_standby = is_checking and not is_standby, is_standby
        if self._is_checking and not was_checking:
            self._wake_checker()
        if was_standby and not is_standby:
            self._wake_delivery()

    def release_idle_connection(self) -> None:
        if self._database is not None:
            self._database.release_idle_connection(_IDLE_CONNECTION_SECONDS)

    def stop_checking(self) -> None:
        self._is_checking = False
        if self._checker_thread is not None:
            self._checker_thread.stop()

    def check(self, deadline: float) -> bool:
        self._has_delivery_work = False
        has_checked = self._checker_thread is not None and self._checker_thread.run_now(deadline)
        return self._has_delivery_work or not has_checked

    def can_deliver(self) -> bool:
        return self.session.queries.can_deliver(self._app)

    def take_raised_alerts(self) -> list[Alert]:
        return self._session.take_raised_alerts() if self._session else []

    def deliver(self, deadline: float) -> None:
        tickets = [thread.request_iteration() for thread in self._delivery_threads]
        for thread, ticket in zip(self._delivery_threads, tickets, strict=True):
            thread.wait_for_iteration(ticket, deadline)

    def list_threads(self) -> list[PeriodicThread]:
        return [*filter(None, [self._checker_thread]), *self._delivery_threads]

    def close(self, deadline: float) -> None:
        threads = self.list_threads()
        for thread in threads:
            thread.stop()
        have_exited = [thread.join(deadline) for thread in threads]
        if self._database is not None and all(have_exited):
            self._database.close()

    def _on_commit(self, has_alerts: bool) -> None:
        # The checker wakes delivery while alerts are pending, so the reverse would be a busy loop.
        if self._is_checking and not any(thread.is_current for thread in self._delivery_threads):
            self._wake_checker()
        if has_alerts:
            self._wake_delivery()

    def _wake_checker(self) -> None:
        if self._checker_thread is not None and not self._checker_thread.is_current:
            self._checker_thread.wake()

    def _wake_delivery(self) -> None:
        self._has_delivery_work = True
        for thread in self._delivery_threads:
            thread.wake()

    def _run_checker(
        self, ship_all: Callable[[], object], checking: ProgressTracker, is_requested: bool
    ) -> float | None:
        if not is_requested and not self._is_checking:
            return None
        with checking.attempt():
            deadline = self._check(ship_all, is_requested)
        has_more_cleanup = self.session.retention.run(
            _REQUESTED_CLEANUP_SECONDS if is_requested else _CLEANUP_SECONDS
        )
        if not self._is_checking:
            return None
        now, max_delay = (
            self.session.clock.get_app_time(),
            _CLEANUP_SECONDS if has_more_cleanup else _POLL_SECONDS,
        )
        if deadline is None or deadline < now - 0.5:  # none, or one under a hold
            return max_delay
        return min(max_delay, max(0.01, deadline - now + 0.001))

    def _check(self, ship_all: Callable[[], object], is_requested: bool) -> float | None:
        """Return the next deadline."""
        # Read before shipping, so that all that had happened on this host by then is stored.
        checker, now = self.session.checker, self.session.clock.get_app_time()
        deadline = None if is_requested else checker.get_next_deadline()
        if is_requested or (deadline is not None and deadline <= now):
            ship_all()
            checker.check(now)
            deadline = checker.get_next_deadline() if self._is_checking else None
        if checker.has_pending_alerts:
            self._wake_delivery()
        checker.record_check(now, is_requested=is_requested, in_background=self._is_checking)
        return deadline

    def _run_delivery(self, channel_name: str, is_requested: bool) -> float | None:
        if self._is_standby and not is_requested:
            return None
        return self.session.dispatchers[channel_name].deliver_pending(skip_throttle=is_requested)
