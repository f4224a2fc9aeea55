"""Store outages and recovery from them."""

import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

import cronwatch.store.database
from cronwatch import Cronwatch
from tests.support.client import run_successfully
from tests.support.servers import Postgres
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    """Request this before the clients, so that they close before the server stops."""
    with Postgres() as server:
        yield server


@contextmanager
def stop_server(server):
    server.stop()
    yield
    server.start()


@contextmanager
def freeze_server(server):
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


@contextmanager
def lock_sqlite(path):
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        yield


@pytest.fixture(params=[stop_server, freeze_server, lock_sqlite])
def outage(request, tmp_path, monkeypatch):
    if request.param is lock_sqlite:
        monkeypatch.setattr(cronwatch.store.database, "_SQLITE_LOCK_TIMEOUT", 0.2)
        return f"sqlite:///{tmp_path}/runs.db", lambda: lock_sqlite(tmp_path / "runs.db")
    server = request.getfixturevalue("server")
    return server.url(), lambda: request.param(server)


def has_detected_outage(cw):
    return cw._runtime.start().coordinator.shipping.get_stall() is not None


@pytest.mark.parametrize("checker_first", [True, False])
def test_outage_longer_than_grace_and_lease_raises_no_alert(
    outage, make_remote_client, clock, checker_first
):
    store, cause_outage = outage
    worker, checker = (make_remote_client(store, clock=clock) for _ in range(2))
    job = worker.job("job", schedule="* * * * *", grace="1m")
    checker.start()
    with worker.job("long").run():
        assert worker.flush() and checker.flush()  # noqa: PT018
        with cause_outage():
            for minute in range(1, 9):
                clock.set(f"2027-06-01T00:0{minute}:01")
                run_successfully(job)
                if minute == 1:
                    wait_until(lambda: has_detected_outage(worker) and has_detected_outage(checker))
            late_client = worker if checker_first else checker
            shipper_lock = late_client._runtime.start().coordinator.shipper._lock
        with shipper_lock:
            (checker if checker_first else worker).check()
        assert late_client.flush()
        for seconds in (31, 30):  # steps shorter than a lease, so that it is renewed
            clock.advance(seconds=seconds)
            assert worker.flush()
        run_successfully(job)
        assert worker.check() == checker.check() == []
    assert (worker.get_run_statuses("job"), worker.get_run_statuses("long")) == (["ok"] * 9, ["ok"])
    assert worker.alerts == checker.alerts == []
    assert all("cannot be used" in error for error in worker.take_errors() + checker.take_errors())


def test_store_down_is_sent_directly_once_per_host(outage, make_client, clock):
    store, cause_outage = outage
    received_alerts = []
    clients = [make_client(store, clock=clock, alerts=[received_alerts.append]) for _ in range(2)]
    assert all(cw.flush() for cw in clients)

    def run_self_monitoring():
        for cw in clients:
            cw._runtime.start().monitor_thread.run_now(time.monotonic() + 30)
        return [alert.kind for alert in received_alerts]

    with cause_outage():
        for cw in clients:
            run_successfully(cw.job("job"))
        wait_until(lambda: all(map(has_detected_outage, clients)))
        clock.advance(minutes=9)
        assert run_self_monitoring() == []
        clock.advance(minutes=2)
        # A stall is overdue only once an attempt has failed or hung after the clock's advance.
        assert wait_until(run_self_monitoring) == run_self_monitoring() == ["store_down"]
    assert all(wait_until(cw.flush) for cw in clients)
    assert run_self_monitoring() == ["store_down", "recovered"]
    assert len(clients[0].take_errors() + clients[1].take_errors()) <= 2


@pytest.mark.parametrize("cause_outage", [stop_server, freeze_server])
def test_a_short_script_exits_and_the_next_process_delivers(
    server, subprocesses, make_client, cause_outage
):
    with cause_outage(server):
        subprocesses.run(f"""
            import atexit, time
            from cronwatch import Cronwatch
            atexit.register(lambda: print("took", int(time.monotonic() - ended)))
            try:
                with Cronwatch("{server.url()}", app="shop").job("job").run():
                    1 / 0
            except ZeroDivisionError:
                ended = time.monotonic()
        """)
    assert int(subprocesses.started[0].output.split("took")[1]) < 5
    assert make_client(server.url()).check_new_alert_kinds() == ["failed"]


def test_store_down_alert_spans_short_lived_check_processes(server, cli, service, time_traveller):
    with Cronwatch(server.url(), app="shop") as cw:
        cw.job("job")

    def check_after(minutes):
        time_traveller.shift(60 * minutes)
        alerts = f"{service.url}/hook"
        code = cli("check", "--store", server.url(), "--app", "shop", "--alerts", alerts).code
        return code, [request.json["data"]["kind"] for request in service.requests]

    with stop_server(server):
        assert check_after(0) == check_after(6) == (2, [])
        assert check_after(6) == check_after(6) == (2, ["store_down"])
    assert check_after(6) == (0, ["store_down", "recovered"])
    with stop_server(server):
        assert check_after(6) == (2, ["store_down", "recovered"])


def test_one_rejected_process_sends_one_store_down(server, make_client, clock):
    received_alerts = []
    rejected, healthy = (
        make_client(url, clock=clock, alerts=[received_alerts.append])
        for url in (server.url().replace("tester", "unknown_role"), server.url())
    )
    for _ in range(4):
        rejected.check(), healthy.check()
        clock.advance(minutes=11)
    assert [alert.kind for alert in received_alerts] == ["store_down", "recovered"]
    rejected.close()
    assert len(rejected.take_errors()) == 1
