"""Which queues have a tracking worker, and when each host last had a process of release 0.1.0.

Such a process reports no descendants. It also discards their events if it ships another process's
journal on its host. It deletes its lease when it exits, so its presence is sampled and stored.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, select

from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import compute_key, legacy_hosts, processes, queues

_LOAD_QUEUES = select(queues.c.id).where(InKeys(queues.c.id))
_UPDATE_QUEUES = queues.update().where(InKeys(queues.c.id))
_LIVE_LEGACY_HOSTS = select(processes.c.host).where(
    processes.c.app_id == bindparam("app"),
    ~processes.c.is_expired,
    processes.c.tracks_descendants.is_(None),
)
_LOAD_HOSTS = select(legacy_hosts.c.id, legacy_hosts.c.absent_since).where(
    legacy_hosts.c.app_id == bindparam("app")
)
_UPDATE_HOSTS = legacy_hosts.update().where(InKeys(legacy_hosts.c.id))


class LegacyPresence(NamedTuple):
    """`absent_since` is by host id, and None while the host has a process of release 0.1.0."""

    app: str
    absent_since: dict[int, float | None]

    def was_present(self, since: float, host: str | None = None) -> bool:
        return any(
            (until is None or until > since)
            and (host is None or host_id == compute_key(self.app, host))
            for host_id, until in self.absent_since.items()
        )


def filter_consumed(transaction: Transaction, names: Collection[str]) -> set[str]:
    names_by_id = {compute_key(transaction.app, name): name for name in names}
    return {names_by_id[row.id] for row in transaction.select_by_keys(_LOAD_QUEUES, names_by_id)}


def record_consumed(transaction: Transaction, names: Collection[str], now: float) -> None:
    ids = {compute_key(transaction.app, name) for name in names}
    stored_ids = {row.id for row in transaction.select_by_keys(_LOAD_QUEUES, ids)}
    transaction.execute_by_keys(_UPDATE_QUEUES, stored_ids, seen_at=now)
    rows = [{"id": each, "app_id": transaction.app_id, "seen_at": now} for each in ids - stored_ids]
    transaction.execute_many(queues.insert(), rows)


def sample_legacy_hosts(transaction: Transaction, now: float) -> LegacyPresence:
    values = {"app": transaction.app_id}
    hosts = transaction.execute(_LIVE_LEGACY_HOSTS, values).scalars()
    live_ids = {compute_key(transaction.app, host) for host in hosts}
    stored = {row.id: row.absent_since for row in transaction.execute(_LOAD_HOSTS, values)}
    present_ids = {host_id for host_id, since in stored.items() if since is None}
    departed_ids, new_ids = present_ids - live_ids, live_ids - stored.keys()
    transaction.execute_by_keys(_UPDATE_HOSTS, departed_ids, absent_since=now)
    transaction.execute_by_keys(_UPDATE_HOSTS, live_ids - new_ids - present_ids, absent_since=None)
    rows = [{"id": host_id, "app_id": transaction.app_id} for host_id in new_ids]
    transaction.execute_many(legacy_hosts.insert(), rows)
    stored |= dict.fromkeys(departed_ids, now) | dict.fromkeys(live_ids)
    return LegacyPresence(transaction.app, stored)
