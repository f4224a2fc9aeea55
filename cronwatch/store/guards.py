"""Job locks. These statements do not require the app's row lock."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, exists, or_, select

from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.store import dialects
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import compute_key, locks, processes

_OWNER_IS_ALIVE = exists().where(
    processes.c.id == locks.c.process, processes.c.last_seen_at >= bindparam("lease_cutoff")
)
_IS_EXPIRED = (locks.c.at < bindparam("lease_cutoff")) & ~_OWNER_IS_ALIVE
_ACQUIRE = locks.update().where(
    locks.c.job_id == bindparam("job"),
    or_(
        locks.c.run.is_(None),
        locks.c.process.in_(bindparam("dead", expanding=True)),
        _IS_EXPIRED & locks.c.process.not_in(bindparam("alive", expanding=True)),
    ),
)
_RELEASE = locks.update().where(InKeys(locks.c.run)).values(run=None)


class Lock(NamedTuple):
    run: str
    process: str
    at: float


def acquire_lock(
    transaction: Transaction,
    job: str,
    run: str,
    process: str,
    now: float,
    is_alive: Mapping[str, bool],
) -> bool:
    """`is_alive`, derived from this host's file locks, takes precedence over leases."""
    dead, alive = (
        [process_id for process_id, value in is_alive.items() if value is expected]
        for expected in (False, True)
    )
    job_id, owner = compute_key(transaction.app, job), {"run": run, "process": process, "at": now}
    if transaction.execute(
        _ACQUIRE,
        {"job": job_id, "lease_cutoff": now - LEASE_SECONDS, "dead": dead, "alive": alive, **owner},
    ).rowcount:
        return True
    return dialects.insert_if_absent(transaction.connection, locks, {"job_id": job_id, **owner})


def get_lock(transaction: Transaction, job_id: int) -> Lock | None:
    query = select(locks.c.run, locks.c.process, locks.c.at).where(
        locks.c.job_id == job_id, locks.c.run.is_not(None)
    )
    row = transaction.execute(query).first()
    return None if row is None else Lock(*row)


def release_locks(transaction: Transaction, run_ids: list[str]) -> None:
    transaction.execute_by_keys(_RELEASE, run_ids)


def release_process_locks(transaction: Transaction, process: str) -> None:
    transaction.execute(locks.update().where(locks.c.process == process).values(run=None))
