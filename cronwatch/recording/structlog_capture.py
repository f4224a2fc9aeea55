"""Adds structlog's events to the output of the current run.

They are captured as rendered, after the whole processor chain, so no processor can be bypassed.
"""

import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any

lazy import structlog

from cronwatch.recording import log_capture
from cronwatch.recording.emissions import Emission, get_emission
from cronwatch.recording.run import current

_COLOR_CODE = r"\x1b\[[\d;]*m"
# The panel in which rich's traceback shows a frame's variables, and its lines' left borders.
_LOCALS_PANEL = r"(?m)^│ ╭─* locals .*\n(?:│ [│╰].*\n)*"
# The logger methods that are not named after a level of `logging`.
_ERROR_METHODS = ("err", "exception", "failure")


@cache
def capture_structlog() -> None:
    """Add each structlog event that the app's processors keep to the current run's output."""
    for logger_class in (structlog.PrintLogger, structlog.WriteLogger, structlog.BytesLogger):
        write_message = logger_class.msg
        for name, value in list(vars(logger_class).items()):
            if value is write_message:  # each level's method is an alias of `msg`
                level_name = "ERROR" if name in _ERROR_METHODS else name.upper()
                level = logging.getLevelNamesMapping().get(level_name, logging.NOTSET)
                setattr(logger_class, name, _wrap_logger_method(value, level))
    formatter_class: Any = structlog.stdlib.ProcessorFormatter
    formatter_class.format = _wrap_formatter_method(formatter_class.format)
    log_capture.clean_message = _format_message


def _wrap_logger_method(original: Callable[..., None], level: int) -> Callable[..., None]:
    @wraps(original)
    def write_message(logger: object, message: str | bytes) -> None:
        if (run := current()) is None:
            original(logger, message)
            return
        with Emission("structlog", level) as emission:
            original(logger, message)
        format_line = partial(_format_message, message)
        emission.capture_message(run, format_line, format_line)

    return write_message


def _wrap_formatter_method(original: Callable[..., str]) -> Callable[..., str]:
    """A `ProcessorFormatter` applies its processors to a copy of the record."""

    @wraps(original)
    def format_record(formatter: object, record: logging.LogRecord) -> str:
        if (emission := get_emission()) is None:
            return original(formatter, record)
        was_ignored, emission.is_ignored = emission.is_ignored, True  # if a processor raises
        text = original(formatter, record)
        emission.is_ignored, emission.rendered_text = was_ignored, _format_message(text)
        return text

    return format_record


def _format_message(message: object) -> str:
    """Remove colors, and the variables that structlog's tracebacks show by default."""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    if '"locals"' in text:
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text, object_hook=_remove_locals), ensure_ascii=False)
    return re.sub(_LOCALS_PANEL, "", re.sub(_COLOR_CODE, "", text))


def _remove_locals(value: dict[str, Any]) -> dict[str, Any]:
    if "lineno" in value:
        value.pop("locals", None)
    return value
