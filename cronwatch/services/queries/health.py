"""The health of the monitoring itself: checkers, schedulers and channels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cronwatch.events import PROBLEM_TTL
from cronwatch.model import to_datetime
from cronwatch.rules.conditions.corrupt import CorruptJob, rebuild_job
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.store import channel_health, problems, quarantine, reports
from cronwatch.store.database import Transaction

# Tolerates one skipped check from a crontab entry that runs every five minutes.
_STALE_AFTER = 660.0
# A background checker records a check four times per lease.
_STALE_AFTER_IN_BACKGROUND = 2 * LEASE_SECONDS


@dataclass(frozen=True)
class AppHealth:
    name: str
    checked_at: datetime | None
    is_stale: bool
    checkers: list[str]
    hosts: list[str]
    can_deliver: bool  # False if it has channels and none works


@dataclass(frozen=True)
class SchedulerHealth:
    app: str
    integration: str
    source: str
    hosts: list[str]  # empty while no scheduler is live
    down_since: datetime | None
    is_down: bool  # True once it has a `scheduler_down` incident


@dataclass(frozen=True)
class ChannelHealth:
    app: str
    name: str
    seen_at: datetime
    waiting: int
    last_error: str | None
    failing_since: datetime | None


@dataclass(frozen=True)
class QuarantinedItem:
    app: str
    item: str
    reason: str
    occurrences: int
    at: datetime


@dataclass(frozen=True)
class SetupProblem:
    app: str
    text: str
    reported_at: datetime


@dataclass(frozen=True)
class Health:
    apps: list[AppHealth]
    schedulers: list[SchedulerHealth]
    channels: list[ChannelHealth]
    quarantine: list[QuarantinedItem]
    problems: list[SetupProblem]

    @property
    def is_stale(self) -> bool:
        return not self.apps or any(app.is_stale for app in self.apps)


def build_health(transaction: Transaction, app: str | None, now: float) -> Health:
    app_rows = reports.list_apps(transaction, app)
    app_names = {row.id: row.name for row in app_rows}
    # An app without jobs, such as one created by a mistyped name, has nothing to check.
    rows_with_jobs = [row for row in app_rows if reports.has_jobs(transaction, row.id)]
    live_processes = reports.list_live_processes(transaction, app, now - LEASE_SECONDS)
    apps = [
        _build_app_health(transaction, row, live_processes, now)
        for row in rows_with_jobs or app_rows
    ]
    process_hosts = {process.id: process.host for process in live_processes}
    schedulers = _list_scheduler_health(transaction, app, app_names, process_hosts, now)
    channels = [
        ChannelHealth(
            app_names[row.app_id],
            row.name,
            to_datetime(row.seen_at),
            row.pending_count,
            row.last_error,
            to_datetime(row.failing_since),
        )
        for row in reports.list_channels(transaction, app)
    ]
    items = [
        QuarantinedItem(
            app_names[row.app_id], row.item, row.reason, row.occurrences, to_datetime(row.at)
        )
        for row in quarantine.list_items(transaction, app)
    ]
    setup_problems = [
        SetupProblem(app_names[row.app_id], row.text, to_datetime(row.at))
        for row in problems.list_problems(transaction, app, now - PROBLEM_TTL)
    ]
    return Health(apps, schedulers, channels, items, setup_problems)


def _build_app_health(
    transaction: Transaction, row: Any, live_processes: Iterable[Any], now: float
) -> AppHealth:
    processes = [process for process in live_processes if process.app_id == row.id]
    checkers = [process for process in processes if (process.checked_at or 0) > now - LEASE_SECONDS]
    max_age = _STALE_AFTER_IN_BACKGROUND if row.checks_in_background else _STALE_AFTER
    return AppHealth(
        name=row.name,
        checked_at=to_datetime(row.checked_at),
        is_stale=row.checked_at is None or abs(now - row.checked_at) > max_age,
        checkers=sorted(process.host for process in checkers),
        hosts=sorted({process.host for process in processes}),
        can_deliver=channel_health.can_deliver(transaction, row.name, now),
    )


def _list_scheduler_health(
    transaction: Transaction,
    app: str | None,
    app_names: Mapping[int, str],
    process_hosts: Mapping[str, str],
    now: float,
) -> list[SchedulerHealth]:
    running = reports.list_running_schedulers(transaction, app)
    records = []
    for source in reports.list_sources(transaction, app):
        if isinstance(source, CorruptJob):
            source = rebuild_job(source, RuleContext(now, ()))
        identity = (source.app, source.integration, source.source)
        process_ids = [
            row.process
            for row in running
            if (app_names[row.app_id], row.integration, row.source) == identity
        ]
        # A scheduler that died while no checker ran has no host, and no `down_since` yet.
        if process_ids or source.down_since is not None:
            records.append(
                SchedulerHealth(
                    app=source.app,
                    integration=source.integration or "",
                    source=source.source or "",
                    hosts=sorted(process_hosts[key] for key in process_ids if key in process_hosts),
                    down_since=to_datetime(source.down_since),
                    is_down=bool(source.incidents),
                )
            )
    return records
