"""Detects a custom schedule that queries a database or a server to compute its fire times."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from cronwatch.schedules.enumeration import ScheduleEvaluationError

# Pure Python clients all use `socket` or `ssl`. Drivers that are written in C bypass both.
_IO_PACKAGES = frozenset(
    {"socket", "ssl", "subprocess", "sqlite3", "psycopg", "psycopg2", "MySQLdb", "pyodbc"}
)


class ExternalStateError(ScheduleEvaluationError):
    """The fire times depend on external data, so each evaluation would load the host's servers."""


def call_detecting_io[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`, and then raise ExternalStateError if it used one of `_IO_PACKAGES`.

    The call is never interrupted, because that could corrupt one of the host's connections.
    """
    used_packages: set[str] = set()

    def record_call(frame: FrameType, event: str, callee: Any) -> None:
        if event == "call":
            modules = [frame.f_globals.get("__name__")]
        elif event == "c_call":
            modules = [callee.__module__, type(callee.__self__).__module__]
        else:
            return
        used_packages.update(str(module).partition(".")[0].lstrip("_") for module in modules)

    previous_profiler = sys.getprofile()
    sys.setprofile(record_call)  # affects only the calling thread
    try:
        result = function(*arguments)
    finally:
        sys.setprofile(previous_profiler)
        # This replaces any error of `function`, such as a connection's check of its thread.
        if io_packages := used_packages & _IO_PACKAGES:
            raise ExternalStateError(f"its schedule reads external data through {min(io_packages)}")
    return result
