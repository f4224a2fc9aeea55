"""Schedulers, their entries, and cached schedule comparisons."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import ColumnElement, or_, select

from cronwatch.events import EntryRecord
from cronwatch.rules.state import LEASE_SECONDS, SchedulerState
from cronwatch.schedules.schedule import Times
from cronwatch.store.corrupt_rows import describe_job
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import CorruptValue, comparisons, entries, jobs, processes, schedulers

_SELECT = select(schedulers, processes.c.last_seen_at).outerjoin(
    processes, processes.c.id == schedulers.c.process
)


def load_schedulers(
    transaction: Transaction, now: float, extra_ids: Collection[str]
) -> dict[str, SchedulerState]:
    """Return, by id, the app's running schedulers and those in `extra_ids`."""
    running = _SELECT.where(
        schedulers.c.app_id == transaction.app_id, schedulers.c.stopped_at.is_(None)
    )
    rows = [
        *transaction.execute(running),
        *transaction.select_by_keys(_SELECT.where(InKeys(schedulers.c.id)), extra_ids),
    ]
    states = {}
    for row in rows:
        last_seen_at = row.stopped_at or row.last_seen_at or row.started_at
        has_lease = now <= max(last_seen_at + LEASE_SECONDS, transaction.lease_hold_until)
        states[row.id] = SchedulerState(
            id=row.id,
            integration=row.integration,
            source=row.source,
            process=row.process,
            started_at=row.started_at,
            last_seen_at=last_seen_at,
            live=has_lease and row.stopped_at is None,
            stopped=row.stopped_at is not None,
            number=row.number,
            complete=row.complete,
            suspended=row.suspended,
            can_lose_entries=row.can_lose_entries,
        )
    return states


def save_scheduler(transaction: Transaction, scheduler: SchedulerState) -> None:
    row = {
        "id": scheduler.id,
        "app_id": transaction.app_id,
        "integration": scheduler.integration,
        "process": scheduler.process,
        "source": scheduler.source,
        "started_at": scheduler.started_at,
        "stopped_at": scheduler.last_seen_at if scheduler.stopped else None,
        "number": scheduler.number,
        "complete": scheduler.complete,
        "suspended": scheduler.suspended,
        "can_lose_entries": scheduler.can_lose_entries,
    }
    transaction.execute(schedulers.delete().where(schedulers.c.id == scheduler.id))
    transaction.execute(schedulers.insert(), row)
    if scheduler.stopped:
        transaction.execute(entries.delete().where(entries.c.scheduler == scheduler.id))


def update_entries(
    transaction: Transaction,
    scheduler: str,
    changed: Mapping[int, EntryRecord],
    removed: Collection[int],
) -> None:
    delete = entries.delete().where(entries.c.scheduler == scheduler, InKeys(entries.c.job_id))
    transaction.execute_by_keys(delete, [*changed, *removed])
    transaction.execute_many(
        entries.insert(),
        [{"job_id": job, "scheduler": scheduler, "entry": entry} for job, entry in changed.items()],
    )


def load_entries(
    transaction: Transaction, job_ids: Collection[int]
) -> dict[int, dict[str, EntryRecord | None]]:
    """Return each job's entries by scheduler id, with None for a corrupt one."""
    entries_by_job: dict[int, dict[str, EntryRecord | None]] = defaultdict(dict)
    for row in transaction.select_by_keys(select(entries).where(InKeys(entries.c.job_id)), job_ids):
        if is_corrupt := isinstance(row.entry, CorruptValue):
            item = f"a scheduler's entry for {describe_job(transaction, row.job_id)}"
            transaction.corrupt_values[item] = row.entry
        entries_by_job[row.job_id][row.scheduler] = None if is_corrupt else row.entry
    return entries_by_job


def list_job_ids(transaction: Transaction, scheduler: str) -> list[int]:
    """Return the jobs that `scheduler` owns or has an entry for."""
    entry_job_ids = select(entries.c.job_id).where(entries.c.scheduler == scheduler)
    query = select(jobs.c.id).where(
        jobs.c.app_id == transaction.app_id,
        or_(jobs.c.owner_scheduler_id == scheduler, jobs.c.id.in_(entry_job_ids)),
    )
    return list(transaction.execute(query).scalars())


def list_absent_job_ids(transaction: Transaction, scheduler: SchedulerState) -> list[int]:
    """Return the scheduled jobs of the same source that `scheduler` has no entry for."""
    entry_job_ids = select(entries.c.job_id).where(entries.c.scheduler == scheduler.id)
    query = select(jobs.c.id).where(
        jobs.c.app_id == transaction.app_id,
        jobs.c.integration == scheduler.integration,
        jobs.c.source == scheduler.source,
        jobs.c.owner_scheduler_id.is_not(None),
        jobs.c.id.not_in(entry_job_ids),
    )
    return list(transaction.execute(query).scalars())


def load_comparisons(
    transaction: Transaction, fingerprints: Collection[str]
) -> dict[str, Times | None]:
    """Omit a corrupt comparison, so that it is computed again."""
    query = select(comparisons).where(*_build_fingerprint_conditions(transaction))
    matches = {}
    for row in transaction.select_by_keys(query, fingerprints):
        if isinstance(row.times, CorruptValue):
            transaction.corrupt_values[f"schedule comparison {row.fingerprint}"] = row.times
        else:
            matches[row.fingerprint] = row.times
    return matches


def save_comparisons(
    transaction: Transaction, matches: Mapping[str, Times | None], at: float
) -> None:
    load_comparisons(transaction, matches)  # to quarantine a corrupt one that is replaced
    transaction.execute_by_keys(
        comparisons.delete().where(*_build_fingerprint_conditions(transaction)), matches
    )
    transaction.execute_many(
        comparisons.insert().values(app_id=transaction.app_id),
        [{"fingerprint": key, "times": times, "at": at} for key, times in matches.items()],
    )


def _build_fingerprint_conditions(transaction: Transaction) -> list[ColumnElement[bool]]:
    return [comparisons.c.app_id == transaction.app_id, InKeys(comparisons.c.fingerprint)]
