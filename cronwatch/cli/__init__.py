"""The `cronwatch` command. Slow dependencies are imported lazily, so `exec` starts quickly."""

from typing import Any

import click

from cronwatch.cli import check, crontab, doctor, exec, jobs, manage, serve
from cronwatch.cli.context import CliContext, context_options
from cronwatch.errors import CronwatchError
from cronwatch.text import collapse_whitespace, escape_controls

# Exit code 1 is reserved for findings, such as an open incident in `check`.
_EXIT_ERROR = 2


class _CommandGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Leave the options before `exec` to that command, which tolerates invalid ones."""
        value_flags = {
            flag
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
            for flag in option.opts
        }
        for index, word in enumerate(args):
            if word == "--":
                break
            if word in self.commands and (index == 0 or args[index - 1] not in value_flags):
                if word == "exec":
                    args = [word, *args[:index], *args[index + 1 :]]
                break
        return super().parse_args(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Report a usage or runtime error as a single line, without a traceback."""
        kwargs["standalone_mode"] = False
        try:
            raise SystemExit(super().main(*args, **kwargs))
        except click.exceptions.NoArgsIsHelpError as error:
            message = error.format_message()
        except click.ClickException as error:
            message = f"cronwatch: {collapse_whitespace(error.format_message())}"
        except (CronwatchError, ValueError, ImportError, OSError) as error:
            message = f"cronwatch: {collapse_whitespace(str(error))}"
        except click.Abort:
            message = "cronwatch: aborted"
        click.echo(escape_controls(message), err=True)
        raise SystemExit(_EXIT_ERROR)


@click.group(
    "cronwatch",
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        jobs.list_jobs,
        jobs.show_job,
        jobs.list_runs,
        jobs.list_upcoming,
        manage.silence_jobs,
        manage.unsilence_jobs,
        manage.excuse_slot,
        manage.forget_job,
        check.check_apps,
        check.send_test_alert,
        doctor.run_diagnostics,
        serve.serve_dashboard,
        exec.execute_job,
        crontab.watch_crontab,
    ],
)
@click.version_option(package_name="cronwatch-monitor", message="cronwatch %(version)s")
@context_options
def main(context: CliContext) -> None:
    """Inspect and manage monitored jobs. These options are also accepted after the command."""
    click.get_current_context().obj = context
