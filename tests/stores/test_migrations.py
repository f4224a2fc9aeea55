"""Upgrades of a store that release 0.1.0 created."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from sqlalchemy import inspect

from cronwatch.errors import StoreNotFoundError
from cronwatch.store import migrations
from cronwatch.store.database import Database
from cronwatch.store.dialects import build_engine
from cronwatch.store.url import parse_store_url
from tests.stores.test_format_ddl import DDL_DIRECTORY
from tests.support.client import execute_sql

LATEST_REVISION = len(migrations.MIGRATIONS)
OPEN_STORE = """
    import os, signal, sys, time
    from pathlib import Path
    from sqlalchemy import Column, Engine, Index, Integer, Text, event
    from cronwatch.store import migrations, tables
    from cronwatch.store.database import Database
    from cronwatch.store.url import parse_store_url

    def open_store(url=os.environ["STORE"]):
        with Database(parse_store_url(url, Path()), time.time).write("shop"):
            pass
"""
# One of each kind of step, including an index on a new table and a column with a Python name.
TEST_MIGRATIONS = """
    notes = tables._define_table(
        "notes",
        Column("id", tables.Key, primary_key=True),
        Column("job_id", tables.Key, nullable=False),
        Column("priority", Integer, nullable=False, server_default="0"),
        Index("cronwatch_notes_by_job", "job_id"),
        sqlite_autoincrement=True,
    )
    tables.open_runs.append_column(Column("note", Text, key="note_text"))
    migrations.MIGRATIONS += [[notes], [tables.open_runs.c.note_text]]
"""
KILL_AFTER_DDL = """
    @event.listens_for(Engine, "after_cursor_execute")
    def kill_after_ddl(connection, cursor, statement, *arguments):
        if statement.strip().startswith(os.environ["LAST_STATEMENT"]):
            os.kill(os.getpid(), signal.SIGKILL)

    open_store()
"""


def read_format_1_statements(url):
    ddl = (DDL_DIRECTORY / f"{parse_store_url(url, Path()).dialect}.sql").read_text()
    return ddl.split(";")[:-1]


def create_format_1_store(url):
    execute_sql(
        url,
        *read_format_1_statements(url),
        "UPDATE cronwatch_meta SET value = 'original' WHERE name = 'store_id'",
    )


def open_store(url, **options):
    database = Database(parse_store_url(url, Path()), time.time, **options)
    with closing(database), database.read():
        assert not database.has_failed


def read_meta(url):
    return dict(execute_sql(url, "SELECT name, value FROM cronwatch_meta"))


def build_expected_meta(revision):
    return {"schema_version": "1", "store_id": "original", "schema_revision": str(revision)}


@contextmanager
def connect(url):
    engine = build_engine(parse_store_url(url, Path()))
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def reflect_schema(url):
    with connect(url) as connection:
        inspector = inspect(connection)
        return {
            name: {
                "columns": {
                    column["name"]: column | {"type": repr(column["type"])}
                    for column in inspector.get_columns(name)
                },
                "primary_key": inspector.get_pk_constraint(name),
                "indexes": {index["name"]: index for index in inspector.get_indexes(name)},
                "options": inspector.get_table_options(name),
            }
            for name in inspector.get_table_names()
        }


@pytest.fixture
def reference_url(request, store_url, tmp_path):
    """A second empty database of the same dialect."""
    if store_url.startswith("sqlite"):
        return f"sqlite:///{tmp_path}/reference.db"
    return request.getfixturevalue(request.node.callspec.params["store_url"]).create_database()


@pytest.mark.parametrize("may_create", [True, False])
def test_upgraded_schema_equals_fresh_schema(store_url, reference_url, may_create):
    create_format_1_store(store_url)
    open_store(reference_url)
    expected = reflect_schema(reference_url)
    assert reflect_schema(store_url) != expected
    open_store(store_url, may_create=may_create)
    assert reflect_schema(store_url) == expected
    assert read_meta(store_url) == build_expected_meta(LATEST_REVISION)
    assert read_meta(reference_url)["schema_revision"] == str(LATEST_REVISION)


def test_reader_creates_no_tables(store_url):
    execute_sql(store_url, "CREATE TABLE orders (id INTEGER)")
    with pytest.raises(StoreNotFoundError, match="has no cronwatch tables"):
        open_store(store_url, may_create=False)
    assert list(reflect_schema(store_url)) == ["orders"]


def test_read_only_role_can_read_once_the_owner_has_upgraded(postgres, cli):
    create_format_1_store(url := postgres.create_database())
    execute_sql(url, "CREATE ROLE format_1_reader LOGIN IN ROLE pg_read_all_data")
    reader_url = url.replace("tester@", "format_1_reader@")
    result = cli("list", "--store", reader_url)
    assert (result.code, "schema_revision" in read_meta(url)) == (2, False)
    assert "run `cronwatch doctor` once as the owner" in result.err
    cli("doctor", "--store", url)
    assert cli("list", "--store", reader_url).code == 0


def test_later_revision_is_used_and_not_lowered(make_client, store_url):
    open_store(store_url)
    execute_sql(
        store_url,
        "ALTER TABLE cronwatch_runs ADD COLUMN later TEXT",
        "UPDATE cronwatch_meta SET value = '999' WHERE name = 'schema_revision'",
    )
    client = make_client(store_url)
    client.job("job", overlap=False)(lambda: None)()
    assert client.get_run_statuses("job") == ["ok"]
    assert read_meta(store_url)["schema_revision"] == "999"


def test_alembic_is_imported_only_for_a_pending_upgrade(subprocesses, tmp_path):
    create_format_1_store(format_1_url := f"sqlite:///{tmp_path}/format-1.db")
    source = f"""
        for url in (os.environ["STORE"], os.environ["STORE"], {format_1_url!r}):
            open_store(url)
            print("alembic" in sys.modules)
    """
    output = subprocesses.run(OPEN_STORE, source, STORE=f"sqlite:///{tmp_path}/fresh.db")
    assert output.split() == ["False", "False", "True"]


def test_concurrent_upgrades_run_each_statement_once(subprocesses, store_url):
    create_format_1_store(store_url)
    source = """
        import alembic.operations

        @event.listens_for(Engine, "after_cursor_execute")
        def print_ddl(connection, cursor, statement, *arguments):
            if statement.split()[0] in ("CREATE", "ALTER"):
                print(*statement.split()[:3])
                time.sleep(0.05)  # widens the window for a race

        print("ready")
        input()
        open_store()
    """
    programs = [
        subprocesses.start(OPEN_STORE, TEST_MIGRATIONS, source, STORE=store_url) for _ in range(3)
    ]
    for program in programs:
        program.wait_for_output("ready")
    for program in programs:
        program.send_line()
    output = "".join(program.finish() for program in programs)
    for statement in (
        "CREATE INDEX cronwatch_open_runs_by_process",
        "CREATE TABLE cronwatch_notes",
        "CREATE INDEX cronwatch_notes_by_job",
    ):
        assert output.count(statement) == 1
    assert read_meta(store_url) == build_expected_meta(LATEST_REVISION + 2)


def test_killed_upgrade_is_resumed(subprocesses, store_url, reference_url):
    create_format_1_store(store_url)
    for statement in ("CREATE TABLE cronwatch_notes", "ALTER TABLE cronwatch_open_runs"):
        subprocesses.start(
            OPEN_STORE, TEST_MIGRATIONS, KILL_AFTER_DDL, STORE=store_url, LAST_STATEMENT=statement
        ).finish(code=-signal.SIGKILL)
        assert "schema_revision" not in read_meta(store_url)
    source = f"open_store()\nopen_store({reference_url!r})"
    subprocesses.run(OPEN_STORE, TEST_MIGRATIONS, source, STORE=store_url)
    schema = reflect_schema(store_url)
    assert schema == reflect_schema(reference_url)
    assert "cronwatch_notes_by_job" in schema["cronwatch_notes"]["indexes"]
    assert "note" in schema["cronwatch_open_runs"]["columns"]
    assert read_meta(store_url) == build_expected_meta(LATEST_REVISION + 2)


def test_interrupted_creation_is_completed(store_url, reference_url):
    statements = read_format_1_statements(store_url)
    execute_sql(store_url, *[sql for sql in statements if "CREATE TABLE" in sql][:-2])
    open_store(store_url)
    open_store(reference_url)
    assert reflect_schema(store_url) == reflect_schema(reference_url)


@pytest.fixture(params=["postgres", "mysql"])
def server_url(request):
    create_format_1_store(url := request.getfixturevalue(request.param).create_database())
    return url


INSERT_OPEN_RUN = "INSERT INTO cronwatch_open_runs (id, job_id, process) VALUES ('{}', 1, 'p')"


def test_store_is_usable_while_a_lock_prevents_an_index(server_url, monkeypatch):
    monkeypatch.setattr(migrations, "_STEP_TIMEOUT", 0.1)
    with connect(server_url) as writer:
        writer.exec_driver_sql(INSERT_OPEN_RUN.format("uncommitted"))
        open_store(server_url)
        assert "schema_revision" not in read_meta(server_url)
    open_store(server_url)
    assert read_meta(server_url) == build_expected_meta(LATEST_REVISION)


def test_locked_table_fails_a_required_step_until_it_is_released(subprocesses, server_url):
    source = "migrations._STEP_TIMEOUT = 0.1\nopen_store()"
    with connect(server_url) as reader:
        reader.exec_driver_sql("SELECT * FROM cronwatch_open_runs")
        program = subprocesses.start(OPEN_STORE, TEST_MIGRATIONS, source, STORE=server_url)
        assert "StoreError" in program.finish(code=1)
    subprocesses.run(OPEN_STORE, TEST_MIGRATIONS, source, STORE=server_url)
    assert read_meta(server_url) == build_expected_meta(LATEST_REVISION + 2)


def test_waiting_upgrade_neither_blocks_nor_aborts_writers(server_url, monkeypatch):
    monkeypatch.setattr(migrations, "_STEP_TIMEOUT", 60)
    timed_out, is_lock_timeout = threading.Event(), migrations.dialects.is_lock_timeout
    monkeypatch.setattr(
        migrations.dialects,
        "is_lock_timeout",
        lambda error: timed_out.set() or is_lock_timeout(error),
    )
    with ThreadPoolExecutor(1) as pool, connect(server_url) as slow_writer:
        slow_writer.exec_driver_sql(INSERT_OPEN_RUN.format("slow"))
        upgrade = pool.submit(open_store, server_url)
        assert timed_out.wait(40)
        for number in range(3):
            execute_sql(
                server_url, "SELECT * FROM cronwatch_open_runs", INSERT_OPEN_RUN.format(number)
            )
        assert not upgrade.done()
        slow_writer.commit()
        upgrade.result()
    assert execute_sql(server_url, "SELECT count(*) FROM cronwatch_open_runs") == [(4,)]
    assert read_meta(server_url) == build_expected_meta(LATEST_REVISION)


def test_upgrade_completes_on_a_busy_table_without_deadlock(subprocesses, server_url):
    stopped = threading.Event()

    def write_until_stopped(run_id):
        """Read the table and then write to it, as a transaction that ends a process does."""
        with connect(server_url) as connection:
            while not stopped.wait(0.02):
                connection.exec_driver_sql("SELECT * FROM cronwatch_open_runs")
                time.sleep(0.003)  # widens the window for a deadlock
                connection.exec_driver_sql(INSERT_OPEN_RUN.format(run_id))
                connection.exec_driver_sql(f"DELETE FROM cronwatch_open_runs WHERE id = '{run_id}'")
                connection.commit()

    source = "migrations._STEP_TIMEOUT = 10\nopen_store()"
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(write_until_stopped, range(4))
        try:
            subprocesses.run(OPEN_STORE, TEST_MIGRATIONS, source, STORE=server_url)
        finally:
            stopped.set()
        list(results)  # raises a writer's error
    assert read_meta(server_url) == build_expected_meta(LATEST_REVISION + 2)
