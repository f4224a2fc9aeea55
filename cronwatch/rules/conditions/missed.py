"""missed: no run covered a required slot before the end of its grace.

Consecutive misses are one incident. A successful or skipped run that covers the slot closes it.
"""

from collections.abc import Iterable, Mapping

from cronwatch.durations import format_duration
from cronwatch.rules import incidents, slot_gaps, slots
from cronwatch.rules.conditions import flapping
from cronwatch.rules.context import RuleContext
from cronwatch.rules.messages import format_job_time
from cronwatch.rules.ownership import ABSENCE_TIMEOUT
from cronwatch.rules.state import JobState, RunState, SchedulerState, SlotGap
from cronwatch.schedules.schedule import SLOT_TOLERANCE
from cronwatch.schedules.zones import END_OF_TIME

# The time for another replica's run of a dropped slot to reach the store.
_SHIPPING_DELAY = 1.2

type _Schedulers = Mapping[str, SchedulerState]


def get_deadline(job: JobState) -> float | None:
    """Return when the pending slot or the expected slot becomes a miss, whichever is first."""
    deadline = _get_pending_deadline(job)
    if job.expected is None:
        return deadline
    return min(job.expected + job.options.grace, deadline or END_OF_TIME)


def is_overdue(job: JobState, now: float) -> bool:
    deadline = _get_pending_deadline(job)
    return deadline is not None and deadline < now


def evaluate_missed(
    job: JobState,
    starts: Iterable[tuple[float, float | None]],
    schedulers: _Schedulers,
    context: RuleContext,
) -> None:
    """Advance the pending slot through `starts`, and open an incident at the first miss.

    `starts` has the start time and slot of each run that may cover the pending slot, oldest first.
    """
    for started, due in starts:
        _skip_excused_slots(job, context)
        if job.pending_slot is None:
            return
        if started > slots.get_grace_end(job, job.pending_slot):
            _open_incident(job, job.pending_slot, schedulers, context)
            _apply_later_runs(job, context)
            return
        if max(started, due or started) >= job.pending_slot - SLOT_TOLERANCE:
            job.pending_slot = slots.get_slot_after_run(job, started, due)
    _skip_excused_slots(job, context)
    if job.pending_slot is not None and is_overdue(job, context.now):
        _open_incident(job, job.pending_slot, schedulers, context)


def evaluate_expected(job: JobState, context: RuleContext) -> None:
    """Once the grace of the slot from `expect_at` has ended, record it as missed or excused."""
    slot = job.expected
    if slot is not None and slot + job.options.grace < context.now:
        job.expected = None
        is_excused = slot_gaps.get_excuse_end(job, slot, context) is not None
        context.slot_gaps.append(SlotGap(job.id, slot, slot, 1, is_excused))
        if not is_excused and not job.find_open_incident("missed"):
            _open_incident(job, slot, {}, context)


def match_expected_slot(job: JobState, run: RunState, context: RuleContext) -> None:
    """Assign the slot from `expect_at` to `run`. A start after that slot's grace is a miss."""
    if (slot := slots.pop_expected_slot(job, run.started_at)) is None:
        return
    run.due_at = run.due_at or slot
    if (
        run.started_at > slot + job.options.grace
        and not job.find_open_incident("missed")
        and not slot_gaps.get_excuse_end(job, slot, context)
    ):
        _open_incident(job, slot, {}, context.with_time(run.started_at))


def record_success(job: JobState, run: RunState, now: float) -> None:
    """Close the incident if `run`, which succeeded or was skipped, covers the missed slot."""
    incident = job.find_open_incident("missed")
    due = run.due_at or run.started_at
    covered_until = due if run.is_repeat else max(run.started_at, due)
    if incident is not None and covered_until >= incident.at - SLOT_TOLERANCE:
        incident.close(now)
        job.required_after = max(job.required_after, covered_until)
        if job.pending_slot is not None and job.pending_slot <= job.covered_until + SLOT_TOLERANCE:
            job.pending_slot = job.get_next_slot(job.covered_until)


def _get_pending_deadline(job: JobState) -> float | None:
    """Return when the pending slot becomes a miss, which is normally the end of its grace."""
    if job.pending_slot is None or job.find_open_incident("missed"):
        return None
    grace_end = slots.get_grace_end(job, job.pending_slot)
    if job.dropped_due >= job.pending_slot - SLOT_TOLERANCE:
        next_slot = job.get_next_slot(job.dropped_due)
        if next_slot is None or next_slot > grace_end:  # no later run can start within the grace
            return min(grace_end, job.dropped_at + _SHIPPING_DELAY)
    if job.absent_since is not None and not slots.was_dispatched(job, job.pending_slot):
        return max(grace_end, job.absent_since + ABSENCE_TIMEOUT)  # the entry may be removed
    return grace_end


def _skip_excused_slots(job: JobState, context: RuleContext) -> None:
    """Advance the pending slot past excused slots, but only up to now: a silence can end early."""
    while job.pending_slot is not None and job.pending_slot < context.now:
        excuse_end = slot_gaps.get_excuse_end(job, job.pending_slot, context)
        if excuse_end is None:
            return
        until = max(job.pending_slot, min(excuse_end - 2 * SLOT_TOLERANCE, context.now))
        # Two gaps: any unrecorded slots before the excused ones, then the excused ones.
        slot_gaps.record_gap(job, job.pending_slot - 2 * SLOT_TOLERANCE, context)
        slot_gaps.record_gap(job, until, context)
        job.required_after = max(job.required_after, until)
        job.pending_slot = job.get_next_slot(job.required_after)


def _apply_later_runs(job: JobState, context: RuleContext) -> None:
    """Apply the runs between a miss and its detection, which is late if no checker was running.

    Close the incident if one of them succeeded and the job is not overdue again.
    """
    slot = job.pending_slot = job.get_next_slot(job.covered_until)
    is_overdue_again = slot is not None and slots.get_grace_end(job, slot) < context.now
    if job.last_success_started_at > job.required_after and not is_overdue_again:
        job.required_after = job.last_success_started_at
        incidents.close_incident(job, "missed", context.now)
        reason = f"It has run since, last on {format_job_time(job, job.last_success_started_at)}."
        incidents.finalize_incidents(job, reason, context)


def _open_incident(
    job: JobState, slot: float, schedulers: _Schedulers, context: RuleContext
) -> None:
    owner = schedulers.get(job.owner_scheduler_id or "")
    if owner and owner.outage_zone and (not owner.live or owner.started_at > slot):
        job.ensure_extension().outage_zone = owner.outage_zone
    cause = _describe_cause(job, slot, schedulers)
    lines = [f"Due: {format_job_time(job, slot)}", f"Why: {cause}"]
    if job.has_recent_failures and slot > job.history_until:
        flapping.evaluate_flapping(job, slot, context, is_missed=True)
    incident = incidents.open_incident(
        job, "missed", "did not run", cause, lines, at=slot, context=context
    )
    flapping.schedule_suppressed_alert(job, incident)
    if sent_at := slots.get_unpredicted_dispatch_time(job, slot):
        context.slot_gaps.append(SlotGap(job.id, slot, slot, 1, False, sent_at))
    job.required_after = max(job.required_after, slot)


def _describe_cause(job: JobState, slot: float, schedulers: _Schedulers) -> str:
    if job.dropped_due >= slot - SLOT_TOLERANCE and job.drop_reason:
        return job.drop_reason
    # Only the latest dispatch is stored. A later one that a run covered does not explain `slot`.
    if slots.was_dispatched(job, slot) and (
        job.sent_due <= slots.get_grace_end(job, slot) or job.sent_due > job.covered_until
    ):
        return f"it was sent to {job.sent_to} and not taken in time"
    grace = format_duration(job.options.grace)
    if job.integration is None or job.every_run_counts:
        return f"no run began within the grace of {grace}"
    owner = schedulers.get(job.owner_scheduler_id or "")
    if owner is None:
        return "the scheduler has not been heard from"
    if not owner.live:
        last_seen = format_job_time(job, owner.last_seen_at)
        return f"the scheduler has not been heard from since {last_seen}"
    if owner.started_at > slot:
        started = format_job_time(job, owner.started_at)
        return f"the scheduler was not running; it started on {started}"
    return f"the scheduler is alive but sent nothing within the grace of {grace}"
