"""Adds what a run with `capture_print=True` writes to `sys.stdout` and `sys.stderr` to its output.

It shadows the method `write` on the stream objects. Replacing the streams or `builtins.print`
would change their identity, on which redirection and pickling depend.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

from cronwatch.recording.emissions import Emission, get_emission
from cronwatch.redaction import trim_oversized_text

_MAX_PENDING_LENGTH = 256 * 1024


class PrintSink(Protocol):
    print_buffer: PrintBuffer | None


class PrintBuffer:
    """Joins writes until one ends a line, so that redaction sees all arguments of a `print`."""

    def __init__(
        self, add_line: Callable[[str], None], match_expectation: Callable[[str], None]
    ) -> None:
        self._add_line = add_line
        self._match_expectation = match_expectation
        # By stream and thread. A task cannot be suspended inside `print`.
        self._pending: dict[tuple[int, int], tuple[list[str], int]] = {}

    def add_text(self, stream_id: int, text: str) -> None:
        key = (stream_id, threading.get_ident())
        fragments, length = self._pending.pop(key, ([], 0))
        fragments.append(text)
        if text.endswith("\n"):
            self._add_line("".join(fragments))
        elif (length := length + len(text)) > _MAX_PENDING_LENGTH:
            lines, newline, text = "".join(fragments).rpartition("\n")
            if newline:
                self._add_line(lines + newline)
            self._match_expectation(text)
            text = trim_oversized_text(text)
            self._pending[key] = ([text], len(text))
        elif length:
            self._pending[key] = (fragments, length)

    def flush(self) -> None:
        for key in list(self._pending):
            if pending := self._pending.pop(key, None):
                self._add_line("".join(pending[0]))


class _WriteHook:
    def __init__(self, write: Callable[..., Any], get_sink: Callable[[], PrintSink | None]) -> None:
        self._write = write
        self._get_sink = get_sink

    def __call__(self, text: Any) -> Any:
        sink = self._get_sink()
        buffer = None if sink is None else sink.print_buffer
        # A log handler's write is no print. loguru's has the attribute `record`, and by default
        # shows the values of variables.
        if buffer is None or get_emission() or not isinstance(text, str) or hasattr(text, "record"):
            return self._write(text)
        with Emission("print") as emission:
            result = self._write(text)
        if emission.is_forwarded:  # as by Celery, which logs each write without its newlines
            text = "\n".join(emission.forwarded_messages) + "\n" * text.endswith("\n")
        buffer.add_text(id(self), text)
        return result


def install_hooks(get_sink: Callable[[], PrintSink | None]) -> None:
    """Called at the start of each capturing run, since the host may have replaced a stream."""
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not isinstance(stream.write, _WriteHook):
            stream.write = _WriteHook(stream.write, get_sink)
