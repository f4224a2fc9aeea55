"""Silences: periods in which the matching jobs raise no alert and their slots require no run."""

from collections.abc import Collection, Iterable
from datetime import datetime

import msgspec

from cronwatch.durations import Duration, to_seconds
from cronwatch.schedules.cron import Cron
from cronwatch.schedules.parsing import parse_schedule
from cronwatch.schedules.schedule import Schedule
from cronwatch.schedules.zones import END_OF_TIME, parse_zone
from cronwatch.text import sanitize_text


class Silence(msgspec.Struct, frozen=True, omit_defaults=True):
    """With neither `job` nor `tag`, a silence applies to the whole app.

    With `every`, it recurs: between `start` and `end`, it is active for `length` seconds from each
    slot of that schedule.
    """

    start: float
    end: float
    job: str | None = None
    tag: str | None = None
    every: Schedule | None = None
    length: float = 0.0

    def applies_to(self, job: str, tags: Collection[str]) -> bool:
        return self.job in (None, job) and (self.tag is None or self.tag in tags)

    def get_window_end(self, at: float) -> float | None:
        """Return the end of the window that is active at `at`, or None."""
        if not self.start <= at < self.end:
            return None
        if self.every is None:
            return self.end
        try:
            window_start = self.every.get_latest_slot(at, at - self.length)
        except LookupError, ValueError, ArithmeticError, OSError:
            return None  # such as a zone that this host lacks, which must not stop alerts
        return None if window_start is None else min(window_start + self.length, self.end)


def get_silence_end(
    silences: Iterable[Silence], job: str, tags: Collection[str], at: float
) -> float | None:
    window_ends = (
        silence.get_window_end(at) for silence in silences if silence.applies_to(job, tags)
    )
    return max(filter(None, window_ends), default=None)


def parse_silence_target(job: object, tag: object) -> tuple[str | None, str | None]:
    if not all(value is None or (isinstance(value, str) and value.strip()) for value in (job, tag)):
        raise ValueError(
            f"name={job!r:.100} and tag={tag!r:.100} must each be a non-blank string or None; "
            "with both None, the silence applies to the whole app"
        )
    if job is not None and tag is not None:
        raise ValueError(
            f"name={job!r:.100} and tag={tag!r:.100} conflict: a silence is for a job or for a "
            "tag, so pass None as the name with tag="
        )
    return (
        sanitize_text(job) if isinstance(job, str) else None,
        sanitize_text(tag.strip()) if isinstance(tag, str) else None,
    )


def parse_silence(
    job: object, tag: object, duration: Duration, start: object, timezone: object, now: float
) -> Silence:
    target, length = parse_silence_target(job, tag), to_seconds(duration, "duration")
    if isinstance(start, str):
        every = parse_schedule(start, None if timezone is None else parse_zone(timezone))
        if not isinstance(every.times, Cron):
            raise ValueError(f"start={start!r} must be a cron expression, such as '0 2 * * sun'")
        return Silence(now, END_OF_TIME, *target, every, length)
    if start is not None and (not isinstance(start, datetime) or start.utcoffset() is None):
        raise ValueError(
            f"start={start!r} must be an aware datetime, or a cron expression for a recurring "
            "silence"
        )
    starts_at = now if start is None else start.timestamp()
    if starts_at + length <= now:
        raise ValueError(
            f"a silence with start={start} and duration={duration!r} would already be over: "
            "pass a later start or a longer duration"
        )
    return Silence(starts_at, starts_at + length, *target)
