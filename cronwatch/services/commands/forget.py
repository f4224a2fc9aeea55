"""The command `forget`."""

from cronwatch.events import Forgotten
from cronwatch.options import validate_job_name
from cronwatch.rules import declarations, messages
from cronwatch.rules.context import PendingAlert
from cronwatch.rules.state import IncidentState, JobState
from cronwatch.services.commands.base import CommandRequest, GetJob
from cronwatch.services.schedulers import resolve_owners
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import claims, incidents, jobs, schedulers, tombstones
from cronwatch.store.tombstones import Tombstone


class ForgetRequest(CommandRequest[Forgotten], kw_only=True):
    event_type = Forgotten

    def build_event(self, now: float, get_job: GetJob) -> Forgotten:
        return Forgotten(now, validate_job_name(self.require_name()))

    @staticmethod
    def apply(unit: UnitOfWork, event: Forgotten) -> None:
        transaction = unit.transaction
        job_id = jobs.compute_job_id(transaction.app, event.job)
        stored = jobs.load_jobs(transaction, [job_id]).get(job_id)
        job = (
            stored if isinstance(stored, JobState) else JobState(job_id, transaction.app, event.job)
        )
        previous = tombstones.load_tombstones(transaction, [job_id]).get(job_id)
        if previous and previous.at == event.at and job.declared_at > event.at:
            return  # a replay, and the job has returned since

        if previous and stored is None:
            tombstone = previous._replace(at=event.at)
        else:
            next_slot = max(event.at, job.pending_slot or event.at)
            tombstone = Tombstone(event.at, next_slot, declarations.extract_declaration(job))
        tombstones.save_tombstone(transaction, tombstone)
        _resolve_incidents(unit, job, stored.incidents if stored else [])
        unit.set_silences(tuple(each for each in unit.context.silences if each.job != event.job))
        claims.delete_cancellations(transaction, job)
        jobs.delete_job(transaction, job_id)
        _recreate_if_scheduled(unit, job)


def _resolve_incidents(unit: UnitOfWork, job: JobState, unfinalized: list[IncidentState]) -> None:
    """The job's tags or the routes may have changed, so the channels are named explicitly."""
    if alerted := [incident for incident in unfinalized if incident.suppressed_alert is None]:
        channel_ids = incidents.list_channel_ids(unit.transaction, [each.id for each in alerted])
        alert = messages.build_forgotten_alert(job, alerted, unit.now)
        unit.alerts.append(PendingAlert(alert, follows=alerted[0].id, channel_ids=channel_ids))


def _recreate_if_scheduled(unit: UnitOfWork, job: JobState) -> None:
    """A job that a live scheduler still has is created again, or it would run unwatched."""
    states = schedulers.load_schedulers(unit.transaction, unit.now, [])
    entries = schedulers.load_entries(unit.transaction, [job.id])[job.id]
    if any(state.live and state.id in entries for state in states.values()):
        unit.ensure_jobs([job.name])
        resolve_owners(unit, [job.id], states, unit.now)
