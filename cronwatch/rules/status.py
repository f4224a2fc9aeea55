"""Values derived from a job's state: its deadline, its status and its upcoming slots."""

from collections.abc import Iterator

from cronwatch.model import Incident, JobStatus, to_datetime
from cronwatch.rules import incidents, messages, slots
from cronwatch.rules.conditions import failed, missed, scheduler_down, stuck, unchecked
from cronwatch.rules.context import RuleContext
from cronwatch.rules.kinds import INCIDENT_STATUSES
from cronwatch.rules.state import NEVER, IncidentState, JobState
from cronwatch.schedules.dst import describe_next_dst_effect
from cronwatch.schedules.formatting import describe_schedule


def get_deadline(job: JobState) -> float | None:
    """Return when the checker must next evaluate `job`, if no event arrives first."""
    if job.incidents and (deadline := unchecked.get_deadline(job)):
        return deadline  # first, since another rule's deadline may be what raises
    rules = (missed, failed, stuck, scheduler_down, incidents)
    return min(
        filter(None, (job.gone_at, *(rule.get_deadline(job) for rule in rules))), default=None
    )


def get_status(job: JobState) -> str:
    """Return the kind of the most severe open incident, or else the job's activity."""
    if open_kinds := [incident.kind for incident in job.incidents if incident.closed_at is None]:
        # A kind that only a newer release defines must not show as "ok".
        return next((kind for kind in INCIDENT_STATUSES if kind in open_kinds), "failing")
    if job.lifecycle in ("paused", "suspended"):
        return "paused"
    pending_ends = job.extension.pending_roots.values() if job.extension else ()
    if job.open_runs or (pending_ends and max(pending_ends) >= job.last_success_at):
        return "running"
    if job.lifecycle != "active":
        return "unscheduled"
    if job.failed_at or job.failing_keys:
        return "failing"
    return "new" if job.last_ended_at == NEVER else "ok"


def build_job_status(job: JobState, context: RuleContext) -> JobStatus:
    schedule, now = job.schedule, context.now
    is_unscheduled = job.lifecycle in ("gone", "ended")
    description = job.options.description + (" (no longer scheduled)" if is_unscheduled else "")
    return JobStatus(
        name=job.name,
        description=description.strip(),
        status=get_status(job),
        schedule=describe_schedule(schedule) if schedule else None,
        next_due=to_datetime(_get_next_due(job, now)),
        tags=job.options.tags,
        incidents=tuple(
            Incident(incident.kind, to_datetime(incident.opened_at), _describe_cause(job, incident))
            for incident in job.incidents
            if incident.closed_at is None
        ),
        clock_change=describe_next_dst_effect(schedule, job.anchor, now) if schedule else None,
        no_schedule_reason=job.no_schedule_reason,
        app=job.app,
        last_run_at=to_datetime(job.last_run_at or None),
        last_good_at=to_datetime(job.last_success_at or None),
        last_duration=job.durations[-1] if job.durations else None,
        silenced_until=to_datetime(context.get_silence_end(job, now)),
    )


def validate_job(job: JobState, context: RuleContext) -> JobStatus:
    """Return the job's status. Raise any error that its values cause on this host."""
    get_deadline(job)
    job.get_next_slot(context.now)
    return build_job_status(job, context)


def iter_slots(job: JobState, after: float) -> Iterator[float]:
    """Yield the slots later than `after` in order, including the one from `expect_at`."""
    expected = job.expected if job.expected and job.expected > after else None
    slot = job.get_next_slot(after)
    while slot is not None:
        if expected is not None and expected <= slot:
            if expected < slot:
                yield expected
            expected = None
        yield slot
        slot = job.get_next_slot(slot)
    if expected is not None:
        yield expected


def _describe_cause(job: JobState, incident: IncidentState) -> str:
    return ". ".join([incident.cause, *messages.describe_failing_keys(job, incident.kind)])


def _get_next_due(job: JobState, now: float) -> float | None:
    """Return the earliest slot that is not excused, including a pending one within its grace."""
    slot = job.pending_slot
    if slot is None or slots.get_grace_end(job, slot) < now:
        slot = job.get_next_slot(now)
    while slot is not None and slot in job.excused:
        slot = job.get_next_slot(slot)
    return min(filter(None, (slot, job.expected)), default=None)
