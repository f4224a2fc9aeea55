"""Makes any stored job readable, even one that is corrupt or that this host cannot evaluate."""

from typing import NamedTuple

from cronwatch.errors import describe_error
from cronwatch.model import JobStatus
from cronwatch.rules.conditions import corrupt, unchecked
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState
from cronwatch.rules.status import build_job_status, validate_job


class JobView(NamedTuple):
    """`state` may be a substitute, and is never stored."""

    state: JobState
    status: JobStatus


def build_job_view(
    job: JobState | corrupt.CorruptJob, context: RuleContext, *, status_only: bool = False
) -> JobView:
    """With `status_only`, `state` is not validated, so no rule may be run on it."""
    if isinstance(job, corrupt.CorruptJob):
        job = corrupt.rebuild_job(job, context)
    try:
        return JobView(job, (build_job_status if status_only else validate_job)(job, context))
    except Exception as error:
        cause = f"this host cannot evaluate it: {describe_error(error)}"
    substitute = JobState(job.id, job.app, job.name, job.options, no_schedule_reason=cause)
    unchecked.record_failure(substitute, cause, context)
    return JobView(substitute, build_job_status(substitute, context))
