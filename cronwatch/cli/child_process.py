"""Runs a child process and captures its output. Input, output and signals pass through."""

import errno
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, NamedTuple

_CHUNK_BYTES = 64 * 1024
_FORWARDED_SIGNALS = (
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_INITIAL_ENVIRONMENT_PATH = Path("/proc/self/environ")
_POLL_SECONDS = 0.1
# The maximum capacity of a pipe. Any further output comes from a background descendant.
_CHUNKS_AFTER_EXIT = 16
_NOT_CAPTURED = "further output is not recorded"

type Capture = Callable[[str], None]
# Takes the consequence of an error in the block, which it reports and suppresses.
type ReportErrors = Callable[[str], AbstractContextManager[None]]


class Captures(NamedTuple):
    stdout: Capture | None
    stderr: Capture


class ExitStatus(NamedTuple):
    """`code` is the exit code, or the negated number of the terminating signal."""

    code: int
    write_error: OSError | None


class _OutputTee:
    """Forwards a pipe to `output_fd`. It captures whole lines, so redaction sees whole secrets."""

    def __init__(
        self, pipe: IO[bytes], output_fd: int, capture: Capture | None, report_errors: ReportErrors
    ) -> None:
        self._report_errors = report_errors
        self.pipe = pipe
        self.output_fd = output_fd
        self._capture = capture
        self._partial_line = b""
        self.write_error: OSError | None = None

    def fileno(self) -> int:
        return self.pipe.fileno()

    def copy_chunk(self) -> None:
        data = os.read(self.fileno(), _CHUNK_BYTES)
        if self._capture:
            lines, newline, self._partial_line = (self._partial_line + data).rpartition(b"\n")
            if newline:
                self._capture_bytes(lines + newline)
            if len(self._partial_line) > _CHUNK_BYTES:
                self.flush_partial_line()
        if not data or not self._write_output(memoryview(data)):
            self.pipe.close()  # propagates a broken pipe to the child

    def flush_partial_line(self) -> None:
        if self._partial_line:
            self._capture_bytes(self._partial_line)
        self._partial_line = b""

    def detach(self) -> None:
        """Leave an open pipe to `cat`, since a background descendant can still write to it."""
        self.flush_partial_line()
        if not self.pipe.closed:
            with self.pipe:
                # The job's PATH may lack `cat`.
                subprocess.Popen(
                    ["cat"],
                    stdin=self.pipe,
                    stdout=subprocess.DEVNULL if self.write_error else self.output_fd,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                )

    def _capture_bytes(self, data: bytes) -> None:
        capture, self._capture = self._capture, None  # it stays None after an error
        if capture:
            with self._report_errors(_NOT_CAPTURED):
                capture(data.decode(errors="replace"))
                self._capture = capture

    def _write_output(self, data: memoryview) -> bool:
        """Return False if the reader is gone. After another error, discard the rest of a log."""
        while data and self.write_error is None:
            try:
                data = data[os.write(self.output_fd, data) :]
            except BlockingIOError:
                select.select([], [self.output_fd], [])
            except BrokenPipeError, ConnectionResetError:
                return False
            except OSError as error:
                self.write_error = error
        # A program whose data is lost must not go on as if it had been written.
        return self.write_error is None or self.output_fd == 2 or is_stdout_log()


def is_stdout_log() -> bool:
    """Stdout that is redirected apart from stderr is data, such as a dump, unless discarded."""
    return os.path.sameopenfile(1, 2) or os.path.samestat(os.fstat(1), os.stat(os.devnull))


def reserve_standard_descriptors() -> None:
    """Fill any closed one, or the journal would get its number and receive the child's output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def discard_unwritable_output() -> None:
    """Python replaces the exit code with 120 if it cannot flush a standard stream at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError, ValueError:
            with suppress(OSError):
                stream.close()


def run_command(
    command: Sequence[str], captures: Captures | None, report_errors: ReportErrors
) -> ExitStatus:
    """Raise OSError only if the child cannot start. Without `captures`, it inherits the output."""
    child: subprocess.Popen[bytes] | None = None
    pending_signals: list[int] = []

    def forward_signal(signal_number: int, frame: object) -> None:
        if child is None:
            pending_signals.append(signal_number)
        elif signal_number not in _KEYBOARD_SIGNALS or not _is_foreground_process():
            child.send_signal(signal_number)

    with report_errors("signals are not forwarded"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the exit code is lost
        for signal_number in _FORWARDED_SIGNALS:
            # An ignored signal stays ignored, as nohup requires.
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, forward_signal)
    child = _start_process(command, captures)
    streams = [
        _OutputTee(pipe, output_fd, capture, report_errors)
        for pipe, output_fd, capture in zip(
            (child.stdout, child.stderr), (1, 2), captures or (), strict=False
        )
        if pipe
    ]
    with report_errors(_NOT_CAPTURED):
        for pending_signal in pending_signals:
            child.send_signal(pending_signal)
        while child.poll() is None and _copy_ready_streams(streams, _POLL_SECONDS):
            pass
        for _ in range(_CHUNKS_AFTER_EXIT):
            _copy_ready_streams(streams, 0)
    for stream in streams:
        with report_errors("further output is lost"):
            stream.detach()
    write_error = next((stream.write_error for stream in streams if stream.write_error), None)
    return ExitStatus(child.wait(), write_error)


def _start_process(command: Sequence[str], captures: Captures | None) -> subprocess.Popen[bytes]:
    """An output that is not captured is inherited, so the program sees its own write errors."""
    stdout = subprocess.PIPE if captures and captures.stdout else None
    stderr = subprocess.PIPE if captures else None
    if stdout and os.path.sameopenfile(1, 2):
        stderr = subprocess.STDOUT  # one pipe preserves their order
    try:
        return subprocess.Popen(
            command, stdout=stdout, stderr=stderr, close_fds=False, env=_build_environment()
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # ENOEXEC means a script without a shebang, which a shell would run itself.
        return _start_process(["/bin/sh", "-c", '"$@"', "sh", *command], captures)


def _build_environment() -> dict[bytes, bytes]:
    """Return the environment without the LC_CTYPE that Python sets under cron's C locale."""
    environment = dict(os.environb)
    with suppress(OSError):
        initial = dict(
            entry.partition(b"=")[::2]
            for entry in _INITIAL_ENVIRONMENT_PATH.read_bytes().split(b"\0")
        )
        environment.pop(b"LC_CTYPE", None)
        environment |= {name: initial[name] for name in initial.keys() & {b"LC_CTYPE"}}
    return environment


def _copy_ready_streams(streams: list[_OutputTee], timeout: float) -> bool:
    """Return False once every stream is closed."""
    open_streams = [stream for stream in streams if not stream.pipe.closed]
    for stream in select.select(open_streams, [], [], timeout)[0] if open_streams else ():
        stream.copy_chunk()
    return bool(open_streams)


def _is_foreground_process() -> bool:
    """In the foreground, the terminal sends keyboard signals to the child directly."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
