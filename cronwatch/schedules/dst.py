"""Describes how the next DST transition affects a schedule."""

from cronwatch.durations import format_duration
from cronwatch.schedules.cron import Cron
from cronwatch.schedules.formatting import format_date, format_time
from cronwatch.schedules.schedule import ExplicitTimes, Interval, Schedule
from cronwatch.schedules.zones import DAY, YEAR, ZoneTransition, get_utc_offset, iter_transitions


def describe_next_dst_effect(schedule: Schedule, anchor: float, now: float) -> str | None:
    """Return 'runs twice on 31 Oct', 'moves to 03:30 on 28 Mar', 'skipped on 28 Mar' or None."""
    transition = next(iter_transitions(schedule.times.zone, now, now + YEAR), None)
    if transition is None:
        return None
    if not (schedule.start or 0) <= transition.at <= (schedule.end or transition.at):
        return None
    match schedule.times:
        case Cron() as cron:
            return _describe_cron_effect(cron, transition)
        case ExplicitTimes() as explicit:
            return _describe_explicit_effect(explicit, transition)
        case Interval() as interval:
            slot = schedule.get_next_slot(transition.at, anchor)
            return _describe_interval_effect(interval, slot)


def _get_wall_time_bounds(transition: ZoneTransition) -> list[int]:
    """Return the start and the end of the wall times that `transition` skips or repeats."""
    return sorted((transition.at + transition.before, transition.at + transition.after))


def _describe_cron_effect(cron: Cron, transition: ZoneTransition) -> str | None:
    start, end = _get_wall_time_bounds(transition)
    wall_time = cron.find_first_wall_time(start)
    if wall_time is None or wall_time >= end:
        return None
    day = format_date("UTC", wall_time)
    is_hourly = len(cron.hours) == 24
    if transition.shift < 0:
        if cron.repeat == "both":
            return None if is_hourly else f"runs twice on {day}"
        return f"pauses for {format_duration(-transition.shift)} on {day}" if is_hourly else None
    if is_hourly:
        return None
    moved_time = cron.get_time_moved_from_gap(transition)
    return f"skipped on {day}" if moved_time is None else _describe_move(cron.zone, moved_time)


def _describe_interval_effect(interval: Interval, slot: float | None) -> str | None:
    """A period of whole days keeps its wall time until the UTC offset changes."""
    if slot is None or interval.period % DAY:
        return None
    return _describe_move(interval.zone, slot)


def _describe_explicit_effect(explicit: ExplicitTimes, transition: ZoneTransition) -> str | None:
    """Compare the times of day on the day of `transition` with those on the other days."""
    wall_times = {at: round(at) + get_utc_offset(explicit.zone, at) for at in explicit.times}
    start, end = _get_wall_time_bounds(transition)
    shift = transition.shift
    affected = [wall_time for wall_time in wall_times.values() if start <= wall_time < end]
    if len(set(affected)) < len(affected):
        return f"runs twice on {format_date('UTC', affected[0])}"
    if shift < 0:
        return None
    regular_times_of_day = {
        wall_time % DAY for at, wall_time in wall_times.items() if abs(at - transition.at) > DAY / 2
    }
    for at, wall_time in wall_times.items():
        if (
            end <= wall_time < end + shift
            and (wall_time - shift) % DAY in regular_times_of_day
            and wall_time % DAY not in regular_times_of_day
        ):
            return _describe_move(explicit.zone, at)
    all_wall_times = set(wall_times.values())
    for wall_time in all_wall_times:
        for period in (DAY, 7 * DAY, 14 * DAY):
            neighbors = {wall_time - period, wall_time + 2 * period}
            if start <= wall_time + period < end and neighbors <= all_wall_times:
                return f"skipped on {format_date('UTC', start)}"
    return None


def _describe_move(zone: str, slot: float) -> str:
    return f"moves to {format_time(zone, slot)} on {format_date(zone, slot)}"
