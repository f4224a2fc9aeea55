"""Processes and their leases."""

from collections.abc import Collection

from sqlalchemy import select

from cronwatch.events import ProcessInfo
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import processes

_SELECT = select(*processes.c["id", "is_expired", "tracks_descendants"]).where(
    InKeys(processes.c.id)
)
_UPDATE = processes.update().where(InKeys(processes.c.id))


def renew_leases(
    transaction: Transaction, live_processes: Collection[ProcessInfo], now: float
) -> list[str]:
    """Create or renew the leases of `live_processes`. Return the ids whose lease had expired."""
    rows = transaction.select_by_keys(_SELECT, [info.process for info in live_processes])
    was_expired = {row.id: row.is_expired for row in rows}
    tracking_ids = {info.process for info in live_processes if info.tracks_descendants}
    # Release 0.1.0 may have created the lease of another process on its host.
    unmarked_ids = tracking_ids.intersection(row.id for row in rows if not row.tracks_descendants)
    transaction.execute_by_keys(_UPDATE, unmarked_ids, tracks_descendants=True)
    lease = {"last_seen_at": now, "is_expired": False}
    transaction.execute_by_keys(_UPDATE, was_expired, **lease)
    transaction.execute_many(
        processes.insert(),
        [
            {"id": info.process, "app_id": transaction.app_id, "host": info.host, **lease}
            | {"tracks_descendants": info.tracks_descendants or None}
            for info in live_processes
            if info.process not in was_expired
        ],
    )
    return [process_id for process_id, is_expired in was_expired.items() if is_expired]


def expire_leases(transaction: Transaction, seen_before: float) -> dict[str, float]:
    """Expire the leases last renewed before `seen_before`. Return their renewal times by id."""
    query = select(processes.c.id, processes.c.last_seen_at).where(
        processes.c.app_id == transaction.app_id,
        ~processes.c.is_expired,
        processes.c.last_seen_at < seen_before,
    )
    expired = {row.id: row.last_seen_at for row in transaction.execute(query)}
    transaction.execute_by_keys(_UPDATE, expired, is_expired=True)
    return expired


def delete_process(transaction: Transaction, process: str) -> None:
    transaction.execute(processes.delete().where(processes.c.id == process))
