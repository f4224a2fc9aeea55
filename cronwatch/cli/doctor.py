"""The command `doctor`: diagnostics of the monitoring setup."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple
lazy from importlib.metadata import distributions

import click

from cronwatch.cli.context import CliContext, context_options, json_option
from cronwatch.cli.output import format_value, print_json, print_table
from cronwatch.config import get_state_directory
from cronwatch.errors import StoreError
from cronwatch.model import JobStatus, to_datetime
from cronwatch.recording.journal_reader import iter_journals
from cronwatch.store.url import StoreUrl
lazy from cronwatch.services.queries import JobFilter
lazy from cronwatch.services.queries.health import Health

_MAX_BACKLOG_BYTES = 4 * 1024 * 1024
_MAX_JOBS_PER_TOPIC = 20
_RECENT_QUARANTINE = timedelta(days=1)
# Distributions that also install a package named `cronwatch`.
_CONFLICTING_DISTRIBUTIONS = ("cronwatch", "cronwatch-sdk")


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    topic: str
    text: str


@click.command("doctor")
@json_option
@context_options
def run_diagnostics(context: CliContext, as_json: bool) -> int:
    """Diagnose the monitoring setup. Exits with 1 if there is a problem."""
    findings = [
        *_diagnose_stalls(context),
        *_diagnose_store(context),
        *_diagnose_journals(context),
        *_diagnose_packages(),
    ]
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(("", "TOPIC", "FINDING"), findings)
    return int(any(finding.level == "problem" for finding in findings))


def _diagnose_stalls(context: CliContext) -> Iterator[Finding]:
    for stall in context.list_stalls():
        since = format_value(to_datetime(stall.since))
        text = f"no progress on this host since {since}: {stall.cause}"
        yield Finding("problem" if stall.is_overdue else "note", stall.activity, text)


def _diagnose_store(context: CliContext) -> Iterator[Finding]:
    try:
        queries = context.open_service().queries
        queries.resolve_apps(context.app_name)
        health = queries.get_health(context.app_name)
        jobs = queries.list_jobs(JobFilter(context.app_name))
    except StoreError as error:
        yield Finding("problem", "store", str(error))
        return
    yield Finding("ok", "store", f"{context.store_url} is reachable, with {len(jobs):,} jobs")
    yield _diagnose_sharing(context.store_url, health)
    yield from _diagnose_health(health)
    yield from _diagnose_jobs(jobs)


def _diagnose_sharing(store_url: StoreUrl, health: Health) -> Finding:
    if store_url.dialect == "sqlite":
        text = "SQLite is shared only by processes that open the same file on one host"
        return Finding("note", "sharing", text)
    hosts = ", ".join(sorted({host for app in health.apps for host in app.hosts}))
    return Finding("ok", "sharing", f"any host can use this store; live hosts: {hosts or 'none'}")


def _diagnose_health(health: Health) -> Iterator[Finding]:
    for app in health.apps:
        state = (
            f"last checked {format_value(app.checked_at)}" if app.checked_at else "never checked"
        )
        hint = ": attach a watch, call cw.start(), or run cronwatch check" if app.is_stale else ""
        yield Finding("problem" if app.is_stale else "ok", "check", f"{app.name}: {state}{hint}")
        checkers = ", ".join(app.checkers) or "no live checker"
        yield Finding("ok" if app.checkers else "note", "checkers", f"{app.name}: {checkers}")
        if not any(channel.app == app.name for channel in health.channels):
            yield Finding("note", "channel", f"{app.name}: no channel, so alerts are only logged")
    for scheduler in health.schedulers:
        state = f"live on {', '.join(scheduler.hosts)}" if scheduler.hosts else "not responding"
        text = f"{scheduler.app}: {scheduler.integration} of {scheduler.source} is {state}"
        yield Finding("ok" if scheduler.hosts else "problem", "scheduler", text)
    for channel in health.channels:
        error = f"; last error: {channel.last_error}" if channel.last_error else ""
        state = f"{channel.waiting} undelivered, last seen {format_value(channel.seen_at)}"
        text = f"{channel.app}: {channel.name}, {state}{error}"
        yield Finding("problem" if error else "ok", "channel", text)
    for problem in health.problems:
        yield Finding("problem", "set-up", f"{problem.app}: {problem.text}")
    for item in health.quarantine:
        is_recent = datetime.now(UTC) < item.at + _RECENT_QUARANTINE
        text = f"{item.app}: {item.item}, {item.occurrences:,} times, last {format_value(item.at)}"
        yield Finding("problem" if is_recent else "note", "quarantine", f"{text}: {item.reason}")


def _diagnose_jobs(jobs: list[JobStatus]) -> Iterator[Finding]:
    missing_schedules = [
        f"{job.name}: {job.no_schedule_reason or 'declared without a schedule'}"
        for job in sorted(jobs, key=lambda job: job.no_schedule_reason is None)
        if job.schedule is None and job.status != "unscheduled"
    ]
    dst_effects = [f"{job.name}: {job.clock_change}" for job in jobs if job.clock_change]
    for topic, texts in (("no schedule", missing_schedules), ("clock change", dst_effects)):
        yield from (Finding("note", topic, text) for text in texts[:_MAX_JOBS_PER_TOPIC])
        if (omitted_count := len(texts) - _MAX_JOBS_PER_TOPIC) > 0:
            yield Finding("note", topic, f"and {omitted_count:,} more; see list --json")


def _diagnose_journals(context: CliContext) -> Iterator[Finding]:
    journals_root = get_state_directory() / "journals"
    store_directory = journals_root / context.store_url.get_journal_key()
    backlog_bytes = sum(journal.get_backlog_bytes() for journal in iter_journals(store_directory))
    yield Finding(
        "problem" if backlog_bytes > _MAX_BACKLOG_BYTES else "ok",
        "journal",
        f"the backlog on this host is {backlog_bytes:,} bytes",
    )
    other_store_apps = {
        journal.process_info.app
        for directory in journals_root.glob("*")
        if directory != store_directory
        for journal in iter_journals(directory)
    }
    if other_store_apps:
        names = ", ".join(sorted(other_store_apps))
        yield Finding("note", "sharing", f"on this host, {names} also records to another store")


def _diagnose_packages() -> Iterator[Finding]:
    conflicts = [name for name in _CONFLICTING_DISTRIBUTIONS if any(distributions(name=name))]
    for name in conflicts:
        text = f"{name} also imports as cronwatch: uninstall it, then reinstall cronwatch-monitor"
        yield Finding("problem", "package", text)
    if not conflicts:
        yield Finding("ok", "package", "no other package imports as cronwatch")
