"""The commands `check` and `test-alert`, which send alerts."""

import os
from datetime import UTC, datetime

import click

from cronwatch.channels.base import Message
from cronwatch.cli.context import CliContext, context_options, json_option
from cronwatch.cli.output import print_json, print_line, print_table
from cronwatch.errors import StoreError, StoreNotFoundError, describe_error
from cronwatch.model import Alert
lazy from cronwatch.services.queries import ATTENTION, JobFilter, Queries


@click.command("check")
@click.option("--quiet", "-q", is_flag=True, help="Print only the alerts that have no channel.")
@json_option
@context_options
def check_apps(context: CliContext, quiet: bool, as_json: bool) -> int:
    """Check once and deliver pending alerts. Exits with 1 if an incident is open."""
    context.require_enabled()
    queries, alerts = context.open_service().queries, []
    for app in _resolve_apps(context, queries):
        client = context.open_client(app)
        alerts += client.check()
        if not client.flush():
            raise StoreError(
                f"the app {app!r} could not be checked: the store is not accepting writes"
            )
    rows = [
        (incident.kind, job.app, job.name, incident.cause)
        for job in queries.list_jobs(JobFilter(context.app_name, ATTENTION))
        for incident in job.incidents
    ]
    rows += [
        ("scheduler_down", scheduler.app, scheduler.source, "")
        for scheduler in queries.get_health(context.app_name).schedulers
        if scheduler.is_down
    ]
    if as_json:
        incidents = [dict(zip(("kind", "app", "name", "cause"), row, strict=True)) for row in rows]
        print_json({"alerts": alerts, "open": incidents})
    elif rows and not quiet:
        print_table(("OPEN", "APP", "JOB", "CAUSE"), rows)
    elif not quiet:
        print_line("No open incidents.")
    return 1 if rows else 0


def _resolve_apps(context: CliContext, queries: Queries) -> list[str]:
    try:
        return queries.resolve_apps(context.app_name)
    except StoreNotFoundError:
        raise
    except StoreError:
        # The store_down alert is sent by a check that fails, so run one.
        context.open_host_client(is_app_stored=False, on_error=_print_unless_store_error).check()
        raise


def _print_unless_store_error(error: Exception) -> None:
    if not isinstance(error, StoreError):
        print_line(f"cronwatch: {error}", err=True)


@click.command("test-alert")
@json_option
@context_options
def send_test_alert(context: CliContext, as_json: bool) -> int:
    """Send a test alert to every channel, ignoring routes. Exits with 1 if a delivery fails."""
    context.require_enabled()
    client = context.open_host_client(is_app_stored=False)
    config = client._runtime.config
    if not config.channels:
        raise ValueError("there is no channel: pass --alerts or --client, or set CRONWATCH_ALERTS")
    alert_id = os.urandom(8).hex()
    alert = Alert(
        "test",
        None,
        f"A test from cronwatch ({client.app})",
        "If you can read this, alerts will reach you here.",
        datetime.now(UTC),
        client.app,
        id=alert_id,
        subject=alert_id,
    )
    rows: list[tuple[str, str, str | None]] = []
    for name, channel_config in config.channels.items():
        try:
            channel_config.channel.send(Message(config.add_dashboard_link(alert)))
            rows.append(("sent", name, None))
        except Exception as error:
            reason = client._recorder.redact(str(error) or describe_error(error))
            rows.append(("failed", name, reason))
    if as_json:
        print_json([dict(zip(("result", "channel", "error"), row, strict=True)) for row in rows])
    else:
        print_table(("RESULT", "CHANNEL", "ERROR"), rows)
    return int(any(error for _, _, error in rows))
