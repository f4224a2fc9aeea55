"""Tombstones: when each forgotten job was forgotten, and how it was declared."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select

from cronwatch.rules.state import JobState
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import tombstones

_LOAD = select(tombstones).where(InKeys(tombstones.c.job_id))


class Tombstone(NamedTuple):
    """`job` has only the fields that a declaration sets.

    Retention counts from `next_slot`, the time at which the job could first run again.
    """

    at: float
    next_slot: float
    job: JobState


def load_tombstones(transaction: Transaction, job_ids: Collection[int]) -> dict[int, Tombstone]:
    return {
        row.job_id: Tombstone(row.at, row.next_slot, row.state)
        for row in transaction.select_by_keys(_LOAD, job_ids)
        if isinstance(row.state, JobState)
    }


def save_tombstone(transaction: Transaction, tombstone: Tombstone) -> None:
    at, next_slot, job = tombstone
    transaction.execute(tombstones.delete().where(tombstones.c.job_id == job.id))
    transaction.execute(
        tombstones.insert().values(job_id=job.id, app_id=transaction.app_id),
        {"at": at, "next_slot": next_slot, "state": job},
    )
