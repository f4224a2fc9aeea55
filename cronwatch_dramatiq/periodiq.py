"""Hooks for periodiq: list the periodic actors and stamp the messages that it sends."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from cronwatch import CronwatchError
from cronwatch.adapter import EVERY, Cron, Days, Entry, EntrySnapshot, Link, Timing, get_local_zone

_OPTION = "periodic"
_QUARTER_HOUR, _HOUR = 900, 3_600
_MAX_SEARCH_SECONDS = 9 * 366 * 86_400  # consecutive leap days can be eight years apart
_FIELD_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (1, 7))
_SUNDAY_WARNING = "periodiq never fires on a Sunday written as 0, sun or @weekly: write 7"


class PeriodiqHooks:
    def __init__(self, link: Link, broker: Any, periodiq: Any) -> None:
        self._link = link
        self._broker = broker
        self._scheduler_actors: Sequence[Any] | None = None  # None until the scheduler starts
        self._poller = link.register_scheduler("periodiq", list_entries=self._take_snapshot)
        link.patch_method(periodiq.Scheduler, "send_actors", self._wrap_send_actors)

    def list_entries(self) -> list[Entry]:
        return [
            Entry(actor.actor_name, _build_timing(actor.options[_OPTION]), task=actor.actor_name)
            for actor in self._list_periodic_actors()
        ]

    def _list_periodic_actors(self) -> list[Any]:
        actors = self._scheduler_actors or self._broker.actors.copy().values()
        return [actor for actor in actors if _OPTION in actor.options]

    def _take_snapshot(self) -> EntrySnapshot | None:
        for actor in self._list_periodic_actors():
            spec, name = actor.options[_OPTION], actor.actor_name
            # A spec that never fires gets the warning from `_build_timing` instead.
            if (
                _skips_sundays(spec)
                and _build_candidate(spec, "UTC")
                and not self._link.options.is_excluded(name)
            ):
                self._link.report_error(CronwatchError(f"job {name!r}: {_SUNDAY_WARNING}"))
        entries = self.list_entries()
        return EntrySnapshot(entries) if entries else None

    def _wrap_send_actors(
        self, send_actors: Callable[..., Any], scheduler: Any, actors: Sequence[Any], now: Any
    ) -> None:
        """periodiq calls this at startup and at every wake-up, even if `actors` is empty."""
        with self._link.report_errors():
            is_new_scheduler = self._scheduler_actors is not scheduler.actors
            if is_new_scheduler and scheduler.actors[0].broker is self._broker:
                self._scheduler_actors = scheduler.actors
                self._poller.started()
        for actor in actors:
            if actor.broker is self._broker:
                with self._link.dispatch_slot(actor.actor_name, (), now.timestamp() // 60 * 60):
                    send_actors(scheduler, [actor], now)
            else:
                send_actors(scheduler, [actor], now)


def _skips_sundays(spec: Any) -> bool:
    return 0 in spec.dow and 7 not in spec.dow


def _build_timing(spec: Any) -> Timing | str:
    """Return the timing, or the reason why `spec` has none."""
    zone = get_local_zone()
    candidate = _build_candidate(spec, zone or "UTC")
    if candidate is None:
        return _SUNDAY_WARNING if _skips_sundays(spec) else "periodiq never fires this schedule"
    return Timing(
        key=f"periodiq {spec.astuple()}",
        label=f"{spec}, {zone or 'local time'}",
        zone=zone or "UTC",
        get_next_time=lambda previous: _find_next_match(spec, previous),
        candidate=candidate if zone else None,
    )


def _build_candidate(spec: Any, zone: str) -> Cron | None:
    """Use the parsed fields, which can match less than the text. Return None if nothing matches."""
    minutes, hours, month_days, months, weekdays = (
        tuple(value for value in values if minimum <= value <= maximum)
        for values, (minimum, maximum) in zip(spec.astuple(), _FIELD_RANGES, strict=True)
    )
    date_filter = None if len(month_days) == 31 else month_days
    weekday_filter = None if len(weekdays) == 7 else tuple((day - 1, EVERY) for day in weekdays)
    days: tuple[Days, ...] = (Days(date_filter, weekday_filter),)
    if spec.is_dom_restricted and spec.is_dow_restricted:
        days = (Days(of_month=date_filter), Days(of_week=weekday_filter))
    cron = Cron(minutes, hours, (0,), days, months, zone)
    return cron if minutes and hours and cron.find_first_wall_time(0) is not None else None


def _find_next_match(spec: Any, previous: float) -> float | None:
    """periodiq sends whenever `validate` accepts the time. Its `next_valid_date` is often wrong."""
    timestamp = previous // 60 * 60 + 60
    while timestamp < previous + _MAX_SEARCH_SECONDS:
        wall_time = datetime.fromtimestamp(timestamp)
        if spec.validate(wall_time) and not _is_in_repeated_half_hour(timestamp, wall_time):
            return timestamp
        to_next_quarter_hour = _QUARTER_HOUR - timestamp % _QUARTER_HOUR
        if not spec.validate(wall_time.replace(hour=spec.hour[0], minute=spec.minute[0])):
            # The date does not match. Skip only to 21:00, so that DST cannot carry past midnight.
            timestamp += max(0, 21 - wall_time.hour) * _HOUR + to_next_quarter_hour
        else:
            timestamp += 60 if wall_time.hour in spec.hour else to_next_quarter_hour
    return None


def _is_in_repeated_half_hour(timestamp: float, wall_time: datetime) -> bool:
    """Whether periodiq fires in this second pass depends on other actors, so it has no slots."""
    return bool(wall_time.fold) and timestamp - wall_time.replace(fold=0).timestamp() < _HOUR
