"""Error types, and the reporter that keeps monitoring errors from propagating into a job."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("cronwatch")

_MAX_REPORTED_KEYS = 10_000

_interrupt_types: tuple[type[Exception], ...] = ()


class CronwatchError(Exception):
    """An error in the monitoring, not in a job."""


class StoreError(CronwatchError):
    """The store cannot be reached or used."""


class DataRejectedError(StoreError):
    """The store answered, but refused a statement or its values."""


class StoreNotFoundError(StoreError):
    """No store exists at the URL, and a read-only command does not create one."""


class NotFoundError(ValueError):
    """The store has no job or app of the given name."""


def register_interrupt_exception(error_type: type[Exception]) -> None:
    """Always propagate `error_type`, which a scheduler raises inside a job to interrupt it."""
    global _interrupt_types
    if error_type not in _interrupt_types:
        _interrupt_types += (error_type,)


def reraise_interrupt(error: Exception) -> None:
    if isinstance(error, _interrupt_types):
        raise error


def describe_error(error: BaseException) -> str:
    """Return 'ValueError: message', also for an exception whose `__str__` raises.

    A group's own message, as that of asyncio's TaskGroup, says nothing about the cause.
    """
    if isinstance(error, BaseExceptionGroup):
        count = len(error.exceptions)
        return describe_error(error.exceptions[0]) + (f" (1 of {count} errors)" * (count > 1))
    return "".join(traceback.format_exception_only(error)).strip()


class ErrorReporter:
    """Passes each distinct error to `on_error` once, with secrets masked."""

    def __init__(
        self, on_error: Callable[[Exception], object] | None, mask: Callable[[str], str]
    ) -> None:
        self._on_error = on_error or log_error
        self.mask = mask
        self._reported_keys: dict[str, object] = {}

    def __call__(self, error: Exception, *, topic: str | None = None) -> None:
        """Report `error`. Only the first error of a `topic` is reported until `clear_topic`."""
        reraise_interrupt(error)
        if len(self._reported_keys) > _MAX_REPORTED_KEYS:
            self._reported_keys.clear()
        marker = object()  # `setdefault` is atomic, so only one thread reports
        if self._reported_keys.setdefault(topic or describe_error(error), marker) is not marker:
            return
        traceback_text = "".join(traceback.format_exception(error))
        if self.mask(traceback_text) != traceback_text:
            error_type = type(error) if isinstance(error, CronwatchError) else CronwatchError
            text = str(error) if isinstance(error, CronwatchError) else describe_error(error)
            error = error_type(self.mask(text))
        try:
            self._on_error(error)
        except Exception as handler_error:
            log.error("on_error raised %s", self.mask(describe_error(handler_error)))

    def clear_topic(self, topic: str) -> None:
        self._reported_keys.pop(topic, None)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Report an `Exception` from the block. Time limits and shutdowns propagate."""
        try:
            yield
        except Exception as error:
            self(error)


def log_error(error: Exception) -> None:
    if isinstance(error, CronwatchError):
        log.error("cronwatch: %s", error)
    else:
        log.error("cronwatch: %s", describe_error(error), exc_info=error)
