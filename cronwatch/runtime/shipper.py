"""Forwards the events in this host's journals to the backend."""

import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import repeat

from cronwatch.events import Event, ProcessExited, ProcessInfo, Quarantined
from cronwatch.recording.journal_decoding import decode_events
from cronwatch.recording.journal_reader import (
    JournalBatch,
    JournalCursor,
    JournalReader,
    get_quarantine_path,
    move_to_quarantine,
)
from cronwatch.recording.recorder import Recorder
from cronwatch.rules import batching
from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.runtime.backend import Backend
from cronwatch.runtime.journal_discovery import JournalDiscovery
from cronwatch.runtime.progress import ProgressTracker

_RENEWAL_SECONDS = LEASE_SECONDS / 4
_SCAN_SECONDS = 2.0
# Time for a parent that has just killed its child to record the reason.
_CHILD_EXIT_DELAY = 0.4
# A failed attempt for another app may have blocked this app's events until a timeout.
_OTHER_APP_RETRY_SECONDS = 30.0
_JOURNALS_PER_BATCH = 32
_UNWRITTEN_LINES_PER_BATCH = 5_000


class Shipper:
    """Ships this process's journal and its pool children's at each iteration. Every
    `_SCAN_SECONDS` it also ships the journals whose writer has exited or whose cursor has stalled.

    A transaction costs far more than a run, so the successful runs of a batchable job wait for up
    to `batching.MAX_BATCH_DELAY`. The end of a run whose start is stored never waits: if the
    journal were discarded meanwhile, the run would be reported as lost.
    """

    def __init__(
        self,
        backend: Backend,
        recorder: Recorder,
        progress: ProgressTracker,
        on_commit: Callable[[], None],
    ) -> None:
        self._progress = progress
        self._on_commit = on_commit
        self._backend = backend
        self._recorder = recorder
        self._journal = recorder.journal
        self._process = recorder.journal.process_info
        self._lock = threading.RLock()
        self._discovery = JournalDiscovery(
            recorder, lambda notice: self._submit(self._process.app, [(self._process, notice)], [])
        )
        self._retry_at_by_app: dict[str, float] = {}
        self._previous_cursors: dict[str, JournalCursor] = {}
        self._renewed_at: dict[str, float] = {}
        self._exit_seen_at: dict[str, float] = {}
        self._scanned_at = self._batching_until = float("-inf")
        self._batchable_jobs: set[str] = set()
        self._own_cursor: JournalCursor | None = None

    def ship(self, *, everything: bool = False, notified_ids: Collection[str] = ()) -> bool:
        """With `everything`, ship all of this host's journals, as is needed before a check.

        `notified_ids` are standby processes that have new events.
        Return whether there were events that could not wait.
        """
        with self._lock, self._progress.attempt():
            recorder, started_at = self._recorder, time.monotonic()
            recorder.flush_progress()
            should_scan = everything or started_at > self._scanned_at + _SCAN_SECONDS
            has_events = everything or recorder.has_unshipped_events or self._has_cursor_moved()
            if has_events or started_at > self._batching_until:
                # Reset first, so that a concurrent event or a failure causes another iteration.
                recorder.has_unshipped_events, recorder.batchable_jobs = False, ()
                self._batching_until, self._batchable_jobs = float("-inf"), set()
                self._ship_journals(
                    notified_ids, everything=everything, others=should_scan, own=True
                )
                # A run that has ended since the reset has set `has_unshipped_events` instead.
                running_jobs = {run.job for run in recorder.open_runs.copy().values()}
                recorder.batchable_jobs = self._batchable_jobs - running_jobs
                self._batching_until = started_at + batching.MAX_BATCH_DELAY - 1
            elif should_scan or notified_ids:
                self._ship_journals(notified_ids, everything=False, others=should_scan, own=False)
            if should_scan:
                self._scanned_at = time.monotonic()
            return has_events or bool(notified_ids)

    def expire_renewals(self) -> None:
        """Renew the leases at the next shipment, since the store may have dropped them."""
        self._renewed_at = {}

    def _has_cursor_moved(self) -> bool:
        """Whether another process has shipped this journal, and so may have stored a start."""
        if not self._recorder.batchable_jobs:
            return False
        reader = self._discovery.readers.get(self._process.process)
        return reader is not None and reader.get_cursor() != self._own_cursor

    def _ship_journals(
        self, notified_ids: Collection[str], *, everything: bool, others: bool, own: bool
    ) -> None:
        readers = self._discover_journals()
        own_readers = [reader for reader in readers if self._is_own(reader)]
        notified = {
            reader
            for reader in readers
            if reader.process_info.process in notified_ids
            or reader.process_info.parent in notified_ids
        }
        visited = [
            reader
            for reader in readers
            if reader in notified or (own if self._is_own(reader) else others)
        ]
        # Tested before reading, so that the journal of an exited process is complete.
        exited = [reader.process_info for reader in visited if self._has_exited(reader)]
        exited_ids = {info.process for info in exited}
        # A parent's journal may say why its child exited.
        required_ids = exited_ids | {info.parent for info in exited}
        selected = [
            reader
            for reader in visited
            if everything
            or self._is_own(reader)
            or reader in notified
            or reader.process_info.process in required_ids
            or self._has_stalled(reader)
        ]
        live = {reader.process_info for reader in visited}.difference(exited)
        self._ship_unwritten_lines()
        self._ship_by_app(selected, exited_ids, live | {self._process})
        if self._journal.is_full and own:
            self._recorder.record_dropped_runs()
            self._ship_unwritten_lines()
            self._ship_by_app(own_readers, set(), set())
        self._discovery.submit_notices()

    def _is_own(self, reader: JournalReader) -> bool:
        return self._process.process in (reader.process_info.process, reader.process_info.parent)

    def _discover_journals(self) -> list[JournalReader]:
        previous_names = self._discovery.readers.keys()
        self._discovery.refresh()
        readers = self._discovery.readers
        for name in previous_names - readers.keys():
            self._previous_cursors.pop(name, None)
            self._renewed_at.pop(name, None)
            self._exit_seen_at.pop(name, None)
        return list(readers.values())

    def _has_exited(self, reader: JournalReader) -> bool:
        if not reader.has_writer_exited():
            return False
        parent = self._discovery.readers.get(reader.process_info.parent or "")
        if parent is None or parent.has_writer_exited():
            return True
        seen_at = self._exit_seen_at.setdefault(reader.process_info.process, time.monotonic())
        return time.monotonic() > seen_at + _CHILD_EXIT_DELAY

    def _has_stalled(self, reader: JournalReader) -> bool:
        cursor, process = reader.get_cursor(), reader.process_info.process
        has_stalled = self._previous_cursors.get(process) == cursor
        self._previous_cursors[process] = cursor
        return has_stalled

    def _ship_unwritten_lines(self) -> None:
        """Ship the events that are in memory because the journal could not be written."""
        while count := min(len(self._journal.unwritten_lines), _UNWRITTEN_LINES_PER_BATCH):
            lines = list(self._journal.unwritten_lines)[:count]
            events = self._decode(self._process, lines)
            self._submit(self._process.app, zip(repeat(self._process), events), [])
            self._journal.discard_unwritten(count)

    def _ship_by_app(
        self, readers: list[JournalReader], exited_ids: set[str], live: set[ProcessInfo]
    ) -> None:
        by_app: dict[str, list[JournalReader]] = defaultdict(list, {self._process.app: []})
        for reader in readers:
            by_app[reader.process_info.app].append(reader)
        for app, unread in by_app.items():
            live_in_app = [info for info in live if info.app == app]
            if app == self._process.app:
                self._ship_app(app, unread, exited_ids, live_in_app)
            elif time.monotonic() >= self._retry_at_by_app.get(app, float("-inf")):
                self._retry_at_by_app[app] = time.monotonic() + _OTHER_APP_RETRY_SECONDS
                with self._discovery.isolate_failure(f"the journals of app {app!r}"):
                    self._ship_app(app, unread, exited_ids, live_in_app)
                    del self._retry_at_by_app[app]

    def _ship_app(
        self, app: str, unread: list[JournalReader], exited_ids: set[str], live: list[ProcessInfo]
    ) -> None:
        while True:
            batch, rest = unread[:_JOURNALS_PER_BATCH], unread[_JOURNALS_PER_BATCH:]
            unread = rest + self._ship_batch(app, batch, exited_ids, live)
            if not unread:
                break

    def _ship_batch(
        self, app: str, readers: list[JournalReader], exited_ids: set[str], live: list[ProcessInfo]
    ) -> list[JournalReader]:
        """Ship one transaction's worth of events, and return the readers that have more."""
        now = self._recorder.now()
        batches = {}
        for reader in readers:
            with self._discovery.isolate_failure(f"journal {reader.directory.name}"):
                batches[reader] = reader.read()
        finished = [
            reader
            for reader, batch in batches.items()
            if reader.process_info.process in exited_ids and not batch.has_more
        ]
        has_events = finished or any(batch.lines or batch.unreadable for batch in batches.values())
        # Renewing early, along with events, saves a transaction later.
        max_age = _RENEWAL_SECONDS / 2 if has_events else _RENEWAL_SECONDS
        renewals = [
            info
            for info in live
            if abs(now - self._renewed_at.get(info.process, float("-inf"))) >= max_age
        ]
        if has_events or renewals or (self._backend.has_failed and app == self._process.app):
            self._submit(app, self._merge_events(batches, finished, now), renewals)
            self._renewed_at |= {info.process: now for info in renewals}
        unread = []
        for reader, batch in batches.items():
            with self._discovery.isolate_failure(f"the files of journal {reader.directory.name}"):
                for path in batch.unreadable:
                    move_to_quarantine(path, reader.directory.parent)
                if reader in finished:
                    reader.remove()
                else:
                    reader.advance(batch.end)
                if reader.process_info.process == self._process.process:
                    self._own_cursor = batch.end
                if batch.has_more:
                    unread.append(reader)
        return unread

    def _submit(
        self, app: str, events: Iterable[tuple[ProcessInfo, Event]], renewals: list[ProcessInfo]
    ) -> None:
        is_batchable = self._backend.submit(app, events, renewals)
        self._progress.record_progress()
        self._on_commit()
        if app == self._process.app:
            self._batchable_jobs.difference_update(is_batchable)
            self._batchable_jobs.update(filter(is_batchable.get, is_batchable))

    def _merge_events(
        self, batches: dict[JournalReader, JournalBatch], finished: list[JournalReader], now: float
    ) -> Iterator[tuple[ProcessInfo, Event]]:
        """Yield events by time across journals, and in written order within each.

        This is a generator so that cursors are read once the backend holds the app's lock: a batch
        that another process stored meanwhile is then skipped.
        """
        streams = [
            zip(repeat(reader.process_info), self._decode(reader.process_info, batch.lines))
            for reader, batch in batches.items()
            if batch.lines and reader.get_cursor() < batch.end
        ]
        yield from heapq.merge(*streams, key=lambda pair: pair[1].at)
        for reader, batch in batches.items():
            for path, error in batch.unreadable.items():
                item = f"segment {path.name} of journal {reader.directory.name}"
                destination = get_quarantine_path(path, reader.directory.parent)
                reason = f"it cannot be read ({error.strerror}); it was moved to {destination}"
                yield reader.process_info, Quarantined(now, item, reason)
        for reader in finished:
            if reader.has_writer_exited():  # a live writer that lost its lock takes it again
                yield reader.process_info, ProcessExited(now)

    def _decode(self, process: ProcessInfo, lines: list[bytes]) -> list[Event]:
        return decode_events(lines, process.process, self._recorder.now(), self._recorder.redact)
