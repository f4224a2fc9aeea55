"""Discards the events that `forget` has deleted, and restores a forgotten job that runs again."""

from collections.abc import Mapping

from cronwatch.events import ChildExited, Declared, JobEvent, ProcessInfo, RunEvent
from cronwatch.rules import declarations
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import NEVER, JobState
from cronwatch.services.schedulers import resolve_owners
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import jobs, schedulers, tombstones
from cronwatch.store.tombstones import Tombstone

type JobEvents = list[tuple[ProcessInfo, JobEvent]]

# A restored job counts as declared this long after it was forgotten, which marks it as the newer.
_RESTORE_OFFSET = 0.001


def is_forgotten_since(unit: UnitOfWork, name: str, at: float) -> bool:
    job_id = jobs.compute_job_id(unit.transaction.app, name)
    tombstone = tombstones.load_tombstones(unit.transaction, [job_id]).get(job_id)
    return tombstone is not None and _precedes(at, tombstone, unit.now)


def apply_tombstones(
    unit: UnitOfWork, events: JobEvents, jobs_by_name: Mapping[str, JobState]
) -> JobEvents:
    """Return the events to apply. `jobs_by_name` is the result of `unit.ensure_jobs`.

    Only a job that is new, or was declared after one of its events, can have been forgotten since,
    so the usual batch needs no query.
    """
    job_ids = unit.new_job_ids | {
        job.id
        for _, event in events
        if _get_origin_time(event) < (job := jobs_by_name[event.job]).declared_at
    }
    found = tombstones.load_tombstones(unit.transaction, job_ids)
    if not found:
        return events
    # A scheduler's entry may have created and declared a job earlier in this transaction.
    absent_ids = found.keys() & unit.new_job_ids
    absent_ids &= {job.id for job in jobs_by_name.values() if job.declared_at == NEVER}
    kept_events = []
    for process, event in events:
        job, at = jobs_by_name[event.job], _get_origin_time(event)
        if (tombstone := found.get(job.id)) and _precedes(at, tombstone, unit.now):
            if job.id in absent_ids and isinstance(event, Declared):  # it was shipped late
                declarations.apply_declaration(tombstone.job, event, RuleContext(unit.now, ()))
                tombstones.save_tombstone(unit.transaction, tombstone)
            continue
        if tombstone and job.id in absent_ids:
            if isinstance(event, ChildExited):  # its run was deleted
                continue
            absent_ids.remove(job.id)
            if not isinstance(event, Declared) or event.provisional:
                _restore_job(unit, job, tombstone, at)
        kept_events.append((process, event))
    unit.discard_new_jobs(absent_ids)
    return kept_events


def _get_origin_time(event: JobEvent) -> float:
    """A run that was in progress when its job was forgotten is part of the deleted history."""
    return event.started if isinstance(event, RunEvent) else event.at


def _precedes(at: float, tombstone: Tombstone, now: float) -> bool:
    """A tombstone in the future was written under a wrong clock, and must discard nothing."""
    return at < tombstone.at <= now


def _restore_job(unit: UnitOfWork, job: JobState, tombstone: Tombstone, at: float) -> None:
    declarations.restore_declaration(job, tombstone.job, at, unit.context)
    job.declared_at = min(at, tombstone.at + _RESTORE_OFFSET)
    if job.owner_scheduler_id is not None:  # its entry may have changed or been removed since
        states = schedulers.load_schedulers(unit.transaction, unit.now, [])
        resolve_owners(unit, [job.id], states, at)
