"""Opens and closes incidents, and decides when their alerts are emitted or suppressed."""

import dataclasses

from msgspec.structs import replace

from cronwatch.model import Alert
from cronwatch.rules import alert_history, messages
from cronwatch.rules.context import PendingAlert, RuleContext
from cronwatch.rules.kinds import get_alert_kind
from cronwatch.rules.state import IncidentState, JobState, RunState, SuppressedAlert
from cronwatch.schedules.zones import DAY
from cronwatch.text import collapse_whitespace, compute_digest

REMINDER_INTERVAL = DAY


def open_incident(
    job: JobState,
    kind: str,
    headline: str,
    cause: str,
    lines: list[str],
    *,
    at: float,
    context: RuleContext,
    run: RunState | None = None,
) -> IncidentState:
    """Open an incident and emit its alert, unless flapping suppresses it.

    `cause` is one line, identical for jobs with the same cause so that their alerts can be grouped.
    `lines` begin the alert's text.
    """
    incident = add_suppressed_incident(
        job, kind, headline, cause, lines, at=at, context=context, run=run
    )
    if not is_suppressed(job, incident, context.now):
        emit_alert(job, incident, context)
    return incident


def add_suppressed_incident(
    job: JobState,
    kind: str,
    headline: str,
    cause: str,
    lines: list[str],
    *,
    at: float,
    context: RuleContext,
    run: RunState | None = None,
) -> IncidentState:
    """Open an incident whose alert is emitted only if the caller sets `next_alert_at`."""
    run_id = run.id if run else None
    incident = IncidentState(
        id=compute_digest(job.id, kind, at, context.now, run_id),
        kind=kind,
        at=at,
        opened_at=context.now,
        headline=headline,
        cause=collapse_whitespace(cause),
        run_id=run_id,
        suppressed_alert=messages.build_alert_content(job, kind, lines, run),
    )
    job.incidents.append(incident)
    return incident


def is_suppressed(job: JobState, incident: IncidentState, now: float) -> bool:
    """Return whether the job is flapping and the alert of `incident` would repeat a recent one."""
    is_flapping = job.find_open_incident("flapping") is not None
    return is_flapping and now < alert_history.get_suppression_end(job, incident)


def close_incident(job: JobState, kind: str, now: float, run_id: str | None = None) -> None:
    """Close the matching open incident, if any. `finalize_incidents` emits the recovery."""
    if incident := job.find_open_incident(kind, run_id):
        incident.close(now)


def emit_alert(job: JobState, incident: IncidentState, context: RuleContext) -> None:
    """Emit the incident's first alert, or else a reminder. A silence defers either to its end."""
    incident.next_alert_at = context.get_silence_end(job, context.now)
    if incident.next_alert_at is not None:
        return
    alert = messages.build_incident_alert(job, incident, context.now)
    incident.suppressed_alert, incident.next_alert_at = None, context.now + REMINDER_INTERVAL
    if alert.is_reminder:
        context.alerts.append(PendingAlert(_add_error_summary(job, alert), follows=incident.id))
        return
    context.alerts.append(PendingAlert(alert, incident=incident.id))
    if get_alert_kind(incident.kind).is_suppressed_by_flapping:
        alert_history.record_alert(job, incident, context.now)


def emit_new_error(
    job: JobState, incident: IncidentState, content: SuppressedAlert, context: RuleContext
) -> None:
    """Emit an alert for the latest error of `incident`, as a reply to its first alert."""
    alert_id = compute_digest(incident.id, content.lines, content.detail)
    headline = "failed with a different error"
    update = replace(incident, id=alert_id, headline=headline, suppressed_alert=content)
    alert = messages.build_incident_alert(job, update, context.now)
    context.alerts.append(PendingAlert(alert, follows=incident.id))
    alert_history.record_alert(job, incident, context.now)


def emit_deferred_alerts(job: JobState, context: RuleContext) -> None:
    """Emit the alerts that a silence deferred, or defer them to the end of a remaining one."""
    for incident in job.incidents:
        has_unsent_errors = incident.kind == "failed" and alert_history.has_unsent_errors(job)
        is_deferred = incident.next_alert_at and (incident.suppressed_alert or has_unsent_errors)
        if is_deferred and incident.closed_at is None:
            emit_alert(job, incident, context)


def get_deadline(job: JobState) -> float | None:
    """Return the time of the next deferred alert or reminder."""
    alert_times = (_get_alert_time(job, incident) for incident in _list_alerting_incidents(job))
    return min(alert_times, default=None)


def emit_due_alerts(job: JobState, context: RuleContext) -> None:
    for incident in _list_alerting_incidents(job):
        if _get_alert_time(job, incident) <= context.now:
            emit_alert(job, incident, context)


def finalize_incidents(
    job: JobState, reason: str, context: RuleContext, headline: str = "recovered"
) -> None:
    """Emit one recovery for the closed incidents that raised an alert, once no incident is open.

    `reason` is the recovery's first line. An open `flapping` incident delays only the recovery of
    a brief repeat, which joins the next recovery.
    """
    index = job.incident_index
    flapping = index.find_open("flapping")
    if not _is_recovery_due(job, flapping):
        return
    closed = [each for each in job.incidents[index.finalized_count :] if each is not flapping]
    remaining = list(filter(_needs_recovery, closed))
    for incident in closed:
        incident.is_finalized = True
    if remaining:
        reason += " It is still flapping." if flapping else ""
        alert = messages.build_recovery_alert(job, remaining, reason, context.now, headline)
        context.alerts.append(PendingAlert(_add_error_summary(job, alert), follows=remaining[0].id))
    if flapping is None:
        index.finalized_count = len(job.incidents)
    if job.extension and job.lifecycle != "source":
        job.extension.outage_zone = None


def _needs_recovery(incident: IncidentState) -> bool:
    return not incident.is_finalized and incident.suppressed_alert is None


def _is_recovery_due(job: JobState, flapping: IncidentState | None) -> bool:
    index = job.incident_index
    if flapping is None:
        return index.find_open() is None
    others = [each for each in job.incidents[index.reviewed_count :] if each is not flapping]
    if any(incident.closed_at is None for incident in others):
        return False
    index.reviewed_count = len(job.incidents)
    return not all(
        alert_history.is_brief_repeat(job, incident) for incident in filter(_needs_recovery, others)
    )


def _add_error_summary(job: JobState, alert: Alert) -> Alert:
    if "failed" not in (alert.kind, *alert.about):
        return alert
    lines = alert_history.pop_error_summary(job)
    return dataclasses.replace(alert, text="\n".join([alert.text, *lines]))


def _get_alert_time(job: JobState, incident: IncidentState) -> float:
    """Only an alert that flapping suppresses has no `next_alert_at`."""
    return incident.next_alert_at or max(
        incident.opened_at, alert_history.get_suppression_end(job, incident)
    )


def _list_alerting_incidents(job: JobState) -> list[IncidentState]:
    """Return the open incidents that may emit another alert.

    A paused or unscheduled job cannot recover, so it gets no reminders, except for a stuck run.
    """
    can_recover = job.lifecycle in ("active", "source")
    return [
        incident
        for incident in job.incidents
        if incident.closed_at is None
        and (incident.next_alert_at or get_alert_kind(incident.kind).is_suppressed_by_flapping)
        and (can_recover or incident.suppressed_alert or incident.kind == "stuck")
    ]
