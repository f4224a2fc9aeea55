"""A client's recorder, backend and threads, through start, fork, flush, close and exit."""

import atexit
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from cronwatch.config import ClientConfig
from cronwatch.errors import ErrorReporter
from cronwatch.events import Declared, StoredJob
from cronwatch.model import Alert
from cronwatch.options import KEEP_SCHEDULE
from cronwatch.recording.recorder import Recorder
from cronwatch.redaction import Redactor
from cronwatch.runtime.coordinator import SHIP_SECONDS, Coordinator
from cronwatch.runtime.database_backend import DatabaseBackend
from cronwatch.runtime.periodic import PeriodicThread
from cronwatch.runtime.progress import Stall, StallMarkers
from cronwatch.runtime.self_monitoring import Heartbeat, StoreOutageMonitor
from cronwatch.schedules.schedule import Times
from cronwatch.system import forks
lazy from cronwatch.services.commands import CommandService
lazy from cronwatch.services.queries import Queries

_CHECK_TIMEOUT = 60.0
_DELIVERY_WAIT_SECONDS = 15.0
_EXIT_TIMEOUT = 4.0
# The share of the exit timeout that is kept for `store_down`, if shipping is known to be stalled.
_EXIT_ALERT_SHARE = 0.5
_EXIT_HANG_SECONDS = 0.5
_FLUSH_BEFORE_COMMAND_SECONDS = 1.0
_SELF_MONITORING_SECONDS = 10.0
_SUSPEND_TIMEOUT = 3.0


class Attachment(Protocol):
    """A watch on one target, as the runtime sees it."""

    def wait_until_synced(self, deadline: float, *, force: bool = False) -> bool:
        """Record the pending entry changes; with `force`, list the entries again first.

        Return whether that finished before `deadline`.
        """

    def resync(self) -> None:
        """Record every entry again, since the store has lost them."""

    def review_problems(self) -> None:
        """Report the set-up problems that are due, and renew those that still exist."""

    def detach(self) -> None: ...


class Workers:
    """The shipper and self-monitoring threads of one process, from its first event to `close`."""

    def __init__(self, runtime: Runtime) -> None:
        config, recorder = runtime.config, runtime.recorder
        self.backend = runtime.backend
        self._attachments = runtime.attachments
        self.coordinator = coordinator = Coordinator(config, recorder, self.backend, runtime.resync)
        self.outage_monitor = StoreOutageMonitor(
            config, recorder, (coordinator.shipping, coordinator.checking)
        )
        self._heartbeat = Heartbeat(config.heartbeat_url, recorder.report)
        self.shipper_thread = PeriodicThread(
            "shipper", coordinator.run_iteration, recorder.report, SHIP_SECONDS
        )
        self.monitor_thread = PeriodicThread(
            "self-monitoring", self._run_self_monitoring, recorder.report, _SELF_MONITORING_SECONDS
        )
        self.shipper_thread.start()
        self.monitor_thread.start()

    def drain(self, deadline: float) -> bool:
        is_shipped = self.shipper_thread.run_now(deadline)
        if is_shipped:
            self.backend.deliver(deadline)
        return is_shipped

    def iterate_threads(self) -> Iterator[PeriodicThread]:
        """The shipper is first, because it starts the backend's threads."""
        yield self.shipper_thread
        yield self.monitor_thread
        yield from self.backend.list_threads()

    def _run_self_monitoring(self, is_requested: bool) -> float:
        self.outage_monitor.evaluate()
        if self.outage_monitor.overdue_stall is None:
            self._heartbeat.ping(self.backend.checked_at, self.backend.can_deliver)
        for attachment in list(self._attachments):
            attachment.review_problems()
        return _SELF_MONITORING_SECONDS


class Runtime:
    def __init__(
        self,
        config: ClientConfig,
        state_directory: Path,
        app: str,
        now: Callable[[], float],
        redact: Redactor,
        report: ErrorReporter,
    ) -> None:
        self.config = config
        self.app = app
        journal_root = state_directory / "journals" / config.store_url.get_journal_key()
        self.recorder = Recorder(
            journal_root, app, now, redact, report, self._ensure_shipper_started
        )
        self.attachments: list[Attachment] = []
        self.live_sources: set[tuple[str, str]] = set()
        self._declarations: dict[str, Declared] = {}
        self._inherited_backends: list[DatabaseBackend] = []
        self._lock = threading.RLock()
        self._reset()
        forks.register_handler(self)
        forks.register_thread_owner(self)

    def _reset(self) -> None:
        self.backend = DatabaseBackend(self.config, self.recorder, self._abandon_inherited)
        self.recorder.guards = self.backend
        self.recorder.is_shipper_required = False
        self._workers: Workers | None = None

    def after_fork(self) -> None:
        if self._workers is not None:
            self._workers.coordinator.group.step_down()
        self._inherited_backends.append(self.backend)
        self._lock, self.live_sources = threading.RLock(), set()
        self._reset()
        # A child that inherits the journal is short-lived, and rarely connects.
        if not self.recorder.journal.is_inherited:
            self._abandon_inherited()

    def suspend_threads(self) -> None:
        """A process that has only declared jobs, such as a fork server, forks without threads."""
        if self._workers is not None and not self.recorder.is_shipper_required:
            deadline = time.monotonic() + _SUSPEND_TIMEOUT
            if not all(thread.suspend(deadline) for thread in self._workers.iterate_threads()):
                self.recorder.is_shipper_required = True  # a frozen store delays only one fork

    def resume_threads(self) -> None:
        if self._workers is not None:
            for thread in self._workers.iterate_threads():
                thread.resume()

    def _abandon_inherited(self) -> None:
        while self._inherited_backends:
            with self.recorder.report.report_errors():
                self._inherited_backends.pop().after_fork()

    def start(self) -> Workers:
        """Start the background threads, unless they are running."""
        forks.detect_fork()
        with self._lock:
            if self._workers is None:
                if (journal := self.recorder.journal).is_inherited:
                    journal.start_as_child(journal.process_info.process)
                self._workers = Workers(self)
                atexit.unregister(self.close)
                atexit.register(self.close)
            self.recorder.is_shipper_required = True
            return self._workers

    def start_checking(self) -> None:
        workers = self.start()
        workers.coordinator.is_checking = True
        if self.backend.is_loaded:  # otherwise the first iteration is delayed on purpose
            workers.shipper_thread.wake()

    def declare(self, event: Declared) -> None:
        if event.declaration.schedule != KEEP_SCHEDULE or event.job not in self._declarations:
            self._declarations[event.job] = event
        if forks.is_importing_parent_main():  # the parent has the same declarations and a shipper
            with self.recorder.append_only():
                self.recorder.record(event)
            return
        was_required = self.recorder.is_shipper_required
        self.recorder.record(event)
        self.recorder.is_shipper_required = was_required  # any other use sets it again

    def discard_declaration(self, name: str) -> None:
        """Keep `resync` from creating a forgotten job again."""
        self._declarations.pop(name, None)

    def resync(self) -> None:
        """Record the declarations and entries again, for a store that was restored or recreated."""
        for event in list(self._declarations.values()):
            self.recorder.record(replace(event, at=self.recorder.now()))
        for attachment in list(self.attachments):
            attachment.resync()

    def should_defer_imports(self) -> bool:
        workers = self._workers
        return workers is not None and workers.coordinator.should_defer_imports()

    def get_comparisons(self, fingerprints: Collection[str]) -> dict[str, Times | None]:
        return self.start().coordinator.get_comparisons(fingerprints)

    def list_stored_jobs(self) -> list[StoredJob]:
        return self.start().coordinator.list_stored_jobs()

    def get_jobs_by_task(self) -> dict[str, str]:
        return self.start().coordinator.get_jobs_by_task()

    @property
    def queries(self) -> Queries:
        self.start()
        return self.backend.session.queries

    def get_command_service(self) -> CommandService:
        """For the command line and the dashboard, which should see this process's latest runs."""
        self.flush(_FLUSH_BEFORE_COMMAND_SECONDS)
        return self.backend.session.commands

    def list_stalls(self) -> list[Stall]:
        """Return the activities that are overdue in this process, or stalled on this host."""
        if self._workers and (stall := self._workers.outage_monitor.overdue_stall):
            return [stall]
        return StallMarkers(self.recorder.journal.root, self.app).list_stalls(self.recorder.now())

    def has_active_process(self) -> bool:
        """Return whether another process of this one's group ships and checks for it."""
        return self.start().coordinator.group.find_active() is not None

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        is_synced = self._wait_until_synced(deadline)
        return self.start().shipper_thread.run_now(deadline) and is_synced

    def check(self) -> list[Alert]:
        deadline = time.monotonic() + _CHECK_TIMEOUT
        self._wait_until_synced(deadline - _CHECK_TIMEOUT / 2, force=True)
        workers = self.start()
        workers.coordinator.start_backend()
        if workers.backend.check(deadline) and workers.coordinator.shipping.get_stall() is None:
            workers.backend.deliver(time.monotonic() + _DELIVERY_WAIT_SECONDS)
        workers.monitor_thread.run_now(time.monotonic() + _DELIVERY_WAIT_SECONDS)
        return workers.backend.take_raised_alerts()

    def drain(self, timeout: float = _EXIT_TIMEOUT) -> None:
        """Ship this host's journals and deliver alerts, but keep running.

        A standby does not hand over, since the active process may be terminated along with it.
        """
        workers = self._workers
        if workers is not None and not workers.coordinator.is_idle_standby():
            workers.drain(time.monotonic() + timeout)

    def close(self, timeout: float = _EXIT_TIMEOUT) -> None:
        """Ship and deliver for `timeout` seconds. The rest stays in the journal and the outbox."""
        deadline = time.monotonic() + timeout
        forks.detect_fork()
        self._wait_until_synced(deadline - timeout * 0.75)
        for attachment in list(self.attachments):
            attachment.detach()
        backend = self.backend
        if self._workers is not None:
            self._stop_workers(self._workers, deadline, timeout)
        backend.close(deadline)
        with self._lock:
            self._reset()
            atexit.unregister(self.close)

    def _stop_workers(self, workers: Workers, deadline: float, timeout: float) -> None:
        workers.coordinator.stop_checking()
        workers.monitor_thread.stop()
        can_release = not self.recorder.open_runs  # or they would be marked as lost
        if not workers.coordinator.hand_over(release_journal=can_release):
            is_stalled = workers.outage_monitor.markers.exists("shipping")
            ship_deadline = deadline - is_stalled * timeout * _EXIT_ALERT_SHARE
            is_shipped = workers.drain(ship_deadline)
            workers.outage_monitor.evaluate(_EXIT_HANG_SECONDS, deadline - time.monotonic())
            if can_release:
                self.recorder.journal.release()
                if is_shipped:
                    workers.shipper_thread.run_now(deadline)  # deletes the released journal
        workers.shipper_thread.stop()
        workers.shipper_thread.join(deadline)
        workers.monitor_thread.join(deadline)

    def _wait_until_synced(self, deadline: float, *, force: bool = False) -> bool:
        results = [
            attachment.wait_until_synced(deadline, force=force)
            for attachment in list(self.attachments)
        ]
        return all(results)

    def _ensure_shipper_started(self, is_urgent: bool) -> None:
        try:
            workers = self.start()
        except RuntimeError:  # no thread can start, as at finalization; the journal has the event
            return
        if is_urgent:
            workers.coordinator.has_urgent_events = True
            workers.shipper_thread.wake()
