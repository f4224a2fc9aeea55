"""corrupt: a job's stored state could not be decoded, so its schedule and options are unknown.

The state is rebuilt from the job's other rows. A declaration or an entry closes the incident.
"""

from typing import NamedTuple

from cronwatch.options import ResolvedOptions
from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.kinds import get_alert_kind
from cronwatch.rules.state import NEVER, IncidentState, JobState, Lifecycle
from cronwatch.schedules.zones import DAY

_KIND = "corrupt"
_CAUSE = "its stored state was corrupt, so its schedule and options are unknown"
# A declaration that omits the schedule leaves `no_schedule_reason` set, and the incident open.
_SCHEDULE_LOST = "its schedule was lost with its corrupt state"
_LINES = [
    f"Why: {_CAUSE}",
    "Failed runs are reported, and missed runs are not.",
    "Restart the process that declares it, or remove it with `cronwatch forget`.",
]
# The time in which a declaration closes the incident without an alert.
_ALERT_DELAY = 60.0
# The other kinds need lost state to close. They open again if their condition still holds.
_KINDS_KEPT_OPEN = ("missed", "failed", "lost", "scheduler_down")
_LIFECYCLES_KEPT: tuple[Lifecycle, ...] = ("gone", "ended", "source")


class CorruptJob(NamedTuple):
    """What the tables hold of a job outside its JSON state. `incidents` are not finalized."""

    id: int
    app: str
    name: str
    tags: tuple[str, ...]
    lifecycle: str
    integration: str | None
    source: str | None
    has_deadline_or_owner: bool
    incidents: list[IncidentState]
    open_runs: dict[str, float]


def rebuild_job(record: CorruptJob, context: RuleContext) -> JobState:
    job = JobState(
        record.id,
        record.app,
        record.name,
        ResolvedOptions(tags=record.tags),
        lifecycle=next((each for each in _LIFECYCLES_KEPT if each == record.lifecycle), "active"),
        integration=record.integration,
        source=record.source,
        incidents=record.incidents,
        open_runs=record.open_runs,
    )
    for incident in job.incidents:
        incident.headline = get_alert_kind(incident.kind).verb
        incident.next_alert_at = context.now + DAY
        if incident.kind not in _KINDS_KEPT_OPEN:
            incident.closed_at = incident.closed_at or context.now
    if job.lifecycle == "source":  # it has no declaration to lose
        outage = job.find_open_incident("scheduler_down")
        job.down_since = outage.at if outage else None
        return job
    if record.has_deadline_or_owner or job.find_open_incident("missed"):
        job.no_schedule_reason = _SCHEDULE_LOST
    incident = incidents.add_suppressed_incident(
        job, _KIND, "is not monitored", _CAUSE, _LINES, at=context.now, context=context
    )
    incident.next_alert_at = context.now + _ALERT_DELAY
    return job


def close_if_declared(job: JobState, context: RuleContext) -> None:
    is_declared = job.declared_at != NEVER and job.no_schedule_reason != _SCHEDULE_LOST
    if is_declared and job.find_open_incident(_KIND):
        incidents.close_incident(job, _KIND, context.now)
        incidents.finalize_incidents(job, "It was declared again.", context)
