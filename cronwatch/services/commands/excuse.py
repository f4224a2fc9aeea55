"""The commands `excuse` and `unexcuse`."""

from typing import Any

from cronwatch.events import Excused
from cronwatch.model import to_datetime
from cronwatch.rules import slots
from cronwatch.rules.state import JobState
from cronwatch.schedules.formatting import format_datetime
from cronwatch.services.commands.base import CommandRequest, GetJob, parse_datetime
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import claims, jobs

# Users give a slot as it was displayed, which may be without its fraction of a second.
_MATCH_TOLERANCE = 1.0


class ExcuseRequest(CommandRequest[Excused], kw_only=True):
    """`slot` is a datetime or its text. It defaults to the next slot that is not yet excused."""

    event_type = Excused

    slot: Any = None
    cancel: bool = False

    def build_event(self, now: float, get_job: GetJob) -> Excused:
        job, requested = get_job(self.require_name()), self._parse_slot()
        if self.cancel and not job.options.once:
            raise ValueError(
                f"cancel needs a job with once=True, and {job.name!r} does not have it"
            )
        after = now if requested is None else requested - _MATCH_TOLERANCE
        slot = job.get_next_slot(after)
        while requested is None and slot in job.excused:
            slot = job.get_next_slot(slot)
        if job.expected is not None and job.expected > after:
            slot = min(job.expected, slot or job.expected)
        slot = _validate_slot(job, slot, requested, now, "upcoming slot")
        return Excused(now, job.name, slot, cancel=self.cancel)

    @staticmethod
    def apply(unit: UnitOfWork, event: Excused) -> None:
        for job in unit.load_jobs([jobs.compute_job_id(unit.transaction.app, event.job)]):
            slots.apply_excuse(job, event)
            if job.schedule is not None:
                slot = job.schedule.get_shared_slot(event.slot)
                is_cancelled = event.cancel and not event.undo
                claims.set_slot_cancelled(unit.transaction, job.name, slot, cancelled=is_cancelled)

    def describe_result(self, event: Excused) -> dict[str, Any]:
        return {"slot": to_datetime(event.slot)}

    def _parse_slot(self) -> float | None:
        if self.slot in (None, ""):
            return None
        if parsed := parse_datetime(self.slot):
            return parsed.timestamp()
        raise ValueError(
            f"slot={self.slot!r:.100} must be an aware datetime, or a time with its UTC offset, "
            "such as 2027-06-01T02:00Z"
        )


class UnexcuseRequest(ExcuseRequest, kw_only=True):
    """`slot` defaults to the next excused slot. `cancel` is ignored."""

    def build_event(self, now: float, get_job: GetJob) -> Excused:
        job, requested = get_job(self.require_name()), self._parse_slot()
        after = now if requested is None else requested - _MATCH_TOLERANCE
        slot = min((excused for excused in job.excused if excused > after), default=None)
        slot = _validate_slot(job, slot, requested, now, "excused slot")
        return Excused(now, job.name, slot, undo=True)


def _validate_slot(
    job: JobState, slot: float | None, requested: float | None, now: float, description: str
) -> float:
    if slot is None:
        raise ValueError(f"job {job.name!r} has no {description}")
    if slot <= now or (requested is not None and slot >= requested + _MATCH_TOLERANCE):
        raise ValueError(
            f"job {job.name!r} has no {description} at that time; "
            f"the nearest is {format_datetime(job.zone, slot)}"
        )
    return slot
