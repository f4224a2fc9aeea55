"""Read-only queries on pg_cron's tables."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, cast

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from cronwatch.errors import CronwatchError
from cronwatch.store import dialects
from cronwatch.store.url import StoreUrl
from cronwatch.system.tracing import suppress_tracing
from cronwatch.text import collapse_whitespace

RUNS_PER_READ = 5_000

_SELECT_RUNS = (
    "SELECT runid, jobid, status, return_message, start_time, end_time FROM cron.job_run_details"
)


class PgCronTables:
    def __init__(self, url: StoreUrl) -> None:
        self._url = url
        self._engine = dialects.build_engine(url)

    @contextmanager
    def connect(self) -> Iterator[PgCronConnection]:
        try:
            with suppress_tracing(), self._engine.connect() as connection:
                yield PgCronConnection(connection)
        except DBAPIError as error:
            raise CronwatchError(
                f"pg_cron in {self._url} cannot be read: {collapse_whitespace(str(error.orig))}"
            ) from None
        finally:
            self._engine.dispose()  # an idle process keeps only the store's connection

    def close(self) -> None:
        self._engine.dispose()


class PgCronConnection:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _fetch_rows(self, statement: str, **values: object) -> list[Any]:
        return list(self._connection.execute(text(statement), values))

    def get_settings(self) -> dict[str, str]:
        """Return the `cron.*` settings, or none if the role lacks the privilege to read them."""
        return dict(
            self._fetch_rows("SELECT name, setting FROM pg_settings WHERE name LIKE 'cron.%'")
        )

    def has_row_security(self) -> bool:
        return bool(self._fetch_rows("SELECT row_security_active('cron.job')")[0][0])

    def list_jobs(self) -> list[Any]:
        return self._fetch_rows(
            "SELECT jobid, jobname, username, schedule, active FROM cron.job ORDER BY jobid"
        )

    def get_last_run_id(self) -> int:
        """Query the table, because reading its sequence requires a further privilege."""
        return int(
            self._fetch_rows("SELECT coalesce(max(runid), 0) FROM cron.job_run_details")[0][0]
        )

    def find_first_run_id(self, started_after: float, excluded: Collection[int]) -> int | None:
        statement = (
            "SELECT min(runid) FROM cron.job_run_details WHERE start_time > to_timestamp(:after) "
            "AND runid <> ALL(CAST(:excluded AS bigint[]))"
        )
        rows = self._fetch_rows(statement, after=started_after, excluded=list(excluded))
        return cast("int | None", rows[0][0])

    def list_latest_runs(self) -> list[Any]:
        latest = "SELECT max(runid) FROM cron.job_run_details GROUP BY jobid"
        return self._fetch_rows(f"{_SELECT_RUNS} WHERE runid IN ({latest}) ORDER BY runid")

    def list_runs(self, after: int, unfinished: Collection[int]) -> list[Any]:
        condition = "runid > :after OR runid = ANY(CAST(:unfinished AS bigint[]))"
        statement = f"{_SELECT_RUNS} WHERE {condition} ORDER BY runid LIMIT {RUNS_PER_READ}"
        return self._fetch_rows(statement, after=after, unfinished=list(unfinished))
