"""Jobs and their slot gaps. A job's row has its JSON state and the columns that queries use."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, func, select

from cronwatch.events import StoredJob
from cronwatch.routing import AffectedJob
from cronwatch.rules import status
from cronwatch.rules.conditions.corrupt import CorruptJob
from cronwatch.rules.kinds import JOB_STATUSES
from cronwatch.rules.state import JobExtension, JobState, SlotGap
from cronwatch.store.corrupt_rows import load_corrupt_job
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.descendants import delete_job_roots
from cronwatch.store.tables import (
    SORT_NAME_LENGTH,
    CorruptValue,
    compute_key,
    incidents,
    jobs,
    locks,
    open_runs,
    run_keys,
    runs,
    slot_gaps,
)

_MATCHES_APP = jobs.c.app_id == bindparam("app")
SELECT_STATES = select(jobs.c.id, jobs.c.state, jobs.c.extension)
_LOAD = SELECT_STATES.where(InKeys(jobs.c.id))
_INSERT, _UPDATE = jobs.insert(), jobs.update().where(jobs.c.id == bindparam("key"))
_DUE = (
    select(jobs.c.id)
    .where(_MATCHES_APP, jobs.c.deadline <= bindparam("now"))
    .order_by(jobs.c.deadline)
)
_DELETE_SLOT_GAP = slot_gaps.delete().where(
    slot_gaps.c.job_id == bindparam("job"), slot_gaps.c.first == bindparam("slot")
)


def compute_job_id(app: str, name: str) -> int:
    return compute_key(app, name)


def load_jobs(transaction: Transaction, ids: Collection[int]) -> dict[int, JobState | CorruptJob]:
    return read_states(transaction, transaction.select_by_keys(_LOAD, ids))


def read_states(transaction: Transaction, rows: Iterable[Any]) -> dict[int, JobState | CorruptJob]:
    """Return the jobs in `rows` of `SELECT_STATES` by id, in the same order."""
    states: dict[int, JobState | CorruptJob] = {}
    for job_id, state, extension in rows:
        if isinstance(state, JobState):
            if state.id == job_id:
                states[job_id] = state
                if extension is not None:
                    _apply_extension(transaction, state, extension)
                continue
            reason = f"it has id {state.id}, and its row has id {job_id}"
            state = CorruptValue(msgspec.json.encode(state).decode(), reason)
        if record := load_corrupt_job(transaction, job_id, state):
            states[job_id] = record
    return states


def _apply_extension(
    transaction: Transaction, job: JobState, extension: JobExtension | CorruptValue
) -> None:
    if isinstance(extension, CorruptValue):
        transaction.corrupt_values[f"the extended state of job {job.name!r}"] = extension
        return
    if extension.options is not None:
        job.options = replace(job.options, **extension.options.get_extended_values())
    job.extension, extension.options = extension, None


def list_task_jobs(transaction: Transaction) -> list[tuple[str, str]]:
    """Return (task name, job name) for each job that a queue's scheduler has an entry for."""
    query = select(jobs.c.task, jobs.c.name).where(
        _MATCHES_APP, jobs.c.task.is_not(None), jobs.c.owner_scheduler_id.is_not(None)
    )
    return [(task, name) for task, name in transaction.execute(query, {"app": transaction.app_id})]


def list_stored_jobs(transaction: Transaction) -> list[StoredJob]:
    """Return the app's jobs, most recently declared first."""
    query = SELECT_STATES.where(_MATCHES_APP, jobs.c.rank.is_not(None))
    states = read_states(transaction, transaction.execute(query, {"app": transaction.app_id}).all())
    readable = [job for job in states.values() if isinstance(job, JobState)]
    return [
        StoredJob(
            job.name,
            job.integration,
            job.owner_scheduler_id if job.absent_since is None else None,
            job.lifecycle == "gone",
            job.task,
            job.options.description or "",
            job.extension.entry_identity if job.extension else None,
            job.extension.option_keys if job.extension else (),
        )
        for job in sorted(readable, key=lambda job: (-job.declared_at, job.name))
    ]


def count_scheduled(transaction: Transaction, source: JobState) -> int:
    query = select(func.count()).where(*_build_scheduled_conditions(source))
    return transaction.execute(query, {"app": transaction.app_id}).scalar_one()


def list_scheduled(transaction: Transaction, source_id: int) -> list[AffectedJob]:
    """Return the active jobs that the schedulers of a source own, without decoding their state."""
    select_source = select(jobs.c.integration, jobs.c.source).where(jobs.c.id == source_id)
    if (source := transaction.execute(select_source).first()) is None:
        return []
    query = select(jobs.c.name, jobs.c.tags).where(*_build_scheduled_conditions(source))
    rows = transaction.execute(query, {"app": transaction.app_id})
    return [AffectedJob(name, tags.split("\n")) for name, tags in rows]


def _build_scheduled_conditions(source: Any) -> list[ColumnElement[bool]]:
    return [
        _MATCHES_APP,
        jobs.c.integration == source.integration,
        jobs.c.source == source.source,
        jobs.c.owner_scheduler_id.is_not(None),
        jobs.c.lifecycle == "active",
    ]


def list_job_ids(transaction: Transaction) -> list[int]:
    query = select(jobs.c.id).where(jobs.c.app_id == transaction.app_id)
    return list(transaction.execute(query).scalars())


def list_due_ids(transaction: Transaction, now: float) -> list[int]:
    return list(transaction.execute(_DUE, {"app": transaction.app_id, "now": now}).scalars())


def save_jobs(
    transaction: Transaction, new: Iterable[JobState], existing: Iterable[JobState]
) -> None:
    app = {"app_id": transaction.app_id}
    transaction.execute_many(
        _INSERT,
        [
            _build_row(job, "id")
            | app
            | {"name": job.name, "sort_name": job.name.lower()[:SORT_NAME_LENGTH]}
            for job in new
        ],
    )
    transaction.execute_many(_UPDATE, [_build_row(job, "key") for job in existing])


def _build_row(job: JobState, id_parameter: str) -> dict[str, Any]:
    unfinalized = [incident for incident in job.incidents if not incident.is_finalized]
    extension = job.extension
    if job.options.get_extended_values():
        extension = replace(extension or JobExtension(), options=job.options)
    return {
        id_parameter: job.id,
        "state": replace(job, incidents=unfinalized, extension=None),
        "extension": extension,
        "deadline": status.get_deadline(job),
        "lifecycle": job.lifecycle,
        "rank": None if job.lifecycle == "source" else JOB_STATUSES[status.get_status(job)].rank,
        "tags": "\n".join(("", *job.options.tags, "")),
        "integration": job.integration,
        "source": job.source,
        "owner_scheduler_id": job.owner_scheduler_id,
        "task": job.task,
    }


def save_slot_gaps(transaction: Transaction, changed: Iterable[SlotGap]) -> None:
    """Insert each gap, replacing the job's gap that has the same first slot."""
    latest = {(gap.job_id, gap.first): gap for gap in changed}
    transaction.execute_many(
        _DELETE_SLOT_GAP, [{"job": job_id, "slot": first} for job_id, first in latest]
    )
    rows = [
        {
            "job_id": gap.job_id,
            "first": gap.first,
            "last": gap.last,
            "count": gap.count,
            "excused": gap.excused,
            "sent_at": gap.sent_at,
        }
        for gap in latest.values()
    ]
    transaction.execute_many(slot_gaps.insert(), rows)


def delete_job(transaction: Transaction, job_id: int) -> None:
    delete_job_roots(transaction, job_id)
    for table in (runs, run_keys, open_runs, slot_gaps, incidents, locks):
        transaction.execute(table.delete().where(table.c.job_id == job_id))
    transaction.execute(jobs.delete().where(jobs.c.id == job_id))
