"""Replaces the locks that SQLite loses when a job reads the store's files, as a backup does.

POSIX releases a process's locks on a file when it closes any descriptor of that file. Another
process would then assume exclusive access, and delete the write-ahead log (losing runs), truncate
the WAL index (killing the host with SIGBUS), or write concurrently. The locks here belong to an
open file description, not to the process, so closing another descriptor does not release them.
"""

import fcntl
import os
import sqlite3
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cronwatch.system.descriptors import OwnedDescriptor
from cronwatch.system.file_locks import release_lock, try_exclusive_lock

# By file suffix, the offset at which SQLite holds a shared lock while the file is in use:
# SHARED_FIRST and UNIX_SHM_DMS in its source.
_LOCK_OFFSETS = {"": 0x40000002, "-shm": 128}
# Linux only. `fcntl` lacks this constant if Python was built with old kernel headers.
_F_OFD_SETLK = 37


class LockingConnection(sqlite3.Connection):
    def acquire_shared_locks(self, path: str) -> None:
        """Call this only in WAL mode: in any other, a shared lock blocks all writers."""
        self.execute("PRAGMA schema_version").fetchall()  # the first read opens the WAL index
        _lock_owners[self] = (os.getpid(), path)
        _set_shared_locks(path, fcntl.F_RDLCK)

    def close(self) -> None:
        pid, path = _lock_owners.pop(self, (None, ""))
        # Unlock first, so that the last connection can checkpoint the WAL. A forked child must
        # not unlock: its descriptors share their locks with the parent's.
        if pid == os.getpid() and (pid, path) not in _lock_owners.values():
            _set_shared_locks(path, fcntl.F_UNLCK)
        super().close()

    def forget_locks(self) -> None:
        """Call this if the locks ended with the descriptors."""
        _lock_owners.pop(self, None)


_lock_owners: weakref.WeakKeyDictionary[LockingConnection, tuple[int, str]] = (
    weakref.WeakKeyDictionary()
)


def _set_shared_locks(path: str, lock_type: int) -> None:
    """Use SQLite's descriptors, since closing a separate one would release SQLite's locks."""
    if sys.platform != "linux":
        return
    offsets_by_path = {path + suffix: offset for suffix, offset in _LOCK_OFFSETS.items()}
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if offset := offsets_by_path.get(os.readlink(f"/proc/self/fd/{descriptor}")):
                    lock = struct.pack("hhqqi0q", lock_type, os.SEEK_SET, offset, 1, 0)
                    fcntl.fcntl(int(descriptor), _F_OFD_SETLK, lock)


@contextmanager
def lock_for_writing(path: str) -> Iterator[None]:
    """Lock the WAL file, the only file that SQLite itself never locks."""
    try:
        wal = OwnedDescriptor(Path(f"{path}-wal"), os.O_RDWR)
    except FileNotFoundError:
        yield
        return
    try:
        if (number := wal.get_number()) is None or not try_exclusive_lock(number):
            raise BlockingIOError("database is locked")
        yield
    finally:
        if (number := wal.get_number()) is not None:
            release_lock(number)  # a child may have inherited the descriptor
        wal.close()
