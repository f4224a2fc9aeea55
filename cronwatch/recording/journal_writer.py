"""Appends to a journal: a directory with owner files and numbered segments."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cronwatch.errors import CronwatchError
from cronwatch.events import JOURNAL_FORMAT, ProcessInfo
from cronwatch.recording.journal_owner import OwnerLock
from cronwatch.system.descriptors import OwnedDescriptor
from cronwatch.system.files import ensure_private_temporary_directory
from cronwatch.system.hostname import get_hostname
from cronwatch.text import truncate_name

SEGMENT_SUFFIX = ".jsonl"
SEGMENT_BYTES = 4 * 1024 * 1024
MAX_JOURNAL_BYTES = 256 * 1024 * 1024
# Above this fraction of the limit, successful runs are dropped to reserve space for failures.
_FULL_FRACTION = 0.875
# An `fstat` at every event would add 50% to the cost of a run in a tight loop.
_STATUS_CHECK_SECONDS = 0.001

_APPEND_FLAGS = os.O_RDWR | os.O_APPEND


def generate_id() -> str:
    """Return a unique id. Ids sort by creation time, which keeps an index on them compact."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"


def format_segment_name(number: int) -> str:
    return f"{number:08}{SEGMENT_SUFFIX}"


def list_segment_numbers(directory: Path) -> list[int]:
    stems = (name.removesuffix(SEGMENT_SUFFIX) for name in os.listdir(directory))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


class JournalWriter:
    def __init__(
        self, root: Path, app: str, parent: str | None, on_error: Callable[[Exception], None]
    ) -> None:
        self.root = root
        self._app = app
        self._on_error = on_error
        self._user_id = os.getuid()
        # The last is the current one. An earlier one is in a root that this process has left.
        self._owner_locks: list[OwnerLock] = []
        self._is_owner = self._was_interrupted = False
        self._segment: OwnedDescriptor | None = None
        # The segment's descriptor and file offset at the latest append.
        self._descriptor = self._offset = -1
        self._lock = threading.RLock()
        self.unwritten_lines: deque[bytes] = deque()
        self._unwritten_bytes = 0
        self._next_status_check_at = 0.0
        self._sharing_thread_id: int | None = None
        self.is_inherited = self.is_full = False
        self._start_journal(parent)

    def _start_journal(self, parent: str | None) -> None:
        host = truncate_name(get_hostname())
        self.process_info = ProcessInfo(
            JOURNAL_FORMAT, self._app, generate_id(), host, parent, tracks_descendants=True
        )
        self._segment_number = self._bytes_remaining = 0

    def append(self, line: bytes) -> None:
        """Write `line` in one system call, so that it may be truncated but never interleaved."""
        with self._lock:
            try:
                if os.write(self._get_segment(), line) == len(line):
                    self._bytes_remaining -= len(line)
                    self._offset += len(line)
                    return
                self._bytes_remaining = 0  # nothing may follow a partial line in its segment
                reason = "the disk is full"
            except OSError as error:
                reason = error.strerror or str(error)
            for event_line in line.splitlines(keepends=True):  # `line` may hold several events
                self._buffer_line(event_line)
        self._on_error(
            CronwatchError(
                f"the journal in {self.root} cannot be written ({reason}), so events wait in "
                "memory and a crash would lose them; set CRONWATCH_DIR to a writable directory"
            )
        )

    def _get_segment(self) -> int:
        """Return a descriptor that still refers to the segment.

        The host may have closed it and reused its number. Between two status checks, an unchanged
        file offset rules that out at a fraction of the cost.
        """
        now = time.monotonic()
        if now < self._next_status_check_at and self._bytes_remaining > 0 and self._offset > 0:
            try:
                if os.lseek(self._descriptor, 0, os.SEEK_CUR) == self._offset:
                    return self._descriptor
            except OSError:
                pass
        self._offset = -1
        status = self._segment.get_status() if self._segment else None
        # Writes to a deleted segment would succeed but be lost.
        if status is None or not status.st_nlink:
            self._restore_segment()
        elif self._bytes_remaining <= 0 and self._can_rotate():
            self._open_next_segment()
        else:
            self._offset = status.st_size
        self._next_status_check_at = now + _STATUS_CHECK_SECONDS
        return self._descriptor

    def _restore_segment(self) -> None:
        """Reopen the current segment, to which a child may still append, or start the next."""
        if self._segment is not None and self._bytes_remaining > 0:
            if not self.is_inherited:
                self._ensure_ownership()
            with suppress(OSError):
                self._open_segment(self._segment_number, _APPEND_FLAGS)
                return
        if self.is_inherited:
            self.start_as_child(self.process_info.process)
        self._open_next_segment()

    def _can_rotate(self) -> bool:
        """Readers never return to an earlier segment, so one that is shared must stay current."""
        return self._sharing_thread_id is None and not self.is_inherited

    @contextmanager
    def share_with_child(self) -> Iterator[None]:
        """A child that this thread forks inside the block inherits the files and the owner lock."""
        with self._lock, suppress(OSError):
            # Use the file size, because `_bytes_remaining` omits what children have written.
            if os.fstat(self._get_segment()).st_size >= SEGMENT_BYTES and self._can_rotate():
                self._open_next_segment()
            self._sharing_thread_id = threading.get_ident()
        try:
            yield
        finally:
            self._sharing_thread_id = None

    def _buffer_line(self, line: bytes) -> None:
        self.is_full |= self._unwritten_bytes > MAX_JOURNAL_BYTES * _FULL_FRACTION
        if self._unwritten_bytes + len(line) <= MAX_JOURNAL_BYTES:
            self.unwritten_lines.append(line)
            self._unwritten_bytes += len(line)

    def discard_unwritten(self, line_count: int) -> None:
        with self._lock:
            for _ in range(line_count):
                self._unwritten_bytes -= len(self.unwritten_lines.popleft())

    def acquire_ownership(self) -> None:
        """Lock the owner files, which show that this process is alive before its first event."""
        with self._lock, suppress(OSError):
            if not self.is_inherited and not self._is_ownership_intact():
                self._ensure_ownership()

    def repair(self) -> bool:
        """Restore damaged owner files, a lost lock and an unreadable segment.

        Return whether, since the previous call, the journal was unlocked or moved. The store may
        then lack its events, or consider this process dead.
        """
        # Tested without the lock, for which a job's thread would have to wait.
        if self._is_owner and not (self._is_ownership_intact() and self._is_segment_intact()):
            with self._lock, suppress(OSError):
                if self._is_owner:
                    self._ensure_ownership()
                if not self._is_segment_intact() and self._can_rotate():
                    self._open_next_segment()
        if was_interrupted := self._was_interrupted:
            self._was_interrupted = False
        return was_interrupted

    def _is_ownership_intact(self) -> bool:
        is_current = self._is_owner and os.getuid() == self._user_id
        return is_current and any(lock.is_intact() for lock in self._owner_locks[-1:])

    def _is_segment_intact(self) -> bool:
        segment, path = self._segment, self._get_segment_path(self._segment_number)
        return segment is None or (segment.is_at(path) and os.access(path, os.R_OK))

    def _ensure_ownership(self) -> None:
        try:
            self._lock_directory()
        except PermissionError:
            # A pool child stays, since its parent would not find the journal.
            if os.getuid() == self._user_id or self.process_info.parent is not None:
                raise
            self._move_to_private_root()
        self._user_id = os.getuid()

    def _lock_directory(self) -> None:
        if self._segment is not None:
            self._segment.get_status()  # detects that it is closed before a file takes its number
        directory = self.root / self.process_info.process
        if not directory.is_dir():
            self.root.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._owner_locks[-1] if self._is_owner else OwnerLock(directory, self.process_info)
        was_locked = lock.acquire()
        if self._is_owner:
            self._was_interrupted |= not was_locked
        else:
            self._owner_locks.append(lock)
            self._is_owner = True

    def _move_to_private_root(self) -> None:
        """Continue in a directory of the user to which this process has dropped its privileges.

        The previous journal stays locked, or its user's shippers would consider this process dead.
        """
        self.root = ensure_private_temporary_directory() / "journals" / self.root.name
        self._is_owner, self._was_interrupted = False, True
        self._lock_directory()
        previous, self._segment, self._bytes_remaining = self._segment, None, 0
        if previous is not None and (status := previous.get_status()):
            # The previous user may have no process left to ship these events.
            with previous:
                data = os.pread(previous.fileno(), status.st_size, 0)
                self._open_next_segment()
                self._bytes_remaining = 0  # `data` may end in a partial line
                if os.write(self._descriptor, data) == len(data):
                    os.ftruncate(previous.fileno(), 0)

    def _open_next_segment(self) -> None:
        self._ensure_ownership()
        numbers = list_segment_numbers(self.root / self.process_info.process)
        unshipped_bytes = SEGMENT_BYTES * len(numbers)
        self.is_full = unshipped_bytes >= MAX_JOURNAL_BYTES * _FULL_FRACTION
        if unshipped_bytes >= MAX_JOURNAL_BYTES:
            raise OSError(
                f"it holds {unshipped_bytes} unshipped bytes; the limit is {MAX_JOURNAL_BYTES}"
            )
        self._open_segment(max([self._segment_number, *numbers]) + 1, _APPEND_FLAGS | os.O_CREAT)
        self._bytes_remaining = SEGMENT_BYTES

    def _open_segment(self, number: int, flags: int) -> None:
        segment = OwnedDescriptor(self._get_segment_path(number), flags)
        previous, self._segment = self._segment, segment
        self._segment_number, self._descriptor, self._offset = number, self._segment.fileno(), 0
        if previous is not None:
            previous.close()

    def _get_segment_path(self, number: int) -> Path:
        return self.root / self.process_info.process / format_segment_name(number)

    def release(self) -> None:
        """Unlock this journal, so that any shipper can adopt it. A later event starts a new one."""
        with self._lock:
            self._close_files()
            self._start_journal(self.process_info.parent)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self.unwritten_lines, self._unwritten_bytes = deque(), 0
        sharing_thread_id, self._sharing_thread_id = self._sharing_thread_id, None
        if sharing_thread_id == threading.get_ident():
            self.is_inherited = True
        else:
            self.start_as_child(None)

    def start_as_child(self, parent: str | None) -> None:
        """Start a new journal. Closing the inherited descriptor leaves the lock to the parent."""
        self.is_inherited = False
        self._close_files()
        self._start_journal(parent)

    def _close_files(self) -> None:
        if self._segment is not None:
            self._segment.close()
        while self._owner_locks:
            self._owner_locks.pop().release()
        self._segment, self._is_owner, self._was_interrupted = None, False, False
