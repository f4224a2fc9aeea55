"""Parses schedule strings: Debian cron expressions, cron nicknames and 'every 5m'."""

import re

from cronwatch.durations import to_seconds
from cronwatch.schedules.cron import Cron, Days
from cronwatch.schedules.fields import (
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    expand_days_of_month,
    expand_days_of_week,
    expand_field,
)
from cronwatch.schedules.schedule import Interval, Schedule
from cronwatch.schedules.zones import parse_zone

_MAX_TEXT_LENGTH = 1_000
_MIN_PERIOD = 0.01
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class NeverFiresError(ValueError):
    """The fields are valid, but no date matches them."""


def parse_schedule(text: object, zone: str | None = None) -> Schedule:
    """Parse `text`, or raise a ValueError that names the invalid field."""
    if not isinstance(text, str) or len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(
            f"schedule={text!r:.100} must be text of at most {_MAX_TEXT_LENGTH:,} characters, "
            "such as '0 2 * * *', '@daily' or 'every 5m'"
        )
    try:
        return _parse_text(text, zone)
    except ValueError as error:
        error_type = NeverFiresError if isinstance(error, NeverFiresError) else ValueError
        raise error_type(f"invalid schedule {text!r:.100}: {error}") from None


def _parse_text(text: str, zone: str | None) -> Schedule:
    if prefix := re.match(r"(?i)\s*(?:CRON_)?TZ\s*=\s*(\S+)", text):
        # The prefix overrides `zone`, which may be a client-wide default.
        text, zone = text[prefix.end() :], parse_zone(prefix[1].strip("'\""))
    tokens = text.lower().split()
    if tokens and tokens[0] in ("every", "@every"):
        period = to_seconds(" ".join(tokens[1:]), "the period")
        if period < _MIN_PERIOD:
            raise ValueError(f"the period must be at least {_MIN_PERIOD:g}s, not {period:g}s")
        return Schedule(Interval(period, zone or "UTC"))
    if tokens and tokens[0].startswith("@"):
        if len(tokens) > 1 or tokens[0] not in _NICKNAMES:
            raise ValueError(f"the nicknames are {', '.join(_NICKNAMES)} and '@every 5m'")
        tokens = _NICKNAMES[tokens[0]].split()
    return Schedule(parse_cron_fields(tokens, zone or "UTC"))


def parse_cron_fields(fields: list[str], zone: str, either_day: bool | None = None) -> Cron:
    """Parse five lowercase fields, or six with seconds first.

    `either_day` selects OR (True) or AND (False) for the two day fields; None uses Debian's rule.
    """
    if len(fields) not in (5, 6):
        raise ValueError(
            f"it has {len(fields)} fields; expected five (minute, hour, day of month, month, "
            "day of week) or six with seconds first; an interval is written 'every 5m'"
        )
    second, minute, hour, day, month, weekday = ["0", *fields][-6:]
    seconds, minutes = expand_field(SECOND, second), expand_field(MINUTE, minute)
    hours, of_month = expand_field(HOUR, hour), expand_days_of_month(day)
    months, of_week = expand_field(MONTH, month), expand_days_of_week(weekday)
    # Debian tests only a field's first character, both here and for the DST policy.
    if either_day is None:
        either_day = not day.startswith("*") and not weekday.startswith("*")
    elif of_month is None or of_week is None:
        either_day = False
    if not either_day:
        days: tuple[Days, ...] = (Days(of_month, of_week),)
    elif of_month is None or of_week is None:
        days = (Days(),)
    else:
        days = (Days(of_month=of_month), Days(of_week=of_week))
    is_fixed_time = not any(field.startswith("*") for field in (second, minute, hour))
    cron = Cron(
        minutes,
        hours,
        seconds,
        days,
        months,
        zone,
        gap="end" if is_fixed_time else "skip",
        repeat="first" if is_fixed_time else "both",
    )
    if cron.find_first_wall_time(0) is None:
        raise NeverFiresError(
            f"it can never fire, since no date has day of month {day!r}, month {month!r} "
            f"and day of week {weekday!r}"
        )
    return cron
