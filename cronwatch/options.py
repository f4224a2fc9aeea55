"""Job options: their types, merging and validation."""

import inspect
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import tzinfo
from typing import Any, Final, Literal, SupportsFloat, TypedDict
lazy import difflib

import msgspec

from cronwatch.durations import Duration, to_seconds
from cronwatch.schedules.parsing import parse_schedule
from cronwatch.schedules.schedule import Schedule
from cronwatch.schedules.zones import parse_zone
from cronwatch.system import forks
from cronwatch.text import MAX_NAME_LENGTH, sanitize_text, truncate_text

Limit = float | Literal["auto"]
Expectation = str | re.Pattern[str] | Callable[[str], object]

EVERY_METRIC = "*"
MAX_METRICS = 100
MAX_FAILURES = 1_000
_MAX_DESCRIPTION_LENGTH = 1_000
_MAX_TAGS = 100
_MAX_URL_LENGTH = 1_000
_RUNBOOK_URL_PATTERN = r"(?i)https?://[^\s/?#@]+([/?#]\S*)?"
# `max_duration=False` is stored as 100 years, a limit that release 0.1.0 decodes and applies too.
NO_MAX_DURATION = 36_500 * 86_400.0


class JobOptions(TypedDict, total=False):
    schedule: str | None
    timezone: str | tzinfo
    grace: Duration
    timeout: Duration
    failures_before_alert: int | Literal["final"]
    description: str
    tags: Iterable[str]
    max_duration: Duration | Literal[False] | None
    budget: Mapping[str, Limit] | Literal["auto"] | None
    floor: Mapping[str, Limit] | Literal["auto"] | None
    expect: Expectation | None
    once: bool
    overlap: bool
    handoff: bool
    capture_print: bool
    runbook_url: str | None
    track_children: bool
    failure_log_level: str | int | None


class ResolvedOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The validated options that the rules use, with durations in seconds."""

    grace: float = 600.0
    timeout: float = 3_600.0
    failures_before_alert: int | Literal["final"] = 1
    description: str = ""
    tags: tuple[str, ...] = ()
    max_duration: float | None = None
    budget: dict[str, Limit] = {}
    floor: dict[str, Limit] = {}
    once: bool = False
    overlap: bool = True
    handoff: bool | None = None
    # Release 0.1.0 drops the fields from here on, so `JobExtension` keeps a copy of them.
    runbook_url: str | None = None
    # Not a user's option: the function of an entry whose name is a hash.
    function: str | None = None
    track_children: bool = True

    def get_extended_values(self) -> dict[str, Any]:
        """Return the fields that release 0.1.0 lacks and that are not at their default."""
        return {
            name: value
            for name, default in _EXTENDED_DEFAULTS
            if (value := getattr(self, name)) != default
        }


_RELEASED_FIELD_COUNT = 11
_EXTENDED_DEFAULTS = list(msgspec.structs.asdict(ResolvedOptions()).items())[_RELEASED_FIELD_COUNT:]


# A stored value.
KEEP_SCHEDULE: Final = "unsaid"


class Declaration(msgspec.Struct, frozen=True):
    """Options and schedule. `KEEP_SCHEDULE` keeps the stored schedule, and None removes it."""

    options: ResolvedOptions
    schedule: Schedule | Literal["unsaid"] | None = KEEP_SCHEDULE


def validate_job_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"name={name!r:.100} must be a non-blank string of 1 to {MAX_NAME_LENGTH} characters"
        )
    return sanitize_text(name)


def merge_options(*layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Merge `layers`. Later layers override earlier ones, except that tags accumulate."""
    merged: dict[str, Any] = {}
    for layer in filter(None, layers):
        if not isinstance(layer, Mapping):
            raise ValueError(f"options must be a dict such as {{'grace': '5m'}}: {layer!r:.100}")
        tags = (*merged.get("tags", ()), *_parse_tags(layer.get("tags", ())))
        merged.update(layer, tags=tuple(dict.fromkeys(tags)))
    return merged


def parse_options(
    raw_options: Mapping[str, Any], redact: Callable[[str], str] = sanitize_text
) -> Declaration:
    """Validate `raw_options`, or raise a ValueError that names the invalid option."""
    for name in raw_options:
        if name not in JobOptions.__annotations__:
            raise ValueError(_describe_unknown_option(str(name)))
    defaults, description = ResolvedOptions(), str(raw_options.get("description") or "")
    _validate_expectation(raw_options.get("expect"))
    _parse_flag(raw_options, "capture_print")
    parse_failure_log_level(raw_options.get("failure_log_level"))
    options = ResolvedOptions(
        grace=to_seconds(raw_options.get("grace", defaults.grace), "grace", allow_zero=True),
        timeout=to_seconds(raw_options.get("timeout", defaults.timeout), "timeout"),
        failures_before_alert=_parse_failure_threshold(raw_options.get("failures_before_alert", 1)),
        description=description and truncate_text(redact(description), _MAX_DESCRIPTION_LENGTH),
        tags=_parse_tags(raw_options.get("tags", ())),
        max_duration=_parse_max_duration(raw_options.get("max_duration")),
        budget=_parse_limits(raw_options, "budget"),
        floor=_parse_limits(raw_options, "floor"),
        once=_parse_flag(raw_options, "once") is True,
        overlap=_parse_flag(raw_options, "overlap") is not False,
        handoff=_parse_flag(raw_options, "handoff"),
        runbook_url=_parse_runbook_url(raw_options.get("runbook_url"), redact),
        track_children=_parse_flag(raw_options, "track_children") is not False,
    )
    zone = None if raw_options.get("timezone") is None else parse_zone(raw_options["timezone"])
    if "schedule" not in raw_options:
        return Declaration(options)
    expression = raw_options["schedule"]
    if isinstance(expression, Schedule):  # from `cronwatch exec`, which follows cron's rules
        return Declaration(options, expression)
    return Declaration(options, None if expression is None else parse_schedule(expression, zone))


def parse_failure_log_level(value: object) -> int | None:
    if value is None:
        return None
    text = str(value).strip().upper()
    is_number = text.isdecimal() and len(text) < 10
    if level := int(text) if is_number else logging.getLevelNamesMapping().get(text):
        return level
    raise ValueError(
        f"failure_log_level={value!r:.100} must be the name of a logging level, such as 'ERROR' "
        "or 'WARNING', or a positive integer"
    )


def _describe_unknown_option(name: str) -> str:
    option_names = list(JobOptions.__annotations__)
    with forks.fork_lock:  # an adapter may parse options on a background thread
        close_matches = difflib.get_close_matches(name.lower(), option_names, n=1)
    hint = f"did you mean {close_matches[0]!r}? " if close_matches else ""
    return f"unknown option {name!r}: {hint}The options are {', '.join(option_names)}"


def _validate_expectation(value: object) -> None:
    is_pattern = isinstance(value, re.Pattern) and isinstance(value.pattern, str)
    is_function = callable(value) and not inspect.iscoroutinefunction(value)
    if not (value is None or is_pattern or is_function or (isinstance(value, str) and value)):
        raise ValueError(
            f"expect={value!r:.100} must be a string, a compiled pattern or a synchronous function"
        )


def _parse_max_duration(value: object) -> float | None:
    if value is False or (isinstance(value, str) and value.strip().lower() == "false"):
        return NO_MAX_DURATION
    try:
        return None if value is None else to_seconds(value, "max_duration")
    except ValueError as error:
        raise ValueError(f"{error}. False turns off `slow` alerts") from None


def _parse_runbook_url(value: object, redact: Callable[[str], str]) -> str | None:
    """The error omits `value`, which may contain a password."""
    url = "" if value is None else str(value).strip()
    if not url:
        return None
    if (
        len(url) <= _MAX_URL_LENGTH
        and url.isprintable()
        and re.fullmatch(_RUNBOOK_URL_PATTERN, url)
    ):
        return redact(url)
    raise ValueError(
        f"runbook_url must be an http:// or https:// URL of at most {_MAX_URL_LENGTH:,} "
        "characters, without whitespace, a user name or a password"
    )


def _parse_limits(raw_options: Mapping[str, Any], name: str) -> dict[str, Limit]:
    value = raw_options.get(name)
    limits = {EVERY_METRIC: value} if isinstance(value, str) else {} if value is None else value
    if isinstance(limits, Mapping) and len(limits) <= MAX_METRICS:
        parsed_limits = {
            sanitize_text(str(metric)): _parse_limit(limit) for metric, limit in limits.items()
        }
        valid_limits = {
            metric: limit for metric, limit in parsed_limits.items() if limit is not None
        }
        if len(valid_limits) == len(parsed_limits):
            return valid_limits
    raise ValueError(
        f"{name}={value!r:.100} must be 'auto' or a dict of metric names to numbers or 'auto', "
        "such as {'rows': 9}"
    )


def _parse_limit(value: object) -> Limit | None:
    if isinstance(value, str):
        return "auto" if value.strip().lower() == "auto" else None
    if isinstance(value, SupportsFloat) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    return None


def _parse_flag(raw_options: Mapping[str, Any], name: str) -> bool | None:
    value = raw_options.get(name)
    if not isinstance(value, bool | None):
        raise ValueError(f"{name}={value!r:.100} must be True or False")
    return value


def _parse_failure_threshold(value: object) -> int | Literal["final"]:
    if isinstance(value, int) and not isinstance(value, bool) and 1 <= value <= MAX_FAILURES:
        return value
    if isinstance(value, str) and value.strip().lower() == "final":
        return "final"
    raise ValueError(
        f"failures_before_alert={value!r:.100} must be an integer from 1 to {MAX_FAILURES}, "
        "or 'final'"
    )


def _parse_tags(value: object) -> tuple[str, ...]:
    tags = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if len(tags) > _MAX_TAGS or not all(isinstance(tag, str) and tag.strip() for tag in tags):
        raise ValueError(f"tags={value!r:.100} must be a list of at most {_MAX_TAGS} strings")
    sanitized_tags = [
        truncate_text(sanitize_text(tag.strip()), 2 * MAX_NAME_LENGTH) for tag in tags
    ]
    # A set's order differs between processes, which would look like a changed declaration.
    return tuple(sorted(sanitized_tags) if isinstance(value, set | frozenset) else sanitized_tags)
