"""Evaluates the jobs whose deadline has passed, and expires leases."""

from collections.abc import Callable, Collection, Mapping
from itertools import batched

from cronwatch.events import ProcessInfo
from cronwatch.rules import incidents, status
from cronwatch.rules.clock import CLOCK_TOLERANCE
from cronwatch.rules.conditions import failed, missed, scheduler_down, stuck, unchecked
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import LEASE_SECONDS, JobState, SchedulerState
from cronwatch.schedules.schedule import MAX_EARLY_START
from cronwatch.services.descendants import check_roots
from cronwatch.services.holds import record_completed_check
from cronwatch.services.ingest import mark_runs_lost
from cronwatch.services.schedulers import resolve_owners, review_processes
from cronwatch.services.unit_of_work import BeginUnit, UnitOfWork
from cronwatch.store import (
    apps,
    consumers,
    descendants,
    jobs,
    pending_work,
    processes,
    runs,
    schedulers,
)
from cronwatch.store.database import Database

_JOBS_PER_TRANSACTION = 1_000
_UNCHECKED_RETRY_SECONDS = 60.0
# The minimum time between two stored records of a check: in the background, and on request.
_RECORD_SECONDS, _REQUESTED_RECORD_SECONDS = LEASE_SECONDS / 4, 1.0


class Checker:
    def __init__(
        self,
        database: Database,
        begin: BeginUnit,
        process: ProcessInfo,
        channel_names: Collection[str],
        now: Callable[[], float],
    ) -> None:
        self._database = database
        self._begin = begin
        self._process = process
        self._channel_names = channel_names
        self._now = now
        # When each job that this host cannot evaluate was last tried. Its stored deadline stays in
        # the past, for the checkers of other hosts.
        self._failed_at: dict[int, float] = {}
        # As of the latest `get_next_deadline`. Another process may have raised them.
        self.has_pending_alerts = False
        self.checked_at: float | None = None
        self._recorded_at = float("-inf")

    def get_next_deadline(self) -> float | None:
        now = self._now()
        self._failed_at = {
            job_id: at
            for job_id, at in self._failed_at.items()
            if abs(now - at) < _UNCHECKED_RETRY_SECONDS
        }
        with self._database.read(self._process.app) as transaction:
            work = pending_work.get_pending_work(transaction, self._channel_names, self._failed_at)
        self.has_pending_alerts = work.has_pending_alerts
        lease_deadline = None if work.oldest_lease is None else work.oldest_lease + LEASE_SECONDS
        deadlines = (work.earliest_deadline, work.earliest_root_deadline, lease_deadline)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def record_check(self, now: float, *, is_requested: bool, in_background: bool) -> None:
        """Record a successful check as of `now`, for the heartbeat and the health query."""
        min_age = _REQUESTED_RECORD_SECONDS if is_requested else _RECORD_SECONDS
        if abs(now - self._recorded_at) >= min_age:
            with self._begin(self._process.app) as unit:
                if abs(unit.now - now) > CLOCK_TOLERANCE:  # the clock or its offset has changed
                    now = unit.now
                apps.record_check(
                    unit.transaction, self._process.process, now, in_background=in_background
                )
                record_completed_check(unit, now)
                consumers.sample_legacy_hosts(unit.transaction, unit.now)
            self._recorded_at = now
        self.checked_at = now

    def check(self, now: float) -> None:
        """All that happened on this host before `now` must have been shipped."""
        deadline = self.get_next_deadline()
        if deadline is None or deadline > now:
            return
        with self._begin(self._process.app) as unit:
            now = min(now, unit.now)  # the clock or its offset may have changed
            if now <= unit.transaction.hold_until:
                return  # the events that would clear these deadlines may be in other journals
            if now > unit.transaction.lease_hold_until:
                _expire_leases(unit, now)
            unit.save()
            root_ids = descendants.list_due_root_ids(unit.transaction, now)
            due_ids = jobs.list_due_ids(unit.transaction, now)
            due_ids = [job_id for job_id in due_ids if job_id not in self._failed_at]
            self._evaluate_jobs(unit, due_ids[:_JOBS_PER_TRANSACTION], now)
        for job_ids in batched(
            due_ids[_JOBS_PER_TRANSACTION:], _JOBS_PER_TRANSACTION, strict=False
        ):
            with self._begin(self._process.app) as unit:
                self._evaluate_jobs(unit, job_ids, now)
        while root_ids:
            with self._begin(self._process.app) as unit:
                if now <= unit.transaction.hold_until:
                    return
                remaining_ids = check_roots(unit, root_ids[:_JOBS_PER_TRANSACTION], now)
            root_ids = root_ids[_JOBS_PER_TRANSACTION:] + remaining_ids

    def _evaluate_jobs(self, unit: UnitOfWork, job_ids: Collection[int], now: float) -> None:
        if now <= unit.transaction.hold_until:
            return
        due_jobs = unit.load_jobs(job_ids)
        owner_ids = {job.owner_scheduler_id for job in due_jobs if job.owner_scheduler_id}
        states = schedulers.load_schedulers(unit.transaction, now, owner_ids)
        absent_ids = [job.id for job in due_jobs if job.gone_at is not None and job.gone_at < now]
        resolve_owners(unit, absent_ids, states, now)
        unit.load_runs(run_id for job in due_jobs for run_id in stuck.list_overdue_runs(job, now))
        context = unit.context.with_time(now)
        for job in due_jobs:
            with unit.isolate_job(job):
                _evaluate_job(unit, job, states, context)
        self._failed_at |= dict.fromkeys(unit.unchecked_ids, now)


def _evaluate_job(
    unit: UnitOfWork, job: JobState, states: Mapping[str, SchedulerState], context: RuleContext
) -> None:
    if unchecked.is_unchecked(job) and job.id not in unit.unchecked_ids:
        unchecked.record_success(job, context)  # undone if anything below raises
        status.validate_job(job, context)
    for run_id in stuck.list_overdue_runs(job, context.now):
        stuck.open_stuck_incident(job, unit.runs[run_id], context)
    if job.pending_slot is not None and missed.is_overdue(job, context.now):
        owner = states.get(job.owner_scheduler_id or "")
        if owner and (not owner.live or owner.started_at > job.pending_slot):
            extension = unit.ensure_source(owner).extension
            owner.outage_zone = extension.outage_zone if extension else None
        after = job.pending_slot - MAX_EARLY_START - 1
        has_runs = job.covered_until > after
        starts = runs.iter_starts(unit.transaction, job.id, after) if has_runs else ()
        missed.evaluate_missed(job, starts, states, context)
    missed.evaluate_expected(job, context)
    failed.evaluate_retries(job, context)
    if job.lifecycle == "source":
        job_count = jobs.count_scheduled(unit.transaction, job)
        scheduler_down.evaluate_scheduler_down(job, job_count, context)
    incidents.emit_due_alerts(job, context)


def _expire_leases(unit: UnitOfWork, now: float) -> None:
    expired = processes.expire_leases(unit.transaction, now - LEASE_SECONDS)
    reason = f"its process has not been heard from for {LEASE_SECONDS:g} s"
    for process_id, last_seen_at in expired.items():
        mark_runs_lost(unit, process_id, reason, last_seen_at)
    review_processes(unit, expired)
