"""Finds the process that holds a store's lock."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, text

from cronwatch.store import timeouts

# Holders of an app's lock share this advisory lock, which tells them from other sessions.
_POSTGRESQL_HOLDER_LOCK = 0x63726F6F
# A running client abandons a call after CALL_TIMEOUT, so the client of an older one has stopped.
_TERMINATE_STOPPED_HOLDERS = text("""
    SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND wait_event = 'ClientWrite'
        AND query_start < now() - make_interval(secs => :seconds)
        AND locktype = 'advisory' AND classid = 0 AND objid = :key AND objsubid = 1
""")

# A granted write lock in /proc/locks. A waiter's line has "->" after the colon.
_WRITE_LOCK = re.compile(
    r"^\d+: (?P<kind>POSIX|FLOCK) +\w+ +WRITE +(?P<pid>[1-9]\d*) "
    r"\w+:\w+:(?P<inode>\d+) (?P<start>\d+)",
    re.MULTILINE,
)
# The file suffix, kind and offset of a writer's lock: in WAL mode, in exclusive or rollback mode
# (PENDING_BYTE and RESERVED_BYTE in SQLite's source), and that of `lock_for_writing`.
_SQLITE_WRITE_LOCKS = (
    ("-shm", "POSIX", 120),
    ("", "POSIX", 0x40000000),
    ("", "POSIX", 0x40000001),
    ("-wal", "FLOCK", 0),
)


def build_holder_columns(dialect: str) -> list[ColumnElement[Any]]:
    """Selecting these along with the app's lock marks its holder without another round trip."""
    if dialect != "postgresql":
        return []
    return [func.pg_advisory_xact_lock_shared(_POSTGRESQL_HOLDER_LOCK)]


def terminate_stopped_holders(connection: Connection) -> None:
    """End PostgreSQL sessions that hold an app's lock and have stopped reading a result.

    The server does that itself over TCP, but has no such timeout for a Unix socket.
    """
    values = {"seconds": timeouts.IDLE_TIMEOUT, "key": _POSTGRESQL_HOLDER_LOCK}
    connection.execute(_TERMINATE_STOPPED_HOLDERS, values)


def describe_sqlite_holder(path: str) -> str | None:
    """Return the pid and program of the writer. Only Linux tells, and only in our PID namespace."""
    with suppress(OSError):
        pids = {
            (int(lock["inode"]), lock["kind"], int(lock["start"])): lock["pid"]
            for lock in _WRITE_LOCK.finditer(Path("/proc/locks").read_text())
        }
        for suffix, kind, offset in _SQLITE_WRITE_LOCKS:
            with suppress(FileNotFoundError):
                if pid := pids.get((os.stat(path + suffix).st_ino, kind, offset)):
                    return f"process {pid}{_describe_program(pid)}"
    return None


def _describe_program(pid: str) -> str:
    with suppress(OSError, IndexError):
        # The first word only: a process title may go on with arguments.
        return f" ({Path(f'/proc/{pid}/comm').read_text(errors='replace').split()[0]})"
    return ""
