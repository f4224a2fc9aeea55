"""Reads journals. Any process may read any journal, because replay is idempotent."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cronwatch.errors import CronwatchError
from cronwatch.events import ProcessInfo
from cronwatch.recording.journal_owner import probe_owner_lock, read_process_info
from cronwatch.recording.journal_writer import format_segment_name, list_segment_numbers
from cronwatch.system.descriptors import OwnedDescriptor

BATCH_BYTES = 512 * 1024
# The longest valid line is a scheduler's first listing, at a few hundred bytes for each entry.
MAX_LINE_BYTES = 128 * 1024 * 1024

_MIN_ABANDONED_SECONDS = 30 * 86_400
_CURSOR_FILE_NAME = "cursor"
_QUARANTINE_SUFFIX = "-quarantine"
# Errors of the file itself, unlike a shortage of descriptors or memory.
_PERMANENT_ERRORS = frozenset({errno.EACCES, errno.EIO, errno.EINVAL, errno.ELOOP, errno.ENXIO})


class JournalCursor(NamedTuple):
    segment: int
    offset: int


class JournalBatch(NamedTuple):
    """`unreadable` has the error of each segment that was skipped."""

    lines: list[bytes]
    end: JournalCursor
    has_more: bool
    unreadable: dict[Path, OSError]


class JournalFiles:
    """The segments and the cursor of a journal, whether or not its writer is known."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cursor = JournalCursor(0, 0)

    def has_writer_exited(self) -> bool:
        with probe_owner_lock(self.directory) as is_locked:
            return is_locked is False

    def get_cursor(self) -> JournalCursor:
        """Return the position up to which any shipper has stored this journal.

        A saved cursor that does not follow a line is ignored, which only causes a replay.
        """
        with suppress(OSError, ValueError, OverflowError):
            with OwnedDescriptor(self.directory / _CURSOR_FILE_NAME, os.O_RDONLY) as file:
                number, offset = map(int, os.read(file.fileno(), 64).split())
            if (number, offset) > self._cursor:
                with OwnedDescriptor(self._get_segment_path(number), os.O_RDONLY) as file:
                    if os.pread(file.fileno(), 1, offset - 1) == b"\n":
                        self._cursor = JournalCursor(number, offset)
        return self._cursor

    def read(self) -> JournalBatch:
        """Return the next complete lines. A partial line is skipped once a later segment exists."""
        cursor, unreadable = self.get_cursor(), dict[Path, OSError]()
        numbers = [number for number in self._list_segment_numbers() if number >= cursor.segment]
        for number in numbers:
            try:
                lines, end, is_partial = self._read_segment(number)
            except FileNotFoundError:
                continue
            except OSError as error:
                path = self._get_segment_path(number)
                is_in_use = number == numbers[-1] and path.is_file()
                if error.errno not in _PERMANENT_ERRORS or (
                    is_in_use and not self.has_writer_exited()
                ):
                    raise
                unreadable[path] = error
                continue
            if lines:
                has_more = is_partial or number != numbers[-1]
                return JournalBatch(lines, JournalCursor(number, end), has_more, unreadable)
        return JournalBatch([], self._cursor, False, unreadable)

    def _read_segment(self, number: int) -> tuple[list[bytes], int, bool]:
        """Return complete lines, the offset after them, and whether the segment may have more.

        The middle of a line that exceeds `MAX_LINE_BYTES` is omitted.
        """
        with OwnedDescriptor(self._get_segment_path(number), os.O_RDONLY) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            if number == self._cursor.segment and self._cursor.offset > status.st_size:
                self._cursor = JournalCursor(number, 0)  # the segment was truncated
            start = offset = self._cursor.offset if number == self._cursor.segment else 0
            chunks: list[bytes] = []
            while chunk := os.pread(file.fileno(), BATCH_BYTES, offset):
                if offset - start >= MAX_LINE_BYTES:
                    chunks[1:] = [b"\0"]  # invalid in JSON, so the line is quarantined
                if size := chunk.rfind(b"\n") + 1:
                    data = b"".join([*chunks, chunk[:size]])
                    return data.split(b"\n")[:-1], offset + size, len(chunk) == BATCH_BYTES
                chunks.append(chunk)
                offset += len(chunk)
        return [], start, False

    def get_backlog_bytes(self) -> int:
        """Return the number of bytes that are not yet in the store."""
        cursor, size = self.get_cursor(), 0
        for number in self._list_segment_numbers():
            with suppress(OSError):
                if number >= cursor.segment:
                    size += self._get_segment_path(number).stat().st_size
        return max(0, size - cursor.offset)

    def advance(self, cursor: JournalCursor) -> None:
        """Save `cursor`, before which every event is stored, and delete earlier segments."""
        if cursor <= self._cursor:
            return
        previous_cursor, self._cursor = self._cursor, cursor
        with (
            suppress(OSError),  # without the file, the next reader only replays events
            OwnedDescriptor(self.directory / _CURSOR_FILE_NAME, os.O_WRONLY | os.O_CREAT) as file,
        ):
            os.ftruncate(file.fileno(), os.write(file.fileno(), b"%12d %12d" % cursor))
        if cursor.segment > previous_cursor.segment:
            for number in self._list_segment_numbers():
                if number < cursor.segment:
                    with suppress(OSError):
                        self._get_segment_path(number).unlink()

    def remove(self) -> None:
        """Delete the journal, unless its writer has locked it again."""
        with probe_owner_lock(self.directory) as is_locked:
            if not is_locked:
                shutil.rmtree(self.directory, ignore_errors=True)

    def _get_segment_path(self, number: int) -> Path:
        return self.directory / format_segment_name(number)

    def _list_segment_numbers(self) -> list[int]:
        try:
            return list_segment_numbers(self.directory)
        except FileNotFoundError:
            return []


class JournalReader(JournalFiles):
    def __init__(self, directory: Path, process_info: ProcessInfo) -> None:
        super().__init__(directory)
        self.process_info = process_info

    @classmethod
    def open(cls, directory: Path) -> JournalReader | None:
        """Return None for a journal without a valid owner file, such as one being created."""
        process_info = read_process_info(directory)
        return cls(directory, process_info) if process_info else None


def get_idle_seconds(directory: Path) -> float:
    """Return the time since the last change to `directory` or to a file in it."""
    return time.time() - max(path.lstat().st_mtime for path in (directory, *directory.iterdir()))


def get_quarantine_path(path: Path, root: Path) -> Path:
    return root.with_name(root.name + _QUARANTINE_SUFFIX) / path.relative_to(root)


def move_to_quarantine(path: Path, root: Path) -> None:
    """Move a segment out of `root`, and keep it for inspection."""
    destination = get_quarantine_path(path, root)
    get_quarantine_path(root, root).mkdir(mode=0o700, exist_ok=True)
    destination.parent.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):  # another shipper has moved it
        shutil.move(path, destination)


def remove_abandoned_journals(own_root: Path, retention: float) -> None:
    """Delete quarantined files, and the journals that exited processes left for other stores.

    A journal must be unmodified for `retention` seconds, and at least `_MIN_ABANDONED_SECONDS`.
    """
    for directory in own_root.parent.glob("*/*/"):
        with suppress(OSError, CronwatchError):
            is_expired = get_idle_seconds(directory) > max(retention, _MIN_ABANDONED_SECONDS)
            if not is_expired or directory.parent == own_root:
                continue
            if directory.parent.name.endswith(_QUARANTINE_SUFFIX) or read_process_info(directory):
                JournalFiles(directory).remove()


def iter_journals(root: Path) -> Iterator[JournalReader]:
    for directory in root.glob("*/"):
        with suppress(OSError, CronwatchError):
            if reader := JournalReader.open(directory):
                yield reader


def get_writer_liveness(root: Path) -> dict[str, bool]:
    return {
        reader.process_info.process: not reader.has_writer_exited()
        for reader in iter_journals(root)
    }
