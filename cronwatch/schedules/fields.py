"""Validates and expands one cron field by Debian's rules."""

import re
import threading
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

lazy from croniter import croniter

from cronwatch.schedules.cron import EVERY, LAST
from cronwatch.system import forks

_TERM = re.compile(r"(?:\*|(?P<first>[a-z0-9]+)(?:-(?P<last>[a-z0-9]+))?)(?:/(?P<step>[0-9]+))?")
_NTH_WEEKDAY = re.compile(r"(?P<day>[a-z0-9]+)#(?P<nth>[1-5])|(?P<last>\d|[a-z]{3})l|l(?P<l>\d)")


class Field(NamedTuple):
    name: str
    croniter_index: int  # croniter puts seconds last
    minimum: int
    maximum: int
    value_names: tuple[str, ...] = ()


_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MINUTE = Field("minute", 0, 0, 59)
HOUR = Field("hour", 1, 0, 23)
_DAY = Field("day of month", 2, 1, 31)
MONTH = Field("month", 3, 1, 12, _MONTH_NAMES)
_WEEKDAY = Field("day of week", 4, 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
SECOND = Field("second", 5, 0, 59)


def expand_field(field: Field, text: str) -> tuple[int, ...]:
    return _expand_terms(field, text.split(","))


def expand_days_of_month(text: str) -> tuple[int, ...] | None:
    """Return a value for `Days.of_month`."""
    terms = text.split(",")
    days = _expand_terms(_DAY, [term for term in terms if term != "l"])
    if len(days) == 31:
        return None
    return (*days, LAST) if "l" in terms else days


def expand_days_of_week(text: str) -> tuple[tuple[int, int], ...] | None:
    """Return a value for `Days.of_week`. croniter rejects '5l', and lists such as '1,5#2'."""
    days, weekly_terms = set(), []
    for term in text.split(","):
        if match := _NTH_WEEKDAY.fullmatch(term):
            day = _parse_value(_WEEKDAY, match["day"] or match["last"] or match["l"])
            days.add(((day - 1) % 7, int(match["nth"] or LAST)))
        else:
            weekly_terms.append(term)
    days.update(((day - 1) % 7, EVERY) for day in _expand_terms(_WEEKDAY, weekly_terms))
    return None if all((day, EVERY) in days for day in range(7)) else tuple(sorted(days))


def _expand_terms(field: Field, terms: list[str]) -> tuple[int, ...]:
    """croniter is slow to import, so '*' and single values are returned without it."""
    all_values = tuple(range(field.minimum, field.maximum + 1))
    normalized = [_normalize_term(field, term) for term in terms]
    if "*" in normalized:
        return all_values
    if all(term.isdigit() for term in normalized):
        return tuple(sorted(set(map(int, normalized))))
    expression = ["*"] * 6
    expression[field.croniter_index] = ",".join(normalized)
    values = _load_croniter().expand(" ".join(expression))[0][field.croniter_index]
    return all_values if "*" in values else tuple(values)


def _normalize_term(field: Field, term: str) -> str:
    """Validate `term`, and rewrite it in a form that croniter and Debian interpret identically.

    croniter expands '5-5' like '*', wraps '5-1' around, ends the weekday step '1/2' on Saturday,
    and accepts '?', 'R' and 'H'.
    """
    if term == "*":
        return term
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(
            f"the {field.name} field has {term!r}; expected *, a value, a range such as 1-5, "
            "or a step such as */15"
        )
    step = int(match["step"] or 1)
    if step == 0:
        raise ValueError(f"the {field.name} field has a step of 0 in {term!r}")
    first = _parse_value(field, match["first"]) if match["first"] else field.minimum
    if match["last"]:
        last = _parse_value(field, match["last"])
        if match["last"] == "sun" and first:
            last = field.maximum
    else:
        last = first if match["first"] and not match["step"] else field.maximum
    if last < first:
        raise ValueError(f"the {field.name} field has the descending range {term!r}")
    return str(first) if first + step > last else f"{first}-{last}/{step}"


def _parse_value(field: Field, text: str) -> int:
    names = field.value_names
    if text in names:
        return field.minimum + names.index(text)
    if text.isascii() and text.isdigit() and field.minimum <= int(text) <= field.maximum:
        return int(text)
    name_range = f" or {names[0]} to {names[-1]}" if names else ""
    raise ValueError(
        f"the {field.name} field has {text!r}; "
        f"expected {field.minimum} to {field.maximum}{name_range}"
    )


@cache
def _load_croniter() -> Any:
    # The main thread is the host's, and must not wait for a transaction that holds the lock.
    is_main_thread = threading.current_thread() is threading.main_thread()
    with nullcontext() if is_main_thread else forks.fork_lock:
        return croniter
