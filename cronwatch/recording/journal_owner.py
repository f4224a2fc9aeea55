"""The files that identify a journal's writer, which locks them for its lifetime.

The lock shows other processes at once that the writer has exited and, unlike a pid, cannot be
reused. There are two equal files, so that damage to one loses neither the identity nor the lock.
"""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from cronwatch.errors import CronwatchError
from cronwatch.events import JOURNAL_FORMAT, ProcessInfo
from cronwatch.system.descriptors import OwnedDescriptor
from cronwatch.system.file_locks import try_exclusive_lock, try_shared_lock

# Version 0.1.0 reads and writes only the first.
OWNER_FILE_NAMES = ("owner", "owner-copy")

_MAX_OWNER_BYTES = 65_536
_LOCK_TIMEOUT = 1.0

type _FileVersion = tuple[int, int, int]


class NewerFormatError(CronwatchError):
    """A journal was written by a later release."""


class _Format(msgspec.Struct):
    format: int


class OwnerLock:
    """The writer's hold on the owner files of `directory`."""

    def __init__(self, directory: Path, process_info: ProcessInfo) -> None:
        self._directory = directory
        self._content = msgspec.json.encode(process_info)
        self._files: dict[str, OwnedDescriptor] = {}
        self._resources: dict[str, ExitStack] = {}
        self._versions: list[_FileVersion | None] = []

    def is_intact(self) -> bool:
        """Return whether the files are still open and unchanged since `acquire`."""
        versions = self._get_versions()
        return (
            len(versions) == len(OWNER_FILE_NAMES) and all(versions) and versions == self._versions
        )

    def _get_versions(self) -> list[_FileVersion | None]:
        statuses = [file.get_status() for file in list(self._files.values())]
        return [
            (status.st_ctime_ns, status.st_size, status.st_nlink) if status else None
            for status in statuses
        ]

    def acquire(self) -> bool:
        """Create, lock or rewrite each file as needed. Return whether any was already locked."""
        self._get_versions()  # detects closed descriptors before new ones take their numbers
        results, errors = [], []
        for name in OWNER_FILE_NAMES:
            try:
                results.append(self._acquire_file(name))
            except OSError as error:
                errors.append(error)
        if not results:
            raise errors[0]
        self._versions = self._get_versions()
        return any(results)

    def _acquire_file(self, name: str) -> bool:
        with ExitStack() as resources:
            file = resources.enter_context(
                OwnedDescriptor(self._directory / name, os.O_RDWR | os.O_CREAT)
            )
            was_locked = not try_shared_lock(file.fileno())
            deadline = time.monotonic() + _LOCK_TIMEOUT
            while not was_locked and not try_exclusive_lock(file.fileno()):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process has locked {self._directory / name}")
                time.sleep(0.001)
            # Readers ignore an empty file, so none can see a new one unlocked and infer an exit.
            if os.pread(file.fileno(), _MAX_OWNER_BYTES, 0) != self._content:
                os.ftruncate(file.fileno(), os.pwrite(file.fileno(), self._content, 0))
            if not was_locked:
                # On Linux, except on overlayfs, a mapping keeps the open file and hence its lock
                # when the host closes every descriptor.
                with suppress(OSError, ValueError):
                    resources.enter_context(
                        mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY, trackfd=False)
                    )
                self._resources.pop(name, ExitStack()).close()
                self._files[name], self._resources[name] = file, resources.pop_all()
        return was_locked

    def release(self) -> None:
        """In a forked child, this leaves the lock with the parent."""
        while self._resources:
            self._resources.popitem()[1].close()


def read_process_info(directory: Path) -> ProcessInfo | None:
    """Return None if no owner file is valid. Raise OSError if one may be valid later."""
    for name in reversed(OWNER_FILE_NAMES):
        with (
            suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError),
            suppress(ValueError, msgspec.DecodeError, RecursionError),
            OwnedDescriptor(directory / name, os.O_RDONLY) as file,
        ):
            content = os.read(file.fileno(), _MAX_OWNER_BYTES)
            if (number := msgspec.json.decode(content, type=_Format).format) > JOURNAL_FORMAT:
                raise NewerFormatError(
                    f"its format {number} is from a newer cronwatch, which must ship it; this "
                    f"version reads up to format {JOURNAL_FORMAT}"
                )
            return msgspec.json.decode(content, type=ProcessInfo)
    return None


@contextmanager
def probe_owner_lock(directory: Path) -> Iterator[bool | None]:
    """Yield whether the writer holds its lock, or None if no owner file can tell.

    After False, the writer cannot take the lock until the block ends.
    """
    with ExitStack() as files:
        is_locked = None
        for name in OWNER_FILE_NAMES:
            with suppress(OSError):
                file = files.enter_context(OwnedDescriptor(directory / name, os.O_RDONLY))
                if is_locked := not try_shared_lock(file.fileno()):
                    break
        yield is_locked
