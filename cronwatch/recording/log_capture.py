"""Adds the `logging` records emitted during a run to its output.

A handler on the root logger would turn `basicConfig` into a no-op, disable the last-resort handler
and miss loggers that do not propagate. So this module wraps `Logger.callHandlers`, which receives
each record that passed its logger's level and filters, and changes no handler. It also wraps the
methods that apply a handler's filters and formatter, to see their results without calling a filter
a second time.
"""

import copy
import logging
from collections.abc import Callable
from typing import Any
lazy import json

from cronwatch.recording.emissions import Emission, OutputSink, get_emission, get_record_key
lazy from cronwatch.recording import queued_records

_formatter = logging.Formatter()
_ignored_loggers: dict[str, tuple[str, ...]] = {"cronwatch": ()}
_is_installed = False
# Replaced by `capture_structlog`, whose rendered events can arrive as messages.
clean_message: Callable[[str], str] = str


def ignore_logger(top_level_name: str, keep: tuple[str, ...] = ()) -> None:
    """Capture no records of this logger or its descendants, except those named in `keep`.

    Schedulers log their tasks' arguments, which must not be stored.
    """
    _ignored_loggers[top_level_name] = keep


def is_ignored_logger(name: str) -> bool:
    keep = _ignored_loggers.get(name.partition(".")[0])
    return keep is not None and name not in keep


def _get_message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except TypeError, ValueError, KeyError:  # bad format arguments, which logging has reported
        return str(record.msg)


def format_record(record: logging.LogRecord) -> str:
    text = f"{record.levelname} {record.name}: {clean_message(_get_message(record))}"
    if record.exc_info and record.exc_info[1] is not None:
        text += "\n" + (record.exc_text or _formatter.formatException(record.exc_info))
    return text


def _find_scrubbed_text(emission: Emission, record: logging.LogRecord) -> str | None:
    """Return the output of a formatter that has changed the message or the traceback, if any."""
    if emission.rendered_text or not emission.formatted_texts:
        return emission.rendered_text
    parts = [_get_message(record).strip()]
    if record.exc_info and record.exc_info[1] is not None:
        parts.append(record.exc_text or _formatter.formatException(record.exc_info))
    for text in emission.formatted_texts:
        if not all(_contains_text(text, part) for part in parts):
            return text
    return None


def _contains_text(text: str, part: str) -> bool:
    """JSON escapes are no change. A JSON line has extra fields, which are better not stored."""
    return part in text or any(
        json.dumps(part, ensure_ascii=is_ascii)[1:-1] in text for is_ascii in (True, False)
    )


def format_emission(emission: Emission) -> str:
    record = emission.accepted_record or emission.record_to_handle
    assert record is not None
    return _find_scrubbed_text(emission, record) or format_record(record)


def _has_filter(handler: logging.Handler) -> bool:
    return bool(handler.filters) or type(handler).filter is not logging.Handler.filter


def _has_custom_formatter(handler: logging.Handler) -> bool:
    return handler.formatter is not None and type(handler.formatter) is not logging.Formatter


def _can_scrub(handler: logging.Handler) -> bool:
    return (
        _has_filter(handler)
        or _has_custom_formatter(handler)
        or any(map(_can_scrub, _get_targets(handler)))
    )


def _get_targets(handler: Any) -> list[logging.Handler]:
    """Return the handlers to which a `MemoryHandler` or a `QueueHandler` passes records."""
    if isinstance(target := getattr(handler, "target", None), logging.Handler):
        return [target]
    if not hasattr(handler, "queue"):
        return []
    listeners = queued_records.find_listeners(handler) or [getattr(handler, "listener", None)]
    return [target for listener in listeners for target in getattr(listener, "handlers", ())]


def _check_skipped_handler(
    emission: Emission, handler: logging.Handler, record: logging.LogRecord
) -> None:
    """`handler` has not received `record`, so it is unknown what its filters would remove."""
    if _has_filter(handler):
        emission.was_rejected = True
    elif _has_custom_formatter(handler):
        try:
            handler.format(copy.copy(record))
        except Exception:
            emission.was_rejected = True
    for target in _get_targets(handler):
        _check_skipped_handler(emission, target, record)


def _check_skipped_handlers(
    emission: Emission, logger: logging.Logger | None, record: logging.LogRecord
) -> None:
    while logger is not None:
        for handler in logger.handlers:
            if record.levelno < handler.level:
                _check_skipped_handler(emission, handler, record)
        logger = logger.parent if logger.propagate else None


def _get_emission_of(record: logging.LogRecord) -> Emission | None:
    """A `MemoryHandler` passes on earlier records during the emission of a later one."""
    emission = get_emission()
    if emission is None or (emitted := emission.record_to_handle) is None or emitted is record:
        return emission
    return emission if get_record_key(emitted) == get_record_key(record) else None


def _note_filter_result(emission: Emission, record: logging.LogRecord, result: object) -> None:
    if not result:
        emission.was_rejected = True
    elif isinstance(result, logging.LogRecord) and result is not record:
        emission.accepted_record = result
    elif emission.accepted_record is None:
        emission.accepted_record = record


def install_hook(get_sink: Callable[[], OutputSink | None]) -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    original_call_handlers, original_filter = logging.Logger.callHandlers, logging.Filterer.filter
    original_handle, original_format = logging.Handler.handle, logging.Handler.format

    def call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if (sink := get_sink()) is None:
            original_call_handlers(self, record)
            return
        # Handlers run first, so that their filters can scrub the record before it is captured.
        with Emission("logging", record.levelno, record) as emission:
            emission.is_ignored |= is_ignored_logger(self.name)
            original_call_handlers(self, record)
            if emission.accepted_record is None and not (emission.is_ignored or emission.future):
                # `_logger` marks an event that a structlog formatter has yet to scrub.
                emission.was_rejected |= hasattr(record, "_logger")
                if not emission.was_rejected:
                    _check_skipped_handlers(emission, self, record)
        record = emission.accepted_record or record
        emission.capture_message(
            sink,
            lambda: _find_scrubbed_text(emission, record) or _get_message(record),
            lambda: format_emission(emission),
        )

    def handle_record(self: logging.Handler, record: logging.LogRecord) -> Any:
        is_plain = type(self).filter is apply_filters and not (
            hasattr(self, "target") or hasattr(self, "queue")
        )
        if is_plain or (emission := _get_emission_of(record)) is None or emission.is_ignored:
            return original_handle(self, record)
        previous_record, future = emission.accepted_record, None
        targets = [target for target in _get_targets(self) if _can_scrub(target)]
        can_defer = targets and emission.future is None and emission.library == "logging"
        if can_defer and (listeners := queued_records.find_listeners(self)):
            future = queued_records.watch_record(record, listeners, format_emission)
        result = original_handle(self, record)
        if not result:  # `filter` may be overridden, and then reject what `apply_filters` accepted
            emission.accepted_record, emission.was_rejected = previous_record, True
            if future is not None:
                future.cancel()
        elif future is not None:
            emission.accepted_record, emission.future = previous_record, future
            if isinstance(result, logging.LogRecord):
                emission.record_to_handle = result
        else:
            if targets and emission.accepted_handler is self:  # no target has accepted it
                for target in targets:
                    _check_skipped_handler(emission, target, record)
                if emission.was_rejected:
                    emission.accepted_record = previous_record
                    return result
            if type(self).filter is not apply_filters:
                _note_filter_result(emission, record, result)
        return result

    def apply_filters(self: logging.Filterer, record: logging.LogRecord) -> Any:
        result = original_filter(self, record)
        if (emission := get_emission()) is None:
            return result
        if isinstance(self, logging.Logger):
            emission.is_forwarded |= emission.library != "logging"
        elif emission.record_to_handle is record or _get_emission_of(record):
            _note_filter_result(emission, record, result)
            if result:
                emission.accepted_handler = self
        return result

    def apply_formatter(self: logging.Handler, record: logging.LogRecord) -> str:
        text = original_format(self, record)
        if _has_custom_formatter(self) and (emission := _get_emission_of(record)) is not None:
            emission.formatted_texts += (text,)
        return text

    # A handler that forwards to loguru finds the caller by skipping the frames of `logging`.
    for function in (call_handlers, handle_record):
        function.__code__ = function.__code__.replace(co_filename=logging.__file__)
    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]
    logging.Handler.handle = handle_record  # type: ignore[method-assign]
    logging.Handler.format = apply_formatter  # type: ignore[method-assign]
    logging.Filterer.filter = apply_filters  # type: ignore[method-assign]
