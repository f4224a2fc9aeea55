"""Formats tracebacks and stacks so that they begin at the app's own code."""

import sys
import traceback
from collections.abc import Sequence
from types import FrameType

_MAX_STACK_FRAMES = 30
# The packages whose frames can lie between a worker and a job's function.
_RUNNER_PACKAGES = sys.stdlib_module_names | {
    *(
        "cronwatch",
        "cronwatch_apscheduler",
        "cronwatch_celery",
        "cronwatch_dramatiq",
        "cronwatch_rq",
    ),
    *("apscheduler", "celery", "billiard", "kombu", "dramatiq", "rq", "django_apscheduler"),
    *("gevent", "eventlet", "sentry_sdk", "ddtrace", "opentelemetry", "wrapt"),
}
# By module and name, the functions that call a job. Above them, a stack has the worker's start-up.
_JOB_CALLERS = {
    ("apscheduler.executors.base", "run_job"),
    ("apscheduler.executors.base", "run_coroutine_job"),
    ("celery.app.trace", "trace_task"),
    ("cronwatch.cli.exec", "execute_job"),
    ("cronwatch.recording.run", "call_in_run"),
    ("cronwatch.recording.run", "call_in_run_async"),
    ("dramatiq.worker", "process_message"),
    ("rq.job", "perform"),
}

# Frames with their line numbers, outermost first.
type Frames = Sequence[tuple[FrameType, int]]


def format_traceback(error: BaseException) -> str:
    """Omit the leading runner frames of `error` and of each exception chained to it."""
    root = traceback.TracebackException.from_exception(error, compact=True)
    pending: list[tuple[traceback.TracebackException | None, BaseException | None]] = [
        (root, error)
    ]
    while pending:
        summary, exception = pending.pop()
        if summary is None or exception is None:
            continue
        del summary.stack[: _count_runner_frames(list(traceback.walk_tb(exception.__traceback__)))]
        pending.append((summary.__cause__, exception.__cause__))
        pending.append((summary.__context__, exception.__context__))
        if isinstance(exception, BaseExceptionGroup):
            pending += zip(summary.exceptions or (), exception.exceptions, strict=False)
    return "".join(root.format())


def format_app_frames(frames: Frames) -> str | None:
    """Format a stack from the job's function on. Return None if it has no frame of the app."""
    functions = [(_get_module_name(frame), frame.f_code.co_name) for frame, _ in frames]
    start = next((index for index, name in enumerate(functions) if name in _JOB_CALLERS), 0)
    app_frames = frames[start + _count_runner_frames(frames[start:]) :]
    lines = traceback.StackSummary.extract(iter(app_frames[-_MAX_STACK_FRAMES:])).format()
    return "Stack (most recent call last):\n" + "".join(lines) if lines else None


def _count_runner_frames(frames: Frames) -> int:
    """Return the number of frames before the first one of the app."""
    for index, (frame, _) in enumerate(frames):
        if _get_module_name(frame).partition(".")[0] not in _RUNNER_PACKAGES:
            return index
    return len(frames)


def _get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
