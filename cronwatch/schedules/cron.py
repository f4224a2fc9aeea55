"""Computes the fire times of expanded cron fields in a time zone, under a DST policy."""

import math
from bisect import bisect_left
from calendar import monthrange
from datetime import date
from functools import lru_cache
from typing import Literal

import msgspec

from cronwatch.schedules.zones import (
    DAY,
    END_OF_TIME,
    ZoneTransition,
    get_utc_offset,
    iter_transitions,
)

# A time in the gap is skipped, fires at the gap's end, or is shifted by the gap's length.
GapPolicy = Literal["skip", "end", "shift"]
# A repeated wall time fires at its first occurrence, its second, or both.
FoldPolicy = Literal["first", "second", "both"]

LAST = -1
EVERY = 0
ALL_MONTHS = tuple(range(1, 13))

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# The rarest expressible date, 29 February on one weekday, recurs within 40 years.
_MAX_SEARCH_MONTHS = 41 * 12


class Days(msgspec.Struct, frozen=True, omit_defaults=True):
    """The days that match both fields; None matches any.

    `of_month` holds 1 to 31 or LAST. `of_week` holds pairs of a weekday (0 is Monday) and its
    occurrence in the month: EVERY, 1 to 5, or LAST.
    """

    of_month: tuple[int, ...] | None = None
    of_week: tuple[tuple[int, int], ...] | None = None

    def matches(self, day: int, weekday: int, month_length: int) -> bool:
        if self.of_month is not None and not (
            day in self.of_month or (day == month_length and LAST in self.of_month)
        ):
            return False
        return (
            self.of_week is None
            or (weekday, EVERY) in self.of_week
            or (weekday, (day + 6) // 7) in self.of_week
            or (day + 7 > month_length and (weekday, LAST) in self.of_week)
        )


class Cron(msgspec.Struct, frozen=True, omit_defaults=True, tag="cron"):
    """Fields hold sorted values. A day matches if any item of `days` does (logical OR)."""

    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    seconds: tuple[int, ...] = (0,)
    days: tuple[Days, ...] = (Days(),)
    months: tuple[int, ...] = ALL_MONTHS
    zone: str = "UTC"
    gap: GapPolicy = "skip"
    repeat: FoldPolicy = "both"

    def get_next_time(self, at: float) -> float | None:
        start = math.floor(at) + 1
        while start < END_OF_TIME:
            offset = get_utc_offset(self.zone, start)
            wall_time = self.find_first_wall_time(start + offset)
            if wall_time is None:
                break
            slot = wall_time - offset
            for transition in iter_transitions(self.zone, start - DAY, slot + DAY):
                if start < transition.at <= slot:
                    start = transition.at  # `offset` changes before `slot`
                    break
                moved_time = self.get_time_moved_from_gap(transition)
                if moved_time is not None and transition.at <= start <= moved_time:
                    return moved_time
                if slot in (skipped_range := self._get_skipped_fold_range(transition)):
                    start = skipped_range.stop
                    break
            else:
                return slot
        return None

    def get_time_moved_from_gap(self, transition: ZoneTransition) -> int | None:
        """Return the replacement for a fire time in the gap. Times before it are dropped."""
        if transition.shift < 0 or self.gap == "skip":
            return None
        wall_time = self.find_first_wall_time(transition.at + transition.before)
        if wall_time is None or wall_time >= transition.at + transition.after:
            return None
        return transition.at if self.gap == "end" else wall_time - transition.before

    def _get_skipped_fold_range(self, transition: ZoneTransition) -> range:
        if transition.shift > 0 or self.repeat == "both":
            return range(0)
        if self.repeat == "first":
            return range(transition.at, transition.at - transition.shift)
        return range(transition.at + transition.shift, transition.at)

    def find_first_wall_time(self, wall_time: int) -> int | None:
        """Return the first match at or after `wall_time`. Both are local times encoded as UTC."""
        start_day, second = divmod(wall_time, DAY)
        day = _find_first_day(self.days, self.months, start_day)
        time = self._find_first_time_of_day(second if day == start_day else 0)
        if time is None:
            day, time = (
                _find_first_day(self.days, self.months, start_day + 1),
                self._find_first_time_of_day(0),
            )
        return None if day is None or time is None else day * DAY + time

    def _find_first_time_of_day(self, start: int) -> int | None:
        hour, minute, second = start // 3600, start // 60 % 60, start % 60
        if hour in self.hours:
            if minute in self.minutes and second <= self.seconds[-1]:
                return start - second + self.seconds[bisect_left(self.seconds, second)]
            if minute < self.minutes[-1]:
                minute = self.minutes[bisect_left(self.minutes, minute + 1)]
                return hour * 3600 + minute * 60 + self.seconds[0]
        if hour < self.hours[-1]:
            hour = self.hours[bisect_left(self.hours, hour + 1)]
            return hour * 3600 + self.minutes[0] * 60 + self.seconds[0]
        return None


@lru_cache(maxsize=16_384)
def _find_first_day(days: tuple[Days, ...], months: tuple[int, ...], start: int) -> int | None:
    """Return the first matching day from `start` on. Both are in days since 1970."""
    start_date = date.fromordinal(_EPOCH_ORDINAL + start)
    first_month = start_date.year * 12 + start_date.month - 1
    for month_index in range(first_month, min(first_month + _MAX_SEARCH_MONTHS, 9999 * 12)):
        year, month = divmod(month_index, 12)
        if month + 1 in months:
            for day in _list_matching_days(days, year, month + 1):
                if day >= start:
                    return day
    return None


@lru_cache(maxsize=16_384)
def _list_matching_days(days: tuple[Days, ...], year: int, month: int) -> tuple[int, ...]:
    first_weekday, month_length = monthrange(year, month)
    day_zero = date(year, month, 1).toordinal() - _EPOCH_ORDINAL - 1
    return tuple(
        day_zero + day
        for day in range(1, month_length + 1)
        if any(rule.matches(day, (first_weekday + day - 1) % 7, month_length) for rule in days)
    )
