"""failed: `failures_before_alert` consecutive runs failed. A successful run closes the incident.

With `failures_before_alert="final"`, the condition is one failure that the queue will not retry,
or one that no success has followed for a day: its retry may be lost, or repeated without end.
A different error on an open incident raises another alert, up to a daily limit.
"""

from bisect import insort

from cronwatch.rules import alert_history, incidents, messages
from cronwatch.rules.context import RuleContext
from cronwatch.rules.fingerprints import compute_fingerprint, find_exception_type
from cronwatch.rules.state import IncidentState, JobState, LatestError, RunState
from cronwatch.schedules.zones import DAY
from cronwatch.text import collapse_whitespace

MAX_RETRY_SECONDS = DAY


def get_deadline(job: JobState) -> float | None:
    """Return when the first failure that the queue is retrying counts as final."""
    if job.retrying is None or not job.failed_at or job.find_open_incident("failed"):
        return None
    return job.failed_at[0] + MAX_RETRY_SECONDS


def evaluate_retries(job: JobState, context: RuleContext) -> None:
    deadline = get_deadline(job)
    if job.retrying and deadline is not None and deadline < context.now:
        report_overdue_retry(job, job.retrying[1], job.failed_at[0], context)


def report_overdue_retry(job: JobState, summary: str, at: float, context: RuleContext) -> None:
    lines = [f"Error: {summary}", "The queue was to retry it, and no run has succeeded for a day."]
    incidents.open_incident(job, "failed", "failed", summary, lines, at=at, context=context)


def is_counted(job: JobState, run: RunState) -> bool:
    """Return False if the job counts only final failures and the queue will retry `run`."""
    return job.options.failures_before_alert != "final" or run.ensure_detail().final


def record_failure(
    job: JobState,
    run: RunState,
    summary: str,
    at: float,
    context: RuleContext,
    *,
    is_superseded: bool,
) -> None:
    """Count the failure, and open an incident at the threshold.

    A failure that arrives after a later success is not counted. With a threshold of 1 it still
    opens an incident, which closes immediately.
    """
    if not is_counted(job, run):
        if not is_superseded:
            job.retrying = (run.due_at, summary)
            insort(job.failed_at, at)
            del job.failed_at[1:-1]  # the last one counts if an earlier success arrives late
        return
    job.retrying, threshold = None, get_threshold(job)
    if not is_superseded:
        insort(job.failed_at, at)
        del job.failed_at[:-threshold]
    is_at_threshold = threshold == 1 if is_superseded else len(job.failed_at) >= threshold
    if is_at_threshold:
        report_failure(job, run, summary, at, context, is_superseded=is_superseded)


def report_failure(
    job: JobState,
    run: RunState,
    summary: str,
    at: float,
    context: RuleContext,
    *,
    is_superseded: bool,
) -> None:
    """Open or update the incident for a failure that has reached the threshold."""
    lines, threshold = [f"Error: {summary}"], get_threshold(job)
    if not run.ensure_detail().final:
        lines.append("The queue will try it again.")
    if incident := job.find_open_incident("failed"):
        _update_incident(job, incident, run, summary, lines, at, context)
        return
    headline = "failed" if threshold == 1 else f"failed {threshold} times in a row"
    incident = incidents.add_suppressed_incident(
        job, "failed", headline, summary, lines, at=at, context=context, run=run
    )
    _set_latest_error(job, incident, run, summary)
    if not incidents.is_suppressed(job, incident, context.now):
        incidents.emit_alert(job, incident, context)
    if is_superseded:
        incident.close(context.now)


def record_returned_run(
    job: JobState, run: RunState, reason: str, at: float, context: RuleContext
) -> None:
    """If `run` is a retry that the queue dropped, count the preceding failure as final."""
    if job.retrying and job.retrying[0] == run.due_at and run.ensure_detail().final:
        summary = f"{job.retrying[1]}; its retry was dropped: {reason}"
        record_failure(job, run, summary, at, context, is_superseded=at < job.last_success_at)


def record_success(job: JobState, at: float, now: float) -> None:
    """Discard failures up to `at`. Close the incident unless later ones reach the threshold."""
    if job.failed_at:
        job.failed_at = [failed_at for failed_at in job.failed_at if failed_at > at]
    if not job.failed_at:
        job.retrying = None
    if job.failing_keys and job.failing_keys.failed_count:
        return
    if len(job.failed_at) < get_threshold(job) and (incident := job.find_open_incident("failed")):
        alert_history.record_success(job, incident, at)
        incident.close(now)


def _set_latest_error(
    job: JobState, incident: IncidentState, run: RunState, summary: str
) -> LatestError:
    detail = run.ensure_detail()
    key = f"failed:{compute_fingerprint(summary, detail.error)}"
    error = job.ensure_extension().latest_error = LatestError(incident.id, key, detail.final)
    incident.cause = collapse_whitespace(summary)
    return error


def _update_incident(
    job: JobState,
    incident: IncidentState,
    run: RunState,
    summary: str,
    lines: list[str],
    at: float,
    context: RuleContext,
) -> None:
    """Make the error of `run` the incident's latest, and emit it unless it is a repeat."""
    previous, previous_cause = alert_history.get_latest_error(job, incident), incident.cause
    error = _set_latest_error(job, incident, run, summary)
    content = messages.build_alert_content(job, "failed", lines, run)
    is_suppressed = incidents.is_suppressed(job, incident, context.now)
    if incident.suppressed_alert is not None:
        incident.suppressed_alert = content
        if not is_suppressed:
            incidents.emit_alert(job, incident, context)
        return
    sent = alert_history.find_sent_alert(job, incident)
    if sent and sent.incident_id == incident.id:
        sent.is_final |= error.is_final
    elif previous is None and find_exception_type(previous_cause) == find_exception_type(summary):
        # The first alert's fingerprint is unknown, as after an upgrade, so only its type compares.
        alert_history.record_alert(job, incident, incident.opened_at)
    elif silence_end := context.get_silence_end(job, context.now):
        alert_history.record_unsent_error(job, error, incident.cause)
        incident.next_alert_at = silence_end
    elif alert_history.is_at_error_limit(job, error, context.now):
        alert_history.record_unsent_error(job, error, incident.cause)
    elif not is_suppressed:
        incidents.emit_new_error(job, incident, content, context)
    if job.failed_at and at < job.failed_at[-1]:  # it arrived after a later failure
        incident.cause = previous_cause


def get_threshold(job: JobState) -> int:
    threshold = job.options.failures_before_alert
    return 1 if threshold == "final" else threshold
