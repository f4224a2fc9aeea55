"""Puts a write on the app's clock, and repairs the app when that clock turns out to be wrong."""

from collections.abc import Iterator
from itertools import batched

from msgspec.structs import replace

from cronwatch.durations import format_duration
from cronwatch.events import Event, ProcessInfo
from cronwatch.rules import messages
from cronwatch.rules.clock import CLOCK_TOLERANCE, AppClock, Rewind, synchronize_clock
from cronwatch.rules.clock_repair import correct_events, resume_job, rewind_job
from cronwatch.rules.context import PendingAlert
from cronwatch.rules.state import LEASE_SECONDS, JobState
from cronwatch.services.descendants import shift_pending_roots
from cronwatch.services.holds import start_lease_hold
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import apps, clock_repair, jobs

_JOBS_PER_BATCH = 1_000
# Twice the interval at which a write is counted, which saves the clock too.
_SAVE_SECONDS = LEASE_SECONDS / 2


def synchronize_unit(unit: UnitOfWork, host: str, events: list[tuple[ProcessInfo, Event]]) -> float:
    """Convert `unit.now` and `events` to the app's time, and return the offset of `host`."""
    transaction = unit.transaction
    stored = transaction.clock
    clock = replace(stored, offsets=dict(stored.offsets)) if stored else _infer_clock(unit)
    change = synchronize_clock(clock, host, unit.now)
    unit.context.now += change.offset
    correct_events(events, unit.now, change.offset)
    transaction.clock = clock
    transaction.has_unsaved_clock = (
        stored is None
        or abs(clock.latest_at - stored.latest_at) >= _SAVE_SECONDS
        or (clock.offsets, clock.is_disputed) != (stored.offsets, stored.is_disputed)
    )
    if change.rewind is not None:
        _rewind_app(unit, change.rewind, events)
    if (rewind := change.confirmed_rewind) is not None:
        limit, seconds = unit.now + CLOCK_TOLERANCE, rewind.latest_at - rewind.since
        clock_repair.rewind_history(transaction, limit, rewind.since, seconds, 0.0)
    if change.resume is not None:
        start_lease_hold(unit)
        for job in _iter_jobs(unit):
            resume_job(job, *change.resume)
        shift_pending_roots(unit, change.resume[1] - change.resume[0])
    if change.disagreement is not None:
        _raise_notice(unit, change.disagreement)
    return change.offset


def _infer_clock(unit: UnitOfWork) -> AppClock:
    """For a new app, or one that only release 0.1.0 has written, possibly under a wrong clock."""
    # A declaration or an expectation leaves its time only in the job's state.
    times = [max(job.declared_at, job.expectation_created_at) for job in _iter_jobs(unit)]
    latest_at = max([clock_repair.find_latest_time(unit.transaction) or 0, *times]) or unit.now
    if latest_at <= unit.now + CLOCK_TOLERANCE:
        return AppClock(latest_at)
    jump_from = clock_repair.find_latest_time(unit.transaction, unit.now)
    if jump_from is None:
        return AppClock(latest_at)
    return AppClock(latest_at, jump_from=jump_from, jump_seconds=latest_at - jump_from)


def _rewind_app(unit: UnitOfWork, rewind: Rewind, events: list[tuple[ProcessInfo, Event]]) -> None:
    transaction, limit = unit.transaction, unit.now + CLOCK_TOLERANCE
    # What is rewound must stay older than the events that were recorded since the correction.
    earliest = rewind.since if rewind.jump_from is None else rewind.jump_from
    event_times = (event.at for _, event in events if event.at >= earliest)
    corrected_at = min((rewind.since, *event_times)) - 0.001
    latest_at = max(rewind.latest_at, clock_repair.find_latest_time(transaction) or 0)
    seconds = latest_at - corrected_at
    clock_repair.rewind_state(transaction, limit, unit.now)
    if transaction.lease_hold_until > limit:
        apps.cancel_holds(transaction)
    transaction.restored_until = min(transaction.restored_until, unit.now)
    # Without a jump, this host's clock may be the wrong one, so history keeps its times for now.
    if rewind.jump_from is not None:
        clock_repair.rewind_history(transaction, limit, corrected_at, seconds, earliest)
    for job in _iter_jobs(unit):
        rewind_job(job, corrected_at, seconds, unit.context)


def _iter_jobs(unit: UnitOfWork) -> Iterator[JobState]:
    for job_ids in batched(jobs.list_job_ids(unit.transaction), _JOBS_PER_BATCH, strict=False):
        yield from unit.load_jobs(job_ids)
        unit.save()


def _raise_notice(unit: UnitOfWork, seconds: float) -> None:
    cause = f"the clocks of two hosts differ by about {format_duration(seconds, units=2)}"
    lines = [
        f"Why: {cause}",
        "Monitoring continues on one of them, but jobs may run at the wrong time.",
        "Synchronize the clock of every host, for example with NTP.",
    ]
    alert = messages.build_app_alert(
        unit.transaction.app, "clock_skew", "The hosts' clocks differ", lines, unit.now, cause=cause
    )
    unit.alerts.append(PendingAlert(alert, must_deliver=True))
