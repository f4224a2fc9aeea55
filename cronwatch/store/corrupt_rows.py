"""Names the JSON values that cannot be decoded, and reads what other columns hold of them.

Each function adds its value to `Transaction.corrupt_values`, which a unit of work quarantines.
"""

from sqlalchemy import select

from cronwatch.model import Alert, to_datetime
from cronwatch.rules.conditions.corrupt import CorruptJob
from cronwatch.rules.kinds import get_alert_kind
from cronwatch.rules.state import IncidentState
from cronwatch.store.database import Transaction
from cronwatch.store.tables import CorruptValue, alerts, apps, incidents, jobs, open_runs, runs
from cronwatch.text import collapse_whitespace, compute_digest


def describe_job(transaction: Transaction, job_id: int) -> str:
    name = transaction.execute(select(jobs.c.name).where(jobs.c.id == job_id)).scalar()
    return f"job {name!r}"


def load_corrupt_job(
    transaction: Transaction, job_id: int, value: CorruptValue
) -> CorruptJob | None:
    """Return None if the job was deleted in the meantime."""
    query = select(jobs, apps.c.name.label("app")).join(apps, apps.c.id == jobs.c.app_id)
    job = transaction.execute(query.where(jobs.c.id == job_id)).first()
    if job is None:
        return None
    transaction.corrupt_values[f"the state of job {job.name!r}"] = value
    unfinalized = select(incidents).where(incidents.c.job_id == job_id, ~incidents.c.is_finalized)
    starts = select(runs.c.id, runs.c.started_at).join(open_runs, open_runs.c.id == runs.c.id)
    starts = starts.where(open_runs.c.job_id == job_id, ~runs.c.manual)
    return CorruptJob(
        job_id,
        job.app,
        job.name,
        tuple(filter(None, job.tags.split("\n"))),
        job.lifecycle,
        job.integration,
        job.source,
        job.deadline is not None or job.owner_scheduler_id is not None,
        [
            IncidentState(
                row.id, row.kind, row.at, row.opened_at, "", row.cause, closed_at=row.closed_at
            )
            for row in transaction.execute(unfinalized.order_by(incidents.c.opened_at))
        ],
        {row.id: row.started_at for row in transaction.execute(starts)},
    )


def rebuild_alert(transaction: Transaction, alert_id: int, value: CorruptValue) -> Alert:
    """Return an incident's first alert without its details, or a notice for any other alert."""
    query = (
        select(alerts.c.at, alerts.c.incident, jobs.c.name, jobs.c.lifecycle)
        .add_columns(incidents.c.kind, incidents.c.cause, incidents.c.job_id)
        .select_from(alerts)
        .outerjoin(incidents, incidents.c.id.in_([alerts.c.incident, alerts.c.follows]))
        .outerjoin(jobs, jobs.c.id == incidents.c.job_id)
    )
    row, app = transaction.execute(query.where(alerts.c.id == alert_id)).one(), transaction.app
    item = f"alert {alert_id}" + (f" of job {row.name!r}" if row.name else "")
    transaction.corrupt_values[item] = value
    kind, headline, subject = "quarantined", f"The text of {item} was lost", ""
    if row.incident and row.name:
        kind, subject = row.kind, f"{row.job_id:x}"
        headline = f"{row.name} {get_alert_kind(kind).verb}"
    cause = row.cause if subject else "its stored text is corrupt"
    return Alert(
        kind=kind,
        job=None if row.lifecycle == "source" else row.name,
        title=collapse_whitespace(f"{headline} ({app})"),
        text=f"Why: {cause}\nApp: {collapse_whitespace(app)}",
        at=to_datetime(row.at),
        app=app,
        cause=cause,
        id=compute_digest(app, alert_id, row.at),
        subject=subject,
    )
