"""Parses and formats durations."""

import re
from datetime import timedelta
from itertools import pairwise

import durationpy
import msgspec

Duration = timedelta | float | str

_MAX_SECONDS = timedelta(days=36_500).total_seconds()
_MAX_TEXT_LENGTH = 100
# durationpy knows each unit only by its initial.
_UNIT_WORD = re.compile(
    r"(?<=[\d.])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)(?:ee)?k|(y)(?:ea)?r)s?"
    r"(?:,?and(?=\d)|,(?=\d))?"
)
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def to_seconds(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Convert a duration to seconds, or raise a ValueError that names the option `name`."""
    seconds = _parse_seconds(value)
    if seconds is None or not 0 <= seconds <= _MAX_SECONDS or (seconds == 0 and not allow_zero):
        advice = _build_advice(value)
        raise ValueError(f"{name}={value!r:.100} is not a usable duration: {advice}")
    return seconds


def parse_plain_seconds(text: str) -> float | str:
    """Return `text` as a number if it is one, for an option that accepts seconds without a unit."""
    return float(text) if re.fullmatch(r"\s*\d{1,20}(?:\.\d{1,20})?\s*", text) else text


def _build_advice(value: object) -> str:
    examples = "with units such as '90s', '1h30m', '2 days' or 'PT5M' (up to 100 years)"
    if not isinstance(value, str):
        return f"pass a timedelta, a positive number of seconds, or a string {examples}"
    if isinstance(number := parse_plain_seconds(value), float) and number > 0:
        return f"it has no unit; write '{value.strip()}s' or '{value.strip()}m'"
    return f"write a positive duration {examples}"


def _parse_seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str) or len(value) > _MAX_TEXT_LENGTH:
        return None
    if any(left[-1].isdigit() and right[0].isdigit() for left, right in pairwise(value.split())):
        return None
    text = "".join(value.lower().split())
    if "mm" in text:  # durationpy parses this as months, but it is probably a typo for minutes
        return None
    try:
        if text.startswith("p"):
            return msgspec.convert(text, timedelta).total_seconds()
        text = _UNIT_WORD.sub(r"\1\2\3\4\5\6", text)
        return durationpy.from_str(text).total_seconds()
    except ValueError:
        return None


def format_duration(seconds: float, *, units: int = 4) -> str:
    """Format `seconds` like '1h 30m', with at most `units` components."""
    if seconds < 60:
        return f"{round(seconds, 3 if seconds < 1 else 1):g}s"
    parts = []
    remainder = round(seconds)
    for unit, unit_seconds in _UNITS:
        count, remainder = divmod(remainder, unit_seconds)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:units])
