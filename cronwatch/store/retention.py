"""Deletes expired rows in small batches."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from typing import Any

from sqlalchemy import Column, Select, bindparam, exists, or_, select

from cronwatch.events import QUEUE_RENEWAL_INTERVAL
from cronwatch.schedules.zones import DAY
from cronwatch.store import claims, descendants, tables
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import (
    alerts,
    channels,
    deliveries,
    incidents,
    jobs,
    processes,
    queues,
    runs,
    schedulers,
)

_BATCH_SIZE = 1_000
_MIN_RUNS_PER_JOB = 10
_JOBS_PER_BATCH = 100
# By then a comparison has been recomputed, because it covers a new DST transition.
_COMPARISON_RETENTION = 400 * DAY
# For channels, processes, problems and tombstones: a weekly script's must outlast the retention.
_MIN_RETENTION = 30 * DAY

_OLDEST_RETAINED_START = (
    select(runs.c.started_at)
    .where(runs.c.job_id == bindparam("job"))
    .order_by(runs.c.started_at.desc())
    .offset(_MIN_RUNS_PER_JOB - 1)
    .limit(1)
)
_EXPIRED_RUNS = (
    select(runs.c.id)
    .where(runs.c.job_id == bindparam("job"), runs.c.started_at < bindparam("before"))
    .where(runs.c.status != "running")
    .limit(_BATCH_SIZE)
)

# Deletes one batch, and returns whether it was the last.
type CleanupStep = Callable[[Transaction], bool]


def plan_cleanup(transaction: Transaction, now: float, before: float) -> list[CleanupStep]:
    has_old_runs = exists().where(runs.c.job_id == jobs.c.id, runs.c.started_at < before)
    query = select(jobs.c.id).where(jobs.c.app_id == transaction.app_id, has_old_runs)
    groups = batched(transaction.execute(query).scalars().all(), _JOBS_PER_BATCH, strict=False)
    return [
        *(partial(_delete_runs, list(group), before) for group in groups),
        *_plan_other_tables(transaction.app_id, now, before),
    ]


def _delete_runs(job_ids: list[int], before: float, transaction: Transaction) -> bool:
    run_ids: list[str] = []
    while job_ids and len(run_ids) < _BATCH_SIZE:
        retained_from = (
            transaction.execute(_OLDEST_RETAINED_START, {"job": job_ids[-1]}).scalar() or 0
        )
        expired_ids = (
            transaction.execute(
                _EXPIRED_RUNS, {"job": job_ids[-1], "before": min(before, retained_from)}
            )
            .scalars()
            .all()
        )
        run_ids += expired_ids
        if len(expired_ids) < _BATCH_SIZE:
            job_ids.pop()
    transaction.execute_by_keys(runs.delete().where(InKeys(runs.c.id)), run_ids)
    return not job_ids


def _plan_other_tables(app_id: int, now: float, before: float) -> Iterator[CleanupStep]:
    extended_cutoff = min(before, now - _MIN_RETENTION)
    is_open = exists().where(incidents.c.id == alerts.c.incident, ~incidents.c.is_finalized)
    is_pending = exists().where(
        deliveries.c.alert_id == alerts.c.id, deliveries.c.state == "pending"
    )
    is_alive = exists().where(processes.c.id == schedulers.c.process)
    tombstones, comparisons, slot_gaps = tables.tombstones, tables.comparisons, tables.slot_gaps
    # Each plan is a key column, the conditions for expiry, and the columns that reference the key.
    plans: list[tuple[Column[Any], list[Any], list[Column[Any]]]] = [
        (channels.c.id, [channels.c.seen_at < extended_cutoff], [deliveries.c.channel_id]),
        (alerts.c.id, [alerts.c.at < before, ~is_open, ~is_pending], [deliveries.c.alert_id]),
        (incidents.c.id, [incidents.c.is_finalized, incidents.c.closed_at < before], []),
        (processes.c.id, [processes.c.is_expired, processes.c.last_seen_at < extended_cutoff], []),
        (
            schedulers.c.id,
            [or_(schedulers.c.stopped_at < before, (schedulers.c.started_at < before) & ~is_alive)],
            [tables.entries.c.scheduler],
        ),
        (queues.c.id, [queues.c.seen_at < min(before, now - 2 * QUEUE_RENEWAL_INTERVAL)], []),
        (tables.legacy_hosts.c.id, [tables.legacy_hosts.c.absent_since < extended_cutoff], []),
        (tables.run_keys.c.id, [tables.run_keys.c.seen_at < before], []),
        (tables.quarantine.c.id, [tables.quarantine.c.at < before], []),
        (tables.problems.c.id, [tables.problems.c.at < extended_cutoff], []),
        (
            tombstones.c.job_id,
            [tombstones.c.at < extended_cutoff, tombstones.c.next_slot < extended_cutoff],
            [],
        ),
    ]
    for column, conditions, referrers in plans:
        expired_keys = (
            select(column).where(column.table.c.app_id == app_id, *conditions).limit(_BATCH_SIZE)
        )
        yield partial(_delete_batch, expired_keys, [*referrers, column])
    yield partial(descendants.delete_expired_roots, before)
    yield partial(claims.assign_job_ids, now)
    expired_claims = claims.select_expired_ids(app_id, now).limit(_BATCH_SIZE)
    yield partial(_delete_batch, expired_claims, [tables.claims.c.id])
    belongs_to_app = slot_gaps.c.job_id.in_(select(jobs.c.id).where(jobs.c.app_id == app_id))
    yield partial(_delete_all, slot_gaps.delete().where(belongs_to_app, slot_gaps.c.last < before))
    is_stale = comparisons.c.at < now - _COMPARISON_RETENTION
    yield partial(_delete_all, comparisons.delete().where(comparisons.c.app_id == app_id, is_stale))


def _delete_batch(
    expired_keys: Select[Any], columns: list[Column[Any]], transaction: Transaction
) -> bool:
    keys = transaction.execute(expired_keys).scalars().all()
    for column in columns:
        transaction.execute_by_keys(column.table.delete().where(InKeys(column)), keys)
    return len(keys) < _BATCH_SIZE


def _delete_all(statement: Any, transaction: Transaction) -> bool:
    transaction.execute(statement)
    return True
