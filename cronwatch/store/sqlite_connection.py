"""A SQLite connection that detects deleted files, and descriptors that the host has closed."""

import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from cronwatch.store.sqlite_locks import LockingConnection
from cronwatch.store.url import StoreUrl
from cronwatch.system.file_locks import release_lock, try_exclusive_lock
from cronwatch.system.foreign_descriptors import (
    DescriptorIdentity,
    call_without_descriptors,
    pin_object,
    unpin_object,
)

# Short, because a fork is blocked while SQLite waits. `Database` retries outside the fork lock.
_BUSY_TIMEOUT = 0.05
# Each file is valid only together with those before it.
_SUFFIXES = ("", "-wal", "-shm")


class SqliteConnection(LockingConnection):
    """Hold `fork_lock` to open, use or close one."""

    path = ""
    # By file suffix.
    descriptors: dict[str, DescriptorIdentity]

    def is_stale(self) -> bool:
        """Return whether the connection must be closed and opened again."""
        return self.path != "" and (
            self not in _open_connections
            or self.has_lost_descriptor()
            or any(map(self._is_unlinked, self.descriptors))
        )

    def has_lost_descriptor(self) -> bool:
        return not all(identity.is_owned() for identity in self.descriptors.values())

    def _is_unlinked(self, suffix: str) -> bool:
        try:
            return not os.path.samestat(
                os.stat(self.path + suffix), self.descriptors[suffix].status
            )
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def remove_orphaned_files(self) -> None:
        """Delete the log and index of a deleted file, which SQLite would apply to its successor.

        Call this before `close`: the inode number of an open file cannot have been reused.
        """
        if self not in _open_connections or self.has_lost_descriptor():
            return
        with suppress(FileNotFoundError), _lock_directory(self.path):
            is_orphaned = False
            for suffix in self.descriptors:
                if self._is_unlinked(suffix):
                    is_orphaned = True
                elif is_orphaned:
                    os.unlink(self.path + suffix)

    def commit(self) -> None:
        if self.has_lost_descriptor():
            raise sqlite3.OperationalError("its descriptors were closed during a transaction")
        super().commit()

    def rollback(self) -> None:
        if self.has_lost_descriptor():
            self.close()
        else:
            super().rollback()

    def close(self) -> None:
        if self not in _open_connections:
            if not self.path:
                super().close()
            return
        if not self.has_lost_descriptor():
            super().close()
        elif not call_without_descriptors(super(LockingConnection, self).close):
            return
        self.forget_locks()
        _open_connections.discard(self)
        unpin_object(self)


# These are pinned, since SQLite's destructor would checkpoint into the descriptors and close them.
_open_connections: weakref.WeakSet[SqliteConnection] = weakref.WeakSet()


def open_connection(store_url: StoreUrl) -> SqliteConnection:
    path = store_url.database
    if path is not None:
        _close_lost_connections(path)
        _create_file(path, 0o600 if store_url.is_default else 0o644)
    earlier = _list_descriptors() if path else []
    # Tracing libraries make `sqlite3.connect` return a proxy, which would be pinned in its place.
    connection = SqliteConnection(
        path or ":memory:",
        timeout=_BUSY_TIMEOUT,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.descriptors = {}
    # By default, invalid UTF-8 in one value fails the whole query.
    connection.text_factory = partial(str, encoding="utf-8", errors="backslashreplace")
    try:
        mode = connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if path is not None and mode == [("wal",)]:
            connection.acquire_shared_locks(path)
        connection.execute("PRAGMA synchronous = NORMAL")
        # Write only at commit, which verifies the descriptors first.
        connection.execute("PRAGMA cache_spill = OFF")
    except sqlite3.Error:
        connection.close()
        raise
    if path is not None:
        connection.path, connection.descriptors = path, _find_descriptors(path, earlier)
        pin_object(connection)
        _open_connections.add(connection)
    return connection


def _close_lost_connections(path: str) -> None:
    """A process's connections to one file share a descriptor, so a new one would use a lost one."""
    for connection in list(_open_connections):
        if connection.path == path and connection.has_lost_descriptor():
            connection.close()
            if connection in _open_connections:
                raise sqlite3.OperationalError(
                    "its descriptors were closed, and this system cannot reopen it safely: "
                    "create the client after the process has become a daemon"
                )


def _create_file(path: str, mode: int) -> None:
    if os.path.exists(path):
        return
    Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _lock_directory(path), suppress(FileExistsError):
        if not os.path.exists(path):
            # Another process may still have these open for a deleted file.
            for suffix in _SUFFIXES[1:]:
                Path(path + suffix).unlink(missing_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, mode))


@contextmanager
def _lock_directory(path: str) -> Iterator[None]:
    """Keep one process from deleting the files that another has just recreated."""
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        if not try_exclusive_lock(descriptor):
            raise BlockingIOError(f"the directory of {path} is locked")
        yield
    finally:
        release_lock(descriptor)
        os.close(descriptor)


def _list_descriptors() -> list[DescriptorIdentity]:
    identities = []
    with suppress(OSError):
        for name in os.listdir("/dev/fd"):
            with suppress(OSError):
                identities.append(DescriptorIdentity.read(int(name)))
    return identities


def _find_descriptors(
    path: str, earlier: list[DescriptorIdentity]
) -> dict[str, DescriptorIdentity]:
    """Prefer a new descriptor. There is none for a file that SQLite shares between connections."""
    earlier_keys = {(number, status.st_ino) for number, status in earlier}
    candidates = sorted(
        _list_descriptors(), key=lambda each: (each.number, each.status.st_ino) in earlier_keys
    )
    descriptors = {}
    for suffix in _SUFFIXES:
        with suppress(OSError, StopIteration):
            status = os.stat(path + suffix)
            descriptors[suffix] = next(
                each for each in candidates if os.path.samestat(each.status, status)
            )
    return descriptors
