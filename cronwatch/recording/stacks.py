"""Captures a run's stack from another thread."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from cronwatch.recording.tracebacks import format_app_frames

# Returns the top frame of every thread, by thread id.
type GetFrames = Callable[[], dict[int, FrameType]]


def get_execution_context() -> object:
    """Identify the current task, greenlet or thread. On the hot path, so it imports nothing."""
    # `getattr` with a default, because another thread may be partway through either import.
    get_running_loop = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    if get_running_loop and (loop := get_running_loop()):
        return (sys.modules["asyncio"].current_task(loop), threading.get_ident())
    get_current_greenlet = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    if get_current_greenlet and (greenlet := get_current_greenlet()).parent:
        return greenlet
    return threading.get_ident()


def format_stack(context: Any, get_frames: GetFrames) -> str | None:
    """Format the stack of a `get_execution_context` result. Return None if it has exited."""
    if isinstance(context, tuple):
        task, context = context
        if task is not None and not getattr(task.get_coro(), "cr_running", True):
            return format_app_frames(
                [(frame, frame.f_lineno) for frame in _iter_await_frames(task.get_coro())]
            )
    top_frame = get_frames().get(context) if isinstance(context, int) else context.gr_frame
    return (
        None
        if top_frame is None
        else format_app_frames(list(traceback.walk_stack(top_frame))[::-1])
    )


def _iter_await_frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
