"""Watches pg_cron: `Watch(cw).attach("postgresql://...")`."""

import sys
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cronwatch.adapter import Attempt, BaseWatch, Entry, EntrySnapshot, Link, NameCandidate
from cronwatch.errors import CronwatchError, StoreError
from cronwatch.sources.pg_cron_schedules import parse_job_schedule
from cronwatch.store.pg_cron import RUNS_PER_READ, PgCronConnection, PgCronTables
from cronwatch.store.url import StoreUrl, parse_store_url
from cronwatch.text import compute_digest

_FINAL_STATUSES = ("succeeded", "failed")
_NO_ROWS_ERROR = (
    "row security hides all rows of cron.job from this role: connect as the jobs' owner, or as a "
    "role with BYPASSRLS. No job is unscheduled meanwhile"
)
_NO_SETTINGS_ERROR = (
    "this role cannot read cron.timezone, so GMT is assumed: grant it pg_read_all_settings"
)


class Watch(BaseWatch):
    """`attach` takes the URL of the database that `cron.database_name` names."""

    integration = "pg_cron"

    def validate_target(self, target: Any) -> Any:
        if not isinstance(target, str) or not target.strip().lower().startswith("postgres"):
            raise ValueError("attach takes the postgresql:// URL of the database that has pg_cron")
        parse_store_url(target, Path())
        return sys.intern(target.strip())  # `attach` compares targets by identity

    def install_hooks(self, target: Any, link: Link) -> None:
        url = parse_store_url(target, Path())
        link.register_secrets(url.secrets)
        reader = _HistoryReader(link, url)
        link.register_scheduler(f"{url.user or ''}@{url}", list_entries=reader.poll).observe()


class _Cursor(msgspec.Struct):
    """pg_cron updates a run's row in place, so unfinished runs are read again.

    `epoch` counts the times that run ids have restarted, and keeps our own run ids unique.
    """

    last_run_id: int = msgspec.field(name="last")
    unfinished_run_ids: set[int] = msgspec.field(name="unfinished")
    last_started_at: float | None = None
    epoch: int = 0


class _HistoryReader:
    def __init__(self, link: Link, url: StoreUrl) -> None:
        self._link = link
        self._url = url
        self._tables = PgCronTables(url)
        self._namer = link.create_namer()
        self._cursor_name = f"pg_cron {url.user} {url}"
        self._cursor: _Cursor | None = None
        link.on_detach(self._tables.close)

    def poll(self) -> EntrySnapshot | None:
        """Record the new runs and return the entries, or None if pg_cron cannot be read."""
        try:
            with self._tables.connect() as connection:
                snapshot = self._read_jobs_and_runs(connection)
        except StoreError:  # our store, not pg_cron's database
            raise
        except CronwatchError as error:
            self._link.report_error(error, topic=self._cursor_name)
            return None
        self._link.clear_error(self._cursor_name)
        return snapshot

    def _read_jobs_and_runs(self, connection: PgCronConnection) -> EntrySnapshot:
        jobs, settings = connection.list_jobs(), connection.get_settings()
        if not jobs and connection.has_row_security():
            raise CronwatchError(_NO_ROWS_ERROR)
        if not settings:
            self._link.report_error(CronwatchError(_NO_SETTINGS_ERROR))
        names = self._namer.assign_names(
            NameCandidate(
                job.jobid,
                job.jobname or f"pg_cron {job.jobid}",
                job.username,
                entry_id=str(job.jobid),
            )
            for job in jobs
        )
        self._record_new_runs(connection, names)
        entries = [
            Entry(
                names[job.jobid],
                parse_job_schedule(job.schedule, settings),
                paused=not job.active,
                every_run_counts=True,
            )
            for job in jobs
        ]
        return EntrySnapshot(entries, can_lose_entries=True, conclusive=True)

    def _record_new_runs(self, connection: PgCronConnection, names: Mapping[Hashable, str]) -> None:
        cursor = self._cursor
        if cursor is None and (stored := self._link.load_cursor(self._cursor_name)):
            try:
                cursor = msgspec.json.decode(stored, type=_Cursor)
            except (ValueError, RecursionError) as error:
                reason = f"it cannot be decoded: {error}"
                self._link.quarantine_cursor(self._cursor_name, str(stored), reason)
        if cursor is None:  # older runs must not raise alerts
            new_cursor = self._record_rows(connection.list_latest_runs(), _Cursor(0, set()), names)
        else:
            new_cursor, is_page_full = self._rewind_cursor(connection, cursor), True
            while is_page_full:
                rows = connection.list_runs(new_cursor.last_run_id, new_cursor.unfinished_run_ids)
                new_cursor = self._record_rows(rows, new_cursor, names)
                is_page_full = len(rows) >= RUNS_PER_READ
        self._cursor = new_cursor
        if new_cursor != cursor:
            self._link.save_cursor(self._cursor_name, msgspec.json.encode(new_cursor).decode())

    def _rewind_cursor(self, connection: PgCronConnection, cursor: _Cursor) -> _Cursor:
        """Pruning also lowers the highest run id. Only a restart gives a new run a used id."""
        if connection.get_last_run_id() >= cursor.last_run_id:
            return cursor
        since = cursor.last_started_at or self._link.now()
        first_id = connection.find_first_run_id(since, cursor.unfinished_run_ids)
        if first_id is None:
            return replace(cursor, last_started_at=since)
        return _Cursor(first_id - 1, set(), since, cursor.epoch + 1)

    def _record_rows(
        self, rows: list[Any], cursor: _Cursor, names: Mapping[Hashable, str]
    ) -> _Cursor:
        """Return the cursor after `rows`."""
        for row in rows:
            if row.jobid in names and self._link.is_watched(names[row.jobid]):
                self._record_row(row, names[row.jobid], cursor.epoch)
        start_times = [row.start_time.timestamp() for row in rows if row.start_time]
        return _Cursor(
            max([cursor.last_run_id, *(row.runid for row in rows)]),
            {row.runid for row in rows if row.status not in _FINAL_STATUSES},
            max(filter(None, [cursor.last_started_at, *start_times]), default=None),
            cursor.epoch,
        )

    def _record_row(self, row: Any, job: str, epoch: int) -> None:
        link, has_finished = self._link, row.status in _FINAL_STATUSES
        if row.start_time is None and not has_finished:
            return
        # A server restart fails its runs without setting end_time.
        finished = row.end_time.timestamp() if row.end_time else link.now()
        started = row.start_time.timestamp() if row.start_time else finished
        run_id = f"pg{compute_digest(link.app, str(self._url), job)}{epoch:04x}{row.runid:012x}"
        attempt, message = Attempt(job, None, id=run_id), row.return_message or ""
        if not has_finished:
            link.runs.record_past_run(attempt, started)
        elif row.status == "succeeded":
            link.runs.record_past_run(attempt, started, finished, output=message)
        else:
            error = message.strip() or "it failed"
            link.runs.record_past_run(attempt, started, finished, "failed", error=error)
