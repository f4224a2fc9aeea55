"""The state of each key that a job's runs have set with `run.set_key`."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import bindparam, select

from cronwatch.rules.state import KeyState
from cronwatch.store.corrupt_rows import describe_job
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import CorruptValue, compute_key, run_keys

_SELECT = select(run_keys.c.job_id, run_keys.c.state)
_LOAD = _SELECT.where(InKeys(run_keys.c.id))
_FAILING = _SELECT.where(run_keys.c.job_id == bindparam("job"), run_keys.c.is_failing == True)  # noqa: E712
_DELETE = run_keys.delete().where(InKeys(run_keys.c.id))

# By job id and key.
type KeyStates = dict[tuple[int, str], KeyState]


def load_keys(transaction: Transaction, keys: Collection[tuple[int, str]]) -> KeyStates:
    row_ids = [_compute_row_id(*key) for key in keys]
    return _read_states(transaction, transaction.select_by_keys(_LOAD, row_ids))


def load_failing_keys(transaction: Transaction, job_id: int) -> KeyStates:
    return _read_states(transaction, transaction.execute(_FAILING, {"job": job_id}).all())


def list_failing_job_ids(transaction: Transaction) -> list[int]:
    query = select(run_keys.c.job_id).where(
        run_keys.c.app_id == transaction.app_id, run_keys.c.is_failing
    )
    return list(transaction.execute(query.distinct()).scalars())


def save_keys(transaction: Transaction, states: KeyStates) -> None:
    rows = [
        {
            "id": _compute_row_id(job_id, key),
            "app_id": transaction.app_id,
            "job_id": job_id,
            "seen_at": state.seen_at,
            "is_failing": state.is_failing,
            "state": state,
        }
        for (job_id, key), state in states.items()
    ]
    transaction.execute_by_keys(_DELETE, [row["id"] for row in rows])
    transaction.execute_many(run_keys.insert(), rows)


def _compute_row_id(job_id: int, key: str) -> int:
    return compute_key(str(job_id), key)


def _read_states(transaction: Transaction, rows: Iterable[Any]) -> KeyStates:
    states = {}
    for job_id, state in rows:
        if isinstance(state, CorruptValue):
            transaction.corrupt_values[f"a key of {describe_job(transaction, job_id)}"] = state
        else:
            states[job_id, state.name] = state
    return states
