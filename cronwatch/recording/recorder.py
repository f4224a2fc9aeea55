"""Encodes this process's events and appends them to its journal."""

import functools
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import msgspec

from cronwatch.errors import ErrorReporter
from cronwatch.events import Command, DescendantEvent, DescendantSent, Event, RunEvent, RunsDropped
from cronwatch.recording.journal_writer import JournalWriter, generate_id
from cronwatch.recording.run_options import Guards
from cronwatch.recording.stacks import GetFrames
from cronwatch.redaction import Redactor
from cronwatch.system import forks

_encoder = msgspec.json.Encoder()
_encode = _encoder.encode
_MAX_BUFFERED_SENDS = 100

recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()


class OpenRun(Protocol):
    job: str

    def flush_progress(self, now: float, get_frames: GetFrames) -> None: ...


class Recorder:
    """`start_shipper(urgent)` starts the shipper unless it is running, and wakes it if `urgent`,
    which marks an event that may raise an alert.

    With a `parent`, this is a pool child's recorder: it only appends, and the parent ships.
    """

    guards: Guards

    def __init__(
        self,
        root: Path,
        app: str,
        now: Callable[[], float],
        redact: Redactor,
        report: ErrorReporter,
        start_shipper: Callable[[bool], None] | None = None,
        parent: str | None = None,
    ) -> None:
        self.now = now
        self.redact = redact
        self.report = report
        self.journal = JournalWriter(root, app, parent, self._on_journal_error)
        self._start_shipper = start_shipper
        # Identifies the store and app in stamps. It is empty until the store has been reached.
        self.store_fingerprint = ""
        self._reset()
        forks.register_handler(self)
        recorders.add(self)

    def _reset(self) -> None:
        # True once the shipper runs for more than declarations, so that a fork cannot suspend it.
        self.is_shipper_required = False
        self._is_append_only = False
        self.open_runs: dict[str, OpenRun] = {}
        self._buffered_sends: deque[DescendantSent] = deque()
        self._dropped_runs: dict[str, tuple[int, float]] = {}
        # `batchable_jobs`, set by the shipper, names jobs whose successful runs may be shipped
        # late. `has_unshipped_events` is True once any other event has been recorded.
        self.batchable_jobs: Container[str] = ()
        self.has_unshipped_events = self.has_children = False
        self._previous_open_run_ids: Iterable[str] = ()
        self._run_id_prefix = generate_id()
        self._run_numbers = itertools.count()

    def after_fork(self) -> None:
        self.journal.after_fork()
        self._reset()
        self._is_append_only = self.journal.is_inherited

    def initialize_parent(self) -> None:
        """Pool children append without notifying this process, so always assume new events."""
        self.has_children = True
        self.journal.acquire_ownership()  # otherwise a shipper treats them as orphans

    def initialize_child(self, parent: str) -> None:
        self.journal.start_as_child(parent)
        self._is_append_only = True

    @contextmanager
    def append_only(self) -> Iterator[None]:
        """Events in the block start no thread, so another process on this host may ship them."""
        was_append_only, self._is_append_only = self._is_append_only, True
        try:
            yield
        finally:
            self._is_append_only &= was_append_only

    def generate_run_id(self) -> str:
        return f"{self._run_id_prefix}{next(self._run_numbers):09x}"

    def record(
        self, event: Event | Command | RunEvent | DescendantEvent, *, urgent: bool = False
    ) -> None:
        self.journal.append(_encode(event) + b"\n")
        if urgent or getattr(event, "job", "") not in self.batchable_jobs:
            self.has_unshipped_events = True
        if (
            (urgent or not self.is_shipper_required)
            and self._start_shipper
            and not self._is_append_only
        ):
            self._start_shipper(urgent)

    def buffer_send(self, event: DescendantSent) -> None:
        """A write for each message would double the cost of tracking it.

        A crash loses the buffer, but it also loses the sender, and the tasks report themselves.
        """
        self._buffered_sends.append(event)
        if len(self._buffered_sends) >= _MAX_BUFFERED_SENDS:
            self.flush_sends()

    def flush_sends(self) -> None:
        events = []
        with suppress(IndexError):  # other threads may append and flush meanwhile
            while True:
                events.append(self._buffered_sends.popleft())
        if events:
            self.journal.append(_encoder.encode_lines(events))
            self.has_unshipped_events = True

    def count_dropped_run(self, job: str, started: float) -> None:
        self._dropped_runs[job] = (self._dropped_runs.get(job, (0, 0))[0] + 1, started)

    def flush_progress(self) -> None:
        """Append the open runs' buffered progress. The shipper calls this before it reads."""
        self.flush_sends()
        now, runs = self.now(), self.open_runs.copy()
        if self.has_children or not runs.keys().isdisjoint(self._previous_open_run_ids):
            self.has_unshipped_events = True
        self._previous_open_run_ids = list(runs)
        get_frames = functools.cache(sys._current_frames)  # each call visits every thread
        for run in runs.values():
            with self.report.report_errors():
                run.flush_progress(now, get_frames)

    def record_dropped_runs(self) -> None:
        """Record the counts of dropped runs. The shipper calls this when the backlog is empty."""
        self.journal.is_full = False
        while self._dropped_runs:
            job, (run_count, last_started) = self._dropped_runs.popitem()
            self.record(RunsDropped(self.now(), job, run_count, last_started))

    def _on_journal_error(self, error: Exception) -> None:
        self._is_append_only = False  # the parent cannot ship lines buffered in this process
        self.report(error, topic="journal")
