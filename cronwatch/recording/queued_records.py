"""Learns what the handlers behind a `QueueHandler` do with a record, on their listener's thread."""

import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from cronwatch.recording.emissions import Emission, RecordKey, get_record_key

_futures: dict[RecordKey, list[Future[str | None]]] = {}


def find_listeners(handler: logging.Handler) -> list[Any]:
    """Return the running listeners of `handler`'s queue. The app need not link the two."""
    module = sys.modules.get("logging.handlers")
    if module is None or not isinstance(handler, module.QueueHandler):
        return []
    threads = threading.enumerate()
    owners = (getattr(getattr(thread, "_target", None), "__self__", None) for thread in threads)
    return [
        owner
        for owner in owners
        if isinstance(owner, module.QueueListener) and owner.queue is handler.queue
    ]


def watch_record(
    record: logging.LogRecord, listeners: list[Any], format_line: Callable[[Emission], str]
) -> Future[str | None]:
    """The result is None if the record is rejected, "" if it is unchanged, or else its line."""
    for listener in listeners:
        if "handle" not in vars(listener):
            listener.handle = _wrap_handle(listener.handle, format_line)
    key, future = get_record_key(record), Future[str | None]()
    _futures.setdefault(key, []).append(future)
    future.add_done_callback(lambda _: future.cancelled() and _futures.pop(key, None))
    return future


def _wrap_handle(
    original_handle: Callable[[Any], None], format_line: Callable[[Emission], str]
) -> Callable[[Any], None]:
    def handle_record(record: Any) -> None:
        key = get_record_key(record)
        if not (futures := _futures.get(key)):
            original_handle(record)
            return
        future, line = futures.pop(0), None
        if not futures:
            _futures.pop(key, None)
        queued_line = ""
        with suppress(Exception):  # an error here would end the listener's thread
            queued_line = format_line(Emission("logging", record=record))
        try:
            with Emission("logging", record=record) as emission:
                original_handle(record)
            with suppress(Exception):
                line = None if emission.is_rejected else format_line(emission)
        finally:
            with suppress(InvalidStateError):  # the run has ended
                future.set_result("" if line == queued_line else line)

    return handle_record
