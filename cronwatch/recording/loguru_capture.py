"""Adds loguru's records to the output of the current run.

A sink of our own would bypass the levels and filters of the app's sinks, and `logger.remove()`
would delete it. So this module wraps loguru's handlers, and adds none.
"""

import traceback
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

lazy import loguru

from cronwatch.recording import log_capture
from cronwatch.recording.emissions import Emission, get_emission
from cronwatch.recording.run import current


class _LoguruEmission(Emission):
    """One record, which loguru passes to each of its handlers in turn."""

    is_accepted = False

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__("loguru", record["level"].no)
        self.record = record
        if self.source is None:
            self.is_ignored = log_capture.is_ignored_logger(record["name"] or "")


_pending_emission: ContextVar[_LoguruEmission | None] = ContextVar("cronwatch_loguru", default=None)


@cache
def capture_loguru() -> None:
    """Add each loguru record that one of the app's sinks accepts to the current run's output."""
    library: Any = loguru
    handler_class, core = library._handler.Handler, library.logger._core
    original_emit, original_lock = handler_class.emit, handler_class._protected_lock

    def emit_record(handler: Any, record: dict[str, Any], *args: Any) -> None:
        if (run := current()) is None:
            original_emit(handler, record, *args)
            return
        emission = _pending_emission.get()
        if emission is None or emission.record is not record:
            emission = _LoguruEmission(record)
        with emission:
            original_emit(handler, record, *args)
        # Any handler's filter may scrub the record, so it is captured after the last one.
        is_last = handler is next(reversed(core.handlers.values()), handler)
        _pending_emission.set(None if is_last else emission)
        if is_last and emission.is_accepted:
            format_line = partial(_format_emission, emission)
            emission.capture_message(run, lambda: record["message"], format_line)

    def acquire_sink_lock(handler: Any) -> Any:
        """`emit` calls this once the record has passed the handler's level and filter."""
        if isinstance(emission := get_emission(), _LoguruEmission):
            emission.is_accepted = True
        return original_lock(handler)

    handler_class.emit, handler_class._protected_lock = emit_record, acquire_sink_lock


def _format_emission(emission: _LoguruEmission) -> str:
    if emission.accepted_record is not None:  # a sink is a `logging` handler
        return log_capture.format_emission(emission)
    record = emission.record
    text = f"{record['level'].name} {record['name']}: {record['message']}"
    if record["exception"] and record["exception"].value is not None:
        # Not loguru's traceback, which shows the values of variables.
        text += "\n" + "".join(traceback.format_exception(*record["exception"]))
    return text
