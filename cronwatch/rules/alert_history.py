"""The kinds and errors that a job has recently alerted on, which decide whether one is a repeat."""

from cronwatch.rules.state import NEVER, IncidentState, JobState, LatestError, SentAlert
from cronwatch.schedules.zones import DAY
from cronwatch.text import truncate_text

_REPEAT_WINDOW = DAY / 2
_MAX_BRIEF_SECONDS = 3_600.0
_MAX_ERRORS_PER_DAY = 3
_MAX_SENT_ALERTS = 50
_MAX_UNSENT_ERRORS, _MAX_LISTED_ERRORS, _MAX_LISTED_LENGTH = 100, 5, 120


def get_latest_error(job: JobState, incident: IncidentState) -> LatestError | None:
    """Return None for a kind other than `failed`, and for an incident from release 0.1.0."""
    error = job.extension.latest_error if job.extension else None
    return error if error and error.incident_id == incident.id else None


def find_sent_alert(job: JobState, incident: IncidentState) -> SentAlert | None:
    """Return the last alert with the kind and the latest error of `incident`."""
    return job.extension.sent_alerts.get(_get_key(job, incident)) if job.extension else None


def record_alert(job: JobState, incident: IncidentState, now: float) -> None:
    extension, error = job.ensure_extension(), get_latest_error(job, incident)
    key = _get_key(job, incident)
    retained = [
        (other_key, sent)
        for other_key, sent in extension.sent_alerts.items()
        if other_key != key and (sent.at > now - DAY or sent.incident_id == incident.id)
    ]
    is_repeat = key in extension.sent_alerts and extension.sent_alerts[key].at > now - DAY
    sent = SentAlert(now, incident.id, error is None or error.is_final, is_repeat=is_repeat)
    extension.sent_alerts = dict([*retained, (key, sent)][-_MAX_SENT_ALERTS:])
    extension.unsent_errors.pop(key, None)


def get_suppression_end(job: JobState, incident: IncidentState) -> float:
    """Return the time until which the alert of `incident` would repeat an earlier one."""
    sent, error = find_sent_alert(job, incident), get_latest_error(job, incident)
    if sent is None or (error and error.is_final and not sent.is_final):
        return NEVER
    if sent.was_retried and error and error.is_final:
        return min(sent.at + _REPEAT_WINDOW, _get_retry_deadline(job, incident))
    return sent.at + _REPEAT_WINDOW


def is_brief_repeat(job: JobState, incident: IncidentState) -> bool:
    """Return whether the closed `incident` lasted under an hour and alerted on nothing new."""
    has_new_alert = any(
        sent.incident_id == incident.id and not sent.is_repeat
        for sent in job.ensure_extension().sent_alerts.values()
    )
    return not has_new_alert and (incident.closed_at or NEVER) < incident.at + _MAX_BRIEF_SECONDS


def record_success(job: JobState, incident: IncidentState, at: float) -> None:
    """Detect a retry by the app itself, whose failed attempts are all reported as final."""
    sent = find_sent_alert(job, incident)
    if sent and sent.incident_id == incident.id and at < _get_retry_deadline(job, incident):
        sent.was_retried = True


def is_at_error_limit(job: JobState, error: LatestError, now: float) -> bool:
    """Attempts that were to be retried do not count against a final `error`."""
    other_count = sum(
        key.startswith("failed:") and key != error.key and sent.at > now - DAY
        for key, sent in job.ensure_extension().sent_alerts.items()
        if not error.is_final or (sent.is_final and not sent.was_retried)
    )
    return other_count >= _MAX_ERRORS_PER_DAY


def record_unsent_error(job: JobState, error: LatestError, summary: str) -> None:
    unsent_errors = job.ensure_extension().unsent_errors
    if len(unsent_errors) < _MAX_UNSENT_ERRORS:
        is_listed = len(unsent_errors) < _MAX_LISTED_ERRORS
        unsent_errors.setdefault(error.key, truncate_text(summary, _MAX_LISTED_LENGTH) * is_listed)


def has_unsent_errors(job: JobState) -> bool:
    return bool(job.extension and job.extension.unsent_errors)


def pop_error_summary(job: JobState) -> list[str]:
    """Return the lines that summarize the errors that had no alert of their own, if any."""
    if job.extension is None or not job.extension.unsent_errors:
        return []
    summaries, job.extension.unsent_errors = list(job.extension.unsent_errors.values()), {}
    count = f"{len(summaries)}{' or more' * (len(summaries) == _MAX_UNSENT_ERRORS)}"
    return [f"Errors without an alert of their own: {count}", *(f"- {s}" for s in summaries if s)]


def _get_key(job: JobState, incident: IncidentState) -> str:
    error = get_latest_error(job, incident)
    return error.key if error else incident.kind


def _get_retry_deadline(job: JobState, incident: IncidentState) -> float:
    """A success before this time is a retry of the failed slot, and not the next slot's run."""
    next_slot = job.get_next_slot(incident.at) or incident.at
    return incident.at + min(job.options.grace, (next_slot - incident.at) / 2)
