"""Interprets a pg_cron job's schedule under the server's `cron.*` settings."""

import re
from collections.abc import Mapping
from datetime import timedelta, timezone

from msgspec.structs import replace

from cronwatch.schedules.cron import ALL_MONTHS, Cron, Days
from cronwatch.schedules.parsing import parse_cron_fields, parse_schedule
from cronwatch.schedules.schedule import AT_BOOT, Interval, Schedule
from cronwatch.schedules.zones import parse_zone

_POSIX_OFFSET = re.compile(r"(?i)(?:[a-z]*|<[^>]*>)([+-]?)(\d{1,3})(?::(\d\d?))?")
_ONE_DAY = timedelta(days=1)


def parse_job_schedule(text: str, settings: Mapping[str, str]) -> Schedule | str:
    """Return the schedule, or the reason why the job has none."""
    if settings.get("cron.log_run") == "off":
        return "cron.log_run is off, so pg_cron does not record runs"
    if text.strip().lower() in ("@reboot", "@restart"):
        return AT_BOOT
    if match := re.fullmatch(r"(?i)\s*(\d+)\s*seconds?\s*", text):
        return Schedule(Interval(float(match[1])))
    try:
        cron = _parse_cron(text, settings.get("cron.match_dom_and_dow") == "on")
        zone = _parse_timezone(settings.get("cron.timezone", "GMT").strip(), cron)
    except ValueError as error:
        return str(error)
    # Unlike Debian's cron, pg_cron only compares the wall clock with the fields.
    return Schedule(replace(cron, zone=zone, gap="skip", repeat="both"))


def _parse_cron(text: str, requires_both_days: bool) -> Cron:
    if text.strip().startswith("@") and isinstance(cron := parse_schedule(text).times, Cron):
        return cron
    fields = text.lower().replace("$", "l").split()[:5]  # pg_cron ignores any further field
    return parse_cron_fields(fields, "UTC", False if requires_both_days else None)


def _parse_timezone(name: str, cron: Cron) -> str:
    """A POSIX offset counts hours west of Greenwich, and PostgreSQL allows over a day."""
    match = _POSIX_OFFSET.fullmatch(name)
    if match is None:
        return parse_zone(name)
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    if offset >= _ONE_DAY and (cron.days, cron.months) != ((Days(),), ALL_MONTHS):
        raise ValueError(f"cron.timezone {name!r} is a day or more from UTC")
    offset %= _ONE_DAY
    return parse_zone(timezone(offset if match[1] == "-" else -offset))
