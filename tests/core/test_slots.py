"""The required slots of a job that is declared in code."""

import pytest

from tests.support.client import run_successfully, run_with_error
from tests.support.clock import parse_time


def test_slots_before_declaration_are_not_required(cw, clock):
    clock.set("2027-06-01T15:00")
    cw.job("nightly", schedule="0 2 * * *")
    clock.set("2027-06-02T02:09")
    assert cw.check_new_alert_kinds() == []


def test_redeclaration_keeps_pending_slot(cw, clock):
    for minute in range(0, 80, 5):
        clock.set(parse_time("2027-06-01T00:00:10").replace(hour=minute // 60, minute=minute % 60))
        cw.job("hourly", schedule="@hourly")
    assert cw.check_new_alert_kinds() == ["missed"]


def test_slots_before_schedule_change_are_not_required(cw, clock):
    job = cw.job("nightly", schedule="0 2 * * *")
    clock.set("2027-06-01T02:00")
    run_successfully(job)
    clock.set("2027-06-01T15:00")
    cw.job("nightly", schedule="0 9 * * *")
    clock.set("2027-06-02T09:05")
    assert cw.check_new_alert_kinds() == []
    clock.set("2027-06-02T09:11")
    assert cw.check_new_alert_kinds() == ["missed"]


def test_omitted_schedule_is_preserved_and_none_removes_it(cw):
    cw.job("nightly", schedule="30 2 * * *", timezone="Europe/Berlin")
    cw.job("nightly", grace="1m")
    assert cw.get_job_status("nightly").schedule == "02:30 daily, Europe/Berlin"
    cw.job("nightly", schedule=None)
    assert (cw.get_job_status("nightly").schedule, cw.upcoming("nightly")) == (None, [])


@pytest.mark.parametrize(
    ("started", "expected_kinds"), [("00:59:01", []), ("00:58:59", ["missed"]), ("01:09:59", [])]
)
def test_run_may_start_up_to_one_minute_early(cw, clock, started, expected_kinds):
    job = cw.job("hourly", schedule="@hourly")
    clock.set(f"2027-06-01T{started}")
    run_successfully(job)
    clock.set("2027-06-01T01:30")
    assert cw.check_new_alert_kinds() == expected_kinds


def test_failed_run_covers_its_slot(cw, clock):
    job = cw.job("hourly", schedule="@hourly")
    clock.set("2027-06-01T01:00")
    run_with_error(job)
    clock.set("2027-06-01T01:30")
    assert cw.check_new_alert_kinds() == ["failed"]


def test_interval_is_measured_from_last_run(cw, clock):
    job = cw.job("sweep", schedule="every 60s", grace="30s")
    for minute in range(5):
        clock.set(f"2027-06-01T00:0{minute}:57")
        run_successfully(job)
        clock.advance(seconds=5)
        assert cw.check_new_alert_kinds() == []
    assert cw.get_job_status("sweep").next_due == parse_time("2027-06-01T00:05:57")
    clock.set("2027-06-01T00:06:28")
    assert cw.check_new_alert_kinds() == ["missed"]


def test_miss_is_reported_when_first_check_follows_next_run(cw, clock):
    job = cw.job("hourly", schedule="@hourly")
    clock.set("2027-06-01T02:00")
    run_successfully(job)
    assert cw.check_new_alert_kinds() == ["missed", "recovered"]


def test_run_shipped_late_covers_its_slot(cw, make_client, clock):
    cw.job("hourly", schedule="@hourly")
    cw.flush()
    clock.set("2027-06-01T01:00:01")
    run_successfully(make_client(clock=clock).job("hourly"))
    clock.set("2027-06-01T01:30")
    assert cw.check_new_alert_kinds() == []


def test_failed_alert_includes_error_slot_and_last_success(cw, clock):
    job = cw.job("nightly", schedule="30 2 * * *", timezone="Europe/Berlin")
    clock.set("2027-06-01T00:30")
    run_successfully(job)
    clock.set("2027-06-02T00:30")
    run_with_error(job, "the ledger is locked")
    [alert] = cw.check()
    assert (alert.kind, alert.job, alert.at) == ("failed", "nightly", clock())
    assert alert.title == "nightly failed (shop)"
    assert "Error: RuntimeError: the ledger is locked" in alert.text
    assert "Due: Wed 2 Jun 02:30 CEST" in alert.text
    assert "Last good run: Tue 1 Jun 02:30 CEST (1d ago)" in alert.text
