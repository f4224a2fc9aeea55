"""Verifies a cron or an interval against the fire times that a scheduler computes itself."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, product
from typing import get_args

from msgspec.structs import replace

from cronwatch.schedules.cron import Cron, FoldPolicy, GapPolicy
from cronwatch.schedules.schedule import Interval, Schedule
from cronwatch.schedules.zones import DAY, YEAR, ZoneTransition, iter_transitions

# Maps a fire time to the scheduler's next fire time, or to None if there is none.
type NextFireFunction = Callable[[float], float | None]
# Pairs of a slot and the slot that follows it.
type _SlotPairs = Iterator[tuple[float, float | None]]

_LOOKAHEAD_YEARS = 5
_SAMPLE_COUNT = 12
_INITIAL_PAIR_COUNT = 4
_MAX_LOOKBACK = 200 * YEAR
_TOLERANCE = 0.01
# Not a multiple of a week, day, hour or minute, so that samples spread over each of those cycles.
_SAMPLE_SPACING = 30 * DAY + 10 * 3_600 + 23 * 60 + 37


def list_upcoming_transitions(zone: str, now: float) -> tuple[ZoneTransition, ...]:
    return tuple(iter_transitions(zone, now - DAY, now + _LOOKAHEAD_YEARS * YEAR))


def find_match(
    candidate: Cron | Interval, get_next_fire: NextFireFunction, now: float
) -> Cron | Interval | None:
    """Return `candidate` with the DST policy that reproduces `get_next_fire`, or None.

    The policy of `candidate` is tried first, so it is kept if no transition distinguishes them.
    """
    get_next_fire = cache(get_next_fire)
    transitions = list_upcoming_transitions(candidate.zone, now)
    period = _estimate_period(Schedule(candidate), now)
    for variant in _iter_policy_variants(candidate):
        schedule = Schedule(variant)
        pairs = chain(
            _iter_transition_pairs(schedule, transitions, period),
            _iter_sampled_pairs(schedule, now, period),
        )
        if all(_is_same_time(slot, get_next_fire(previous)) for previous, slot in pairs):
            return variant
    return None


def _iter_policy_variants(candidate: Cron | Interval) -> Iterator[Cron | Interval]:
    yield candidate
    if isinstance(candidate, Cron):
        for gap, repeat in product(get_args(GapPolicy), get_args(FoldPolicy)):
            if (gap, repeat) != (candidate.gap, candidate.repeat):
                yield replace(candidate, gap=gap, repeat=repeat)


def _is_same_time(slot: float | None, fire_time: float | None) -> bool:
    if slot is None or fire_time is None:
        return slot is fire_time
    return abs(slot - fire_time) <= _TOLERANCE


def _iter_sampled_pairs(schedule: Schedule, now: float, period: float) -> _SlotPairs:
    for sample in range(1, _SAMPLE_COUNT + 1):
        yield _find_enclosing_pair(schedule, now + sample * _SAMPLE_SPACING, period)
    slot: float | None = _find_enclosing_pair(schedule, now, period)[0]
    for _ in range(_INITIAL_PAIR_COUNT):
        if slot is not None:
            previous, slot = slot, schedule.get_next_slot(slot)
            yield previous, slot


def _iter_transition_pairs(
    schedule: Schedule, transitions: tuple[ZoneTransition, ...], period: float
) -> _SlotPairs:
    """Yield the pairs that enter, cross and leave each transition, and the adjacent midnights.

    Schedulers that count days in elapsed time deviate at those midnights. The slots between these
    pairs share one UTC offset, so an every-second cron costs no more than an hourly one.
    """
    for transition in transitions:
        at, shift_size = transition.at, abs(transition.shift)
        midnight = at - (at + transition.after) % DAY
        first_slot_after = schedule.get_next_slot(at - 1) or at
        probes = {midnight + transition.shift, midnight + DAY, first_slot_after + 1}
        covered_until = float("-inf")
        for probe in sorted(probes | {at - shift_size, at, at + shift_size}):
            if probe > covered_until:
                previous, slot = _find_enclosing_pair(schedule, probe, period)
                yield previous, slot
                if slot is not None and abs(slot - at) <= shift_size:
                    previous, slot = slot, schedule.get_next_slot(slot)
                    yield previous, slot
                covered_until = float("inf") if slot is None else slot


def _estimate_period(schedule: Schedule, now: float) -> float:
    first = schedule.get_next_slot(now)
    second = first and schedule.get_next_slot(first)
    return max(1.0, second - first) if first and second else YEAR


def _find_enclosing_pair(
    schedule: Schedule, at: float, lookback: float
) -> tuple[float, float | None]:
    """Return the last slot before `at` and its successor, widening `lookback` as needed.

    A scheduler's result can depend on its argument, so it is only called with real slots.
    """
    while lookback < _MAX_LOOKBACK:
        previous = schedule.get_latest_slot(at - 0.5, at - 0.5 - lookback)
        if previous is not None:
            return previous, schedule.get_next_slot(previous)
        lookback *= 4
    return at, schedule.get_next_slot(at)
