"""Shipping or checking that makes no progress is reported, whatever the cause."""

import threading

import pytest

from cronwatch.channels import Route
from cronwatch.runtime import progress
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.health import get_health_status, list_doctor_problems
from tests.support.servers import find_free_port
from tests.support.waiting import wait_until

# What each activity calls, and the other does not.
TARGETS = {
    "shipping": "cronwatch.store.runs.save_runs",
    "checking": "cronwatch.store.pending_work.get_pending_work",
}


def raise_type_error(*arguments, **options):
    raise TypeError("unexpected keyword 'ssl-mode'")


@pytest.mark.parametrize("activity", TARGETS)
def test_stall_from_any_exception_trips_every_signal(
    make_client, time_traveller, service, cli, monkeypatch, activity
):
    cw = make_client(heartbeat_url=f"{service.url}/ping")
    job = cw.job("job")
    cw.check()
    with monkeypatch.context() as patch:
        patch.setattr(TARGETS[activity], raise_type_error)
        run_with_error(job)
        early_kinds = cw.check_new_alert_kinds()
        time_traveller.shift(590)
        early_kinds += cw.check_new_alert_kinds()
        assert early_kinds == (["failed"] if activity == "checking" else [])
        assert "TypeError: unexpected keyword" in cli("doctor").out
        assert get_health_status(cw)[1] != "shipping or checking is stalled"
        time_traveller.shift(20)
        assert cw.check_new_alert_kinds() == ["store_down"]
        assert cw.alerts[-1].cause.startswith(f"{activity} has made no progress for 10m 10s")
        assert "TypeError: unexpected keyword 'ssl-mode'" in cw.alerts[-1].cause
        assert get_health_status(cw) == (503, "shipping or checking is stalled")
        assert "TypeError: unexpected keyword" in list_doctor_problems(cli)[0]
        time_traveller.shift(600)
        assert (cw.check_new_alert_kinds(), len(service.requests)) == ([], 1)
    cw.check()
    assert sorted(alert.kind for alert in cw.alerts) == ["failed", "recovered", "store_down"]
    assert (get_health_status(cw), len(service.requests)) == ((200, "ok"), 2)
    assert list_doctor_problems(cli) == []
    assert all("ssl-mode" in error for error in cw.take_errors())


def test_hung_shipper_is_a_stall(make_client, clock, monkeypatch):
    monkeypatch.setattr(progress.ProgressTracker, "is_hanging", lambda self, seconds: True)
    cw, has_entered, may_return = make_client(clock=clock), threading.Event(), threading.Event()
    cw.flush()
    monkeypatch.setattr(
        TARGETS["shipping"], lambda *_, **__: (has_entered.set(), may_return.wait())
    )
    run_with_error(cw.job("job"))
    assert has_entered.wait(30)
    clock.advance(minutes=11)
    cw._runtime.start().outage_monitor.evaluate()
    may_return.set()
    assert "has not returned" in cw.wait_for_alert("store_down").cause


def test_store_that_rejects_every_run_is_down_and_loses_nothing(make_client, clock, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    cw = make_client(store, clock=clock)
    job = cw.job("job")
    cw.flush()
    execute_sql(
        store,
        "CREATE TRIGGER reject BEFORE INSERT ON cronwatch_runs BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    run_successfully(job)
    cw.check()
    clock.advance(minutes=11)
    assert cw.check_new_alert_kinds() == ["store_down"]
    execute_sql(store, "DROP TRIGGER reject")
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == (["recovered"], ["ok"])
    assert all("rejected a statement" in error for error in cw.take_errors())


def test_scripts_that_never_check_send_store_down_at_exit(make_client, clock):
    store, kinds = f"postgresql://user:hunter2-secret@127.0.0.1:{find_free_port()}/db", []
    for _ in range(4):
        cw = make_client(store, clock=clock)
        run_with_error(cw.job("job"))
        cw.close()
        assert cw.take_errors()
        assert "hunter2" not in repr(cw.alerts)
        kinds.append([alert.kind for alert in cw.alerts])
        clock.advance(minutes=6)
    assert kinds == [[], [], ["store_down"], []]


def test_store_down_ignores_routes_that_would_hide_it(make_client, clock):
    alerts, store = [], f"postgresql://user@127.0.0.1:{find_free_port()}/db"
    cw = make_client(store, clock=clock, alerts=[Route(alerts.append, tags=["money"])])
    for _ in range(2):
        cw.check()
        clock.advance(minutes=11)
    assert wait_until(lambda: [alert.kind for alert in alerts]) == ["store_down"]
    cw.close()
    assert cw.take_errors()


def test_one_failed_check_is_not_a_stall(cw, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TARGETS["checking"], raise_type_error)
        cw.check()
    clock.advance(hours=1)
    cw._runtime.start().outage_monitor.evaluate()
    assert (cw.alerts, len(cw.take_errors())) == ([], 1)
