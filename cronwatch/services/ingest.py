"""Applies a batch of events to the rules."""

from collections.abc import Iterable
from itertools import groupby
from typing import cast, get_args

import msgspec

from cronwatch.errors import CronwatchError, ErrorReporter
from cronwatch.events import (
    ChildExited,
    Command,
    ComparisonsCached,
    CursorSaved,
    Declared,
    DescendantEvent,
    EntriesChanged,
    Event,
    Finished,
    JobEvent,
    ProblemCleared,
    ProblemReported,
    ProcessExited,
    ProcessInfo,
    Progress,
    Quarantined,
    QueuesConsumed,
    RunEvent,
    RunExpected,
    RunsDropped,
    SchedulerStopped,
    Silenced,
    SlotDispatched,
    StampSeen,
)
from cronwatch.rules import declarations, runs, slots
from cronwatch.rules.conditions import duplicate
from cronwatch.rules.state import JobState
from cronwatch.services.commands import apply_command
from cronwatch.services.descendants import (
    DescendantEvents,
    ingest_descendants,
    mark_descendants_lost,
)
from cronwatch.services.forgotten_jobs import JobEvents, apply_tombstones, is_forgotten_since
from cronwatch.services.problems import apply_problem_clearing, apply_problem_report
from cronwatch.services.quarantine import quarantine_item
from cronwatch.services.schedulers import (
    apply_entry_changes,
    restore_scheduled_jobs,
    stop_process_schedulers,
    stop_scheduler,
)
from cronwatch.services.stale_locks import track_lock_holder
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import apps, consumers, guards, processes, schedulers
from cronwatch.store.runs import list_open_ids

_JOB_EVENT_TYPES = frozenset(get_args(JobEvent))
_DESCENDANT_TYPES = frozenset(
    each for each in _JOB_EVENT_TYPES if issubclass(each, DescendantEvent)
)


def ingest_events(
    unit: UnitOfWork, events: Iterable[tuple[ProcessInfo, Event]], report: ErrorReporter
) -> None:
    for are_job_events, group in groupby(events, lambda pair: type(pair[1]) in _JOB_EVENT_TYPES):
        if are_job_events:
            _ingest_job_events(unit, cast("JobEvents", list(group)), report)
            continue
        follows_exit = False
        for process, event in group:
            # These events query the tables. Consecutive exits share a save, or each would rewrite
            # the state of a job with runs in all of those processes.
            if not (follows_exit and type(event) is ProcessExited):
                unit.save()
            follows_exit = type(event) is ProcessExited
            _apply_process_event(unit, process, event, report)


def _ingest_job_events(unit: UnitOfWork, events: JobEvents, report: ErrorReporter) -> None:
    descendant_events = [pair for pair in events if type(pair[1]) in _DESCENDANT_TYPES]
    if descendant_events:
        events = [pair for pair in events if type(pair[1]) not in _DESCENDANT_TYPES]
    jobs = unit.ensure_jobs({event.job for _, event in events})
    events = apply_tombstones(unit, events, jobs)
    if unit.new_job_ids:
        run_jobs = (jobs[event.job] for _, event in events if isinstance(event, RunEvent))
        unowned_ids = {job.id for job in run_jobs if job.owner_scheduler_id is None}
        restore_scheduled_jobs(unit, unowned_ids & unit.new_job_ids)
    unit.load_runs({event.run for _, event in events if isinstance(event, RunEvent | ChildExited)})
    unit.history.prefetch_keys(
        (jobs[event.job].id, event.key)
        for _, event in events
        if type(event) is Finished and event.key
    )
    for process, event in events:
        try:
            _apply_job_event(unit, jobs[event.job], process, event, report)
        except CronwatchError as error:
            report(error)
    root_ids = {event.run for _, event in events if type(event) is Finished and event.sent_count}
    if descendant_events or root_ids:
        ingest_descendants(unit, cast("DescendantEvents", descendant_events), root_ids)


def _apply_job_event(
    unit: UnitOfWork, job: JobState, process: ProcessInfo, event: JobEvent, report: ErrorReporter
) -> None:
    match event:
        case RunEvent():
            _apply_run_event(unit, job, process, event)
        case SlotDispatched():
            slots.record_dispatch(job, event)
            duplicate.evaluate_duplicate(job, event, unit.context)
        case ChildExited():
            if (run := unit.runs.get(event.run)) and run.status == "running":
                runs.mark_run_lost(job, run, event.reason, event.at, unit.context)
        case Declared():
            declarations.apply_declaration(job, event, unit.context)
        case RunExpected():
            slots.apply_expectation(job, event)
        case RunsDropped():
            slots.record_dropped_runs(job, event)
            report(
                CronwatchError(
                    f"a full journal dropped {event.count:,} successful runs of job {job.name!r}"
                )
            )


def _apply_run_event(
    unit: UnitOfWork, job: JobState, process: ProcessInfo, event: RunEvent
) -> None:
    run = unit.runs.get(event.run)
    if run is None:
        run = unit.runs[event.run] = runs.start_run(job, process, event, unit.context)
    if run.job_id != job.id:
        raise CronwatchError(
            f"job {job.name!r} resumed a run of another job ({run.id}); the event was ignored"
        )
    if type(event) is Finished:
        runs.finish_run(job, run, event, unit.context)
        if run.status == "skipped" and not job.options.overlap and not job.open_runs:
            track_lock_holder(unit, job, event.at)
    elif type(event) is Progress:
        runs.apply_progress(run, event)


def _apply_process_event(
    unit: UnitOfWork, process: ProcessInfo, event: Event, report: ErrorReporter
) -> None:
    transaction = unit.transaction
    match event:
        case EntriesChanged():
            apply_entry_changes(unit, process, event)
        case Command():
            name = event.silence.job if isinstance(event, Silenced) else getattr(event, "job", None)
            if name is None or not is_forgotten_since(unit, name, event.at):
                apply_command(unit, event)
        case SchedulerStopped():
            stop_scheduler(unit, event.scheduler, event.at)
        case CursorSaved():
            apps.set_bookmark(transaction, event.name, event.cursor)
        case ComparisonsCached():
            schedulers.save_comparisons(transaction, event.matches, event.at)
        case StampSeen() if event.store_fingerprint != transaction.store_fingerprint:
            error = CronwatchError(
                f"this worker received job {event.job!r} from a scheduler with another store or "
                "app, which cannot see its runs and will report them as missed: give every "
                "process the same app and one shared store (CRONWATCH_STORE)"
            )
            report(error, topic=event.store_fingerprint)
        case Quarantined():
            quarantine_item(unit, event.item, event.reason, event.data)
        case ProblemReported():
            apply_problem_report(unit, event)
        case ProblemCleared():
            apply_problem_clearing(unit, event)
        case QueuesConsumed():
            consumers.record_consumed(transaction, event.queues, unit.now)
        case ProcessExited():
            mark_runs_lost(unit, process.process, "its process died before the run ended", event.at)
            stop_process_schedulers(unit, process.process)
            processes.delete_process(transaction, process.process)


def quarantine_event(unit: UnitOfWork, process: ProcessInfo, event: Event, reason: str) -> None:
    job = getattr(event, "job", None)
    item = f"an event of job {job!r}" if job else f"an event of journal {process.process}"
    quarantine_item(unit, item, reason, msgspec.json.encode(event).decode())


def mark_runs_lost(unit: UnitOfWork, process_id: str, reason: str, at: float) -> None:
    """End the open runs of a process that is gone, and release its locks."""
    guards.release_process_locks(unit.transaction, process_id)
    run_ids = list_open_ids(unit.transaction, process_id)
    unit.load_runs(run_ids)
    for run in [unit.runs[run_id] for run_id in run_ids if run_id in unit.runs]:
        for job in unit.load_jobs([run.job_id]):
            runs.mark_run_lost(job, run, reason, at, unit.context)
    mark_descendants_lost(unit, process_id, reason, at)
