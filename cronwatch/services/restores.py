"""Repairs an app whose store has gone back in time, as after a restore from backup."""

from itertools import batched
from typing import NamedTuple

from cronwatch.rules import messages
from cronwatch.rules.context import PendingAlert
from cronwatch.rules.state import JobState
from cronwatch.schedules.formatting import format_datetime
from cronwatch.schedules.schedule import Interval
from cronwatch.services.holds import start_outage_hold
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.silences import Silence
from cronwatch.store import apps, jobs

_JOBS_PER_BATCH = 1_000
_UNKNOWN_OUTCOME = "its outcome was lost when the store was restored"


class WriteRecord(NamedTuple):
    """A host's memory of a write to the store. Its data may be lost up to `covers_until`."""

    fingerprint: str
    generation: int
    write_count: int
    covers_until: float


def repair_if_restored(unit: UnitOfWork, record: WriteRecord) -> None:
    """The first host that notices raises the notice; later ones only extend the repair."""
    transaction = unit.transaction
    if record.fingerprint != transaction.store_fingerprint:
        return
    until = min(record.covers_until, unit.now) + 0.001
    if (transaction.generation, transaction.write_count) < (record.generation, record.write_count):
        _raise_notice(unit, until)
        apps.set_restore(transaction, record.generation + 1, until)
    elif transaction.generation > record.generation and until > transaction.restored_until:
        apps.set_restore(transaction, transaction.generation, until)
    else:
        return
    start_outage_hold(unit)
    # The runs of these slots may have been stored and lost, so none of them counts as missed.
    unit.set_silences((*unit.context.silences, Silence(0, until)))
    for job_ids in batched(jobs.list_job_ids(transaction), _JOBS_PER_BATCH, strict=False):
        for job in unit.load_jobs(job_ids):
            _repair_job(unit, job, until)
        unit.save()


def _repair_job(unit: UnitOfWork, job: JobState, until: float) -> None:
    run_ids = [run_id for run_id, started_at in job.open_runs.items() if started_at < until]
    unit.load_runs(run_ids)
    for run_id in run_ids:
        del job.open_runs[run_id]
        if run := unit.runs.get(run_id):  # an ending that is still to come corrects this
            run.status, run.finished_at = "lost", until
            run.ensure_detail().error = _UNKNOWN_OUTCOME
    is_interval = job.schedule is not None and isinstance(job.schedule.times, Interval)
    if is_interval and job.pending_slot is not None and job.pending_slot < until:
        job.anchor = until - 0.01  # the run that set its phase may be the last one lost
    _advance_reminders(job, until, unit.now)


def _advance_reminders(job: JobState, until: float, now: float) -> None:
    """Remind of an older incident if the next slot leaves it open.

    Its recovery may have been sent and then lost, so that it would hide a new failure.
    """
    if (slot := job.get_next_slot(now)) is None:
        return
    for incident in job.incidents:
        if incident.opened_at < until and incident.next_alert_at and not incident.suppressed_alert:
            incident.next_alert_at = min(incident.next_alert_at, slot + job.options.grace)


def _raise_notice(unit: UnitOfWork, until: float) -> None:
    cause = "it lacks writes that this host had made, as after a restore from backup"
    lines = [
        f"Why: {cause}",
        f"Runs, silences and incidents may be missing up to {format_datetime('UTC', until)}.",
        "Slots before then are excused, and monitoring continues.",
    ]
    alert = messages.build_app_alert(
        unit.transaction.app,
        "store_restored",
        "The store went back in time",
        lines,
        unit.now,
        cause=cause,
    )
    unit.alerts.append(PendingAlert(alert, must_deliver=True))
