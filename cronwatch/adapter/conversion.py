"""Converts timings to schedules: a cron or interval that matches them, or explicit times."""

import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache, partial

from cronwatch.adapter.entries import Timing
from cronwatch.errors import StoreError
from cronwatch.schedules.comparison import find_match, list_upcoming_transitions
from cronwatch.schedules.cron import Cron
from cronwatch.schedules.enumeration import ScheduleEvaluationError, call_with_timeout, list_times
from cronwatch.schedules.io_detection import ExternalStateError, call_detecting_io
from cronwatch.schedules.schedule import SLOT_TOLERANCE, ExplicitTimes, Schedule, Times
from cronwatch.schedules.zones import DAY
from cronwatch.text import compute_digest

MAX_EXPLICIT_TIMES = 200

_EVALUATION_TIMEOUT = 5.0

# By fingerprint. None means that the timing matched no cron or interval.
type _Comparisons = dict[str, Times | None]


class TimingConverter:
    """`load_comparisons` reads the store's cache; `new_comparisons` are not yet in it."""

    def __init__(self, load_comparisons: Callable[[Collection[str]], _Comparisons]) -> None:
        self._load_comparisons = load_comparisons
        self._comparisons: _Comparisons = {}
        self._evaluation_errors: dict[tuple[str, str], str] = {}
        # The job name and `Timing.key` of each timing that reads external data.
        self._external_timings: set[tuple[str, str]] = set()
        self.new_comparisons: _Comparisons = {}

    def preload_comparisons(self, timings: Iterable[Timing], now: float) -> None:
        """Load the comparisons for `timings` in one query, and evict all others."""
        fingerprints = {
            _compute_fingerprint(timing, now) for timing in timings if timing.candidate is not None
        }
        cached = fingerprints & self._comparisons.keys()
        self._comparisons = {key: self._comparisons[key] for key in cached}
        if missing := fingerprints - cached:
            with suppress(StoreError):  # the shipper reports it, and comparing again is harmless
                self._comparisons |= self._load_comparisons(missing)

    def convert(
        self,
        name: str,
        timing: Timing,
        next_at: float | None,
        previous: Schedule | None,
        now: float,
    ) -> tuple[Schedule, float | None]:
        """Return the schedule and its next fire time.

        Raises ScheduleEvaluationError, without evaluating again if `timing` has failed before.
        """
        if reason := self._evaluation_errors.get((name, timing.key)):
            raise ScheduleEvaluationError(reason)
        if (name, timing.key) in self._external_timings:
            timing = timing._replace(get_next_time=None, get_first_time=None)
        elif timing.runs_user_code:
            timing = _add_io_detection(timing)
        try:
            times, get_first_time = self._find_match(timing, now), timing.get_first_time
            if next_at is None and get_first_time is not None and not isinstance(times, Cron):
                next_at = call_with_timeout(lambda: get_first_time(now), _EVALUATION_TIMEOUT)
            if times is None:
                times = _find_reusable_times(previous, timing, next_at, now) or call_with_timeout(
                    lambda: _build_explicit_times(timing, next_at, now), _EVALUATION_TIMEOUT
                )
        except ScheduleEvaluationError as error:
            if timing.runs_user_code and isinstance(error, ExternalStateError):
                self._external_timings.add((name, timing.key))
                return self.convert(name, timing, next_at, None, now)
            self._evaluation_errors[name, timing.key] = str(error)
            raise
        start = _get_effective_start(timing.start, times, next_at, now)
        return Schedule(times, start, timing.end, timing.jitter, timing.dst_delay), next_at

    def _find_match(self, timing: Timing, now: float) -> Times | None:
        candidate, get_next_time = timing.candidate, timing.get_next_time
        if candidate is None or get_next_time is None:
            return None
        fingerprint = _compute_fingerprint(timing, now)
        if fingerprint not in self._comparisons:
            self._comparisons[fingerprint] = self.new_comparisons[fingerprint] = call_with_timeout(
                lambda: find_match(candidate, get_next_time, now), _EVALUATION_TIMEOUT
            )
            time.sleep(0)  # under gevent this thread is a greenlet, and must yield
        return self._comparisons[fingerprint]


def _add_io_detection(timing: Timing) -> Timing:
    get_next_time, get_first_time = (
        None if function is None else partial(call_detecting_io, function)
        for function in (timing.get_next_time, timing.get_first_time)
    )
    return timing._replace(get_next_time=get_next_time, get_first_time=get_first_time)


def _compute_fingerprint(timing: Timing, now: float) -> str:
    return compute_digest(timing.key, timing.zone, _digest_transitions(timing.zone, now // DAY))


@lru_cache(maxsize=1_024)
def _digest_transitions(zone: str, day: float) -> str:
    """Changes with the zone's rules, and when a new transition enters the compared period."""
    return compute_digest(list_upcoming_transitions(zone, day * DAY))


def _get_effective_start(
    start: float | None, times: Times, next_at: float | None, now: float
) -> float | None:
    """Drop a `start` that excludes no slot, because an interval's changes at every restart."""
    if start is None or (next_at or start) < start - SLOT_TOLERANCE:
        return None
    next_slot = Schedule(times).get_next_slot(now, start) or start
    return start if next_slot < start - SLOT_TOLERANCE else None


def _find_reusable_times(
    previous: Schedule | None, timing: Timing, next_at: float | None, now: float
) -> ExplicitTimes | None:
    """Return the times of `previous` if they agree with `next_at` and half of them remain."""
    explicit = previous.times if previous and previous.end == timing.end else None
    if not isinstance(explicit, ExplicitTimes):
        return None
    if (explicit.label, explicit.zone) != (timing.label, timing.zone):
        return None
    times = explicit.times
    next_index = bisect_left(times, now)
    if next_index > len(times) / 2 and not explicit.is_complete:
        return None
    if next_at is None or next_at in times[:next_index][-1:]:
        return explicit
    is_on_time = (
        next_index < len(times)
        and -SLOT_TOLERANCE <= next_at - times[next_index] <= timing.jitter + SLOT_TOLERANCE
    )
    return explicit if is_on_time else None


def _build_explicit_times(timing: Timing, next_at: float | None, now: float) -> ExplicitTimes:
    times: tuple[float, ...] = () if next_at is None else (next_at,)
    is_complete = False
    if timing.get_next_time is not None:
        overdue, first = times[:0], next_at
        if next_at is None or next_at < now:
            get_first_time = timing.get_first_time or timing.get_next_time
            overdue, first = times, get_first_time(max(now, timing.start or now))
        times, is_complete = list_times(first, timing.get_next_time, MAX_EXPLICIT_TIMES)
        times = tuple(sorted({*overdue, *times}))
    if timing.end is not None and times and times[-1] > timing.end:
        times, is_complete = tuple(at for at in times if at <= timing.end), True
    return ExplicitTimes(timing.label, times, timing.zone, is_complete, timing.period)
