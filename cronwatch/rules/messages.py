"""The text of alerts and summaries. Nothing here changes a job's state."""

from collections.abc import Sequence

from cronwatch.durations import format_duration
from cronwatch.events import TaskInfo
from cronwatch.model import Alert, Descendants, to_datetime
from cronwatch.rules.state import (
    NEVER,
    IncidentState,
    JobState,
    RunState,
    SkipStreak,
    SuppressedAlert,
)
from cronwatch.schedules.formatting import describe_schedule, format_datetime
from cronwatch.schedules.zones import is_loadable
from cronwatch.text import abbreviate_hashes, collapse_whitespace, compute_digest

# The headlines of a recovery that ends an incident although nothing has succeeded.
REMOVED, FORGOTTEN = "was removed", "was forgotten"
# A channel may truncate a longer title (Slack at 150, after escaping), so the text has the names.
_MAX_INTACT_TITLE_LENGTH = 120


def describe_descendants(children: Descendants) -> str:
    counts = {
        "failed": children.failed,
        "stuck" if children.is_stuck else "pending": children.pending,
        "unobserved": children.unobserved,
        "succeeded": children.succeeded,
    }
    parts = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    elapsed = format_duration(children.elapsed or 0, units=2)
    return (
        f"{children.sent:,} child task{'s' * (children.sent != 1)}: {parts}; "
        f"{elapsed} {'in total' if children.has_ended else 'so far'}"
    )


def format_job_time(job: JobState, at: float) -> str:
    zone = job.extension.outage_zone if job.extension else None
    return format_datetime(zone if zone and is_loadable(zone) else job.zone, at)


def format_job_label(name: str, function: str | None) -> str:
    """Return `name`, or a label such as 'shop.export [3f2a9c1b]' if it is a hash."""
    return collapse_whitespace(f"{function} [{abbreviate_hashes(name)}]" if function else name)


def build_alert_content(
    job: JobState, kind: str, lines: list[str], run: RunState | None
) -> SuppressedAlert:
    """Add the task, step, times, output and traceback of `run` to `lines`."""
    if run is None:
        return SuppressedAlert(lines, "")
    detail = run.ensure_detail()
    task = [_describe_task(detail.task)] if detail.task else []
    key = [f"Key: {detail.key}"] if detail.key else []
    step = [f"Step: {collapse_whitespace(detail.step)}"] if detail.step else []
    due = [] if run.due_at is None else [f"Due: {format_job_time(job, run.due_at)}"]
    started = f"Started: {format_job_time(job, run.started_at)} on {run.host}"
    output = detail.text and f"Output:\n{detail.text}"
    traceback = {"failed": detail.error, "stuck": detail.stack}.get(kind)
    return SuppressedAlert(
        [*lines, *key, *task, *step, *due, started],
        "\n".join(filter(None, (output, traceback))).strip(),
    )


def describe_failing_keys(job: JobState, kind: str) -> list[str]:
    """Return a line with the keys that keep the incident of `kind` open, if any do."""
    if (keys := job.failing_keys) is None or kind not in ("failed", "lost"):
        return []
    count, names = (
        (keys.lost_count, keys.lost_names)
        if kind == "lost"
        else (keys.failed_count, keys.failed_names)
    )
    remainder = f" and {count - len(names):,} more" if count > len(names) else ""
    return [f"Failing keys: {', '.join(names)}{remainder}"] if names else []


def build_incident_alert(job: JobState, incident: IncidentState, now: float) -> Alert:
    """Return the incident's first alert, or a reminder if that has been emitted."""
    headline, content = incident.headline, incident.suppressed_alert
    if content is None:
        headline += f", and has not recovered in {format_duration(now - incident.at, units=2)}"
        lines = [f"Since: {format_job_time(job, incident.at)}", f"Why: {incident.cause}"]
        content = SuppressedAlert(lines, "")
    return _build_alert(
        job,
        incident.kind,
        headline,
        [*content.lines, *describe_failing_keys(job, incident.kind), *_describe_job(job, now)],
        now,
        key=incident.id,
        cause=incident.cause,
        detail=content.detail,
        is_reminder=incident.suppressed_alert is None,
    )


def build_recovery_alert(
    job: JobState, closed_incidents: Sequence[IncidentState], reason: str, now: float, headline: str
) -> Alert:
    kinds = tuple(dict.fromkeys(incident.kind for incident in closed_incidents))
    since = min(incident.at for incident in closed_incidents)
    duration = format_duration(max(0, now - since), units=2)
    lines = [reason, f"Was: {', '.join(kinds)}, since {format_job_time(job, since)} ({duration})"]
    key, cause = closed_incidents[0].id, f"it {REMOVED}" if headline == REMOVED else ""
    return _build_alert(job, "recovered", headline, lines, now, key=key, cause=cause, about=kinds)


def build_forgotten_alert(job: JobState, incidents: Sequence[IncidentState], now: float) -> Alert:
    """Its kind is `recovered`, so that a channel resolves what the incidents opened there."""
    kinds = tuple(dict.fromkeys(incident.kind for incident in incidents))
    lines = ["It was forgotten, which closes its incidents.", f"Was: {', '.join(kinds)}"]
    key, cause = incidents[0].id, f"it {FORGOTTEN}"
    return _build_alert(job, "recovered", FORGOTTEN, lines, now, key=key, cause=cause, about=kinds)


def is_removal(alert: Alert) -> bool:
    return alert.kind == "recovered" and alert.cause in (f"it {REMOVED}", f"it {FORGOTTEN}")


def build_unscheduled_alert(job: JobState, now: float) -> Alert:
    lines = ["Its entry is not in the scheduler that runs now. If that is meant, all is well."]
    if job.schedule:
        lines.append(f"Was: {describe_schedule(job.schedule)}")
    return _build_alert(job, "unscheduled", "is no longer scheduled", lines, now, key="")


def build_skipping_alert(job: JobState, streak: SkipStreak, reason: str, now: float) -> Alert:
    duration = format_duration(streak.last_at - streak.first_at, units=2)
    reason = collapse_whitespace(reason)
    lines = [
        f"Skipped: {streak.count:,} runs since {format_job_time(job, streak.first_at)}",
        *([f"Why: {reason}"] if reason else []),
        *_describe_job(job, now),
    ]
    headline = f"has been skipping its runs for {duration}"
    return _build_alert(job, "skipping", headline, lines, now, key="", cause=reason)


def build_app_alert(
    app: str,
    kind: str,
    headline: str,
    lines: list[str],
    now: float,
    *,
    cause: str = "",
    key: str = "",
    about: str | None = None,
    is_reminder: bool = False,
    subject: str | None = None,
) -> Alert:
    """An alert on the monitoring itself. `about` is the kind that a recovery ends.

    `key` tells apart the subjects of one kind, such as two channels.
    """
    subject = subject or compute_digest(app, about or kind, key)
    title = collapse_whitespace(f"{headline} ({app})")
    return Alert(
        kind=kind,
        job=None,
        title=title,
        text="\n".join([*lines, *_list_names_missing_from(title, None, app)]),
        at=to_datetime(now),
        app=app,
        cause=cause,
        id=compute_digest(subject, kind, now),
        subject=subject,
        about=(about,) if about else (),
        is_reminder=is_reminder,
    )


def _build_alert(
    job: JobState,
    kind: str,
    headline: str,
    lines: list[str],
    now: float,
    *,
    key: str,
    cause: str = "",
    detail: str = "",
    about: tuple[str, ...] = (),
    is_reminder: bool = False,
) -> Alert:
    """`key` distinguishes the alert's id from the job's others with the same `kind` and `now`."""
    name = None if job.lifecycle == "source" else job.name
    function = job.options.function
    runbook_url = None if kind == "recovered" else job.options.runbook_url
    title = collapse_whitespace(f"{format_job_label(job.name, function)} {headline} ({job.app})")
    runbook = [f"Runbook: {runbook_url}"] if runbook_url else []
    return Alert(
        kind=kind,
        job=name,
        title=title,
        text="\n".join([*lines, *_list_names_missing_from(title, name, job.app), *runbook]),
        at=to_datetime(now),
        app=job.app,
        detail=detail,
        cause=cause,
        id=compute_digest(job.id, key, kind, now),
        subject=f"{job.id:x}",
        tags=job.options.tags,
        about=about,
        is_reminder=is_reminder,
        runbook_url=runbook_url,
        function=function,
    )


def _list_names_missing_from(title: str, job_name: str | None, app: str) -> list[str]:
    """Return a `Job:` or `App:` line for each name that a channel may not show in `title`."""
    names = {"Job": collapse_whitespace(job_name or ""), "App": collapse_whitespace(app)}
    visible_title = title[:_MAX_INTACT_TITLE_LENGTH]
    return [f"{label}: {name}" for label, name in names.items() if name not in visible_title]


def _describe_task(task: TaskInfo) -> str:
    attempt = f", attempt {task.attempt_number}" if task.attempt_number else ""
    limit = f" of {task.max_attempts}" if task.max_attempts else ""
    return f"Task: {collapse_whitespace(task.id)}{attempt}{limit}"


def _describe_job(job: JobState, now: float) -> list[str]:
    if job.lifecycle == "source":
        return []
    schedule = [f"Schedule: {describe_schedule(job.schedule)}"] if job.schedule else []
    if job.last_success_at == NEVER:
        return [*schedule, "Last good run: none yet"]
    started = format_job_time(job, job.last_success_started_at)
    age = format_duration(max(0, now - job.last_success_at), units=2)
    return [*schedule, f"Last good run: {started} ({age} ago)"]
