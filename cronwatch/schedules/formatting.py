"""Formats schedules and timestamps in English, regardless of the host's locale."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby

from cronwatch.durations import format_duration
from cronwatch.schedules.cron import ALL_MONTHS, EVERY, LAST, Cron, Days
from cronwatch.schedules.schedule import ExplicitTimes, Interval, Schedule
from cronwatch.schedules.zones import to_local_time

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MAX_ENUMERATED_TIMES = 6


def format_date(zone: str, at: float) -> str:
    local = to_local_time(zone, at)
    return f"{local.day} {_MONTHS[local.month - 1][:3]}"


def format_time(zone: str, at: float) -> str:
    return to_local_time(zone, at).strftime("%H:%M:%S").removesuffix(":00")


@lru_cache(maxsize=256)
def format_datetime(zone: str, at: float) -> str:
    """Return a string such as 'Sun 28 Mar 03:30 CEST'."""
    local = to_local_time(zone, at)
    weekday = _WEEKDAYS[local.weekday()][:3]
    return f"{weekday} {format_date(zone, at)} {format_time(zone, at)} {local.tzname()}"


@lru_cache(maxsize=4_096)
def describe_schedule(schedule: Schedule) -> str:
    """Return a string such as '02:30 daily, Europe/Berlin'."""
    times = schedule.times
    if isinstance(times, Interval):
        text = f"every {format_duration(times.period)}"
    elif isinstance(times, ExplicitTimes):
        text = times.label
    else:
        text = f"{_describe_cron(times)}, {times.zone}"
    for preposition, bound in (("from", schedule.start), ("until", schedule.end)):
        if bound is not None:
            year = to_local_time(times.zone, bound).year
            text += f", {preposition} {format_date(times.zone, bound)} {year}"
    return text


def _describe_cron(cron: Cron) -> str:
    days = " and ".join(filter(None, map(_describe_days, cron.days)))
    if len(cron.hours) * len(cron.minutes) * len(cron.seconds) <= _MAX_ENUMERATED_TIMES:
        times = [
            f"{hour:02}:{minute:02}" + (f":{second:02}" if any(cron.seconds) else "")
            for hour in cron.hours
            for minute in cron.minutes
            for second in cron.seconds
        ]
        text = f"{_join_with_and(times)} {days or 'daily'}"
    else:
        text = f"{_describe_frequency(cron)} {days}".strip()
    if cron.months != ALL_MONTHS:
        text += " in " + _format_ranges(cron.months, lambda month: _MONTHS[month - 1])
    return text


def _describe_frequency(cron: Cron) -> str:
    minute_step, hour_step = _get_step(cron.minutes, 60), _get_step(cron.hours, 24)
    if minute_step:
        text = _format_period(minute_step, "minute")
    else:
        minute_ranges = _format_ranges(cron.minutes, lambda minute: f":{minute:02}")
        text = f"{_format_period(hour_step or 1, 'hour')} at {minute_ranges}"
    if second_step := _get_step(cron.seconds, 60):
        text = _format_period(second_step, "second") + (
            "" if minute_step == 1 else f" for a minute {text}"
        )
    elif any(cron.seconds):
        text += f" (second {_format_ranges(cron.seconds, str)})"
    if hour_step != 1 and (minute_step or not hour_step):
        spans = [f"{group[0]:02}:00-{group[-1]:02}:59" for group in _group_consecutive(cron.hours)]
        text += f" during {_join_with_and(spans)}"
    return text


def _describe_days(days: Days) -> str:
    of_month = of_week = ""
    if days.of_month is not None:
        numbered = _format_ranges([day for day in days.of_month if day != LAST], _format_ordinal)
        last = "last day" if LAST in days.of_month else ""
        of_month = "the " + " and ".join(filter(None, (numbered, last)))
    if days.of_week is not None:
        weekly = _format_ranges(
            [day for day, nth in days.of_week if nth == EVERY], _WEEKDAYS.__getitem__
        )
        monthly = [
            f"the {_format_ordinal(nth)} {_WEEKDAYS[day]}" for day, nth in days.of_week if nth
        ]
        of_week = _join_with_and([weekly, *monthly] if weekly else monthly)
    if of_month and of_week:
        return f"on {of_month} if it is {of_week.replace(' and ', ' or ')}"
    return f"on {of_month or of_week}" if of_month or of_week else ""


def _get_step(values: tuple[int, ...], size: int) -> int | None:
    """Return the step if `values` start at 0 and divide `size` evenly, else None."""
    step = size // len(values)
    is_even = len(values) > 1 and size % step == 0 and values == tuple(range(0, size, step))
    return step if is_even else None


def _format_period(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def _group_consecutive(values: Sequence[int]) -> list[list[int]]:
    groups = groupby(enumerate(values), lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def _format_ranges(values: Sequence[int], format_value: Callable[[int], str]) -> str:
    parts: list[str] = []
    for group in _group_consecutive(values):
        parts += (
            [f"{format_value(group[0])} to {format_value(group[-1])}"]
            if len(group) > 2
            else map(format_value, group)
        )
    return _join_with_and(parts)


def _join_with_and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _format_ordinal(number: int) -> str:
    if number == LAST:
        return "last"
    suffixes = {1: "st", 2: "nd", 3: "rd"} if number // 10 != 1 else {}
    return f"{number}{suffixes.get(number % 10, 'th')}"
