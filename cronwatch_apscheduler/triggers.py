"""Converts triggers to timings."""

import copy
from datetime import datetime, tzinfo
from typing import Any

from apscheduler import version_info
from apscheduler.triggers.combining import AndTrigger, OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.cron.expressions import (
    LastDayOfMonthExpression,
    WeekdayPositionExpression,
)
from apscheduler.triggers.cron.fields import MAX_VALUES, MIN_VALUES
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from cronwatch.adapter import (
    EVERY,
    LAST,
    Cron,
    Days,
    Interval,
    ScheduleEvaluationError,
    Timing,
    get_zone_name,
)
from cronwatch_apscheduler import compat

_CALENDAR_UNITS = ("years", "months", "weeks", "days")
_LAST_POSITION = WeekdayPositionExpression.options.index("last")
_MAX_AND_ITERATIONS = 20_000


def format_trigger(trigger: Any) -> str:
    """Use APScheduler's notation, but only the name of a custom class, whose `str` may vary."""
    trigger_class = type(trigger)
    if trigger_class in (AndTrigger, OrTrigger):
        children = ", ".join(map(format_trigger, trigger.triggers))
        return f"{'and' if trigger_class is AndTrigger else 'or'}[{children}]"
    if compat.is_calendar_trigger(trigger):
        interval = ", ".join(f"{unit}={n}" for unit, n in _get_calendar_interval(trigger).items())
        return f"calendarinterval[{interval}, at {compat.get_calendar_time(trigger):%H:%M:%S}]"
    if trigger_class in (CronTrigger, IntervalTrigger, DateTrigger):
        return str(trigger)
    return trigger_class.__name__


def build_timing(trigger: Any, scheduler_zone: tzinfo) -> Timing:
    leaves = _list_leaves(trigger)
    zones = [getattr(leaf, "timezone", None) for leaf in leaves]
    tz = next((zone for zone in zones if isinstance(zone, tzinfo)), scheduler_zone)
    zone, text = get_zone_name(tz), format_trigger(trigger)
    periods = [leaf.interval_length for leaf in leaves if isinstance(leaf, IntervalTrigger)]
    start, end = _get_bounds(trigger)
    is_built_in = all(map(_is_built_in, leaves))
    can_evaluate = is_built_in or _can_copy(trigger)
    evaluator = _TriggerEvaluator(trigger, tz)
    return Timing(
        key=f"apscheduler {version_info} {type(tz).__module__} {text}",
        label=f"{text}, {zone or 'in a zone without a name'}",
        zone=zone or "UTC",
        get_next_time=evaluator.get_next_time if can_evaluate else None,
        get_first_time=evaluator.get_first_time if can_evaluate else None,
        candidate=_build_candidate(trigger, zone) if zone else None,
        start=start,
        end=end,
        jitter=_get_jitter(trigger),
        period=min(periods, default=None),
        dst_delay=compat.get_dst_delay(scheduler_zone),
        runs_user_code=not is_built_in,
    )


def _list_leaves(trigger: Any) -> list[Any]:
    if type(trigger) in (AndTrigger, OrTrigger):
        return [leaf for child in trigger.triggers for leaf in _list_leaves(child)]
    return [trigger]


def _is_built_in(trigger: Any) -> bool:
    return type(trigger).__module__.startswith("apscheduler.triggers.")


def _can_copy(trigger: Any) -> bool:
    """A trigger that holds a connection or a lock has external state, and is never evaluated."""
    try:
        copy.deepcopy(trigger)
    except Exception:
        return False
    return True


def _get_calendar_interval(trigger: Any) -> dict[str, int]:
    return {unit: count for unit in _CALENDAR_UNITS if (count := getattr(trigger, unit))}


def _get_bounds(trigger: Any) -> tuple[float | None, float | None]:
    bounds = []
    if type(trigger) in (CronTrigger, IntervalTrigger):
        bounds = [trigger.start_date, trigger.end_date]
    elif compat.is_calendar_trigger(trigger):
        dates, time = (trigger.start_date, trigger.end_date), compat.get_calendar_time(trigger)
        bounds = [date and datetime.combine(date, time) for date in dates]
    start, end = [bound and bound.timestamp() for bound in bounds] or (None, None)
    return start, end


def _get_jitter(trigger: Any) -> float:
    children = trigger.triggers if type(trigger) in (AndTrigger, OrTrigger) else ()
    jitter = getattr(trigger, "jitter", None)
    own_jitter = abs(jitter) if isinstance(jitter, int | float) else 0.0
    return own_jitter + max(map(_get_jitter, children), default=0)


def _build_candidate(trigger: Any, zone: str) -> Cron | Interval | None:
    if type(trigger) is CronTrigger:
        return _build_cron(trigger, zone)
    if type(trigger) is IntervalTrigger:
        return Interval(trigger.interval_length, zone)
    if compat.is_calendar_trigger(trigger) and _get_calendar_interval(trigger) == {"days": 1}:
        time = compat.get_calendar_time(trigger)
        return Cron((time.minute,), (time.hour,), (time.second,), zone=zone, repeat="first")
    return None


def _build_cron(trigger: Any, zone: str) -> Cron | None:
    """Return None for ISO weeks, years, and fields that match no date.

    It reads the parsed expressions, because APScheduler ignores parts of some texts.
    """
    fields = {field.name: field.expressions for field in trigger.fields}
    if any(list(map(str, fields[name])) != ["*"] for name in ("year", "week")):
        return None
    seconds, minutes, hours, months, weekdays = (
        _expand_field(name, fields[name])
        for name in ("second", "minute", "hour", "month", "day_of_week")
    )
    days = _build_days(fields["day"], weekdays)
    if not all((seconds, minutes, hours, months, days)):
        return None
    return Cron(minutes, hours, seconds, days, months, zone, gap="shift", repeat="both")


def _expand_field(name: str, expressions: list[Any]) -> tuple[int, ...]:
    values: set[int] = set()
    for expression in expressions:
        first, last = getattr(expression, "first", None), getattr(expression, "last", None)
        first = MIN_VALUES[name] if first is None else first
        last = MAX_VALUES[name] if last is None else last
        values.update(range(first, last + 1, expression.step or 1))
    return tuple(sorted(values))


def _build_days(expressions: list[Any], weekdays: tuple[int, ...]) -> tuple[Days, ...]:
    """A date must match any of the `day` expressions, and also be one of `weekdays`."""
    positions, ranges, last_day = set(), [], []
    for expression in expressions:
        match expression:
            case WeekdayPositionExpression(weekday=weekday, option_num=index):
                if weekday in weekdays:
                    positions.add((weekday, LAST if index == _LAST_POSITION else index + 1))
            case LastDayOfMonthExpression():
                last_day = [LAST]
            case _:
                ranges.append(expression)
    numbers, days = _expand_field("day", ranges), []
    if weekdays and (numbers or last_day):
        of_month = None if len(numbers) == 31 else (*numbers, *last_day)
        of_week = None if len(weekdays) == 7 else tuple((day, EVERY) for day in weekdays)
        days.append(Days(of_month, of_week))
    if positions:
        days.append(Days(of_week=tuple(sorted(positions))))
    return tuple(days)


class _TriggerEvaluator:
    """Calls a copy of a trigger, created on first use, as the scheduler calls the original."""

    def __init__(self, trigger: Any, tz: tzinfo) -> None:
        self._trigger = trigger
        self._tz = tz
        self._copy: Any = None

    def get_next_time(self, previous: float) -> float | None:
        if self._copy is None:
            self._copy = _copy_without_jitter(self._trigger)
            if _get_bounds(self._trigger) != (None, None):
                self._copy.end_date = None
        previous_time = datetime.fromtimestamp(previous, self._tz)
        return self._evaluate(self._copy, previous_time, previous + 0.001)

    def get_first_time(self, now: float) -> float | None:
        return self._evaluate(_copy_without_jitter(self._trigger), None, now)

    def _evaluate(self, trigger: Any, previous: datetime | None, now: float) -> float | None:
        fire_time = trigger.get_next_fire_time(previous, datetime.fromtimestamp(now, self._tz))
        return None if fire_time is None else fire_time.timestamp()


def _copy_without_jitter(trigger: Any) -> Any:
    """Evaluating the copy does not change the state of the scheduler's trigger."""
    if type(trigger) is AndTrigger:
        return _BoundedAndTrigger([_copy_without_jitter(child) for child in trigger.triggers])
    if type(trigger) is OrTrigger:
        return OrTrigger([_copy_without_jitter(child) for child in trigger.triggers])
    trigger_copy = copy.copy(trigger) if _is_built_in(trigger) else copy.deepcopy(trigger)
    if _get_jitter(trigger_copy):
        trigger_copy.jitter = None
    return trigger_copy


class _BoundedAndTrigger:
    """Computes the times of an `AndTrigger`, whose own `get_next_fire_time` may never return."""

    def __init__(self, children: list[Any]) -> None:
        self._children = children

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        for _ in range(_MAX_AND_ITERATIONS):
            times = [child.get_next_fire_time(None, now) for child in self._children]
            if None in times:
                return None
            latest: datetime = max(times, key=datetime.timestamp)
            if latest.timestamp() == min(map(datetime.timestamp, times)):
                return latest
            now = latest
        raise ScheduleEvaluationError(
            f"its AndTrigger found no common fire time in {_MAX_AND_ITERATIONS} iterations"
        )
