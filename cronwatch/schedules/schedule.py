"""A job's schedule: a cron, an interval or explicit times, with bounds, jitter and DST delay."""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import Literal

import msgspec

from cronwatch.schedules.cron import Cron
from cronwatch.schedules.zones import END_OF_TIME, YEAR, iter_transitions

# Times closer than this are one slot: float sums and schedulers' microseconds differ by less.
SLOT_TOLERANCE = 1e-4
# An unstamped run may begin this long before its slot.
MAX_EARLY_START = 60.0


class Interval(msgspec.Struct, frozen=True, tag="interval"):
    """A period of elapsed time. Its phase follows the runs, so it is part of the job's state."""

    period: float
    zone: str = "UTC"


class ExplicitTimes(msgspec.Struct, frozen=True, omit_defaults=True, tag="listed"):
    """The upcoming fire times, as last stored by the scheduler's process.

    `label` is stable while `times` is refreshed. `is_complete` is True if no later time exists.
    `period` is set if a scheduler restart resets the phase, as it does for an interval.
    """

    label: str
    times: tuple[float, ...]
    zone: str = "UTC"
    is_complete: bool = msgspec.field(name="last", default=False)
    period: float | None = None


Times = Cron | Interval | ExplicitTimes


class DstDelay(msgspec.Struct, frozen=True, omit_defaults=True):
    """The scheduler wakes late, by the offset change, after a transition in `direction`.

    This affects the first slot after the transition, and all slots for `duration` seconds if one
    late entry can block the others.
    """

    zone: str
    direction: Literal["forward", "back"]
    duration: float = msgspec.field(name="lasts", default=0.0)


class Schedule(msgspec.Struct, frozen=True, omit_defaults=True):
    times: Times
    start: float | None = None
    end: float | None = None
    jitter: float = 0.0
    dst_delay: DstDelay | None = msgspec.field(name="oversleep", default=None)

    def get_next_slot(self, at: float, anchor: float = 0.0) -> float | None:
        """Return the first slot strictly after `at`. `anchor` is any one slot of an interval."""
        if self.start is not None:
            at = max(at, self.start - 2 * SLOT_TOLERANCE)
        times = self.times
        slot: float | None
        if isinstance(times, Cron):
            slot = times.get_next_time(at)
        elif isinstance(times, Interval):
            period_count = math.floor((at + SLOT_TOLERANCE - anchor) / times.period) + 1
            slot = round(anchor + period_count * times.period, 6)
        else:
            index = bisect_right(times.times, at + SLOT_TOLERANCE)
            slot = times.times[index] if index < len(times.times) else None
        end = END_OF_TIME if self.end is None else self.end
        return None if slot is None or slot > end + SLOT_TOLERANCE else slot

    def get_latest_slot(self, at: float, since: float, anchor: float = 0.0) -> float | None:
        """Return the last slot after `since` and not after `at`, by bisection."""
        latest_slot = None
        probe, high = since, at
        while high - probe >= SLOT_TOLERANCE:
            slot = self.get_next_slot(probe, anchor)
            if slot is not None and slot <= at:
                following_slot = self.get_next_slot(slot, anchor)
                if following_slot is None or following_slot > at:
                    return slot
                latest_slot = following_slot
            elif latest_slot is None:
                return None
            else:
                high = probe
            probe = (latest_slot + high) / 2
        return latest_slot

    def get_shared_slot(self, due: float) -> float:
        """Return a slot that is equal on every replica, regardless of its phase or jitter."""
        if isinstance(self.times, Interval):
            return due // self.times.period * self.times.period
        return self.get_latest_slot(due + SLOT_TOLERANCE, due - self.jitter - 1) or due

    def get_call_slot(self, at: float) -> float:
        """Return the shared slot of a call at `at`. Calls are far more often late than early."""
        if isinstance(self.times, Interval):
            return self.get_shared_slot(at)
        next_slot = self.get_next_slot(at)
        following_slot = next_slot and self.get_next_slot(next_slot)
        if (
            next_slot
            and following_slot
            and next_slot - at <= min(MAX_EARLY_START, (following_slot - next_slot) / 10)
        ):
            return next_slot
        return self.get_latest_slot(at, 0) or at

    def get_allowance(self, slot: float) -> float:
        """Return the seconds that jitter and DST delay add to the grace of `slot`."""
        if self.dst_delay is not None:
            for transition in iter_transitions(self.dst_delay.zone, slot - YEAR, slot):
                if (transition.shift > 0) == (self.dst_delay.direction == "forward"):
                    first_slot = self._get_first_slot_after_transition(transition.at, slot)
                    is_first = first_slot is not None and slot <= first_slot + abs(transition.shift)
                    if is_first or slot < transition.at + self.dst_delay.duration:
                        return self.jitter + abs(transition.shift)
        return self.jitter

    def _get_first_slot_after_transition(self, at: float, anchor: float) -> float | None:
        """ExplicitTimes omits past slots, so its maximum spacing bounds the result."""
        first, times = Schedule(self.times).get_next_slot(at - 1, anchor), self.times
        if first is None or not isinstance(times, ExplicitTimes) or len(times.times) < 2:
            return first
        return min(first, at + max(later - earlier for earlier, later in pairwise(times.times)))

    def has_same_times(self, other: Schedule) -> bool:
        """Whether `other` has the same definition. Refreshed explicit times are not a change."""
        times, other_times = self.times, other.times
        if isinstance(times, ExplicitTimes) and isinstance(other_times, ExplicitTimes):
            return (times.label, times.zone) == (other_times.label, other_times.zone)
        if isinstance(times, Interval) and isinstance(other_times, Interval):
            return times.period == other_times.period
        return times == other_times

    def ends_by(self, at: float, anchor: float = 0.0) -> bool:
        """Whether no slot will ever follow `at`."""
        if isinstance(self.times, ExplicitTimes) and not self.times.is_complete:
            return False
        return self.get_next_slot(at, anchor) is None


AT_BOOT = Schedule(ExplicitTimes("at each boot", ()))
