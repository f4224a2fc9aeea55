"""Server connections that stall, fail over or belong to a suspended process, and their number."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import text

from cronwatch.errors import StoreError
from cronwatch.store import lock_holders, timeouts
from cronwatch.store.database import Database
from cronwatch.store.tables import metadata
from cronwatch.store.url import parse_store_url
from cronwatch.system.threads import is_background_thread
from tests.support.client import execute_sql, run_with_error
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.waiting import wait_until


@pytest.fixture(params=["postgres", "mysql"])
def url(request):
    return request.getfixturevalue(request.param).create_database()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_database(stack):
    def open_database(url):
        database = stack.enter_context(closing(Database(parse_store_url(url, Path()), time.time)))
        write_nothing(database)
        return database

    return open_database


def write_nothing(database):
    with database.write("shop"):
        return True


def try_write(database):
    with suppress(StoreError):
        return write_nothing(database)
    return False


def test_stalled_pooled_connection_is_replaced(url, stack, open_database, monkeypatch):
    proxy = stack.enter_context(Proxy(url))
    database = open_database(proxy.url)
    monkeypatch.setattr(timeouts, "PING_TIMEOUT", 0.2)
    proxy.stall()
    started_at = time.monotonic()
    assert write_nothing(database)
    assert (len(proxy.links), time.monotonic() - started_at < 5) == (2, True)


@pytest.mark.parametrize("call", ["execute", "commit", "rollback"])
def test_stalled_call_times_out(url, stack, open_database, call):
    proxy = stack.enter_context(Proxy(url))
    database = open_database(proxy.url)

    def stall_transaction():
        with database.read() as transaction:
            transaction.execute(text("SELECT 1"))
            transaction.connection.connection.dbapi_connection.call_timeout = 0.1
            proxy.stall()
            if call == "execute":
                transaction.execute(text("SELECT 1"))
            elif call == "rollback":
                transaction.connection.rollback()

    with pytest.raises(StoreError, match=r"did not answer|timed out"):
        stall_transaction()
    assert write_nothing(database)
    assert len(proxy.links) == 2


def test_deadline_applies_to_each_call(url, open_database, monkeypatch):
    database = open_database(url)
    monkeypatch.setattr(timeouts, "CALL_TIMEOUT", 0.5)
    sleep = text("SELECT pg_sleep(:seconds)" if "postgres" in url else "SELECT sleep(:seconds)")
    with database.write("shop") as transaction:
        for _ in range(12):
            transaction.execute(sleep, {"seconds": 0.05})
    with pytest.raises(StoreError), database.read() as transaction:
        transaction.execute(sleep, {"seconds": 5})


def test_read_only_connection_is_an_outage_and_is_discarded(url, open_database):
    database = open_database(url)
    scope = "SESSION CHARACTERISTICS AS" if "postgres" in url else "SESSION"
    with database.read() as transaction:
        transaction.execute(text(f"SET {scope} TRANSACTION READ ONLY"))
    assert (try_write(database), database.has_failed, try_write(database)) == (False, True, True)


def test_holder_that_stops_in_a_batch_loses_the_app_lock(url, stack, open_database, monkeypatch):
    other = open_database(url)
    monkeypatch.setattr(timeouts, "IDLE_TIMEOUT", 1)
    monkeypatch.setattr(timeouts, "CALL_TIMEOUT", 100)
    executor = stack.enter_context(ThreadPoolExecutor())
    with Proxy(url) as proxy:
        holder = open_database(proxy.url)

        def stop_in_batch():
            with holder.write("shop") as transaction:
                proxy.stall(after_bytes=5_000)
                insert = text("INSERT INTO cronwatch_meta (name, value) VALUES (:name, :value)")
                rows = [{"name": str(index), "value": "x" * 60} for index in range(100)]
                transaction.execute_many(insert, rows)

        stopped = executor.submit(stop_in_batch)
        wait_until(lambda: proxy.links[-1].upload_limit < 0)
        assert write_nothing(other)
    assert isinstance(stopped.exception(), StoreError)


@pytest.mark.parametrize("transport", ["tcp", "unix", "mysql"])
def test_holder_that_stops_reading_loses_the_app_lock(
    request, open_database, monkeypatch, transport
):
    server = request.getfixturevalue("mysql" if transport == "mysql" else "postgres")
    url = holder_url = server.create_database()
    if transport == "unix":
        name = url.rpartition("/")[2]
        holder_url = f"postgresql://tester@/{name}?host={server.directory}&port={server.port}"
    else:  # the server alone must free the lock, since the waiter may have another role
        monkeypatch.setattr(lock_holders, "terminate_stopped_holders", lambda connection: None)
    other = open_database(url)
    monkeypatch.setattr(timeouts, "IDLE_TIMEOUT", 1)
    holder = open_database(holder_url)

    def stop_reading():
        with holder.write("shop") as transaction:
            connection = transaction.connection.connection.dbapi_connection
            if transport == "mysql":
                connection._execute_command(3, "SELECT repeat('x', 10000) FROM seq_1_to_5000")
            else:
                connection.pgconn.send_query(
                    b"SELECT repeat('x', 10000) FROM generate_series(1, 5000)"
                )
                monkeypatch.setattr(timeouts, "STATEMENT_TIMEOUT", 0.4)
            wait_until(lambda: try_write(other), 15)
            connection.close()
            raise TimeoutError("resumed")

    with pytest.raises(StoreError):
        stop_reading()
    assert write_nothing(other)


def test_foreign_and_running_holders_are_not_terminated(postgres, open_database, monkeypatch):
    url = postgres.create_database()
    waiter, holder = open_database(url), open_database(url)
    with holder.write("shop") as transaction:
        monkeypatch.setattr(timeouts, "STATEMENT_TIMEOUT", 0.1)
        monkeypatch.setattr(timeouts, "IDLE_TIMEOUT", 0)
        assert not try_write(waiter)
        assert transaction.execute(text("SELECT 1")).scalar() == 1
    with psycopg.connect(url) as foreign:
        foreign.execute("SELECT * FROM cronwatch_apps FOR UPDATE")
        foreign.pgconn.send_query(b"SELECT repeat('x', 10000) FROM generate_series(1, 2000)")
        count_writers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
        wait_until(lambda: execute_sql(url, count_writers) == [(1,)])
        assert not try_write(waiter)
        assert foreign.pgconn.get_result().ntuples == 2_000
        assert foreign.pgconn.get_result() is None


def test_limits_do_not_outlast_a_transaction_behind_pgbouncer(postgres, stack, open_database):
    pooler = stack.enter_context(PgBouncer(postgres))
    url = postgres.create_database().replace(f":{postgres.port}/", f":{pooler.port}/")
    show = "SHOW idle_in_transaction_session_timeout"
    with open_database(url).write_without_app_lock("shop") as transaction:
        assert transaction.execute(text(show)).scalar() == "30s"
    with psycopg.connect(url) as connection:
        assert connection.execute(show).fetchall() == [("0",)]


def test_background_threads_share_one_connection(url, stack, open_database):
    proxy = stack.enter_context(Proxy(url))
    database = open_database(proxy.url)

    def write_in_background(_):
        is_background_thread.set(True)
        return write_nothing(database)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(write_in_background, range(20)))
    assert len(proxy.links) == 1


def test_guard_answers_while_the_shipper_waits_for_the_app_lock(
    url, stack, open_database, make_client
):
    proxy = stack.enter_context(Proxy(url))
    cw = make_client(proxy.url)
    call = cw.job("guarded", overlap=False)(lambda: "ran")
    assert cw.flush()
    with open_database(url).write("shop"):
        run_with_error(cw.job("other"))
        assert not cw.flush(0.2)
        assert call() == "ran"
    assert cw.flush()
    wait_until(lambda: sum(link.is_open for link in proxy.links) == 1)
    cw.close()


@pytest.mark.parametrize("is_recreated_by_other", [False, True])
def test_dropped_tables_are_recreated_with_their_schedules(
    url, make_client, open_database, clock, is_recreated_by_other
):
    cw = make_client(url, clock=clock)
    cw.job("job", schedule="@hourly", grace="1m")
    cw.check()
    with cw._runtime.backend.database._pool_lock:
        execute_sql(url, f"DROP TABLE {', '.join(metadata.tables)}")
        if is_recreated_by_other:
            open_database(url)
    cw.job("other")
    wait_until(lambda: cw.flush() and cw.get_job_names() == ["job", "other"])
    for _ in range(2):  # the first check may fall within the hold after the outage
        clock.advance(minutes=31)
        cw.check()
    assert [alert.kind for alert in cw.alerts] == ["missed"]
    assert any("deleted or replaced" in error for error in cw.take_errors())
