"""The command `exec`, which runs any program, whatever is wrong with its monitoring."""

import os
import signal
from pathlib import PurePath

import click

from cronwatch.cli import child_process
from cronwatch.cli.context import CliContext, declare_context_options
from cronwatch.cli.exec_arguments import ExecArguments, parse_arguments
from cronwatch.cli.exec_monitor import NOT_RECORDED, ExecMonitor
lazy from cronwatch.sources.crontab.shell import POSIX_SHELLS

# The exit codes that a shell uses.
_EXIT_NOT_EXECUTABLE = 126
_EXIT_NOT_FOUND = 127


class _ExecCommand(click.Command):
    """The declared options supply the help text and the flags. `ExecMonitor` validates values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments = parse_arguments(args, self.get_params(ctx))
        if (help_option := self.get_help_option(ctx)) and help_option.name in arguments.values:
            return super().parse_args(ctx, ["--help"])
        if not arguments.command:
            raise click.UsageError(
                "COMMAND is missing or ambiguous: write exec NAME [OPTIONS] -- COMMAND..."
            )
        ctx.params = {"arguments": arguments}
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["NAME [OPTIONS] -- COMMAND..."]


@click.command("exec", cls=_ExecCommand)
@click.option("--schedule", help="Cron expression, or 'every 5m'. Default: the stored schedule.")
@click.option("--timezone", help="Time zone of --schedule. Default: CRON_TZ, or the local one.")
@click.option("--grace", metavar="DURATION", help="Allowed delay between a slot and its run.")
@click.option(
    "--timeout", metavar="DURATION", help="Report a longer run as stuck. It is never killed."
)
@click.option(
    "--max-duration", metavar="DURATION", help="Report a longer run as slow; 'false' for never."
)
@click.option("--expect", metavar="TEXT", help="Text that the output must contain.")
@click.option(
    "--success-codes", metavar="CODES", multiple=True, help="Exit codes besides 0 that are ok."
)
@click.option(
    "--skip-codes", metavar="CODES", multiple=True, help="Exit codes that mean a skipped run."
)
@click.option("--if", metavar="CONDITION", help="Skip the run if this shell command exits with 1.")
@click.option("--unless", metavar="CONDITION", help="Skip the run if this shell command succeeds.")
@click.option("--capture-stdout", is_flag=True, help="Store stdout even if it is redirected.")
@click.option("--failures-before-alert", metavar="COUNT")
@click.option("--description")
@click.option("--runbook-url", metavar="URL", help="A link that the job's alerts include.")
@click.option("--tag", "tags", multiple=True)
@declare_context_options
def execute_job(arguments: ExecArguments) -> int:
    """Run a program as a job.

    Input, output, exit code and signals pass through. The program runs even if an option is
    invalid. The app defaults to the hostname or, in Kubernetes, to the workload's name.
    A DURATION is a number of seconds, or has units, as in 90s or 1h30m.
    """
    click_context, monitor = click.get_current_context(), ExecMonitor(arguments)
    with monitor.report_errors(NOT_RECORDED):
        child_process.reserve_standard_descriptors()
        monitor.begin_run(click_context.obj or CliContext())
    exit_code, failure, skip_reason = _run_conditionally(arguments, monitor)
    with monitor.report_errors("the run may not be recorded"):
        try:
            monitor.end_run(exit_code, failure, skip_reason)
        finally:
            click_context.close()
    child_process.discard_unwritable_output()
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    return exit_code


def _run_conditionally(
    arguments: ExecArguments, monitor: ExecMonitor
) -> tuple[int, str | None, str | None]:
    """Return the last exit code, the error as `_run_command` does, and the reason for a skip."""
    command = arguments.command
    for option in ("if", "unless"):
        for condition in arguments.values.get(option, ()):
            is_shell = command[1:2] == ["-c"] and PurePath(command[0]).name in POSIX_SHELLS
            shell = command[0] if is_shell else "/bin/sh"
            exit_code, failure = _run_command([shell, "-c", condition], monitor)
            if failure is None and (exit_code == 0) == (option == "if"):
                continue
            # `test` exits with 2 on an error. In dash, `command -v` exits with 127, not 1.
            if exit_code > 1 and not (exit_code == _EXIT_NOT_FOUND and "command -v" in condition):
                failure = failure or f"its condition exited with code {exit_code}"
            return exit_code, failure, "its condition was not met"
    return *_run_command(command, monitor), None


def _run_command(command: list[str], monitor: ExecMonitor) -> tuple[int, str | None]:
    """Return the exit code, and the error if the run failed regardless of that code."""
    try:
        exit_code, write_error = child_process.run_command(
            command, monitor.captures, monitor.report_errors
        )
    except OSError as error:
        exit_code = (
            _EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_NOT_EXECUTABLE
        )
        reason = f"{command[0]}: {error.strerror}"
    else:
        if write_error is None and exit_code >= 0:
            return exit_code, None
        if write_error is None:
            signal_name = signal.strsignal(-exit_code)
            return exit_code, f"it was killed by {signal_name} (signal {-exit_code})"
        if exit_code in (0, -signal.SIGPIPE):
            exit_code = 1  # so that `exec ... > dump && rm old` stops
        reason = f"its output could not be written: {write_error.strerror}"
    monitor.report(reason)
    return exit_code, reason
