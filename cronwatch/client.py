"""The client. It delegates reads to `services.queries` and writes to `services.commands`."""

import sys
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Self, Unpack

from cronwatch.channels.registry import Destination
from cronwatch.config import (
    Clock,
    ClockAdapter,
    build_config,
    get_state_directory,
    resolve_app_name,
)
from cronwatch.durations import Duration, to_seconds
from cronwatch.errors import ErrorReporter
from cronwatch.events import Declared
from cronwatch.model import Alert, JobStatus, Run, Slot, to_datetime
from cronwatch.options import JobOptions, merge_options, parse_options, validate_job_name
from cronwatch.recording.job import Job
from cronwatch.recording.run import capture_logging
from cronwatch.recording.run_options import build_run_options
from cronwatch.redaction import Redactor
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.schedules.schedule import Schedule
from cronwatch.system import forks
from cronwatch.text import sanitize_text
lazy from cronwatch.rules.state import JobState
lazy from cronwatch.runtime.disabled import DisabledRuntime
lazy from cronwatch.services import commands

_MAX_UPCOMING = 100_000
_COMMAND_FLUSH_SECONDS = 2.0


class Cronwatch:
    """Monitors one app's jobs. Construction opens no connection and starts no thread."""

    def __init__(
        self,
        store: str | None = None,
        *,
        app: str | None = None,
        alerts: Iterable[Destination] | Destination | None = None,
        defaults: JobOptions | None = None,
        retention: Duration = "30d",
        heartbeat_url: str | None = None,
        dashboard_url: str | None = None,
        redact: Callable[[str], str] | None = None,
        on_error: Callable[[Exception], object] | None = None,
        clock: Clock | None = None,
        enabled: bool | None = None,
    ) -> None:
        for name, function in (("redact", redact), ("on_error", on_error)):
            if function is not None and not callable(function):
                raise ValueError(f"{name} must be a function of one argument")
        state_directory = get_state_directory()
        config = build_config(
            store, state_directory, alerts, retention, heartbeat_url, dashboard_url, enabled
        )
        redactor = Redactor(config.get_secrets(), redact)
        config = config.isolate_under_test(state_directory)
        self.defaults = merge_options(defaults)
        config.validate_guards(parse_options(self.defaults).options)
        self.app = resolve_app_name(app, sys._getframe(1).f_globals)
        now = time.time if clock is None else ClockAdapter(clock)
        report = ErrorReporter(on_error, redactor.mask)
        runtime_class = Runtime if config.is_enabled else DisabledRuntime
        self._runtime = runtime_class(config, state_directory, self.app, now, redactor, report)
        self._recorder = self._runtime.recorder
        self._declared_options: dict[str, dict[str, Any]] = {}
        capture_logging()

    def job(self, name: str, **options: Unpack[JobOptions]) -> Job:
        """Declare a job. An omitted `schedule` keeps the stored one, and None removes it."""
        name, own_options = validate_job_name(name), merge_options(options)
        merged_options = merge_options(self.defaults, own_options)
        declaration = parse_options(merged_options, self._recorder.redact)
        self._runtime.config.validate_guards(declaration.options)
        self._declared_options[name] = own_options
        self._runtime.declare(Declared(self._recorder.now(), name, declaration))
        schedule = declaration.schedule if isinstance(declaration.schedule, Schedule) else None
        run_options = build_run_options(declaration.options, merged_options)
        return Job(self._recorder, name, run_options, schedule)

    def start(self) -> None:
        """Start checking in the background."""
        self._runtime.start_checking()

    def check(self) -> list[Alert]:
        """Ship, check and deliver now. Return the alerts raised since the last check."""
        return self._runtime.check()

    def flush(self, timeout: Duration = 10) -> bool:
        """Wait until every recorded event is stored. Return False after `timeout`."""
        return self._runtime.flush(to_seconds(timeout, "timeout", allow_zero=True))

    def close(self) -> None:
        """Detach watches, ship and deliver for at most 4 s, and stop. It also runs at exit."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def jobs(self) -> list[JobStatus]:
        """Return this app's jobs, sorted by name."""
        self.flush()
        return self._runtime.queries.list_jobs_by_name(self.app)

    def runs(self, name: str, limit: int = 50) -> list[Run]:
        """Return a job's runs, newest first."""
        limit, job = _validate_count(limit, "limit"), self._find_job(name)
        return self._runtime.queries.list_runs(job, limit) if job else []

    def slots(self, name: str, limit: int = 50) -> list[Slot]:
        """Return the outcomes of a job's slots, newest first."""
        limit, job = _validate_count(limit, "limit"), self._find_job(name)
        return self._runtime.queries.list_slots(job, limit) if job else []

    def upcoming(self, name: str, count: int = 10, after: datetime | None = None) -> list[datetime]:
        """Return a job's next slots, strictly after `after`, which defaults to now."""
        count = _validate_count(count, "count", _MAX_UPCOMING)
        if after is not None and (not isinstance(after, datetime) or after.utcoffset() is None):
            raise ValueError(
                f"after={after!r} must be an aware datetime, such as datetime.now(UTC)"
            )
        start, job = None if after is None else after.timestamp(), self._find_job(name)
        return self._runtime.queries.list_upcoming(job, count, start) if job else []

    def silence(
        self,
        name: str | None,
        duration: Duration,
        *,
        tag: str | None = None,
        start: datetime | str | None = None,
        timezone: str | None = None,
    ) -> None:
        """Silence a job, a tag or, with neither, the app. A cron expression as `start` recurs."""
        self._execute(
            "silence", name=name, duration=duration, tag=tag, start=start, timezone=timezone
        )

    def unsilence(self, name: str | None = None, *, tag: str | None = None) -> None:
        """End the current and planned silences of exactly this job, tag or app."""
        self._execute("unsilence", name=name, tag=tag)

    def excuse(self, name: str, slot: datetime | None = None, *, cancel: bool = False) -> datetime:
        """Require no run for a slot, by default the next. With `cancel`, the slot will not run."""
        result: datetime = self._execute("excuse", name=name, slot=slot, cancel=cancel)["slot"]
        return result

    def unexcuse(self, name: str, slot: datetime | None = None) -> datetime:
        """Undo `excuse`, by default for the next excused slot."""
        result: datetime = self._execute("unexcuse", name=name, slot=slot)["slot"]
        return result

    def forget(self, name: str) -> None:
        """Delete a job and its history."""
        self._runtime.discard_declaration(validate_job_name(name))
        self._execute("forget", name=name)

    def _execute(self, command_name: str, **parameters: Any) -> dict[str, Any]:
        """A command goes through the journal, so that it takes effect despite a store outage."""
        if not self._runtime.config.is_enabled:
            return {"slot": parameters.get("slot") or to_datetime(self._recorder.now())}
        with forks.fork_lock:
            request = commands.REQUEST_TYPES[command_name](**parameters)
        command = request.build_event(self._recorder.now(), self._get_job)
        self._recorder.record(command)
        self.flush(_COMMAND_FLUSH_SECONDS)
        return request.describe_result(command)

    def _get_job(self, name: str) -> JobState:
        self.flush()
        return self._runtime.queries.get_job(self.app, name)

    def _find_job(self, name: str) -> JobState | None:
        self.flush()
        return next(iter(self._runtime.queries.find_jobs(self.app, sanitize_text(name))), None)


def _validate_count(value: object, name: str, max_value: int = 2**62) -> int:
    if not isinstance(value, int) or not 0 <= value <= max_value:
        raise ValueError(f"{name}={value!r} must be an integer from 0 to {max_value:,}")
    return value
