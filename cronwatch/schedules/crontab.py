"""Interprets a schedule as a cron daemon does, where that differs from `cw.job(schedule=)`."""

from msgspec.structs import replace

from cronwatch.schedules.cron import Cron
from cronwatch.schedules.parsing import NeverFiresError, parse_schedule
from cronwatch.schedules.schedule import ExplicitTimes, Schedule

_NEVER = Schedule(ExplicitTimes("never", ()))


def parse_crontab_schedule(text: str, zone: str, cron_tz: str | None) -> Schedule:
    """`cron_tz` is the zone of the crontab's CRON_TZ setting, if it has one."""
    try:
        schedule = parse_schedule(text, zone)
    except NeverFiresError:  # a common way to disable an entry
        return _NEVER
    if isinstance(schedule.times, Cron) and schedule.times.zone == cron_tz:
        # cronie compensates for a clock change only in its own zone.
        return Schedule(replace(schedule.times, gap="skip", repeat="both"))
    return schedule
