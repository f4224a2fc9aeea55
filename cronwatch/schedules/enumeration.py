"""Calls a scheduler's next-fire computation, which may stall, go backwards or never return."""

import ctypes
import threading
import time
from collections.abc import Callable

from cronwatch.errors import describe_error
from cronwatch.schedules.comparison import NextFireFunction
from cronwatch.schedules.schedule import SLOT_TOLERANCE

# Some scheduler releases stall in the repeated hour, but advance from a slightly later time.
_RETRY_OFFSETS = (0, 1, 60, 900, 1_800, 3_600, 7_200)
# A slow scheduler yields a shorter list, which is refreshed sooner.
_MAX_ENUMERATION_SECONDS = 1.5


class ScheduleEvaluationError(Exception):
    """The fire times cannot be computed safely. The message is shown to the user."""


def list_times(
    first: float | None, get_next_fire: NextFireFunction, count: int
) -> tuple[tuple[float, ...], bool]:
    """Return up to `count` fire times from `first` on, and whether the schedule ends there."""
    times: list[float] = []
    slot, deadline = first, time.monotonic() + _MAX_ENUMERATION_SECONDS
    while slot is not None and len(times) < count and time.monotonic() < deadline:
        times.append(slot)
        slot = _get_later_time(get_next_fire, slot)
    return tuple(times), slot is None


def _get_later_time(get_next_fire: NextFireFunction, previous: float) -> float | None:
    for offset in _RETRY_OFFSETS:
        slot = get_next_fire(previous + offset)
        if slot is None or slot > previous + SLOT_TOLERANCE:
            return slot
    raise ScheduleEvaluationError("its next fire time stalls or goes backwards")


def call_with_timeout[T](function: Callable[[], T], timeout: float) -> T:
    """Call `function` on a daemon thread. An error or a timeout raises ScheduleEvaluationError."""
    results: list[T] = []
    errors: list[ScheduleEvaluationError] = []

    def call_function() -> None:
        try:
            results.append(function())
        except ScheduleEvaluationError as error:
            errors.append(error)
        except Exception as error:
            reason = f"computing its next fire time raised {describe_error(error)}"
            errors.append(ScheduleEvaluationError(reason))
        except SystemExit:
            pass

    thread = threading.Thread(target=call_function, name="cronwatch-evaluation", daemon=True)
    thread.start()
    thread.join(timeout)
    if results:
        return results[0]
    if thread.is_alive() and thread.ident is not None:
        # Otherwise an infinite loop would occupy one of the host's cores permanently.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
        )
    if errors:
        raise errors[0]
    raise ScheduleEvaluationError(f"computing its next fire time timed out after {timeout:g} s")
