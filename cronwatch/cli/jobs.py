"""The read-only commands: `list`, `show`, `runs` and `upcoming`."""

import textwrap
from dataclasses import astuple

import click

from cronwatch.cli.context import CliContext, context_options, json_option
from cronwatch.cli.output import format_elapsed, format_value, print_json, print_line, print_table
from cronwatch.model import Run
from cronwatch.rules.fingerprints import find_error_line
from cronwatch.text import collapse_whitespace
lazy from cronwatch.rules.messages import describe_descendants
lazy from cronwatch.services.queries import parse_job_filter
lazy from cronwatch.services.queries.job_detail import build_job_detail

_ROW_COUNT = click.IntRange(1, 100_000)


@click.command("list")
@click.option("--status", help="Only jobs with this status; 'attention' matches any open incident.")
@click.option("--tag", help="Only jobs with this tag.")
@json_option
@context_options
def list_jobs(context: CliContext, status: str | None, tag: str | None, as_json: bool) -> None:
    """List jobs, most severe status first."""
    queries = context.open_service().queries
    apps = queries.resolve_apps(context.app_name)
    jobs = queries.list_jobs(parse_job_filter(app=context.app_name, status=status, tag=tag))
    if as_json:
        print_json(jobs)
        return
    first_column = 0 if len(apps) > 1 else 1
    headings = ("APP", "STATUS", "JOB", "SCHEDULE", "LAST RUN", "NEXT RUN")[first_column:]
    rows = (
        (job.app, job.status, job.name, job.schedule, job.last_run_at, job.next_due)[first_column:]
        for job in jobs
    )
    print_table(headings, rows, status_column=headings.index("STATUS"))
    health = queries.get_health(context.app_name)
    if stale_apps := ", ".join(app.name for app in health.apps if app.is_stale):
        print_line(f"No process checks {stale_apps}, so missed runs are not detected.", err=True)


@click.command("show")
@click.argument("job")
@json_option
@context_options
def show_job(context: CliContext, job: str, as_json: bool) -> None:
    """Show a job's open incidents, recent runs and latest error."""
    queries = context.open_service().queries
    detail = build_job_detail(queries, queries.get_job(context.app_name, job))
    if as_json:
        print_json(detail)
        return
    status = detail.job
    fields = {
        "Status": status.status,
        **{
            f"Open, {incident.kind}": f"{incident.cause} (since {format_value(incident.opened_at)})"
            for incident in status.incidents
        },
        "Description": status.description,
        "Function": detail.options.function != status.description and detail.options.function,
        "Runbook": detail.options.runbook_url,
        "Schedule": status.schedule or status.no_schedule_reason,
        "Next run": status.next_due,
        "Clock change": status.clock_change,
        "Silenced until": status.silenced_until,
        "Success rate": detail.success_rate is not None and f"{detail.success_rate:.0%}",
        "Tags": ", ".join(status.tags),
    }
    rows = ((label, value) for label, value in fields.items() if value)
    print_table((status.name, f"({status.app})"), rows)
    if detail.runs:
        print_line()
        _print_runs(detail.runs[:10])
    if run := next((run for run in detail.runs if run.error and run.status != "skipped"), None):
        step = f", in the step {run.step}" if run.step else ""
        print_line(f"\nThe {run.status} run of {format_value(run.started_at)}{step}:")
        _print_error(run.output, run.error)
    roots = [run for run in detail.runs if run.children.sent]
    latest_failed = next((run for run in roots if run.children.failed), None)
    for run in roots:
        if run is roots[0] or run is latest_failed:
            _print_descendants(run)


def _print_descendants(run: Run) -> None:
    children = run.children
    print_line(f"\nThe run of {format_value(run.started_at)} has {describe_descendants(children)}")
    print_table(
        ("TASK", "SENT", "SUCCEEDED", "FAILED", "PENDING", "UNOBSERVED"),
        ((task, *astuple(counts)) for task, counts in children.counts_by_task.items()),
        status_column=1,  # a task name is no status
    )
    for failure in children.failures:
        outcome = "was lost" if failure.is_lost else "failed"
        heading = (
            f"{failure.task} {failure.id} {outcome} on {failure.host} at "
            f"{format_value(failure.failed_at)}, in attempt {failure.attempt_number}:"
        )
        print_line(f"\n{collapse_whitespace(heading)}")
        _print_error(failure.output, failure.error or failure.summary)
    if omitted_count := children.failed - len(children.failures):
        print_line(f"\n{omitted_count:,} more failed. `runs --json` has the first 100 of a run.")


def _print_error(output: str, error: str | None) -> None:
    print_line(textwrap.indent("\n".join(filter(None, (output, error))), "    "))


@click.command("runs")
@click.argument("job")
@click.option("--limit", "-n", type=_ROW_COUNT, default=20, show_default=True)
@json_option
@context_options
def list_runs(context: CliContext, job: str, limit: int, as_json: bool) -> None:
    """List a job's runs, newest first."""
    queries = context.open_service().queries
    state = queries.get_job(context.app_name, job)
    if as_json:
        print_json(queries.list_runs(state, limit))
    else:
        _print_runs(queries.list_runs(state, limit, max_failures=1))


def _print_runs(runs: list[Run]) -> None:
    has_keys = any(run.key for run in runs)
    has_children = any(run.children.sent for run in runs)
    rows = (
        (
            run.overall_status,
            run.started_at,
            "manual" if run.manual else format_elapsed(run.due_at, run.started_at),
            format_elapsed(run.started_at, run.finished_at),
            run.host,
            *([run.key] if has_keys else []),
            *([_describe_children(run)] if has_children else []),
            find_error_line(run.error or "")[:120] or _describe_other_errors(run),
        )
        for run in runs
    )
    optional = ["KEY"] * has_keys + ["CHILDREN"] * has_children
    print_table(("STATUS", "STARTED", "DELAY", "DURATION", "HOST", *optional, "ERROR"), rows)


def _describe_children(run: Run) -> str | None:
    return describe_descendants(run.children) if run.children.sent else None


def _describe_other_errors(run: Run) -> str:
    if failures := run.children.failures:
        return f"{failures[0].task}: {failures[0].summary}"[:120]
    count = run.logged_error_count
    return f"logged {count:,} error{'s' * (count != 1)}" if count else ""


@click.command("upcoming")
@click.argument("job", required=False)
@click.option("--count", "-n", type=_ROW_COUNT, default=10, show_default=True)
@json_option
@context_options
def list_upcoming(context: CliContext, job: str | None, count: int, as_json: bool) -> None:
    """List the next slots of one job, or of all jobs."""
    queries = context.open_service().queries
    if job is None:
        queries.resolve_apps(context.app_name)
        slots = queries.list_all_upcoming(context.app_name, count)
    else:
        state = queries.get_job(context.app_name, job)
        slots = [(due_at, state.app, state.name) for due_at in queries.list_upcoming(state, count)]
    if as_json:
        print_json([{"due_at": due_at, "app": app, "name": name} for due_at, app, name in slots])
    else:
        print_table(("DUE", "APP", "JOB"), slots)
