"""The data of a job's page and of the `show` command."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from cronwatch.model import JobStatus, Run, Slot, to_datetime
from cronwatch.options import ResolvedOptions
from cronwatch.rules.context import RuleContext
from cronwatch.rules.slot_gaps import get_excuse_end
from cronwatch.rules.state import JobState
from cronwatch.rules.status import build_job_status
from cronwatch.services.queries.history import IncidentRecord
from cronwatch.services.queries.jobs import Queries
from cronwatch.services.queries.timelines import Timeline

_RUN_LIMIT, _UPCOMING_LIMIT, _SLOT_LIMIT, _INCIDENT_LIMIT = 100, 5, 10, 10
# The failed child tasks of each run, whose tracebacks and output would otherwise dominate a page.
FAILURE_LIMIT = 10


@dataclass(frozen=True)
class UpcomingSlot:
    due_at: datetime
    state: str  # "owed" (required), "excused", "cancelled" or "silenced"


@dataclass(frozen=True)
class JobDetail:
    """`success_rate` is over the `rated_count` slots (or runs without one) that end in `runs`."""

    job: JobStatus
    options: ResolvedOptions
    has_own_silence: bool
    success_rate: float | None
    coming: list[UpcomingSlot]
    slots: list[Slot]
    incidents: list[IncidentRecord]
    runs: list[Run]
    timeline: Timeline
    rated_count: int


def build_job_detail(queries: Queries, job: JobState) -> JobDetail:
    runs = queries.list_runs(job, _RUN_LIMIT, max_failures=FAILURE_LIMIT)
    context = queries.load_context(job.app)
    statuses = _list_final_statuses(runs, has_schedule=job.schedule is not None)
    return JobDetail(
        job=build_job_status(job, context),
        options=job.options,
        has_own_silence=any(
            silence.job == job.name and silence.end > context.now for silence in context.silences
        ),
        success_rate=statuses.count("ok") / len(statuses) if statuses else None,
        coming=[
            UpcomingSlot(due, _get_slot_state(job, due, context))
            for due in queries.list_upcoming(job, _UPCOMING_LIMIT)
        ],
        slots=queries.list_slots(job, _SLOT_LIMIT),
        incidents=queries.list_incidents(job, _INCIDENT_LIMIT),
        runs=runs,
        timeline=queries.get_timeline(job),
        rated_count=len(statuses),
    )


def _list_final_statuses(runs: list[Run], *, has_schedule: bool) -> list[str]:
    """Return, for each slot, the worst of its messages' last attempts. `runs` is newest first."""
    # By slot, or by the id of a run without one, and then by `sent_at`.
    last_attempts: dict[datetime | str, dict[datetime | None, Run]] = {}
    slot: datetime | str = ""
    for run in reversed(runs):
        is_replaced = run.status == "skipped" and run.children.sent  # its children decide
        if run.manual or not (is_replaced or run.status in ("ok", "failed", "lost")):
            continue
        if run.due_at is None and run.will_retry:
            continue  # no slot links it to its retry, which is counted instead
        # A retry in the app's own code has no slot, and follows the failure of one.
        if run.due_at is None and has_schedule and isinstance(slot, datetime):
            previous = next(reversed(last_attempts[slot].values()))
            if previous.status in ("failed", "lost") and previous.key in (None, run.key):
                last_attempts[slot][previous.sent_at] = run
                continue
        slot = run.due_at or run.id
        last_attempts.setdefault(slot, {})[run.sent_at] = run
    if slot:
        failures = [run for run in last_attempts[slot].values() if run.status != "ok"]
        if failures and all(run.will_retry for run in failures):
            del last_attempts[slot]  # the latest slot has no outcome yet
    statuses = (_get_worst_status(attempts.values()) for attempts in last_attempts.values())
    return [status for status in statuses if status != "running"]


def _get_worst_status(runs: Iterable[Run]) -> str:
    """Stuck child tasks count as a failure, since they may never end."""
    statuses = {"failed" if run.children.is_stuck else run.overall_status for run in runs}
    return next((each for each in ("failed", "lost", "running") if each in statuses), "ok")


def _get_slot_state(job: JobState, due: datetime, context: RuleContext) -> str:
    if context.get_silence_end(job, due.timestamp()):
        return "silenced"
    if not get_excuse_end(job, due.timestamp(), context):
        return "owed"
    is_cancelled = any(cancel and to_datetime(slot) == due for slot, cancel in job.excused.items())
    return "cancelled" if is_cancelled else "excused"
