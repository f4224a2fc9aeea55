"""Records the run of `exec`. Nothing here starts the command or affects its exit code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from cronwatch.channels.registry import parse_channels
from cronwatch.cli import child_process
from cronwatch.cli.context import CliContext
from cronwatch.cli.exec_arguments import ExecArguments
from cronwatch.cli.exit_codes import parse_exit_codes
from cronwatch.cli.output import print_line
from cronwatch.client import Cronwatch
from cronwatch.durations import parse_plain_seconds
from cronwatch.errors import CronwatchError, describe_error
from cronwatch.options import JobOptions, parse_options
from cronwatch.recording.run import ActiveRun
from cronwatch.recording.run_options import matches_expectation
from cronwatch.redaction import Redactor
from cronwatch.schedules.crontab import parse_crontab_schedule
from cronwatch.schedules.schedule import Schedule
from cronwatch.schedules.zones import get_local_zone, parse_zone
from cronwatch.text import clip_output, collapse_whitespace

NOT_RECORDED = "the run is not recorded"
_FLUSH_SECONDS = 2


class ExecMonitor:
    """Until `begin_run` has succeeded, there is no run and no output is captured."""

    def __init__(self, arguments: ExecArguments) -> None:
        self._arguments = arguments
        self._client: Cronwatch | None = None
        self._run: ActiveRun | None = None
        self._success_codes: set[int] = set()
        self._skip_codes: set[int] = set()
        self._has_met_expectation = False
        self.captures: child_process.Captures | None = None

    def report(self, message: str) -> None:
        with suppress(Exception):  # stderr may be unwritable
            redactor = self._client._recorder.redact if self._client else Redactor(())
            print_line(f"cronwatch: {collapse_whitespace(redactor.mask(message))}", err=True)

    @contextmanager
    def report_errors(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # the module of a `--client` may call sys.exit
            is_expected = isinstance(error, ValueError | ImportError | CronwatchError)
            self.report(f"{consequence}: {error if is_expected else describe_error(error)}")

    def begin_run(self, context: CliContext) -> None:
        arguments = self._arguments
        for problem in arguments.problems:
            self.report(problem)
        if not arguments.is_destination_known:
            raise ValueError("its store, app or job name is uncertain")
        self._client = client = self._open_client(context)
        self._success_codes = {0} | self._parse_exit_codes("success_codes")
        self._skip_codes = self._parse_exit_codes("skip_codes")
        is_stdout_stored = "capture_stdout" in arguments.values or child_process.is_stdout_log()
        self._run = run = client.job(arguments.name, **self._parse_job_options()).run().begin()
        check_stdout = None if run._options.expect is None else self._check_expectation
        # Joins the chunks of a long line, so that no secret is split.
        run.print_buffer = buffer = run.create_print_buffer()
        store_stdout, store_stderr = (partial(buffer.add_text, fd) for fd in (1, 2))
        self.captures = child_process.Captures(
            store_stdout if is_stdout_stored else check_stdout, store_stderr
        )

    def end_run(self, exit_code: int, failure: str | None, skip_reason: str | None) -> None:
        """With a `failure`, the run has failed regardless of `exit_code`."""
        if self._run is None or self._client is None:
            return
        reason = f"it exited with code {exit_code}"
        if failure is None and (skip_reason or exit_code in self._skip_codes):
            self._run.end("skipped", skip_reason or reason)
        elif failure is None and exit_code in self._success_codes:
            self._run.end("ok")
        else:
            self._run.end("failed", failure or reason)
        if self._client._runtime.config.is_enabled:
            _flush_and_close(self._client, self._run.job)

    def _open_client(self, context: CliContext) -> Cronwatch:
        store, app, client = map(self._arguments.get_value, ("store", "app", "client"))
        context = context.apply_options(
            store, app, (), client, self._arguments.get_value("state_dir")
        )
        urls = self._arguments.values.get("alerts")
        if context.client or not context.is_enabled:
            if context.client and urls:
                self.report("--alerts is ignored: a client has its own channels")
            return context.open_host_client()
        if urls:
            valid_urls = [url for url in urls if self._validate_alerts([url], "--alerts")]
            if valid_urls:
                return context.open_host_client(alerts=valid_urls)
        is_valid = self._validate_alerts(None, "CRONWATCH_ALERTS")
        return context.open_host_client(alerts=None if is_valid else ())

    def _validate_alerts(self, urls: list[str] | None, setting: str) -> bool:
        with self.report_errors(f"{setting} is ignored"):
            parse_channels(urls)
            return True
        return False

    def _parse_exit_codes(self, name: str) -> set[int]:
        codes: set[int] = set()
        for text in self._arguments.values.get(name, ()):
            with self.report_errors(f"{_format_flag(name)} is ignored"):
                codes |= parse_exit_codes(text)
        return codes

    def _parse_job_options(self) -> dict[str, Any]:
        """Omit each invalid option. An omitted schedule keeps the stored one."""
        options: dict[str, Any] = {}
        for name, values in self._arguments.values.items():
            if name not in JobOptions.__annotations__:
                continue
            with self.report_errors(f"{_format_flag(name)} is ignored"):
                option: dict[str, Any] = {name: values if name == "tags" else values[-1]}
                if name == "failures_before_alert" and values[-1].strip().isdecimal():
                    option[name] = int(values[-1])
                elif name in ("grace", "timeout", "max_duration"):
                    option[name] = parse_plain_seconds(values[-1])
                elif name == "schedule":
                    option[name] = self._parse_schedule(values[-1])
                parse_options(option)
                options |= option
        return options

    def _parse_schedule(self, text: str) -> Schedule:
        """cronie passes the crontab's CRON_TZ to the job."""
        cron_tz = os.environ.get("CRON_TZ", "").strip()
        zone = parse_zone(self._arguments.get_value("timezone") or cron_tz or require_local_zone())
        return parse_crontab_schedule(text, zone, cron_tz and parse_zone(cron_tz))

    def _check_expectation(self, text: str) -> None:
        """Collect `text` in the run's result, which `expect` sees but which is never stored."""
        run = self._run
        if run and (expect := run._options.expect) and not self._has_met_expectation:
            text = f"{run.result or ''}{text}"
            self._has_met_expectation = not callable(expect) and matches_expectation(expect, text)
            run.result = text if self._has_met_expectation else clip_output(text)


def _format_flag(name: str) -> str:
    return "--tag" if name == "tags" else f"--{name.replace('_', '-')}"


def require_local_zone() -> str:
    if zone := get_local_zone():
        return zone
    raise ValueError("the local time zone has no IANA name: pass --timezone")


def _flush_and_close(client: Cronwatch, name: str) -> None:
    if client._runtime.has_active_process():  # which ships the run, and checks
        client.close()
        return
    if not client.flush(_FLUSH_SECONDS):
        client._runtime.close(timeout=_FLUSH_SECONDS)
        return
    with client._recorder.report.report_errors():
        if any(job.schedule for job in client._runtime.queries.find_jobs(client.app, name)):
            warn_if_unchecked(client)
    client.close()


def warn_if_unchecked(client: Cronwatch) -> None:
    if client._runtime.queries.get_health(client.app).is_stale:
        print_line(
            f"cronwatch: no process checks the app {client.app!r}, so missed runs are not "
            "detected: run `cronwatch check` every few minutes",
            err=True,
        )
