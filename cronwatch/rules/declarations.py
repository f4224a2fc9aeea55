"""Applies a declaration or a scheduler's entry to a job.

Declaring the same fire times again keeps the pending slot, so a restart cannot hide a miss.
"""

from cronwatch.events import Declared, EntryRecord
from cronwatch.options import KEEP_SCHEDULE
from cronwatch.rules import slot_gaps, slots
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import NEVER, JobState, Lifecycle, SchedulerState
from cronwatch.schedules.schedule import SLOT_TOLERANCE, ExplicitTimes, Interval, Schedule

# `get_next_slot(time - _EPSILON)` includes a slot at exactly `time`.
_EPSILON = 2 * SLOT_TOLERANCE
# The fields that a declaration or an entry sets, apart from the schedule and the lifecycle.
_DECLARED_FIELDS = (
    "options",
    "no_schedule_reason",
    "declared_at",
    "integration",
    "source",
    "task",
    "every_run_counts",
    "owner_scheduler_id",
)


def apply_declaration(job: JobState, event: Declared, context: RuleContext) -> None:
    """Apply a declaration in code, unless the job has a newer one.

    One that omits the schedule is ignored while a scheduler owns the job. A provisional one only
    sets the options of a job that was never declared.
    """
    schedule = event.declaration.schedule
    if event.provisional:
        if job.declared_at == NEVER:
            job.options = event.declaration.options
        return
    if event.at < job.declared_at or (
        schedule == KEEP_SCHEDULE and job.owner_scheduler_id is not None
    ):
        return
    job.declared_at, job.options = event.at, event.declaration.options
    if not isinstance(schedule, str):
        job.integration = job.source = job.owner_scheduler_id = None
        job.absent_since = job.gone_at = job.no_schedule_reason = job.task = None
        _set_schedule(job, schedule, "active", event.at, context)


def apply_entry(
    job: JobState, entry: EntryRecord, scheduler: SchedulerState, at: float, context: RuleContext
) -> None:
    """Make `entry` the job's declaration, and `scheduler` its owner."""
    is_same_owner = job.owner_scheduler_id == scheduler.id
    job.integration, job.source = scheduler.integration, scheduler.source
    job.owner_scheduler_id = scheduler.id
    job.declared_at, job.options = max(at, job.declared_at), entry.declaration.options
    job.task, job.every_run_counts = entry.task, entry.every_run_counts
    if entry.identity or entry.option_keys or job.extension:
        extension = job.ensure_extension()
        extension.entry_identity, extension.option_keys = entry.identity, entry.option_keys
    absent_since, job.absent_since, job.gone_at = job.absent_since, None, None
    schedule = entry.declaration.schedule
    if isinstance(schedule, str):
        schedule = job.schedule
    else:
        job.no_schedule_reason = entry.no_schedule_reason
    lifecycle: Lifecycle = "paused" if entry.paused else "active"
    if scheduler.suspended and not entry.paused:
        lifecycle = "suspended"
    _set_schedule(job, schedule, lifecycle, at, context, entry.next_at, is_same_owner)
    # A slot that passed while the entry was absent from its scheduler is not required.
    was_absent_when_due = absent_since is not None and absent_since < (job.pending_slot or 0) <= at
    if is_same_owner and was_absent_when_due and not slots.was_dispatched(job, job.pending_slot):
        _reset_pending_slot(job, at, entry.next_at)


def extract_declaration(job: JobState) -> JobState:
    """Return a copy of `job` without its history. An absent entry counts as removed."""
    fields = {name: getattr(job, name) for name in _DECLARED_FIELDS}
    if job.absent_since is not None:
        fields |= {"lifecycle": "gone", "owner_scheduler_id": None}
    else:
        fields |= {"lifecycle": job.lifecycle, "schedule": job.schedule}
    return JobState(job.id, job.app, job.name, **fields)


def restore_declaration(job: JobState, declared: JobState, at: float, context: RuleContext) -> None:
    """Declare the new `job` as `declared` was. No slot up to `at` is required."""
    for name in _DECLARED_FIELDS:
        setattr(job, name, getattr(declared, name))
    _set_schedule(job, declared.schedule, declared.lifecycle, at, context)


def resume_job(job: JobState, at: float, context: RuleContext) -> None:
    _set_schedule(job, job.schedule, "active", at, context)


def _set_schedule(
    job: JobState,
    schedule: Schedule | None,
    lifecycle: Lifecycle,
    at: float,
    context: RuleContext,
    next_at: float | None = None,
    is_same_owner: bool = False,
) -> None:
    """Set the schedule and lifecycle as of `at`, and update the pending slot to match.

    `next_at` is the next fire time that the scheduler reports. `is_same_owner` is True if the
    scheduler has not restarted since it reported the job's previous entry.
    """
    previous = job.schedule if job.lifecycle == "active" else None
    has_same_times = (
        previous and schedule and lifecycle == "active" and previous.has_same_times(schedule)
    )
    if not has_same_times:
        slot_gaps.record_gap(job, at - job.options.grace, context)
    job.schedule, job.lifecycle, previous_slot = schedule, lifecycle, job.pending_slot
    if lifecycle != "active":
        job.pending_slot = None
    elif schedule is None:
        job.pending_slot = _get_dispatched_slot(job)
    elif previous is None or not has_same_times:
        _reset_pending_slot(job, at, next_at)
    else:
        if (previous.start, previous.end) != (schedule.start, schedule.end):
            job.pending_slot = _get_dispatched_slot(job) or job.get_next_slot(
                min(job.pending_slot or at, at) - _EPSILON
            )
        if isinstance(schedule.times, ExplicitTimes):
            _apply_explicit_times(job, schedule.times, at, is_same_owner)
        elif next_at is not None:
            _apply_next_fire_time(job, schedule, at, next_at, is_same_owner)
        if job.pending_slot is not None and job.pending_slot != previous_slot:
            # The skipped slots were never due, so they must not become a slot gap.
            job.history_until = max(job.history_until, job.pending_slot - _EPSILON)


def _get_dispatched_slot(job: JobState) -> float | None:
    """Return the pending slot if it is dispatched and not yet missed."""
    is_awaited = slots.was_dispatched(job, job.pending_slot)
    return job.pending_slot if is_awaited and not job.find_open_incident("missed") else None


def _reset_pending_slot(job: JobState, at: float, next_at: float | None) -> None:
    """Require no slot before `at`, except a pending one that is dispatched and not yet missed."""
    dispatched_slot = _get_dispatched_slot(job)
    job.required_after = max(job.required_after, at)
    job.anchor = max(next_at or at, job.last_slot)
    jitter = job.schedule.jitter if job.schedule else 0
    job.pending_slot = job.get_next_slot(
        max(at, job.covered_until, (next_at or at) - jitter - _EPSILON)
    )
    if job.schedule and isinstance(job.schedule.times, Interval) and next_at and next_at > at:
        job.pending_slot = job.get_next_slot(max(job.covered_until, next_at - _EPSILON))
        if job.pending_slot is not None and not _is_postponed_until(job, next_at):
            start = max(at, job.schedule.start or at)
            job.pending_slot = min(job.pending_slot, start + 2 * job.schedule.times.period)
    job.history_until = max(job.history_until, (job.pending_slot or at) - _EPSILON)
    if dispatched_slot is not None:
        job.pending_slot = dispatched_slot


def _apply_explicit_times(
    job: JobState, times: ExplicitTimes, at: float, is_same_owner: bool
) -> None:
    """Take the pending slot from `times`, unless it was dispatched or passed before a restart."""
    slot = job.pending_slot
    if slot is not None and (slots.was_dispatched(job, slot) or (slot <= at and not is_same_owner)):
        return
    job.pending_slot = job.get_next_slot(max(job.required_after, job.covered_until))
    if slot and job.pending_slot and times.period and not is_same_owner:
        job.pending_slot = _limit_postponement(job, slot, job.pending_slot, times.period)


def _apply_next_fire_time(
    job: JobState, schedule: Schedule, at: float, next_at: float, is_same_owner: bool
) -> None:
    """Move the pending slot to `next_at`, unless it was dispatched or its grace has ended.

    An interval adopts the scheduler's phase. A cron moves only if a running scheduler postponed it.
    """
    slot = job.pending_slot
    if slot is None or slots.was_dispatched(job, slot) or slots.get_grace_end(job, slot) < at:
        return
    if isinstance(schedule.times, Interval):
        period = schedule.times.period
        if next_at > job.last_slot + SLOT_TOLERANCE and abs(next_at - slot) > SLOT_TOLERANCE:
            # A time that was limited when it was first reported is no postponement later.
            has_changed, job.anchor = abs(next_at - job.anchor) > SLOT_TOLERANCE, next_at
            new_slot = job.get_next_slot(max(at, job.covered_until, next_at - _EPSILON))
            if is_same_owner and has_changed and next_at > at + period + schedule.jitter + 1:
                job.ensure_extension().postponed_until = next_at
            is_postponed = _is_postponed_until(job, next_at)
            if new_slot is not None:
                job.pending_slot = (
                    new_slot if is_postponed else _limit_postponement(job, slot, new_slot, period)
                )
    elif is_same_owner and next_at > (job.get_next_slot(at) or next_at) + schedule.jitter + 1:
        job.pending_slot = job.get_next_slot(next_at - schedule.jitter - _EPSILON)


def _is_postponed_until(job: JobState, next_at: float) -> bool:
    return job.extension is not None and job.extension.postponed_until == next_at


def _limit_postponement(job: JobState, old_slot: float, new_slot: float, period: float) -> float:
    """Cap `new_slot` at two periods after the last run, or at `old_slot` if that is later.

    Otherwise, restarts more frequent than `period` would postpone the job forever without a miss.
    """
    return min(new_slot, max(old_slot, max(job.covered_until, job.required_after) + 2 * period))
