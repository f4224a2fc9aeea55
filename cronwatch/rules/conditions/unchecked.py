"""unchecked: a job's state is valid JSON, but a rule raises on it on some host.

The incident only sets the status: a quarantine notice reports the cause. While it is open the job
is due, so that the first checker that can evaluate the job closes it.
"""

from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState

_KIND = "unchecked"


def is_unchecked(job: JobState) -> bool:
    return job.find_open_incident(_KIND) is not None


def get_deadline(job: JobState) -> float | None:
    incident = job.find_open_incident(_KIND)
    return incident.opened_at if incident else None


def record_failure(job: JobState, cause: str, context: RuleContext) -> None:
    if not is_unchecked(job):
        incidents.add_suppressed_incident(
            job, _KIND, "is not checked", cause, [], at=context.now, context=context
        )


def record_success(job: JobState, context: RuleContext) -> None:
    incidents.close_incident(job, _KIND, context.now)
    incidents.finalize_incidents(job, "It can be checked again.", context)
