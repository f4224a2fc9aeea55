"""Slot claims and cancellations. Claiming does not require the app's row lock.

A replica can ask for a slot until the next one is due, however long that takes, and a queue can
deliver or retry it later still. So a claim expires only once a later slot of its job was claimed,
and that slot is `_RETRY_SECONDS` old.
"""

from sqlalchemy import Select, Text, exists, func, select, type_coerce

from cronwatch.rules.state import JobState
from cronwatch.schedules.zones import DAY
from cronwatch.store import dialects
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import claims, compute_key, jobs, tombstones

_CANCELLED = "cancelled"
_RETRY_SECONDS = 3 * DAY
_MAX_HASHES_PER_BATCH, _MAX_SLOTS_PER_BATCH = 20_000, 500


def _compute_claim_id(transaction: Transaction, job: str, slot: float) -> int:
    return compute_key(transaction.app, job, f"{slot:.3f}")


def claim_slot(transaction: Transaction, job: str, slot: float, owner: str) -> bool:
    claim_id, job_id = _compute_claim_id(transaction, job, slot), compute_key(transaction.app, job)
    row = {"id": claim_id, "app_id": transaction.app_id, "slot": slot, "owner": owner}
    if dialects.insert_if_absent(transaction.connection, claims, row | {"job_id": job_id}):
        return True
    return bool(
        transaction.execute(select(claims.c.owner).where(claims.c.id == claim_id)).scalar() == owner
    )


def set_slot_cancelled(transaction: Transaction, job: str, slot: float, *, cancelled: bool) -> None:
    if cancelled:
        claim_slot(transaction, job, slot, _CANCELLED)
    else:
        has_id = claims.c.id == _compute_claim_id(transaction, job, slot)
        transaction.execute(claims.delete().where(has_id, claims.c.owner == _CANCELLED))


def delete_cancellations(transaction: Transaction, job: JobState) -> None:
    """They are matched by hash, since those of release 0.1.0 have no `job_id`."""
    query = select(claims.c.id, claims.c.slot).where(
        claims.c.app_id == transaction.app_id, claims.c.owner == _CANCELLED
    )
    claim_ids = [
        claim_id
        for claim_id, slot in transaction.execute(query)
        if claim_id == _compute_claim_id(transaction, job.name, slot)
    ]
    transaction.execute_by_keys(claims.delete().where(InKeys(claims.c.id)), claim_ids)


def select_expired_ids(app_id: int, now: float) -> Select[int]:
    is_old = (claims.c.app_id == app_id) & (claims.c.slot < now - _RETRY_SECONDS)
    latest = (
        select(claims.c.job_id, func.max(claims.c.slot).label("slot"))
        .where(is_old, claims.c.owner != _CANCELLED)
        .group_by(claims.c.job_id)
        .subquery()
    )
    has_job = exists().where(jobs.c.id == claims.c.job_id)
    has_tombstone = exists().where(tombstones.c.job_id == claims.c.job_id)
    return (
        select(claims.c.id)
        .outerjoin(latest, latest.c.job_id == claims.c.job_id)
        .where(is_old, claims.c.job_id.is_not(None))
        .where((claims.c.slot < latest.c.slot) | ~(has_job | has_tombstone))
    )


def assign_job_ids(now: float, transaction: Transaction) -> bool:
    """Find the jobs of a batch of the old claims that release 0.1.0 wrote without a `job_id`.

    Delete the claims that match no job with `once`. Return whether this was the last batch.
    """
    is_unassigned = (claims.c.app_id == transaction.app_id) & claims.c.job_id.is_(None)
    oldest_first = (
        select(claims.c.slot)
        .where(is_unassigned, claims.c.slot < now - _RETRY_SECONDS)
        .distinct()
        .order_by(claims.c.slot)
    )
    slots = transaction.execute(oldest_first.limit(_MAX_SLOTS_PER_BATCH)).scalars().all()
    if not slots:
        return True
    has_once = type_coerce(jobs.c.state, Text).contains('"once":true')
    query = select(jobs.c.id, jobs.c.name).where(jobs.c.app_id == transaction.app_id, has_once)
    candidates = transaction.execute(query).all()
    slots = slots[: 1 + _MAX_HASHES_PER_BATCH // (1 + len(candidates))]
    in_batch = is_unassigned & (claims.c.slot <= slots[-1])
    unassigned_ids = set(transaction.execute(select(claims.c.id).where(in_batch)).scalars())
    for job_id, name in candidates:
        claim_ids = unassigned_ids & {_compute_claim_id(transaction, name, slot) for slot in slots}
        transaction.execute_by_keys(
            claims.update().where(InKeys(claims.c.id)), claim_ids, job_id=job_id
        )
    transaction.execute(claims.delete().where(in_batch))
    return False
