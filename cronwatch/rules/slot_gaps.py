"""Records slots without a run. Consecutive ones form one slot gap, so an outage is one row."""

from cronwatch.rules import outcomes
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, SlotGap
from cronwatch.schedules.schedule import SLOT_TOLERANCE, Interval

_MAX_SLOT_COUNT = 1_000


def get_excuse_end(job: JobState, slot: float, context: RuleContext) -> float | None:
    """If `slot` is excused or silenced, return the time from which slots are required again."""
    if any(abs(slot - excused) <= _get_excuse_tolerance(job) for excused in job.excused):
        return slot + 2 * SLOT_TOLERANCE
    return context.get_silence_end(job, slot)


def find_unrecorded_gap(job: JobState, until: float, context: RuleContext) -> SlotGap | None:
    """Return the slots in (`job.history_until`, `until`] as a gap, without changing `job`.

    The gap is excused if its first and last slots are.
    """
    first = job.get_next_slot(job.history_until) if job.history_until < until else None
    if first is None or first > until or job.schedule is None:
        return None
    last = job.schedule.get_latest_slot(until, first, job.anchor) or first
    is_excused = all(get_excuse_end(job, slot, context) for slot in (first, last))
    sent_at = job.sent_at if first - SLOT_TOLERANCE <= job.sent_due <= until else None
    return SlotGap(job.id, first, last, _count_slots(job, first, last), is_excused, sent_at)


def record_gap(job: JobState, until: float, context: RuleContext) -> None:
    """Record that the slots in (`job.history_until`, `until`] had no run.

    They extend the previous gap if it is adjacent and has the same value of `excused`.
    """
    if (gap := find_unrecorded_gap(job, until, context)) is None:
        return
    if not gap.excused:
        for slot in _list_slots(job, gap.first, gap.last, outcomes.WINDOW_SIZE):
            outcomes.record_outcome(job, slot, outcomes.NOT_RUN)
        job.has_recent_failures = True
    previous = job.last_slot_gap
    if previous and (previous.last, previous.excused) == (job.history_until, gap.excused):
        gap.first = previous.first
        gap.count = previous.count and gap.count and previous.count + gap.count
    job.history_until, job.last_slot_gap = gap.last, gap
    context.slot_gaps.append(gap)


def advance_history(job: JobState, due: float, context: RuleContext) -> None:
    """Record a run for `due`, and a gap for the unrecorded slots before its own.

    With jitter, `due` can be later than the run's slot.
    """
    if job.schedule is None:
        return
    if due <= job.history_until:
        outcomes.discard_not_run(job, due)
        return
    times, jitter = job.schedule.times, job.schedule.jitter
    if isinstance(times, Interval):
        record_gap(job, due - jitter - 0.99 * times.period, context)
    elif (job.get_next_slot(job.history_until) or due) < due - jitter - SLOT_TOLERANCE:
        run_slot = job.schedule.get_latest_slot(due + SLOT_TOLERANCE, job.history_until) or due
        record_gap(job, min(run_slot, due - jitter) - 2 * SLOT_TOLERANCE, context)
    job.history_until = due


def _get_excuse_tolerance(job: JobState) -> float:
    """An interval's slots drift from the times that were predicted when one was excused."""
    times = job.schedule.times if job.schedule else None
    return times.period / 2 if isinstance(times, Interval) else SLOT_TOLERANCE


def _count_slots(job: JobState, first: float, last: float) -> int | None:
    if job.schedule is not None and isinstance(job.schedule.times, Interval):
        return round((last - first) / job.schedule.times.period) + 1
    count = len(_list_slots(job, first, last, _MAX_SLOT_COUNT + 1))
    return count if count <= _MAX_SLOT_COUNT else None


def _list_slots(job: JobState, first: float, last: float, limit: int) -> list[float]:
    slots = [first]
    while len(slots) < limit and slots[-1] < last and (slot := job.get_next_slot(slots[-1])):
        slots.append(slot)
    return slots
