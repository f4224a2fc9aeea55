"""The stored text of a run's output."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
lazy from concurrent.futures import CancelledError, Future

from cronwatch.redaction import PrivateKeyMasker, Redactor, trim_oversized_text
from cronwatch.text import clip_output

# Each line is written to the journal at once, so that a run that hangs or dies keeps its last
# output. Beyond this burst and rate (a token bucket), lines are buffered and written together.
_BURST_LINES = 100
_LINES_PER_SECOND = 10
_MAX_BUFFER_LENGTH = 256 * 1024
# How long the end of a run waits for a `QueueListener`.
_LISTENER_TIMEOUT_SECONDS = 0.25


class RunOutput:
    """Redacts a run's output, keeps its head and tail, and rate-limits the calls of `write`."""

    def __init__(self, redact: Redactor, write: Callable[[str], None]) -> None:
        self._redact = redact
        self._write = write
        self.lock = threading.RLock()  # a signal handler may log during `add_line`
        self._text = ""
        self._key_masker = PrivateKeyMasker()
        self._queued_lines: deque[tuple[str, Future[str | None], Callable[[str], None]]] | None = (
            None
        )
        self._buffer: list[str] = []
        self._buffer_length = 0
        self._tokens = float(_BURST_LINES)
        self._refilled_at = time.monotonic()

    def add_line(self, line: str) -> None:
        with self.lock:
            if self._queued_lines:
                self._add_handled_lines()
            self._append_line(line)

    def add_queued_line(
        self, line: str, future: Future[str | None], on_added: Callable[[str], None]
    ) -> None:
        """Add `line`, its replacement or nothing, once `future` has a listener's result."""
        with self.lock:
            self._queued_lines = self._queued_lines or deque()
            self._queued_lines.append((line, future, on_added))
            self._add_handled_lines()

    def wait_for_queued_lines(self) -> None:
        """Omit the lines that no listener has handled within the timeout."""
        if not self._queued_lines:
            return
        deadline = time.monotonic() + _LISTENER_TIMEOUT_SECONDS
        with suppress(TimeoutError, CancelledError):
            for _, future, _ in self._queued_lines.copy():
                future.result(deadline - time.monotonic())
        with self.lock:
            omitted_count = sum(future.cancel() for _, future, _ in self._queued_lines.copy())
            self._add_handled_lines()
            if omitted_count:
                self._append_line(f"[log records still in the queue, omitted: {omitted_count}]")

    def _add_handled_lines(self) -> None:
        while self._queued_lines and self._queued_lines[0][1].done():
            line, future, on_added = self._queued_lines.popleft()
            if not future.cancelled() and (replacement := future.result()) is not None:
                self._append_line(replacement or line)
                on_added(replacement or line)

    def _append_line(self, line: str) -> None:
        line = trim_oversized_text(self._key_masker.mask(line))
        self._buffer.append(line if line.endswith("\n") else line + "\n")
        self._buffer_length += len(line) + 1
        if self._buffer_length > _MAX_BUFFER_LENGTH:
            self._buffer = [trim_oversized_text("".join(self._buffer))]
            self._buffer_length = len(self._buffer[0])
        now = time.monotonic()
        self._tokens = min(
            _BURST_LINES, self._tokens + (now - self._refilled_at) * _LINES_PER_SECOND
        )
        self._refilled_at = now
        if self._tokens >= 1:
            self._tokens -= 1
            self._write_buffer()

    def flush(self) -> None:
        with self.lock:
            self._add_handled_lines()
            self._write_buffer()

    def _write_buffer(self) -> None:
        if text := self._drain_buffer():
            self._write(text)

    def get_text(self) -> str:
        with self.lock:
            self._drain_buffer()
            return self._text

    def _drain_buffer(self) -> str:
        lines, self._buffer, self._buffer_length = self._buffer, [], 0
        if not lines:
            return ""
        text = self._redact("".join(lines))
        self._text = clip_output(self._text + text)
        return text
