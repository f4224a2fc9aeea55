"""The values in which an adapter describes its scheduler's entries."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from cronwatch.events import EntryIdentity
from cronwatch.schedules.comparison import NextFireFunction
from cronwatch.schedules.cron import Cron
from cronwatch.schedules.parsing import parse_cron_fields
from cronwatch.schedules.schedule import DstDelay, Interval, Schedule


class Timing(NamedTuple):
    """An entry's fire times. Both functions use the scheduler's own arithmetic, without jitter.

    key: all that `get_next_time` depends on, including the scheduler's version. It must be equal
        in every process, because comparisons are cached by it.
    label: the schedule as text, shown if `candidate` does not match.
    get_next_time: the fire time after a given one, ignoring `start` and `end`. None if the
        scheduler cannot be evaluated.
    get_first_time: the first fire time of an entry added at a given time, if that differs.
    candidate: the cron or interval that the times are expected to match.
    period: set if a restart of the scheduler resets the phase.
    runs_user_code: if either function then queries a database or a server, neither is called
        again, and the entry's `next_at` is its only known fire time.
    """

    key: str
    label: str
    zone: str = "UTC"
    get_next_time: NextFireFunction | None = None
    get_first_time: NextFireFunction | None = None
    candidate: Cron | Interval | None = None
    start: float | None = None
    end: float | None = None
    jitter: float = 0.0
    period: float | None = None
    dst_delay: DstDelay | None = None
    runs_user_code: bool = False

    def get_shared_slot(self, due: float) -> float:
        """Return a slot time on which all replicas agree, whatever their phase or jitter."""
        if self.period:
            return Schedule(Interval(self.period)).get_shared_slot(due)
        if self.jitter and self.candidate is not None:
            return Schedule(self.candidate, jitter=self.jitter).get_shared_slot(due)
        if self.jitter and self.get_next_time:
            return min(self.get_next_time(due - self.jitter - 0.001) or due, due)
        return due


class Entry(NamedTuple):
    """One schedule definition in a scheduler.

    timing: a `Timing`; a `Schedule`, for a scheduler outside Python; the reason why the entry has
        no schedule; or None for a one-off, which may share its name with other one-offs.
    next_at: the next fire time as the scheduler reports it.
    aliases: other names that `jobs=` and `exclude=` match. The first is its function's.
    task: the task that it sends to a queue, by which a worker recognizes a manual run.
    every_run_counts: the scheduler stamps no messages, so no run counts as manual.
    identity: stored with the job, for an adapter that names its entries without a `Namer`.
    """

    name: str
    timing: Timing | Schedule | str | None
    next_at: float | None = None
    paused: bool = False
    aliases: tuple[str, ...] = ()
    description: str = ""
    task: str | None = None
    every_run_counts: bool = False
    identity: EntryIdentity | None = None


class EntrySnapshot(NamedTuple):
    """A scheduler's entries at one moment.

    complete: the scheduler has no other entries.
    suspended: the whole scheduler is paused, so no slot is required.
    can_lose_entries: entries can disappear by accident, so every removal raises an alert.
    conclusive: an absent entry is removed at once, with no wait for it to be added at startup.
    """

    entries: Sequence[Entry]
    complete: bool = True
    suspended: bool = False
    can_lose_entries: bool = False
    conclusive: bool = False


@lru_cache(maxsize=4_096)
def parse_cron_candidate(
    fields: tuple[str, ...], zone: str | None, *, either_day: bool
) -> Cron | None:
    """Parse five `fields`, or six with seconds first. None if they are invalid or `zone` is None.

    With `either_day`, a date matches by its day of the month or by its weekday.
    """
    if zone is None:
        return None
    try:
        cron = parse_cron_fields([field.lower() for field in fields], zone, either_day)
    except ValueError:
        return None
    return replace(cron, gap="shift", repeat="first")
