"""Time zone lookup by name, and UTC offset transitions."""

import os
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones
lazy import difflib

lazy import tzlocal

from cronwatch.system import forks

DAY = 86_400
YEAR = 366 * DAY
END_OF_TIME = datetime(9990, 1, 1, tzinfo=UTC).timestamp()


class ZoneTransition(NamedTuple):
    """From `at` on, the zone is `after` seconds ahead of UTC instead of `before`."""

    at: int
    before: int
    after: int

    @property
    def shift(self) -> int:
        """Positive where clocks go forward and leave a gap; negative where times repeat."""
        return self.after - self.before


@cache
def load_zone(name: str) -> tzinfo:
    """Load a name from `get_zone_name`: an IANA name, or an offset such as UTC+05:30."""
    if name == "UTC":
        return UTC
    if match := re.fullmatch(r"UTC([+-])(\d\d):(\d\d)", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    return ZoneInfo(name)


def get_zone_name(zone: tzinfo) -> str | None:
    """Return a name by which any process can load `zone`, or None."""
    offset = zone.utcoffset(None)
    if offset is not None:
        name = timezone(offset).tzname(None)
    else:
        name = getattr(zone, "key", None) or getattr(zone, "zone", "")  # zoneinfo, pytz
    return name if is_loadable(name) else None


def parse_zone(value: object) -> str:
    """Validate a user-supplied zone, and return its canonical name."""
    if isinstance(value, tzinfo) and (name := get_zone_name(value)):
        return name
    text = str(value).strip()[:100]
    if is_loadable(text):
        return text
    names = {name.lower(): name for name in available_timezones()}
    key = "_".join(text.lower().split())
    if key in names:
        return names[key]
    suggestions = [name for name in sorted(names) if name.endswith(f"/{key}")]
    with forks.fork_lock:  # difflib is a lazy import
        suggestions = suggestions or difflib.get_close_matches(key, names, n=1)
    example = names[suggestions[0]] if suggestions else "Europe/Berlin"
    raise ValueError(f"unknown timezone {text!r}; expected an IANA name, such as {example!r}")


def is_loadable(name: str) -> bool:
    try:
        load_zone(name)
    except KeyError, ValueError, OSError:
        return False
    return True


def get_utc_offset(zone: str, at: float) -> int:
    offset = datetime.fromtimestamp(at, load_zone(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def to_local_time(zone: str, at: float) -> datetime:
    return datetime.fromtimestamp(at, load_zone(zone))


def iter_transitions(zone: str, start: float, end: float) -> Iterator[ZoneTransition]:
    """Yield the transitions from `start` to `end`, inclusive."""
    for block in range(int(start // YEAR), int(min(end, END_OF_TIME) // YEAR) + 1):
        for transition in _find_transitions_in_block(zone, block):
            if start <= transition.at <= end:
                yield transition


@lru_cache(maxsize=8192)
def _find_transitions_in_block(zone: str, block: int) -> tuple[ZoneTransition, ...]:
    # zoneinfo does not list its transitions. No zone has two within three days.
    if load_zone(zone).utcoffset(None) is not None:
        return ()
    transitions = []
    before = get_utc_offset(zone, block * YEAR - 1)
    for low in range(block * YEAR - 1, (block + 1) * YEAR - 1, 3 * DAY):
        high = low + 3 * DAY
        after = get_utc_offset(zone, high)
        if after != before:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (middle, high) if get_utc_offset(zone, middle) == before else (low, middle)
                )
            transitions.append(ZoneTransition(high, before, after))
            before = after
    return tuple(transitions)


def get_local_zone() -> str | None:
    """Return the name of this process's zone, or None."""
    return _detect_local_zone(os.environ.get("TZ"), time.tzname)


@lru_cache(maxsize=1)
def _detect_local_zone(*cache_key: object) -> str | None:
    with forks.fork_lock:  # tzlocal is a lazy import
        reload_local_zone = tzlocal.reload_localzone
    try:
        return get_zone_name(reload_local_zone())
    except LookupError, ValueError, OSError:
        return None
