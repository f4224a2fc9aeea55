"""Invalid configuration raises at once, an unreachable store does not, and queries use indexes."""

import re
import sqlite3
import sys
from contextlib import closing, contextmanager
from datetime import datetime, timedelta

import pytest
from sqlalchemy import Engine, event

from cronwatch import Cronwatch, StoreError
from tests.support.client import run_successfully
from tests.support.servers import find_free_port


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "61 * * * *"}, "minute field has '61'"),
        ({"schedule": 5}, "must be text"),
        ({"timezone": "Berlin"}, "such as 'Europe/Berlin'"),
        ({"grace": "ten minutes"}, "grace='ten minutes'.*'90s'"),
        ({"grace": "10"}, "write '10s' or '10m'"),
        ({"grace": -1}, "grace=-1"),
        ({"timeout": 0}, "timeout=0"),
        ({"timeout": float("nan")}, "timeout=nan"),
        ({"graze": "5m"}, "did you mean 'grace'"),
        ({"failures_before_alert": 0}, "must be an integer"),
        ({"tags": [1]}, "tags="),
    ],
)
def test_invalid_job_option_raises(cw, options, message):
    with pytest.raises(ValueError, match=message):
        cw.job("job", **options)
    with pytest.raises(ValueError, match=message):
        Cronwatch(app="shop", defaults=options)


@pytest.mark.parametrize("grace", ["90s", " 1M 30S ", "1m30s", "1.5m", 90, timedelta(seconds=90)])
def test_duration_formats_are_equivalent(cw, clock, grace):
    cw.job("job", schedule="@hourly", grace=grace)
    clock.set("2027-06-01T01:01:30")
    assert cw.check_new_alert_kinds() == []
    clock.advance(seconds=1)
    assert cw.check_new_alert_kinds() == ["missed"]


@pytest.mark.parametrize("name", ["", "  ", "x" * 256, None])
def test_invalid_job_name_raises(cw, name):
    with pytest.raises(ValueError, match=r"name=.* must be a non-blank string"):
        cw.job(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "runs.db"}, "database URL"),
        ({"store": "redis://u:hunter2@localhost"}, "unsupported scheme 'redis'"),
        ({"store": "sqlite://runs.db"}, "three slashes"),
        ({"store": "postgres://u:hunter2@localhost:port/db"}, "host or port"),
        ({"alerts": [3]}, "alerts contains"),
        ({"clock": datetime.now}, "aware datetime"),
        ({"app": " "}, "app="),
    ],
)
def test_invalid_client_argument_raises(options, message):
    with pytest.raises(ValueError, match=message) as exc_info:
        Cronwatch(**{"app": "shop"} | options)
    assert "hunter2" not in str(exc_info.value)


def test_missing_driver_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"cronwatch-monitor\[postgres\]"):
        Cronwatch("postgres://127.0.0.1/shop", app="shop")


def test_unreachable_store_is_reported_once_and_jobs_still_run(make_client):
    cw = make_client(f"postgres://app:hunter2@127.0.0.1:{find_free_port()}/shop")
    cw.start()
    run_successfully(cw.job("job"))
    assert (cw.flush(), cw.flush(), cw.check()) == (False, False, [])
    [error] = cw.take_errors()
    assert "cannot be used" in error
    assert "hunter2" not in error
    with pytest.raises(StoreError):
        cw.jobs()


PRINT_APP_NAME = "from cronwatch import Cronwatch; print(Cronwatch().app)"


def test_app_name_defaults_to_package_or_script_name(subprocesses):
    subprocesses.write_file("billing/monitor.py", PRINT_APP_NAME)
    assert subprocesses.run("import billing.monitor") == "billing\n"
    assert subprocesses.run(PRINT_APP_NAME, name="invoices.py") == "invoices\n"
    assert (
        subprocesses.run(PRINT_APP_NAME, name="main.py", CRONWATCH_APP_ID="explicit")
        == "explicit\n"
    )
    assert "pass Cronwatch(app=" in subprocesses.start(PRINT_APP_NAME, name="main.py").finish(
        code=1
    )


def test_default_store_is_versioned_sqlite_in_wal_mode(cw, state_directory):
    cw.flush()
    with closing(sqlite3.connect(state_directory / "cronwatch.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        query = "SELECT value FROM cronwatch_meta WHERE name = 'schema_version'"
        assert database.execute(query).fetchone() == ("1",)


@contextmanager
def capture_statements():
    """Yield a dict that collects the parameters of each statement that any engine executes."""
    statements = {}

    def capture(connection, cursor, statement, parameters, context, is_many):
        if statement.startswith(("SELECT", "UPDATE", "DELETE")):
            statements[statement] = parameters[0] if is_many else parameters

    event.listen(Engine, "before_cursor_execute", capture)
    try:
        yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", capture)


def explain_statements(path, statements):
    """Return the steps of SQLite's query plan for each statement."""
    with closing(sqlite3.connect(path)) as database:
        return {
            statement: [
                row[-1] for row in database.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            ]
            for statement, parameters in statements.items()
        }


def test_ingest_check_and_delivery_use_indexes(make_client, clock, state_directory):
    with capture_statements() as statements:
        cw = make_client(clock=clock)
        job = cw.job("job", schedule="@hourly")
        cw.flush()
        statements.clear()
        run_successfully(job)
        clock.advance(hours=2)
        assert cw.check_new_alert_kinds() == ["missed"]
        assert len(cw.runs("job")) == 1
    plans = explain_statements(state_directory / "cronwatch.db", statements)
    steps = [step for plan in plans.values() for step in plan]
    searches = {step.partition(" INDEX cronwatch_")[2] for step in steps}
    assert searches >= {
        "jobs_by_deadline (app_id=? AND deadline<?)",
        "processes_by_lease (app_id=? AND lapsed=? AND heard_at<?)",
        "schedulers_by_app (app_id=? AND stopped_at=?)",
        "incidents_by_app (app_id=? AND settled=?)",
        "alerts_by_incident (incident=?)",
        "deliveries_by_state (channel_id=? AND state=?)",
        "runs_by_job (job_id=?)",
        "runs_by_job (job_id=? AND started_at<?)",
    }
    full_scan = re.compile(r"SCAN cronwatch_(jobs|runs|incidents|deliveries|processes)\b")
    assert [sql for sql, plan in plans.items() if any(map(full_scan.match, plan))] == []
