"""The last 24 hours of each job, in periods of 15 minutes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from cronwatch.model import to_datetime
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState
from cronwatch.schedules.schedule import SLOT_TOLERANCE, Interval, Schedule
from cronwatch.services.queries.history import list_gaps
from cronwatch.store import reports
from cronwatch.store.database import Transaction

_PERIOD_COUNT, _PERIOD_SECONDS = 96, 900

# In ascending priority. A period shows only its highest mark.
_MARKS = ("excused", "returned", "skipped", "ok", "running", "missed", "lost", "failed")


@dataclass(frozen=True)
class Timeline:
    """`due` and `marks` have period indexes, counted from `start`. The last period contains now."""

    start: datetime
    due: tuple[int, ...]
    marks: dict[int, str]


def build_timelines(
    transaction: Transaction,
    jobs: Sequence[JobState],
    contexts: Mapping[str, RuleContext],
    now: float,
) -> dict[int, Timeline]:
    """Return a timeline for each job id. `contexts` is keyed by app name."""
    start = (now // _PERIOD_SECONDS + 1 - _PERIOD_COUNT) * _PERIOD_SECONDS
    timelines = {
        job.id: Timeline(to_datetime(start), _get_due_periods(job, start), {}) for job in jobs
    }
    run_periods = reports.list_run_periods(transaction, timelines, start, _PERIOD_SECONDS)
    for job_id, period, status in run_periods:
        _add_mark(timelines[job_id], int(period), status)
    stored_gaps = reports.list_slot_gaps(transaction, timelines, start)
    for job in jobs:
        timeline = timelines[job.id]
        job_gaps = (gap for gap in stored_gaps if gap.job_id == job.id)
        for gap in list_gaps(job, job_gaps, contexts[job.app]):
            first, last = (int((at - start) // _PERIOD_SECONDS) for at in (gap.first, gap.last))
            for period in (first, last, *(due for due in timeline.due if first < due < last)):
                _add_mark(timeline, period, "excused" if gap.excused else "missed")
    return timelines


def _add_mark(timeline: Timeline, period: int, mark: str) -> None:
    if 0 <= period < _PERIOD_COUNT:
        timeline.marks[period] = max(mark, timeline.marks.get(period, mark), key=_MARKS.index)


def _get_due_periods(job: JobState, start: float) -> tuple[int, ...]:
    if job.schedule is None or job.lifecycle != "active":
        return ()
    times = job.schedule.times
    if not isinstance(times, Interval):
        # The anchor is unused, and a constant lets equal schedules share a cache entry.
        return _compute_due_periods(job.schedule, start, 0)
    if times.period <= _PERIOD_SECONDS:
        return tuple(range(_PERIOD_COUNT))
    return _compute_due_periods(job.schedule, start, job.anchor)


@lru_cache(maxsize=2_048)
def _compute_due_periods(schedule: Schedule, start: float, anchor: float) -> tuple[int, ...]:
    periods: list[int] = []
    at, end = start, start + _PERIOD_COUNT * _PERIOD_SECONDS
    while (slot := schedule.get_next_slot(at - 2 * SLOT_TOLERANCE, anchor)) and slot < end:
        periods.append(int((max(slot, at) - start) // _PERIOD_SECONDS))
        at = start + (periods[-1] + 1) * _PERIOD_SECONDS
    return tuple(periods)
