"""Runs, and the index of those that are open."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import bindparam, select

from cronwatch.rules.state import RunDetail, RunState
from cronwatch.schedules.schedule import MAX_EARLY_START
from cronwatch.store.corrupt_rows import describe_job
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import CorruptValue, open_runs, runs

_PAGE_SIZE = 500
_MAX_SCANNED_RUNS = 20_000
_DETAIL_LOST = "[the stored details of this run are corrupt]\n"

# In the order of `RunState`'s fields.
_SELECT = select(
    runs.c.id,
    runs.c.job_id,
    runs.c.status,
    runs.c.started_at,
    runs.c.due_at,
    runs.c.sent_at,
    runs.c.manual,
    runs.c.host,
    runs.c.process,
    runs.c.finished_at,
    runs.c.is_repeat,
    runs.c.detail,
)
_LOAD = _SELECT.where(InKeys(runs.c.id))
_INSERT, _UPDATE = runs.insert(), runs.update().where(runs.c.id == bindparam("key"))
_OPEN, _CLOSE = open_runs.insert(), open_runs.delete().where(InKeys(open_runs.c.id))
_STARTS = (
    select(runs.c.started_at, runs.c.due_at)
    .where(runs.c.job_id == bindparam("job"), runs.c.started_at > bindparam("after"))
    .where(runs.c.status != "returned", ~runs.c.manual, ~runs.c.is_repeat)
    .order_by(runs.c.started_at)
    .limit(_PAGE_SIZE)
)


def load_runs(transaction: Transaction, ids: Collection[str]) -> dict[str, RunState]:
    return {row[0]: _read_run(transaction, row) for row in transaction.select_by_keys(_LOAD, ids)}


def _read_run(transaction: Transaction, row: Any) -> RunState:
    run = RunState(*row)
    if isinstance(detail := row[-1], CorruptValue):
        item = f"the details of run {run.id} of {describe_job(transaction, run.job_id)}"
        transaction.corrupt_values[item] = detail
        run.detail = RunDetail(parts={0: _DETAIL_LOST})
    return run


def list_latest(
    transaction: Transaction, job_id: int, limit: int, offset: int = 0
) -> list[RunState]:
    newest_first = (runs.c.started_at.desc(), runs.c.id.desc())
    query = (
        _SELECT.where(runs.c.job_id == job_id).order_by(*newest_first).limit(limit).offset(offset)
    )
    return [_read_run(transaction, row) for row in transaction.execute(query).all()]


def iter_slot_runs(transaction: Transaction, job_id: int) -> Iterator[RunState]:
    """Yield the runs that have a slot, newest first, fetching pages on demand."""
    for offset in itertools.count(0, _PAGE_SIZE):
        page = list_latest(transaction, job_id, _PAGE_SIZE, offset)
        yield from (run for run in page if run.due_at is not None)
        if len(page) < _PAGE_SIZE or offset >= _MAX_SCANNED_RUNS:
            return


def iter_starts(
    transaction: Transaction, job_id: int, after: float
) -> Iterator[tuple[float, float | None]]:
    """Yield (start, slot) of the runs that can satisfy a slot, oldest first, page by page."""
    while True:
        page = transaction.execute(_STARTS, {"job": job_id, "after": after}).all()
        yield from ((started, due) for started, due in page)
        if len(page) < _PAGE_SIZE:
            return
        after = page[-1].started_at


def list_slot_successes(transaction: Transaction, job_id: int, due: float) -> list[Any]:
    """Return `sent_at` and `finished_at` of each successful run of the slot `due`."""
    query = select(runs.c.sent_at, runs.c.finished_at).where(
        runs.c.job_id == job_id,
        runs.c.started_at >= due - MAX_EARLY_START,
        runs.c.status == "ok",
        runs.c.due_at == due,
    )
    return list(transaction.execute(query))


def list_open_ids(transaction: Transaction, process: str) -> list[str]:
    query = select(open_runs.c.id).where(open_runs.c.process == process)
    return list(transaction.execute(query).scalars())


def save_runs(
    transaction: Transaction, new: Collection[RunState], existing: Collection[RunState]
) -> None:
    transaction.execute_many(_INSERT, [_build_row(run, "id") for run in new])
    open_rows = [
        {"id": run.id, "job_id": run.job_id, "process": run.process}
        for run in new
        if run.status == "running"
    ]
    transaction.execute_many(_OPEN, open_rows)
    transaction.execute_many(_UPDATE, [_build_row(run, "key") for run in existing])
    transaction.execute_by_keys(_CLOSE, [run.id for run in existing if run.status != "running"])


def _build_row(run: RunState, id_parameter: str) -> dict[str, Any]:
    return {
        id_parameter: run.id,
        "job_id": run.job_id,
        "status": run.status,
        "started_at": run.started_at,
        "due_at": run.due_at,
        "sent_at": run.sent_at,
        "manual": run.manual,
        "host": run.host,
        "process": run.process,
        "finished_at": run.finished_at,
        "is_repeat": run.is_repeat,
        "detail": run.detail,
    }
