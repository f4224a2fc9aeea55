"""The idle checker's poll. It runs often, so it is a single cached statement."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Executable, exists, false, func, or_, select

from cronwatch.store import tables
from cronwatch.store.database import Transaction
from cronwatch.store.tables import compute_key, deliveries, jobs, processes, roots


class PendingWork(NamedTuple):
    earliest_deadline: float | None
    earliest_root_deadline: float | None
    oldest_lease: float | None
    # An alert is pending, or a channel is failing and may become `channel_down`.
    has_pending_alerts: bool


def get_pending_work(
    transaction: Transaction, channels: Iterable[str], excluded_job_ids: Collection[int]
) -> PendingWork:
    query = _build_query(transaction.app, frozenset(excluded_job_ids), *channels)
    return PendingWork(*transaction.execute(query).one())


@lru_cache
def _build_query(app: str, excluded_job_ids: frozenset[int], *channels: str) -> Executable:
    deadline = select(func.min(jobs.c.deadline)).where(jobs.c.app_id == compute_key(app))
    if excluded_job_ids:
        deadline = deadline.where(jobs.c.id.not_in(sorted(excluded_job_ids)))
    root_deadline = select(func.min(roots.c.deadline)).where(roots.c.app_id == compute_key(app))
    lease = select(func.min(processes.c.last_seen_at)).where(
        processes.c.app_id == compute_key(app), ~processes.c.is_expired
    )
    has_pending_delivery = (
        exists().where(
            deliveries.c.channel_id == compute_key(app, name), deliveries.c.state == "pending"
        )
        | exists().where(
            tables.channels.c.id == compute_key(app, name),
            tables.channels.c.failing_since.is_not(None),
        )
        for name in channels
    )
    return select(
        deadline.scalar_subquery(),
        root_deadline.scalar_subquery(),
        lease.scalar_subquery(),
        or_(false(), *has_pending_delivery),
    )
