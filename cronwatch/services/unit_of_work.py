"""The only write path: load state, apply the rules, then save it and enqueue alerts atomically."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import msgspec

from cronwatch.channels.builtin import LogChannel
from cronwatch.errors import StoreError, describe_error, log_error
from cronwatch.model import Alert
from cronwatch.options import ResolvedOptions
from cronwatch.rules import ownership, status
from cronwatch.rules.conditions import corrupt, limits, unchecked
from cronwatch.rules.context import PendingAlert, RuleContext
from cronwatch.rules.state import IncidentState, JobState, RunState, SchedulerState
from cronwatch.schedules.schedule import Schedule
from cronwatch.schedules.zones import is_loadable
from cronwatch.services.quarantine import quarantine_corrupt_values, quarantine_item
from cronwatch.services.run_history import StoredRunHistory
from cronwatch.silences import Silence
from cronwatch.store import apps, guards, incidents, jobs, outbox, runs, schedulers
from cronwatch.store.database import Database, Transaction
from cronwatch.store.dialects import DATABASE_ERRORS
from cronwatch.system.hostname import get_hostname

# The `no_schedule_reason` of a job while its schedule is detached. It is never stored.
_DETACHED = "its time zone is not available on this host"


class UnitOfWork:
    """An identity map of the jobs and runs that one transaction changes, loaded in bulk."""

    def __init__(self, transaction: Transaction, now: float) -> None:
        self.transaction = transaction
        self.runs: dict[str, RunState] = {}
        self.history = StoredRunHistory(transaction, self.runs)
        self.context = RuleContext(now, transaction.silences, run_history=self.history)
        # Reported after the commit.
        self.errors: list[Exception] = []
        # The jobs that this host could not evaluate.
        self.unchecked_ids: set[int] = set()
        # The schedule, pending slot and `no_schedule_reason` that `save` puts back, by job id.
        self._detached: dict[int, tuple[Schedule, float | None, str | None]] = {}
        self._jobs: dict[int, JobState] = {}
        self._jobs_by_name: dict[str, JobState] = {}
        self.new_job_ids: set[int] = set()
        self._stored_run_ids: set[str] = set()
        self._stored_incidents: dict[str, tuple[float | None, bool, str]] = {}

    @property
    def now(self) -> float:
        return self.context.now

    @property
    def alerts(self) -> list[PendingAlert]:
        return self.context.alerts

    @property
    def loaded_jobs(self) -> Iterable[JobState]:
        return self._jobs.values()

    def set_silences(self, silences: tuple[Silence, ...]) -> None:
        """Store the app's silences, which apply to the rest of this transaction too."""
        apps.set_silences(self.transaction, silences)
        self.context.silences = silences

    def load_jobs(self, job_ids: Collection[int]) -> list[JobState]:
        """Return those of the jobs that exist."""
        missing_ids = [job_id for job_id in job_ids if job_id not in self._jobs]
        for job in jobs.load_jobs(self.transaction, missing_ids).values():
            for incident in job.incidents:
                self._stored_incidents[incident.id] = _get_mutable_columns(incident)
            if isinstance(job, corrupt.CorruptJob):
                job = self._rebuild_job(job)
            elif job.schedule and not is_loadable(job.zone):
                self._detach_schedule(job, job.schedule)
            self._jobs[job.id] = job
        return [self._jobs[job_id] for job_id in job_ids if job_id in self._jobs]

    @contextmanager
    def isolate_job(self, job: JobState) -> Iterator[None]:
        """If the block raises, undo its changes to `job` and mark the job as unchecked."""
        snapshot, context = msgspec.json.encode(job), self.context
        alert_count, gap_count = len(context.alerts), len(context.slot_gaps)
        try:
            yield
            status.get_deadline(job)  # or `save` would raise, for every job
        except (*DATABASE_ERRORS, StoreError):
            raise
        except Exception as error:
            previous = msgspec.json.decode(snapshot, type=JobState)
            for field in job.__struct_fields__:
                setattr(job, field, getattr(previous, field))
            del context.alerts[alert_count:], context.slot_gaps[gap_count:]
            self._mark_unchecked(job, describe_error(error))

    def ensure_jobs(self, names: Iterable[str]) -> dict[str, JobState]:
        """Load or create these jobs. The result may hold other jobs too."""
        app, by_name = self.transaction.app, self._jobs_by_name
        missing = {jobs.compute_job_id(app, name): name for name in names if name not in by_name}
        self.load_jobs(missing)
        for job_id, name in missing.items():
            by_name[name] = self._jobs.get(job_id) or self._add(JobState(job_id, app, name))
        return by_name

    def discard_new_jobs(self, job_ids: Iterable[int]) -> None:
        """Do not store these jobs, which `ensure_jobs` created."""
        for job_id in job_ids:
            self.new_job_ids.remove(job_id)
            del self._jobs_by_name[self._jobs.pop(job_id).name]

    def ensure_source(self, scheduler: SchedulerState) -> JobState:
        """Load or create the pseudo-job that holds the incidents of the scheduler's source."""
        app, integration, source = self.transaction.app, scheduler.integration, scheduler.source
        source_id = jobs.compute_job_id(app, f"\0{integration}\0{source}")  # no job name has a NUL
        if found := self.load_jobs([source_id]):
            return found[0]
        return self._add(
            JobState(
                source_id,
                app,
                f"The {integration} scheduler" + (f" of {source}" if source else ""),
                ResolvedOptions(tags=(integration, f"{integration}:{app}")),
                lifecycle="source",
                integration=integration,
                source=source,
            )
        )

    def load_runs(self, run_ids: Iterable[str]) -> None:
        missing_ids = [run_id for run_id in run_ids if run_id not in self.runs]
        loaded = runs.load_runs(self.transaction, missing_ids)
        self.runs |= loaded
        self._stored_run_ids.update(loaded)

    def save(self) -> None:
        """Write the loaded jobs and runs, and clear the identity map."""
        transaction, loaded = self.transaction, self._jobs.values()
        self._attach_schedules()
        for job in loaded:
            if job.incidents:
                corrupt.close_if_declared(job, self.context)
                limits.close_slow_if_disabled(job, self.context)
        jobs.save_jobs(
            transaction,
            new=[job for job in loaded if job.id in self.new_job_ids],
            existing=[job for job in loaded if job.id not in self.new_job_ids],
        )
        changed_incidents = [
            (job.id, incident)
            for job in loaded
            for incident in job.incidents
            if self._stored_incidents.get(incident.id) != _get_mutable_columns(incident)
        ]
        incidents.save_incidents(transaction, changed_incidents)
        self.history.save()
        jobs.save_slot_gaps(transaction, self.context.slot_gaps)
        runs.save_runs(
            transaction,
            new=[run for run in self.runs.values() if run.id not in self._stored_run_ids],
            existing=[self.runs[run_id] for run_id in self._stored_run_ids],
        )
        if exclusive_ids := {job.id for job in loaded if not job.options.overlap}:
            ended = (run for run in self.runs.values() if run.status != "running")
            guards.release_locks(
                transaction, [run.id for run in ended if run.job_id in exclusive_ids]
            )
        for collection in (
            self._jobs,
            self._jobs_by_name,
            self.new_job_ids,
            self.runs,
            self._stored_run_ids,
            self.context.slot_gaps,
        ):
            collection.clear()

    def _rebuild_job(self, record: corrupt.CorruptJob) -> JobState:
        job = corrupt.rebuild_job(record, self.context)
        entries = schedulers.load_entries(self.transaction, [job.id])[job.id]
        states = schedulers.load_schedulers(self.transaction, self.now, [])
        if any(state.live and state.id in entries for state in states.values()):
            with self.isolate_job(job):
                ownership.resolve_owner(job, entries, states, None, self.now, self.context)
        return job

    def _mark_unchecked(self, job: JobState, error: str) -> None:
        cause = f"host {get_hostname()} cannot evaluate it: {error}"
        self.unchecked_ids.add(job.id)
        quarantine_item(self, f"job {job.name!r}", cause, msgspec.json.encode(job).decode())
        unchecked.record_failure(job, cause, self.context)

    def _detach_schedule(self, job: JobState, schedule: Schedule) -> None:
        """Let the rules treat `job` as unscheduled, so that its runs are stored and can alert."""
        self._mark_unchecked(job, f"it lacks the time zone {job.zone!r}")
        self._detached[job.id] = (schedule, job.pending_slot, job.no_schedule_reason)
        job.schedule, job.pending_slot, job.no_schedule_reason = None, None, _DETACHED

    def _attach_schedules(self) -> None:
        for job_id, detached in self._detached.items():
            job = self._jobs[job_id]
            if job.no_schedule_reason == _DETACHED:  # a new schedule would have cleared it
                job.schedule, job.pending_slot, job.no_schedule_reason = detached
            else:
                unchecked.record_success(job, self.context)
        self._detached.clear()

    def _add(self, job: JobState) -> JobState:
        self.new_job_ids.add(job.id)
        self._jobs[job.id] = job
        return job


def _get_mutable_columns(incident: IncidentState) -> tuple[float | None, bool, str]:
    return incident.closed_at, incident.is_finalized, incident.cause


# Takes the app's name.
type BeginUnit = Callable[[str], AbstractContextManager[UnitOfWork]]


@contextmanager
def begin_unit(
    database: Database,
    app: str,
    now: Callable[[], float],
    *,
    log_alert: Callable[[Alert], None] = LogChannel.write,
    log_all: bool = False,
    report: Callable[[Exception], None] = log_error,
) -> Iterator[UnitOfWork]:
    """Lock `app` and commit on exit. Then log the alerts that no channel takes, or all of them."""
    with database.write(app) as transaction:
        unit = UnitOfWork(transaction, now())
        if transaction.corrupt_values:  # only the silences have been read so far
            unit.set_silences(())
        yield unit
        unit.save()
        if transaction.has_unsaved_clock:
            apps.save_clock(transaction)
        unrouted: list[Alert] = []
        enqueued_count = 0
        while transaction.corrupt_values or enqueued_count < len(unit.alerts):
            quarantine_corrupt_values(unit)
            # This can find corrupt routes, whose notice needs another iteration.
            unrouted += outbox.enqueue_alerts(transaction, unit.alerts[enqueued_count:], unit.now)
            enqueued_count = len(unit.alerts)
    for alert in [pending.alert for pending in unit.alerts] if log_all else unrouted:
        log_alert(alert)
    for error in unit.errors:
        report(error)
