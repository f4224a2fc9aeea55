"""Holds after outages and pauses prevent false alerts, and are bounded."""

import pytest

from tests.support.client import execute_sql, run_successfully
from tests.support.clock import FakeClock


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def fail_one_connection(client, monkeypatch):
    def refuse():
        raise ConnectionRefusedError

    with monkeypatch.context() as patch:
        patch.setattr(client._runtime.backend.database._engine, "connect", refuse)
        run_successfully(client.job("other"))
        assert not client.flush()
    assert client.take_errors()


def test_worker_whose_connection_keeps_failing_delays_a_miss_by_minutes(
    make_remote_client, clock, store, monkeypatch
):
    checker = make_remote_client(store, clock=clock)
    # Without channels, so that no delivery thread reports the error after `flush` has returned.
    worker = make_remote_client(store, clock=clock, alerts=[])
    checker.job("dead", schedule="*/5 * * * *", grace="1m")
    checker.check(), worker.flush()
    while not checker.alerts:
        assert clock().minute < 6 + 3
        fail_one_connection(worker, monkeypatch)
        assert worker.flush()
        clock.advance(seconds=45)
        checker.check()
    assert [(alert.kind, alert.job) for alert in checker.alerts] == [("missed", "dead")]


def test_short_lived_checker_knows_of_the_outage_before_it(
    make_client, make_remote_client, clock, store, monkeypatch
):
    worker, first_checker = make_remote_client(store, clock=clock), make_client(store, clock=clock)
    job = worker.job("job", schedule="*/5 * * * *", grace="1m")
    worker.flush(), first_checker.flush()
    with worker._runtime.start().coordinator.shipper._lock:  # it has yet to reconnect
        clock.set("2027-06-01T00:05:01")
        run_successfully(job)
        first_checker._runtime.backend.database._engine.connect = lambda: open("/nonexistent")  # noqa: SIM115
        run_successfully(first_checker.job("other"))
        first_checker.close()
        assert first_checker.take_errors()
        clock.advance(minutes=3)
        assert make_client(store, clock=clock).check() == []
    worker.flush()
    clock.advance(seconds=61)
    assert make_client(store, clock=clock).check() == []


def test_hold_from_a_wrong_clock_is_ignored(make_client, clock, store):
    cw = make_client(store, clock=clock)
    cw.job("job", schedule="@hourly")
    cw.flush()
    execute_sql(store, f"UPDATE cronwatch_apps SET hold_until = {clock().timestamp() + 86_400}")
    clock.advance(hours=2)
    assert cw.check_new_alert_kinds() == ["missed"]


@pytest.mark.parametrize("worker_resumes", [True, False])
def test_hosts_paused_together_get_one_lease_to_resume(
    make_remote_client, clock, store, worker_resumes
):
    worker_clock = FakeClock()
    worker = make_remote_client(store, clock=worker_clock)
    checker = make_remote_client(store, clock=clock)
    checker.start()
    with worker.job("job").run():
        worker.flush(), checker.flush()
        clock.advance(minutes=10)
        assert checker.check_new_alert_kinds() == []
        for _ in range(4):
            clock.advance(seconds=20)
            if worker_resumes:
                worker_clock.set(clock())
                worker.flush()
            checker.check()
        assert checker.check_new_alert_kinds() == ([] if worker_resumes else ["lost"])


def test_checker_that_is_always_paused_still_expires_leases(make_remote_client, clock, store):
    worker = make_remote_client(store, clock=FakeClock())
    checker = make_remote_client(store, clock=clock)
    checker.start()
    with worker.job("job").run():
        worker.flush(), checker.flush()
        for _ in range(4):
            clock.advance(minutes=5)
            checker.check()
        assert checker.check_new_alert_kinds() == ["lost"]


def test_outage_from_any_exception_starts_a_hold(make_remote_client, clock, store, monkeypatch):
    def raise_type_error():
        raise TypeError("a defect in the driver")

    checker, worker = (make_remote_client(store, clock=clock) for _ in range(2))
    job = worker.job("job", schedule="*/5 * * * *", grace="1m")
    worker.flush(), checker.flush()
    with worker._runtime.start().coordinator.shipper._lock:  # it has yet to reconnect
        with monkeypatch.context() as patch:
            patch.setattr(checker._runtime.backend.database._engine, "connect", raise_type_error)
            clock.set("2027-06-01T00:05:01")
            run_successfully(job)
            assert not checker.flush()
            clock.advance(minutes=2)
        assert checker.check() == []
    assert checker.take_errors() == ["a defect in the driver"]
