"""A job's runs, slot outcomes and incidents."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from msgspec.structs import replace

from cronwatch.model import Descendants, Outcome, Run, Slot, Step, to_datetime
from cronwatch.rules import slot_gaps, slots
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, RunDetail, RunState, SlotGap
from cronwatch.schedules.schedule import SLOT_TOLERANCE
from cronwatch.services.queries.descendants import load_descendants
from cronwatch.store import incidents, reports, runs
from cronwatch.store.database import Transaction
from cronwatch.store.tables import CorruptValue

_NO_DETAIL = RunDetail()


@dataclass(frozen=True)
class DeliveryRecord:
    kind: str
    at: datetime
    channel: str
    state: str
    error: str | None


@dataclass(frozen=True)
class IncidentRecord:
    kind: str
    cause: str
    opened_at: datetime
    closed_at: datetime | None
    deliveries: list[DeliveryRecord]


def build_runs(
    transaction: Transaction, states: Collection[RunState], max_failures: int, now: float
) -> list[Run]:
    children = load_descendants(transaction, states, max_failures, now)
    return [_build_run(run, children.get(run.id) or Descendants()) for run in states]


def _build_run(run: RunState, children: Descendants) -> Run:
    detail = run.detail or _NO_DETAIL
    steps = (detail.steps[number] for number in sorted(detail.steps))
    task = detail.task
    return Run(
        id=run.id,
        status=run.status,
        due_at=to_datetime(run.due_at),
        started_at=to_datetime(run.started_at),
        finished_at=to_datetime(run.finished_at),
        error=detail.error or detail.stack,
        output=detail.text.removesuffix("\n"),
        metrics=dict(detail.metrics),
        host=run.host,
        manual=run.manual,
        steps=tuple(
            Step(step.name, to_datetime(step.started), to_datetime(step.finished)) for step in steps
        ),
        step=detail.step,
        task_id=task.id if task else None,
        attempt_number=task.attempt_number if task else None,
        max_attempts=task.max_attempts if task else None,
        will_retry=not detail.final,
        key=detail.key,
        logged_error_count=detail.logged_error_count,
        sent_at=to_datetime(run.sent_at),
        children=children,
    )


def list_gaps(job: JobState, stored_gaps: Iterable[SlotGap], context: RuleContext) -> list[SlotGap]:
    """Return `stored_gaps`, and a gap for the unrecorded slots whose grace has ended."""
    grace = slots.get_grace_end(job, context.now) - context.now
    current_gap = slot_gaps.find_unrecorded_gap(job, context.now - grace, context)
    return [*stored_gaps, *filter(None, [current_gap])]


def list_slots(
    transaction: Transaction, job: JobState, limit: int, context: RuleContext
) -> list[Slot]:
    """Return the latest `limit` slots and slot gaps, newest first."""
    runs_by_slot: dict[float, list[RunState]] = {}
    for run in runs.iter_slot_runs(transaction, job.id):
        if run.due_at not in runs_by_slot and len(runs_by_slot) > limit:
            break
        runs_by_slot.setdefault(run.due_at or 0, []).append(run)
    since = min(runs_by_slot) if len(runs_by_slot) > limit else 0
    states = [run for slot_runs in runs_by_slot.values() for run in slot_runs]
    children = load_descendants(transaction, states, 0, context.now)
    records = [
        _build_run_slot(job, due, slot_runs, children, context)
        for due, slot_runs in runs_by_slot.items()
    ]
    run_slots = sorted(runs_by_slot)
    for gap in list_gaps(job, reports.list_slot_gaps(transaction, [job.id], since), context):
        records += map(_build_gap_slot, _split_gap(job, gap, run_slots, context))
    return sorted(records, key=lambda slot: slot.due_at, reverse=True)[:limit]


def list_incidents(transaction: Transaction, job: JobState, limit: int) -> list[IncidentRecord]:
    records = {
        row.id: IncidentRecord(
            row.kind, row.cause, to_datetime(row.opened_at), to_datetime(row.closed_at), []
        )
        for row in incidents.list_latest_incidents(transaction, job.id, limit)
    }
    for row in incidents.list_deliveries(transaction, list(records)):
        if isinstance(row.alert, CorruptValue):
            kind, at = "quarantined", to_datetime(row.at)
        else:
            kind, at = "reminder" if row.alert.is_reminder else row.alert.kind, row.alert.at
        delivery = DeliveryRecord(kind, at, row.name, row.state, row.error)
        records[row.incident or row.follows].deliveries.append(delivery)
    return list(records.values())


def _build_run_slot(
    job: JobState,
    due: float,
    slot_runs: list[RunState],
    children_by_run: Mapping[str, Descendants],
    context: RuleContext,
) -> Slot:
    """`slot_runs` is newest first. The first run decides "late", and the last attempt at any
    message "failed".
    """
    attempts = [run for run in slot_runs if run.status != "returned"]
    sent_at, due_at = to_datetime(slot_runs[-1].sent_at), to_datetime(due)
    if not attempts:
        is_excused = slot_gaps.get_excuse_end(job, due, context)
        return Slot("excused" if is_excused else "not run", due_at, due_at, sent_at=sent_at)
    first = attempts[-1]
    last_attempts = {run.sent_at: run for run in reversed(attempts)}.values()
    children = [children_by_run[run.id] for run in last_attempts if run.id in children_by_run]
    has_failed = any(run.status in ("failed", "lost") for run in last_attempts)
    end_times = [run.finished_at for run in last_attempts if run.finished_at is not None]
    outcome: Outcome = "late" if first.started_at > slots.get_grace_end(job, due) else "ran"
    if has_failed or any(each.has_failed for each in children):
        outcome = "failed"
    elif not all(each.has_ended for each in children):
        outcome = "pending"
    return Slot(
        outcome,
        due_at,
        due_at,
        sent_at=sent_at,
        started_at=to_datetime(first.started_at),
        finished_at=to_datetime(max(end_times) if len(end_times) == len(last_attempts) else None),
    )


def _build_gap_slot(gap: SlotGap) -> Slot:
    outcome: Outcome = "excused" if gap.excused else "not run"
    return Slot(
        outcome, to_datetime(gap.first), to_datetime(gap.last), gap.count, to_datetime(gap.sent_at)
    )


def _split_gap(
    job: JobState, gap: SlotGap, run_slots: list[float], context: RuleContext
) -> Iterator[SlotGap]:
    """Yield the parts of `gap` between `run_slots`, whose runs may have arrived after it."""
    inner_slots = [
        due for due in run_slots if gap.first - SLOT_TOLERANCE <= due <= gap.last + SLOT_TOLERANCE
    ]
    if not inner_slots:
        yield gap
        return
    bounds = [gap.first - 3 * SLOT_TOLERANCE, *inner_slots, gap.last + 3 * SLOT_TOLERANCE]
    for after, until in pairwise(bounds):
        past_job = replace(job, history_until=after, anchor=gap.first, lifecycle="active")
        if part := slot_gaps.find_unrecorded_gap(past_job, until - 2 * SLOT_TOLERANCE, context):
            yield replace(part, excused=gap.excused)
