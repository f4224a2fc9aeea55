"""Selects the scheduler whose entry defines a job, and unschedules a job that has no entry."""

from collections.abc import Mapping
from typing import NamedTuple

from cronwatch.events import EntryRecord
from cronwatch.rules import declarations, incidents, messages, slot_gaps, slots
from cronwatch.rules.context import PendingAlert, RuleContext
from cronwatch.rules.state import JobState, SchedulerState

# How long an entry must be absent to count as removed. Apps add entries after their scheduler
# starts, and remove and re-add them.
ABSENCE_TIMEOUT = 60.0


class ReportingScheduler(NamedTuple):
    """The scheduler whose snapshot is being applied. It is considered even if it is not live.

    A `conclusive` snapshot removes absent entries without waiting for `ABSENCE_TIMEOUT`.
    """

    scheduler: SchedulerState
    conclusive: bool


def resolve_owner(
    job: JobState,
    entries: Mapping[str, EntryRecord | None],
    schedulers: Mapping[str, SchedulerState],
    reporter: ReportingScheduler | None,
    at: float,
    context: RuleContext,
) -> None:
    """Apply the entry of the newest scheduler that has one, preferring live schedulers.

    `entries` maps scheduler ids to the job's entry in each, or to None if that is corrupt. If there
    is none, the job is absent only when a scheduler of its source has a complete snapshot.
    """
    reporting = reporter.scheduler if reporter else None
    available = [state for state in schedulers.values() if state.live or state is reporting]
    if candidates := [state for state in available if state.id in entries]:
        owner = max(candidates, key=lambda state: (state.live, state.started_at, state.id))
        if (entry := entries[owner.id]) is None:  # the job is present, and keeps its schedule
            job.absent_since = job.gone_at = None
        elif (
            owner is reporting or owner.id != job.owner_scheduler_id or job.absent_since is not None
        ):
            declarations.apply_entry(job, entry, owner, at, context)
        return

    if job.lifecycle in ("gone", "ended"):
        return
    is_owner_suspended = any(
        state.id == job.owner_scheduler_id and state.suspended for state in available
    )
    if job.lifecycle == "suspended" and not is_owner_suspended:
        # Otherwise a scheduler that paused for its shutdown would suppress misses forever.
        declarations.resume_job(job, at, context)
    complete = [
        state
        for state in available
        if state.complete and (state.integration, state.source) == (job.integration, job.source)
    ]
    job.gone_at = None
    if complete:
        scheduler = max(
            complete, key=lambda state: (state.id == job.owner_scheduler_id, -state.started_at)
        )
        is_conclusive = reporter is not None and reporter.conclusive and reporting in complete
        _record_absence(job, scheduler, is_conclusive, at, context)


def _record_absence(
    job: JobState, scheduler: SchedulerState, is_conclusive: bool, at: float, context: RuleContext
) -> None:
    """Record that a complete snapshot of `scheduler` lacks the job. Unschedule it on timeout."""
    if job.absent_since is None:
        job.absent_since = at
    job.gone_at = max(job.absent_since, scheduler.started_at) + ABSENCE_TIMEOUT
    if is_conclusive or job.gone_at <= at:
        by_owner = job.owner_scheduler_id == scheduler.id and not scheduler.can_lose_entries
        _unschedule_job(job, job.absent_since, by_owner, context)


def _unschedule_job(
    job: JobState, absent_since: float, is_removed_by_owner: bool, context: RuleContext
) -> None:
    """Set the lifecycle to "ended" if the schedule is exhausted, and to "gone" otherwise.

    Emit an `unscheduled` alert unless the schedule is exhausted or the running owner removed the
    entry. A silence postpones that alert, and with it the change.
    """
    schedule, now = job.schedule, context.now
    if is_removed_by_owner:
        has_fired_last_slot = schedule is not None and schedule.ends_by(job.sent_due, job.anchor)
        is_exhausted = has_fired_last_slot and job.lifecycle == "active"
    else:
        is_exhausted = schedule is not None and schedule.ends_by(absent_since, job.anchor)
    if not is_exhausted and not is_removed_by_owner:
        if context.get_silence_end(job, now):
            job.gone_at = now + ABSENCE_TIMEOUT  # not the silence's end, which can move
            return
        context.alerts.append(PendingAlert(messages.build_unscheduled_alert(job, now)))
    slot_gaps.record_gap(job, absent_since - job.options.grace, context)
    job.schedule = job.no_schedule_reason = job.owner_scheduler_id = None
    job.absent_since = job.gone_at = None
    if is_exhausted:
        # The last slot is still required, and the incident of a failed last run stays open.
        job.lifecycle, slot = "ended", job.pending_slot
        if slot is not None and slot > absent_since and not slots.was_dispatched(job, slot):
            job.pending_slot = None
        return
    job.lifecycle, job.pending_slot, job.failed_at, job.recent_outcomes = "gone", None, [], []
    if job.extension:
        job.extension.failing_keys = job.extension.slot_messages = None
    for incident in job.incidents:
        # Removing the entry does not end a running run.
        is_running = incident.kind == "stuck" and incident.run_id in job.open_runs
        if not is_running and incident.closed_at is None:
            incident.close(now)
    incidents.finalize_incidents(job, "It is no longer scheduled.", context, messages.REMOVED)
