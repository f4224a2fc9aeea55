"""The commands `silence` and `unsilence`."""

from typing import Any

from msgspec.structs import replace

from cronwatch.events import Silenced, Unsilenced
from cronwatch.rules import incidents
from cronwatch.schedules.zones import DAY
from cronwatch.services.commands.base import CommandRequest, GetJob, parse_datetime
from cronwatch.services.retention import is_cleanup_postponed
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.silences import parse_silence, parse_silence_target
from cronwatch.store.incidents import list_affected_job_ids

# An ended silence still excuses its slots, which may be evaluated late.
_RETENTION_AFTER_END = 30 * DAY
_MAX_SILENCES = 1_000


class SilenceRequest(CommandRequest[Silenced], kw_only=True):
    """`start` is a datetime or its text, or a cron expression for a recurring silence."""

    event_type = Silenced

    duration: Any
    tag: str | None = None
    start: Any = None
    timezone: str | None = None

    def build_event(self, now: float, get_job: GetJob) -> Silenced:
        start = _parse_start(self.start)
        return Silenced(
            now, parse_silence(self.name, self.tag, self.duration, start, self.timezone, now)
        )

    @staticmethod
    def apply(unit: UnitOfWork, event: Silenced) -> None:
        new, silences = event.silence, unit.context.silences
        # An app declares its recurring silences again at each start.
        if any(
            old == new or (new.every and replace(old, start=new.start) == new) for old in silences
        ):
            return
        keeps_all = is_cleanup_postponed(unit, _RETENTION_AFTER_END)
        kept = [old for old in silences if keeps_all or old.end > unit.now - _RETENTION_AFTER_END]
        kept.sort(key=lambda silence: silence.end)
        unit.set_silences((*kept[1 - _MAX_SILENCES :], new))


class UnsilenceRequest(CommandRequest[Unsilenced], kw_only=True):
    event_type = Unsilenced

    tag: str | None = None

    def build_event(self, now: float, get_job: GetJob) -> Unsilenced:
        return Unsilenced(now, *parse_silence_target(self.name, self.tag))

    @staticmethod
    def apply(unit: UnitOfWork, event: Unsilenced) -> None:
        transaction, target = unit.transaction, (event.job, event.tag)
        silences = (
            replace(old, end=min(old.end, event.at)) if (old.job, old.tag) == target else old
            for old in unit.context.silences
        )
        unit.set_silences(tuple(each for each in silences if each.start < each.end))
        for job in unit.load_jobs(list_affected_job_ids(transaction)):
            incidents.emit_deferred_alerts(job, unit.context)


def _parse_start(start: object) -> object:
    if not isinstance(start, str):
        return start
    if not start.strip():
        return None
    if start.strip().startswith("@") or len(start.split()) >= 5:
        return start
    if parsed := parse_datetime(start):
        return parsed
    raise ValueError(
        f"start={start!r:.100} must be a cron expression, such as '0 2 * * sun', or a time with "
        "its UTC offset, such as 2027-06-01T02:00Z"
    )
