"""Queries that only readers use. `app=None` selects every app."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Table, cast, func, select

from cronwatch.rules.conditions.corrupt import CorruptJob
from cronwatch.rules.kinds import list_ranks
from cronwatch.rules.state import JobState, SlotGap
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.jobs import SELECT_STATES, read_states
from cronwatch.store.tables import (
    SORT_NAME_LENGTH,
    apps,
    channels,
    compute_key,
    deliveries,
    jobs,
    processes,
    roots,
    runs,
    schedulers,
    slot_gaps,
)


class JobFilter(NamedTuple):
    """`status` is a job status or `ATTENTION`, and `scheduler` is an integration's name."""

    app: str | None = None
    status: str | None = None
    tag: str | None = None
    scheduler: str | None = None
    search: str | None = None


def _build_app_conditions(table: Table, app: str | None) -> list[ColumnElement[bool]]:
    return [] if app is None else [table.c.app_id == compute_key(app)]


def _build_job_conditions(job_filter: JobFilter) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = [jobs.c.rank.is_not(None)]
    if job_filter.app is not None:  # `+ 0` keeps SQLite on the index that provides the order
        conditions.append(jobs.c.app_id + 0 == compute_key(job_filter.app))
    if job_filter.status is not None:
        conditions.append(jobs.c.rank.in_(list_ranks(job_filter.status)))
    if job_filter.tag is not None:
        conditions.append(jobs.c.tags.contains(f"\n{job_filter.tag}\n", autoescape=True))
    if job_filter.scheduler is not None:
        conditions.append(jobs.c.integration == job_filter.scheduler)
    if job_filter.search is not None:
        # `sort_name` is indexed and lowercased by Python. SQLite's lower() handles only ASCII.
        text, is_truncated = (
            job_filter.search.lower(),
            func.char_length(jobs.c.sort_name) >= SORT_NAME_LENGTH,
        )
        full_name = func.lower(jobs.c.name, type_=jobs.c.name.type)
        in_full_name = is_truncated & full_name.contains(text, autoescape=True)
        conditions.append(jobs.c.sort_name.contains(text, autoescape=True) | in_full_name)
    return conditions


def list_jobs_by_severity(
    transaction: Transaction, job_filter: JobFilter, offset: int, limit: int | None
) -> list[JobState | CorruptJob]:
    order = (jobs.c.rank, jobs.c.sort_name, jobs.c.app_id, jobs.c.id)
    query = (
        SELECT_STATES.where(*_build_job_conditions(job_filter))
        .order_by(*order)
        .offset(offset)
        .limit(limit)
    )
    return list(read_states(transaction, transaction.execute(query).all()).values())


def count_by_rank(transaction: Transaction, job_filter: JobFilter) -> dict[int, int]:
    query = (
        select(jobs.c.rank, func.count())
        .where(*_build_job_conditions(job_filter))
        .group_by(jobs.c.rank)
    )
    return {row[0]: row[1] for row in transaction.execute(query)}


def list_job_names(transaction: Transaction, app: str | None) -> list[str]:
    return list(
        transaction.execute(
            select(jobs.c.name).where(*_build_job_conditions(JobFilter(app)))
        ).scalars()
    )


def list_integrations(transaction: Transaction) -> list[str]:
    query = select(schedulers.c.integration).distinct().order_by(schedulers.c.integration)
    return list(transaction.execute(query).scalars())


def has_jobs(transaction: Transaction, app_id: int) -> bool:
    query = select(jobs.c.id).where(jobs.c.app_id == app_id, jobs.c.lifecycle != "source")
    return transaction.execute(query.limit(1)).first() is not None


def list_sources(transaction: Transaction, app: str | None) -> list[JobState | CorruptJob]:
    """Filter by `app` in Python: with that condition, SQLite would scan all of the app's jobs."""
    rows = transaction.execute(SELECT_STATES.where(jobs.c.rank.is_(None))).all()
    sources = read_states(transaction, rows).values()
    return [source for source in sources if app in (None, source.app)]


def list_apps(transaction: Transaction, app: str | None) -> list[Any]:
    conditions = [] if app is None else [apps.c.id == compute_key(app)]
    return list(transaction.execute(select(apps).where(*conditions).order_by(apps.c.name)))


def list_run_periods(
    transaction: Transaction, job_ids: Collection[int], since: float, period: float
) -> list[Any]:
    """Return each distinct (job id, period index, status) of the runs from `since` onward.

    An ok or skipped run also has the status of its descendants, if they failed or are pending.
    """
    periods = (runs.c.started_at - since) / period
    is_sqlite = transaction.connection.dialect.name == "sqlite"  # where a cast truncates
    period_index = cast(periods, Integer) if is_sqlite else func.floor(periods)
    query = select(runs.c.job_id, period_index, runs.c.status).where(
        InKeys(runs.c.job_id), runs.c.started_at >= since
    )
    root_query = (
        select(roots.c.job_id, period_index, roots.c.status)
        .join_from(roots, runs, runs.c.id == roots.c.run_id)
        .where(InKeys(roots.c.job_id), roots.c.status.in_(("failed", "running")))
        .where(runs.c.started_at >= since, runs.c.status.in_(("ok", "skipped")))
    )
    return [
        row
        for each in (query, root_query)
        for row in transaction.select_by_keys(each.distinct(), job_ids)
    ]


def list_slot_gaps(
    transaction: Transaction, job_ids: Collection[int], since: float
) -> list[SlotGap]:
    query = select(
        slot_gaps.c.job_id,
        slot_gaps.c.first,
        slot_gaps.c.last,
        slot_gaps.c.count,
        slot_gaps.c.excused,
        slot_gaps.c.sent_at,
    )
    query = query.where(InKeys(slot_gaps.c.job_id), slot_gaps.c.last >= since)
    return [SlotGap(*row) for row in transaction.select_by_keys(query, job_ids)]


def list_live_processes(transaction: Transaction, app: str | None, seen_since: float) -> list[Any]:
    query = select(processes).where(
        *_build_app_conditions(processes, app),
        ~processes.c.is_expired,
        processes.c.last_seen_at >= seen_since,
    )
    return list(transaction.execute(query))


def list_running_schedulers(transaction: Transaction, app: str | None) -> list[Any]:
    query = select(schedulers).where(
        *_build_app_conditions(schedulers, app), schedulers.c.stopped_at.is_(None)
    )
    return list(transaction.execute(query))


def list_channels(transaction: Transaction, app: str | None) -> list[Any]:
    """Return each channel with its `pending_count` and the `last_error` of its latest attempt."""
    matches_channel = deliveries.c.channel_id == channels.c.id
    pending_count = select(func.count()).where(matches_channel, deliveries.c.state == "pending")
    attempted = select(deliveries.c.error).where(matches_channel, deliveries.c.attempts > 0)
    error = attempted.order_by(deliveries.c.alert_id.desc()).limit(1).scalar_subquery()
    query = select(
        channels, pending_count.scalar_subquery().label("pending_count"), error.label("last_error")
    )
    return list(transaction.execute(query.where(*_build_app_conditions(channels, app))))
