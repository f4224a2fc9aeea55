"""Tracks one message on its way through the host's logging, so that a run captures it once.

Apps forward messages between `print`, `logging`, loguru and structlog. The innermost of these
captures the message, because only there have all of the app's filters been applied.
"""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, Self
lazy from concurrent.futures import Future

type RecordKey = tuple[object, ...]


def get_record_key(record: object) -> RecordKey:
    """Identify a `logging` record across copies. An added attribute would show in JSON logs."""
    return tuple([getattr(record, name, None) for name in ("created", "thread", "lineno")])


class OutputSink(Protocol):
    def capture_line(self, format_line: Callable[[], str], level: int) -> None: ...

    def capture_queued_line(
        self, format_line: Callable[[], str], level: int, future: Future[str | None]
    ) -> None: ...


_current_emission: ContextVar[Emission | None] = ContextVar("cronwatch_emission", default=None)
get_emission = _current_emission.get


class Emission:
    is_ignored = False
    # Whether another library has received the message.
    is_forwarded = False
    forwarded_messages: tuple[str, ...] = ()
    # The results of the `logging` handlers' filters, and of a structlog formatter.
    accepted_record: logging.LogRecord | None = None
    accepted_handler: object = None
    was_rejected = False
    rendered_text: str | None = None
    # What each custom `logging` formatter returned.
    formatted_texts: tuple[str, ...] = ()
    # The outcome behind a `QueueHandler`, if filters or formatters there may change the record.
    future: Future[str | None] | None = None

    def __init__(
        self, library: str, level: int = logging.NOTSET, record: logging.LogRecord | None = None
    ) -> None:
        self.library = library
        self.level = level
        self.record_to_handle = record
        self.source = None
        if (outer := get_emission()) is not None and outer.library != library:
            self.source = outer
            self.is_ignored, outer.is_forwarded = outer.is_ignored, True
            self.level = outer.level or level  # a redirected stream logs all at one level

    @property
    def is_rejected(self) -> bool:
        return self.was_rejected and self.accepted_record is None

    def __enter__(self) -> Self:
        self._token = _current_emission.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _current_emission.reset(self._token)

    def capture_message(
        self, sink: OutputSink, get_message: Callable[[], str], format_line: Callable[[], str]
    ) -> None:
        """A message that a redirected stream has logged may be only a part of a printed line."""
        is_excluded = self.is_ignored or self.is_forwarded
        if self.future is not None:
            if not is_excluded and self.accepted_record is None:
                sink.capture_queued_line(format_line, self.level, self.future)
                return
            self.future.cancel()
        if is_excluded or self.is_rejected:
            return
        if self.source is not None and self.source.library == "print":
            self.source.forwarded_messages += (get_message(),)
        else:
            sink.capture_line(format_line, self.level)


def format_without_capture(format_line: Callable[[], str]) -> str:
    """Formatting a record's arguments may itself log."""
    with Emission("cronwatch") as emission:
        emission.is_ignored = True
        return format_line()
