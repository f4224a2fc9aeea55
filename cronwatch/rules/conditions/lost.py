"""lost: a run's process exited, or its lease expired, before the run finished.

A later successful run closes the incident, as does the lost run's own finish event.
"""

from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, RunState

# The time to detect a process exit on this host. A queue can redeliver the run sooner.
_DETECTION_DELAY = 3.0


def is_superseded(
    started_at: float, lost_at: float, success_started_at: float, success_at: float
) -> bool:
    return success_started_at > started_at and success_at > lost_at - _DETECTION_DELAY


def record_loss(
    job: JobState,
    run: RunState,
    cause: str,
    at: float,
    context: RuleContext,
    *,
    is_superseded: bool,
) -> None:
    """Open an incident. Close it immediately if a later run has succeeded since the loss."""
    if job.find_open_incident("lost"):
        return
    incident = incidents.open_incident(
        job, "lost", "was lost", cause, [f"Why: {cause}"], at=at, context=context, run=run
    )
    if is_superseded:
        incident.close(context.now)


def record_success(job: JobState, at: float, now: float) -> None:
    if job.failing_keys and job.failing_keys.lost_count:
        return
    incident = job.find_open_incident("lost")
    if incident is not None and at >= incident.at:
        incident.close(now)
