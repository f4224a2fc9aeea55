"""Converts Celery schedules to `Timing`, and evaluates them on a simulated clock."""

import copy
import time
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import celery
from celery import schedules

from cronwatch.adapter import (
    EVERY,
    Cron,
    Days,
    DstDelay,
    Interval,
    ScheduleEvaluationError,
    Timing,
    call_detecting_io,
    get_zone_name,
)
from cronwatch_celery.compat import (
    BEAT_USES_WALL_CLOCK,
    CRONTAB_USES_CLOCK_ZONE,
    SHARED_SCHEDULE_ATTRIBUTES,
    get_crontab_fields,
)

_LIBRARY_MODULES = ("celery.schedules", "django_celery_beat.tzcrontab", "redbeat.schedules")
_DAY_SECONDS = 86_400
_MAX_SIMULATED_TICKS = 50_000
_MAX_OVERDUE_SLOTS = 200
# Detection slows `is_due` down, so after this many ticks it covers only one tick in this many.
_IO_DETECTION_STRIDE = 16
# Less than the smallest UTC offset, by which a naive local clock is wrong.
_MAX_CLOCK_OFFSET = 900


def get_period(schedule: Any) -> float | None:
    """Return the period of an interval that counts from each dispatch, or None."""
    is_interval = type(schedule) is schedules.schedule and not schedule.relative
    return schedule.seconds if is_interval else None


def format_schedule(schedule: Any) -> str:
    if not _is_library_schedule(schedule):
        return type(schedule).__name__
    if isinstance(schedule, schedules.crontab):
        return " ".join(map(_format_field, get_crontab_fields(schedule)))
    if type(schedule) is schedules.schedule:
        return f"every {schedule.run_every}" + (", relative" if schedule.relative else "")
    if isinstance(schedule, schedules.solar):
        return f"{schedule.event} at {schedule.lat}, {schedule.lon}"
    return f"{type(schedule).__name__} {str(schedule.rrule).rpartition(':')[2]}"


def build_timing(
    schedule: Any, last_run_at: float | None, *, has_dst_delay: bool = False
) -> Timing:
    """`has_dst_delay` is for a scheduler that dispatches late once after DST ends."""
    evaluator, text = ScheduleEvaluator(schedule), format_schedule(schedule)
    ignores_clock_zone = isinstance(schedule, schedules.crontab) and not CRONTAB_USES_CLOCK_ZONE
    zone = get_zone_name(schedule.tz if ignores_clock_zone else evaluator.clock_zone)
    # Comparisons are cached by the key, so it includes all that the evaluator reads of the clock.
    clock = get_zone_name(evaluator.clock_zone) if evaluator.has_real_clock else "offset"
    dst_delay = None
    if zone and (has_dst_delay or BEAT_USES_WALL_CLOCK):
        dst_delay = DstDelay(zone, "back", _DAY_SECONDS if BEAT_USES_WALL_CLOCK else 0)
    return Timing(
        key=(
            f"celery {celery.__version__} {type(schedule).__name__} {schedule.utc_enabled} "
            f"{clock} {text}"
        ),
        label=f"{text}, {zone or 'local time'}",
        zone=zone or "UTC",
        get_next_time=evaluator.get_next_time,
        get_first_time=lambda now: evaluator.get_next_time(last_run_at or now),
        candidate=_build_candidate(schedule, zone) if zone else None,
        period=schedule.seconds if type(schedule) is schedules.schedule else None,
        dst_delay=dst_delay,
    )


def find_dispatched_slot(schedule: Any, last_run_at: float | None, now: float) -> float:
    """Return the latest overdue slot, because one dispatch catches up on all of them.

    Return `now` for an interval, which counts from the dispatch, and for a custom schedule.
    """
    if (
        last_run_at is None
        or get_period(schedule) is not None
        or not _is_library_schedule(schedule)
    ):
        return now
    evaluator, slot = ScheduleEvaluator(schedule), None
    if not evaluator.has_real_clock:
        return now
    for _ in range(_MAX_OVERDUE_SLOTS):
        next_slot = evaluator.get_next_time(slot or last_run_at)
        if next_slot is None or next_slot > now:
            return slot or now
        if next_slot <= (slot or last_run_at):
            break
        slot = next_slot
    return now


class ScheduleEvaluator:
    """Computes fire times on a copy of `schedule` whose clock is simulated, in the same zone."""

    def __init__(self, schedule: Any) -> None:
        self._original = schedule
        self._copy: Any = None
        self._now = 0.0
        self._was_clock_read = False
        clock_time = schedule.maybe_make_aware(schedule.now())
        self.clock_zone: tzinfo = clock_time.tzinfo
        self.has_real_clock: bool = abs(clock_time.timestamp() - time.time()) < _MAX_CLOCK_OFFSET

    def get_next_time(self, previous: float) -> float | None:
        if not self.has_real_clock:
            raise ScheduleEvaluationError(
                "its schedule's now() is not the current time; Celery reads a naive datetime as UTC"
            )
        if self._copy is None:
            self._copy = _copy_schedule(self._original)
            self._copy.now = self._copy.nowfun = self._read_clock  # a subclass may override `now`
        self._now = previous
        if not _is_library_schedule(self._original):
            return self._simulate_beat(previous)
        if isinstance(self._original, schedules.solar):
            self._now += 1  # at the exact time of its event, it returns that event again
        remaining: timedelta | None = self._copy.remaining_estimate(self._to_datetime(self._now))
        return None if remaining is None else round(self._now + remaining.total_seconds(), 6)

    def _simulate_beat(self, previous: float) -> float | None:
        """Poll `is_due` as beat does, because custom classes often override nothing else."""
        last_run_at = self._to_datetime(previous)
        for tick in range(_MAX_SIMULATED_TICKS):
            if tick < _IO_DETECTION_STRIDE or tick % _IO_DETECTION_STRIDE == 0:
                is_due, delay = call_detecting_io(self._copy.is_due, last_run_at)
            else:
                is_due, delay = self._copy.is_due(last_run_at)
            if is_due and self._now == previous:
                raise ScheduleEvaluationError("is_due() is true immediately after a dispatch")
            if is_due or delay is None:
                return round(self._now, 6) if is_due else None
            if not self._was_clock_read:
                raise ScheduleEvaluationError("is_due() does not call the schedule's now()")
            self._now += max(delay, 0.001)
        raise ScheduleEvaluationError(
            f"is_due() is still false after {_MAX_SIMULATED_TICKS} calls on a simulated clock"
        )

    def _read_clock(self) -> datetime:
        self._was_clock_read = True
        return self._to_datetime(self._now)

    def _to_datetime(self, timestamp: float) -> datetime:
        # UTC keeps a repeated hour from lengthening an interval; `DstDelay` allows for that hour.
        use_utc = BEAT_USES_WALL_CLOCK and get_period(self._original)
        return datetime.fromtimestamp(timestamp, UTC if use_utc else self.clock_zone)


def _is_library_schedule(schedule: Any) -> bool:
    """A library's schedule runs no user code, so it is safe to evaluate on beat's thread."""
    return type(schedule).__module__ in _LIBRARY_MODULES


def _format_field(field: Any) -> str:
    return str(field) if isinstance(field, str | int) else ",".join(map(str, sorted(field)))


def _build_candidate(schedule: Any, zone: str) -> Cron | Interval | None:
    if period := get_period(schedule):
        return Interval(period, zone)
    if not (isinstance(schedule, schedules.crontab) and _is_library_schedule(schedule)):
        return None
    fields = (schedule.minute, schedule.hour, schedule.day_of_month, schedule.month_of_year)
    minutes, hours, month_days, months = (tuple(sorted(values)) for values in fields)
    weekdays = tuple(sorted(((day - 1) % 7, EVERY) for day in schedule.day_of_week))
    days = Days(
        None if len(month_days) == 31 else month_days, None if len(weekdays) == 7 else weekdays
    )
    return Cron(minutes, hours, (0,), (days,), months, zone, gap="shift", repeat="first")


def _copy_schedule(schedule: Any) -> Any:
    """`copy.copy` uses `__reduce__`, which drops the schedule's app and a subclass's state."""
    schedule_copy = object.__new__(type(schedule))
    for name, value in vars(schedule).copy().items():
        if isinstance(schedule, schedules.solar) and name in ("cal", "ephem"):
            value = value.copy() if name == "cal" else value  # evaluation mutates the observer
        elif name not in SHARED_SCHEDULE_ATTRIBUTES and not _is_library_schedule(schedule):
            value = copy.deepcopy(value)
        vars(schedule_copy)[name] = value
    return schedule_copy
