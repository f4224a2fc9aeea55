"""The commands that modify the store: `silence`, `unsilence`, `excuse` and `forget`."""

import sys

import click

from cronwatch.cli.context import CliContext, context_options
from cronwatch.cli.output import format_value, print_line
from cronwatch.durations import format_duration
from cronwatch.model import to_datetime
from cronwatch.schedules.formatting import describe_schedule
lazy from cronwatch.services import commands

_tag_option = click.option("--tag", help="Select every job with this tag instead of JOB.")


@click.command("silence")
@click.argument("arguments", nargs=-1, metavar="[JOB] DURATION")
@click.option("--for", "duration", metavar="DURATION", help="Alternative to the DURATION argument.")
@_tag_option
@click.option("--start", metavar="TIME|CRON", help="Start time, or a cron expression to recur.")
@click.option("--timezone", help="Time zone of the --start cron expression. Default: UTC.")
@context_options
def silence_jobs(
    context: CliContext,
    arguments: tuple[str, ...],
    duration: str | None,
    tag: str | None,
    start: str | None,
    timezone: str | None,
) -> None:
    """Silence a job, a tag or, with neither, the whole app."""
    *names, duration = [*arguments, duration] if duration else arguments or [""]
    if len(names) > 1 or not duration:
        raise ValueError("expected [JOB] DURATION, as in: cronwatch silence nightly-report 2h")
    name = names[0] if names else None
    request = commands.SilenceRequest(
        name=name, tag=tag, duration=duration, start=start, timezone=timezone
    )
    silence = context.open_service().execute(context.app_name, request).silence
    period = (
        f"for {format_duration(silence.length)} from {describe_schedule(silence.every)}"
        if silence.every
        else f"until {format_value(to_datetime(silence.end))}"
    )
    print_line(f"Silenced {_describe_target(name, tag)} {period}.")


@click.command("unsilence")
@click.argument("job", required=False)
@_tag_option
@context_options
def unsilence_jobs(context: CliContext, job: str | None, tag: str | None) -> None:
    """End the silences of a job, a tag or the whole app."""
    context.open_service().execute(context.app_name, commands.UnsilenceRequest(name=job, tag=tag))
    print_line(f"Ended any silence of {_describe_target(job, tag)}.")


def _describe_target(name: str | None, tag: str | None) -> str:
    return name or (f"the tag {tag}" if tag else "the whole app")


@click.command("excuse")
@click.argument("job")
@click.argument("slot", required=False)
@click.option("--cancel", is_flag=True, help="Also prevent the slot's run. Requires once=True.")
@click.option("--undo", is_flag=True, help="Require a run for the slot again.")
@context_options
def excuse_slot(context: CliContext, job: str, slot: str | None, cancel: bool, undo: bool) -> None:
    """Require no run for one upcoming slot, by default the next."""
    request_type = commands.UnexcuseRequest if undo else commands.ExcuseRequest
    request = request_type(name=job, slot=slot, cancel=cancel)
    due_at = to_datetime(context.open_service().execute(context.app_name, request).slot)
    state = "required again" if undo else "cancelled" if cancel else "excused"
    print_line(f"The slot of {format_value(due_at)} is {state}.")


@click.command("forget")
@click.argument("job")
@click.option("--yes", "-y", is_flag=True, help="Do not prompt for confirmation.")
@context_options
def forget_job(context: CliContext, job: str, yes: bool) -> None:
    """Delete a job and its history."""
    service = context.open_service()
    app = service.queries.get_job(
        context.app_name, job
    ).app  # reject an unknown name before the prompt
    if not yes and sys.stdin.isatty():
        click.confirm(f"Delete {job!r} and all its runs?", abort=True)
    service.execute(context.app_name, commands.ForgetRequest(name=job))
    if service.queries.find_jobs(app, job):
        print_line(f"Deleted the history of {job}. It stays, since a live scheduler has its entry.")
    else:
        print_line(f"Deleted {job}.")
