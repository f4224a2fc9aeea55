"""Rewinds the time columns that a clock has written while it was ahead."""

from typing import Any

from sqlalchemy import Column, ColumnElement, ScalarSelect, Table, case, func, select

from cronwatch.schedules.zones import DAY
from cronwatch.store import tables
from cronwatch.store.database import Transaction
from cronwatch.store.tables import apps, channels, deliveries, jobs, processes, runs

_STATE_COLUMNS = (
    *apps.c["checked_at", "cleaned_at", "restored_until"],
    *processes.c["last_seen_at", "checked_at"],
    *tables.schedulers.c["started_at", "stopped_at"],
    *channels.c["seen_at", "claimed_at", "failing_since", "down_alerted_at"],
    deliveries.c.retry_at,
    tables.locks.c.at,
    tables.roots.c.deadline,
    tables.legacy_hosts.c.absent_since,
    tables.quarantine.c.alerted_at,
)
_HISTORY_COLUMNS = (
    *tables.incidents.c["at", "opened_at", "closed_at"],
    tables.alerts.c.at,
    tables.quarantine.c.at,
)
_WRITE_TIMES = (
    tables.incidents.c.opened_at,
    tables.schedulers.c.started_at,
    apps.c.checked_at,
    processes.c.last_seen_at,
    channels.c.seen_at,
)
# Bounds the scan for runs that began before a jump and ended after it.
_MAX_RUN_SECONDS = 7 * DAY


def _match_app(table: Table, app_id: int) -> ColumnElement[bool]:
    if table is apps:
        return apps.c.id == app_id
    if table is deliveries:
        return table.c.channel_id.in_(select(channels.c.id).where(channels.c.app_id == app_id))
    if "app_id" in table.c:
        return table.c.app_id == app_id
    return table.c.job_id.in_(select(jobs.c.id).where(jobs.c.app_id == app_id))


def find_latest_time(transaction: Transaction, until: float | None = None) -> float | None:
    """Return the time of the app's latest run, incident, check or lease, up to `until`."""

    def select_maximum(column: Column[Any], condition: ColumnElement[bool]) -> ScalarSelect[Any]:
        query = select(func.max(column)).where(condition)
        return (query if until is None else query.where(column <= until)).scalar_subquery()

    # One index lookup for each job, however many runs there are.
    job_maximum = select_maximum(runs.c.started_at, runs.c.job_id == jobs.c.id).correlate(jobs)
    maximums = [
        select(func.max(job_maximum))
        .select_from(jobs)
        .where(_match_app(jobs, transaction.app_id))
        .scalar_subquery(),
        *(
            select_maximum(each, _match_app(each.table, transaction.app_id))
            for each in _WRITE_TIMES
        ),
    ]
    times: list[float | None] = list(transaction.execute(select(*maximums)).one())
    return max(filter(None, times), default=None)


def rewind_state(transaction: Transaction, limit: float, corrected_at: float) -> None:
    """Set the leases, locks, retries and the like that are later than `limit` to `corrected_at`."""
    for column in _STATE_COLUMNS:
        _rewind_column(transaction, column, limit, corrected_at)


def rewind_history(
    transaction: Transaction, limit: float, corrected_at: float, seconds: float, earliest: float
) -> None:
    """Move the runs later than `limit` back by `seconds`, but not before `earliest`."""
    for column in _HISTORY_COLUMNS:
        _rewind_column(transaction, column, limit, corrected_at)
    is_recent = runs.c.started_at > earliest - _MAX_RUN_SECONDS
    for column in runs.c["started_at", "finished_at"]:
        moved = case((column - seconds > earliest, column - seconds), else_=earliest)
        _rewind_column(transaction, column, limit, moved, is_recent)
    for column in runs.c["due_at", "sent_at"]:
        _rewind_column(transaction, column, limit, None, is_recent)
    gaps = tables.slot_gaps
    transaction.execute(
        gaps.delete().where(_match_app(gaps, transaction.app_id), gaps.c.last > limit)
    )


def _rewind_column(
    transaction: Transaction,
    column: Column[Any],
    limit: float,
    value: object,
    *conditions: ColumnElement[bool],
) -> None:
    statement = column.table.update().where(
        _match_app(column.table, transaction.app_id), column > limit, *conditions
    )
    transaction.execute(statement.values({column: value}))
