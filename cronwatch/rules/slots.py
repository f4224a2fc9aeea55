"""Matches runs to slots, and maintains a job's pending, expected and excused slots."""

from cronwatch.events import Excused, RunExpected, RunsDropped, SlotDispatched
from cronwatch.rules import slot_gaps
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, RunState
from cronwatch.schedules.schedule import MAX_EARLY_START, SLOT_TOLERANCE, Interval
from cronwatch.schedules.zones import END_OF_TIME

_MAX_EXCUSED_SLOTS = 1_000


def get_grace_end(job: JobState, slot: float) -> float:
    """Return the latest time at which a run for `slot` can start without a miss."""
    # A catch-up is dispatched long after its slot, and a worker still needs time to take it.
    grace_end = max(slot, get_unpredicted_dispatch_time(job, slot) or slot) + job.options.grace
    if job.schedule is None:
        return grace_end
    times = job.schedule.times
    # With `once`, any replica may run an interval's slot, and each has its own phase.
    phase_allowance = times.period if job.options.once and isinstance(times, Interval) else 0
    return grace_end + job.schedule.get_allowance(slot) + phase_allowance


def get_unpredicted_dispatch_time(job: JobState, slot: float) -> float | None:
    """Return when `slot` was dispatched, if it is required for that reason alone."""
    dispatch = job.extension.unpredicted_dispatch if job.extension else None
    return dispatch[1] if dispatch and dispatch[0] == slot else None


def was_dispatched(job: JobState, slot: float | None) -> bool:
    """Return whether the scheduler has dispatched or dropped `slot` or a later one."""
    return slot is not None and max(job.sent_due, job.dropped_due) >= slot - SLOT_TOLERANCE


def infer_slot(job: JobState, started: float) -> float | None:
    """Return the slot of a run that has no stamp, or None if no slot fits.

    In order of preference: the latest uncovered slot, if it is within its grace; the next slot, if
    it is at most `MAX_EARLY_START` and half a period ahead; the latest uncovered slot.
    """
    schedule, pending_slot = job.schedule, job.pending_slot
    if schedule is None or pending_slot is None or pending_slot - started > MAX_EARLY_START:
        return None
    since = max(pending_slot - 1e-3, job.covered_until)
    past_slot = (
        schedule.get_latest_slot(started, since, job.anchor) if pending_slot <= started else None
    )
    if past_slot is not None and started <= get_grace_end(job, past_slot):
        return past_slot
    next_slot = job.get_next_slot(max(started, job.covered_until))
    if next_slot is not None and next_slot - started <= MAX_EARLY_START:
        following_slot = job.get_next_slot(next_slot)
        if following_slot is None or next_slot - started <= (following_slot - next_slot) / 2:
            return next_slot
    return past_slot


def get_slot_after_run(job: JobState, started: float, due: float | None) -> float | None:
    """Return the first slot that the run does not cover.

    An interval is measured from `due` for a scheduler's entry, and from `started` otherwise.
    """
    if job.lifecycle != "active":
        return None
    if job.schedule is None:
        return job.sent_due if job.sent_due > max(started, due or started) else None
    anchor = due if due is not None and job.integration else started
    return job.schedule.get_next_slot(max(started, due or started), anchor)


def cover_slots(job: JobState, run: RunState, context: RuleContext) -> None:
    """Record the start of `run`, and advance `pending_slot` past the slots that it covers.

    If `run` started after the pending slot's grace, that slot stays pending until the checker
    evaluates it, because an earlier run may still arrive from another journal.
    """
    started, due = run.started_at, run.due_at
    if job.integration and due is not None and due <= job.last_slot + SLOT_TOLERANCE:
        run.is_repeat = job.pending_slot is None or due < job.pending_slot - SLOT_TOLERANCE
        if run.is_repeat:
            return
    if due is not None:
        slot_gaps.advance_history(job, due, context)
    covered_until = max(started, due or started)
    is_newest = covered_until >= job.covered_until and (due is None or due > job.last_slot)
    if is_newest:
        job.anchor = due if due is not None and job.integration else started
        if job.schedule is not None and isinstance(job.schedule.times, Interval):
            job.history_until = job.anchor  # later slots are measured from the new anchor
    job.covered_until = max(job.covered_until, covered_until)
    job.last_slot = max(job.last_slot, due or job.last_slot)
    if job.pending_slot is None:
        return
    if covered_until >= job.pending_slot - SLOT_TOLERANCE:
        if started <= get_grace_end(job, job.pending_slot) or job.find_open_incident("missed"):
            if due is not None and job.pending_slot < due - SLOT_TOLERANCE:
                run.ensure_detail().earliest_slot = job.pending_slot
            job.pending_slot = get_slot_after_run(job, started, due)
    elif is_newest and started >= job.required_after and job.schedule is not None:
        # An early run restarts an interval, unless the job was postponed by more than a period.
        times = job.schedule.times
        if isinstance(times, Interval) and job.pending_slot - started <= times.period:
            job.pending_slot = get_slot_after_run(job, started, due)


def requeue_slot(job: JobState, run: RunState, reason: str) -> None:
    """Make the slots that a run had covered pending again, since it was returned to its queue.

    Unless the run is `final`, the queue may deliver it again, so the slot keeps its whole grace.
    """
    due = run.due_at
    if due is None or run.is_repeat:
        return
    dropped_at = (run.finished_at or run.started_at) if run.ensure_detail().final else END_OF_TIME
    _record_drop(job, due, dropped_at, reason)
    if due > job.required_after and job.schedule is not None and job.lifecycle == "active":
        earliest_slot = run.ensure_detail().earliest_slot or due
        slot = earliest_slot if earliest_slot > job.required_after else due
        job.pending_slot = min(slot, job.pending_slot or slot)
    elif (
        due == job.pending_slot
        and due <= job.required_after
        and run.ensure_detail().final
        and get_unpredicted_dispatch_time(job, due)
    ):
        # The scheduler dropped a slot from before the job was added or resumed.
        job.pending_slot = job.get_next_slot(job.required_after)


def record_dispatch(job: JobState, event: SlotDispatched) -> None:
    """Record the dispatch. Make its slot pending if no schedule of the job predicts it."""
    if event.due >= job.sent_due:
        job.sent_due, job.sent_at, job.sent_to = event.due, event.at, event.destination
    if event.problem is not None:
        _record_drop(job, event.due, event.at, event.problem)
    # An entry can be added and fired between two snapshots. Its slot is still required.
    is_unlisted = job.schedule is None and job.owner_scheduler_id is None
    is_new_entry = is_unlisted and event.at <= get_grace_end(job, event.due)
    is_paused = job.lifecycle in ("paused", "suspended")
    if (event.one_off or is_new_entry) and event.due > job.covered_until and not is_paused:
        job.pending_slot = min(event.due, job.pending_slot or event.due)
    elif event.due < (job.pending_slot or END_OF_TIME) - SLOT_TOLERANCE and _needs_run(job, event):
        job.pending_slot = event.due
        job.ensure_extension().unpredicted_dispatch = (event.due, event.at)


def record_dropped_runs(job: JobState, event: RunsDropped) -> None:
    """Cover the slots up to the last successful run that a full journal discarded."""
    job.required_after = job.history_until = max(
        job.required_after, job.history_until, event.last_started
    )
    job.covered_until = max(job.covered_until, event.last_started)
    if job.pending_slot is not None and job.pending_slot <= event.last_started:
        job.anchor = event.last_started
        job.pending_slot = job.get_next_slot(event.last_started)


def apply_expectation(job: JobState, event: RunExpected) -> None:
    """The newest expectation applies, unless a run has started since it was created."""
    if event.at >= job.expectation_created_at:
        job.expected = None if job.last_run_at > event.at else event.due
        job.expectation_created_at = event.at


def pop_expected_slot(job: JobState, started: float) -> float | None:
    """Clear and return the expected slot, if `started` is not before the `expect_at` call."""
    if job.expected is None or started < job.expectation_created_at:
        return None
    expected, job.expected = job.expected, None
    return expected


def apply_excuse(job: JobState, event: Excused) -> None:
    """Add or remove an excused slot. Adding one discards those whose outcome is recorded."""
    job.excused.pop(event.slot, None)
    if not event.undo:
        upcoming = [item for item in job.excused.items() if item[0] > job.history_until]
        job.excused = dict([*upcoming, (event.slot, event.cancel)][-_MAX_EXCUSED_SLOTS:])


def _needs_run(job: JobState, event: SlotDispatched) -> bool:
    """Return whether the slot of `event`, which precedes any pending slot, still needs a run."""
    slot = event.due
    if job.lifecycle != "active" or slot <= min(job.dropped_due, job.required_after):
        return False
    if job.schedule is not None and job.options.once:  # another replica may have run it
        slot = job.schedule.get_shared_slot(slot)
    return slot > job.covered_until + SLOT_TOLERANCE


def _record_drop(job: JobState, due: float, at: float, reason: str) -> None:
    if due >= job.dropped_due:
        job.dropped_due, job.dropped_at, job.drop_reason = due, at, reason
