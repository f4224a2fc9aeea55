"""Stores each scheduler's entries, and resolves the owner of every job that they affect."""

from collections.abc import Collection, Mapping

from cronwatch.events import EntriesChanged, EntryRecord, ProcessInfo
from cronwatch.rules import ownership
from cronwatch.rules.conditions import scheduler_down
from cronwatch.rules.ownership import ReportingScheduler
from cronwatch.rules.state import SchedulerState
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import jobs, schedulers


def apply_entry_changes(unit: UnitOfWork, process: ProcessInfo, event: EntriesChanged) -> None:
    transaction, info = unit.transaction, event.scheduler
    states = schedulers.load_schedulers(transaction, unit.now, [info.id])
    scheduler = states.setdefault(
        info.id,
        SchedulerState(
            info.id,
            info.integration,
            info.source,
            process.process,
            info.started_at,
            last_seen_at=event.at,
            live=info.live,
            stopped=not info.live,
        ),
    )
    if event.number <= scheduler.number:
        return
    if scheduler.stopped and info.live and event.at > scheduler.last_seen_at:
        scheduler.live, scheduler.stopped = True, False  # its process had only lost its lock
    affected_ids = []
    if event.suspended != scheduler.suspended:
        affected_ids += schedulers.list_job_ids(transaction, scheduler.id)
    scheduler.number, scheduler.complete = event.number, event.complete
    scheduler.suspended, scheduler.can_lose_entries = event.suspended, event.can_lose_entries
    schedulers.save_scheduler(transaction, scheduler)

    jobs_by_name = unit.ensure_jobs(entry.job for entry in event.changed)
    changed = {jobs_by_name[entry.job].id: entry for entry in event.changed}
    removed_ids = [jobs.compute_job_id(transaction.app, name) for name in event.removed]
    if not scheduler.stopped:
        schedulers.update_entries(transaction, scheduler.id, changed, removed_ids)
    affected_ids += [*changed, *removed_ids]
    if event.complete and (not scheduler.stopped or event.conclusive):
        affected_ids += schedulers.list_absent_job_ids(transaction, scheduler)
    reporter = ReportingScheduler(scheduler, event.conclusive)
    resolve_owners(unit, affected_ids, states, event.at, reporter, changed)
    # Entries that are only observed may be fired by a scheduler that is not watched.
    if scheduler.live or (event.changed and not event.can_lose_entries):
        _review_source(unit, scheduler, states)


def stop_scheduler(unit: UnitOfWork, scheduler_id: str, stopped_at: float | None) -> None:
    """`stopped_at` is None for a scheduler whose process died."""
    states = schedulers.load_schedulers(unit.transaction, unit.now, [])
    scheduler = states.get(scheduler_id)
    if scheduler is None:
        return
    affected_ids = schedulers.list_job_ids(unit.transaction, scheduler_id)
    scheduler.live, scheduler.stopped = False, True
    scheduler.last_seen_at = stopped_at or scheduler.last_seen_at
    schedulers.save_scheduler(unit.transaction, scheduler)
    resolve_owners(unit, affected_ids, states, stopped_at or unit.now)
    _review_source(unit, scheduler, states)


def stop_process_schedulers(unit: UnitOfWork, process_id: str) -> None:
    for scheduler in schedulers.load_schedulers(unit.transaction, unit.now, []).values():
        if scheduler.process == process_id:
            unit.save()
            stop_scheduler(unit, scheduler.id, None)


def review_processes(unit: UnitOfWork, process_ids: Collection[str]) -> None:
    """Call this when the leases of these processes have expired, or were renewed after expiry."""
    if not process_ids:
        return
    states = schedulers.load_schedulers(unit.transaction, unit.now, [])
    for scheduler in states.values():
        if scheduler.process in process_ids:
            job_ids = schedulers.list_job_ids(unit.transaction, scheduler.id)
            resolve_owners(unit, job_ids, states, unit.now)
            _review_source(unit, scheduler, states)


def restore_scheduled_jobs(unit: UnitOfWork, job_ids: Collection[int]) -> None:
    """Give new jobs the entries that are already stored for them, as after a row was deleted."""
    entries = schedulers.load_entries(unit.transaction, job_ids)
    if scheduled_ids := [job_id for job_id in job_ids if entries[job_id]]:
        states = schedulers.load_schedulers(unit.transaction, unit.now, [])
        resolve_owners(unit, scheduled_ids, states, unit.now)


def resolve_owners(
    unit: UnitOfWork,
    job_ids: Collection[int],
    states: Mapping[str, SchedulerState],
    at: float,
    reporter: ReportingScheduler | None = None,
    reported_entries: Mapping[int, EntryRecord] | None = None,
) -> None:
    job_ids = dict.fromkeys(job_ids)
    entries = schedulers.load_entries(unit.transaction, job_ids)
    for job in unit.load_jobs(job_ids):
        job_entries = entries[job.id]
        if reporter and reported_entries and job.id in reported_entries:
            job_entries[reporter.scheduler.id] = reported_entries[job.id]
        with unit.isolate_job(job):
            ownership.resolve_owner(job, job_entries, states, reporter, at, unit.context)


def _review_source(
    unit: UnitOfWork, scheduler: SchedulerState, states: Mapping[str, SchedulerState]
) -> None:
    source = unit.ensure_source(scheduler)
    identity = (source.integration, source.source)
    if any(
        state.live and (state.integration, state.source) == identity for state in states.values()
    ):
        scheduler_down.record_live(source, unit.context)
    else:
        scheduler_down.record_down(source, scheduler.last_seen_at, unit.loaded_jobs)
