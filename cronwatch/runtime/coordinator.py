"""The shipper thread's iteration: ship, as the active process or alone, or stand by."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from typing import Any

from cronwatch.config import ClientConfig
from cronwatch.events import StoredJob
from cronwatch.recording.journal_reader import JournalReader
from cronwatch.recording.recorder import Recorder
from cronwatch.runtime.backend import Backend, StoreVersion
from cronwatch.runtime.group import ActiveStatus, ProcessGroup
from cronwatch.runtime.progress import ProgressTracker
from cronwatch.runtime.shipper import Shipper
from cronwatch.schedules.schedule import Times

SHIP_SECONDS, _IDLE_SHIP_SECONDS = 0.5, 1.0
_MAX_IMPORT_DELAY = 5.0
# An active process whose check has hung this long gives no sign of life.
_MAX_CHECK_SECONDS = 45.0


class Coordinator:
    """`resync` records the declarations and entries again, for a store that has lost them."""

    def __init__(
        self,
        config: ClientConfig,
        recorder: Recorder,
        backend: Backend,
        resync: Callable[[], None],
    ) -> None:
        self._recorder = recorder
        self._backend = backend
        self._resync = resync
        self._process = recorder.journal.process_info
        self.group = ProcessGroup(recorder.journal.root, self._process.app, config)
        self.shipping = ProgressTracker("shipping", recorder.now)
        self.checking = ProgressTracker("checking", recorder.now)
        self.shipper = Shipper(backend, recorder, self.shipping, on_commit=self._give_sign_of_life)
        self.is_checking = False
        self.has_urgent_events = False
        self._can_be_active = not config.store_url.is_in_memory
        self._role_lock = threading.RLock()
        self._was_standby = False
        self._notified_ids: set[str] = set()
        self._store_version: StoreVersion | None = None
        self._started_at = time.monotonic()

    def run_iteration(self, is_requested: bool) -> float:
        """Return the seconds until the next iteration."""
        self._give_sign_of_life()
        active = self._find_active()
        self._backend.set_role(is_checking=self.is_checking, is_standby=active is not None)
        if active is not None and not is_requested and self._can_delegate():
            had_events = self._stand_by(active)
        elif not is_requested and not self.has_urgent_events and self.should_defer_imports():
            return 0.1
        else:
            self.start_backend()
            had_events = self._ship(everything=is_requested or self._was_standby)
            self._was_standby = False
            if self.group.is_active:
                self.group.answer_requests(self._call_backend)
        return SHIP_SECONDS if had_events else _IDLE_SHIP_SECONDS

    def start_backend(self) -> None:
        self._backend.start(lambda: self._ship(everything=True), self.checking)

    def should_defer_imports(self) -> bool:
        """Whether deferrable work should wait, because it would import while the host does."""
        is_starting = time.monotonic() < self._started_at + _MAX_IMPORT_DELAY
        return is_starting and not self._backend.is_loaded and _is_host_importing()

    def stop_checking(self) -> None:
        """Step down before the last shipment, so that no standby leaves its journal to us."""
        with self._role_lock:
            self.is_checking = False
            self.group.step_down()
        self._backend.stop_checking()

    def hand_over(self, *, release_journal: bool) -> bool:
        """Leave the journal to a live active process. Return False if it must be shipped here."""
        if self._backend.is_loaded or not self._can_delegate() or self._has_unshipped_alerts():
            return False
        if self.group.find_active() is None:
            return False
        self._recorder.flush_progress()
        if release_journal:
            self._recorder.journal.release()
        # Tested again, since an active process drains the journals after it steps down.
        return self.group.notify(self._process.process) and self.group.find_active() is not None

    def is_idle_standby(self) -> bool:
        """Whether the active process has shipped every event of this one, which never connected."""
        if self._backend.is_loaded or self._recorder.has_children or not self._can_delegate():
            return False
        return self.group.find_active() is not None and not self._has_backlog()

    def get_comparisons(self, fingerprints: Collection[str]) -> dict[str, Times | None]:
        return self._read("get_comparisons", [list(fingerprints)], dict[str, Times | None])

    def list_stored_jobs(self) -> list[StoredJob]:
        return self._read("list_stored_jobs", [], list[StoredJob])

    def get_jobs_by_task(self) -> dict[str, str]:
        return self._read("get_jobs_by_task", [], dict[str, str])

    def _read[T](self, method: str, arguments: list[Any], result_type: type[T]) -> T:
        """A standby reads through the active process, so that it needs no connection."""
        if self._find_active() is not None:
            try:
                return self.group.request(method, arguments, result_type)
            except TimeoutError:
                pass
        result: T = self._call_backend(method, arguments)
        return result

    def _call_backend(self, method: str, arguments: list[Any]) -> Any:
        methods: dict[str, Callable[..., object]] = {
            "get_comparisons": self._backend.get_comparisons,
            "list_stored_jobs": self._backend.list_stored_jobs,
            "get_jobs_by_task": self._backend.get_jobs_by_task,
        }
        return methods[method](*arguments)

    def _find_active(self) -> ActiveStatus | None:
        """Return the group's active process, or None if that is this process or there is none."""
        with self._role_lock:
            active = self.group.find_active()
            if active is None and self.is_checking and self._can_be_active:
                if not self.group.is_active:
                    self.group.elect()
                return self.group.find_active()
            return active

    def _give_sign_of_life(self) -> None:
        if not self.checking.is_hanging(_MAX_CHECK_SECONDS):
            with self._role_lock:
                self.group.publish(self._backend.store_version)

    def _can_delegate(self) -> bool:
        """Another process cannot ship events that are only in this one's memory."""
        journal = self._recorder.journal
        return not journal.unwritten_lines and not journal.is_full

    def _has_unshipped_alerts(self) -> bool:
        if self.has_urgent_events:
            self.has_urgent_events = False  # first, so that a concurrent event sets it again
            self.has_urgent_events |= self._has_backlog()
        return self.has_urgent_events

    def _has_backlog(self) -> bool:
        reader = JournalReader.open(self._recorder.journal.root / self._process.process)
        return reader is None or reader.get_backlog_bytes() > 0

    def _stand_by(self, active: ActiveStatus) -> bool:
        """Return whether there were new events."""
        recorder = self._recorder
        self._repair_journal()
        if not self._was_standby:
            recorder.journal.acquire_ownership()  # so that the active process renews our lease
        self._was_standby = True
        self.shipping.reset()
        self.checking.reset()
        self._backend.release_idle_connection()
        self._update_store_version(active.store_version)
        self._has_unshipped_alerts()
        recorder.flush_progress()
        recorder.batchable_jobs = ()
        had_events, recorder.has_unshipped_events = recorder.has_unshipped_events, False
        if had_events:
            self.group.notify(self._process.process)
        return had_events

    def _repair_journal(self) -> None:
        if self._recorder.journal.repair():
            self.shipper.expire_renewals()
            self._resync()

    def _ship(self, *, everything: bool) -> bool:
        self._repair_journal()
        if self.group.is_active:
            self._notified_ids |= self.group.take_notifications()
        notified_ids = frozenset(self._notified_ids)
        had_events = self.shipper.ship(everything=everything, notified_ids=notified_ids)
        self._notified_ids -= notified_ids
        if self._update_store_version(self._backend.store_version):
            had_events = self.shipper.ship()
        return had_events

    def _update_store_version(self, version: StoreVersion | None) -> bool:
        """Return whether the store was restored or recreated."""
        previous = self._store_version
        if version is None or version == previous:
            return False
        self._store_version, self._recorder.store_fingerprint = version, version.fingerprint
        if previous is not None:
            self._resync()
        return previous is not None


def _is_host_importing() -> bool:
    """Two threads that import one package at once can each see the other's partial modules."""
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for top_frame in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top_frame)
    )
