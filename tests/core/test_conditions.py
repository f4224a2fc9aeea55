"""missed, failed, stuck and recovered, on every kind of store."""

import pytest

from tests.support.client import run_successfully, run_with_error
from tests.support.clock import parse_time


@pytest.fixture
def cw(make_client, clock, store_url):
    return make_client(store_url, clock=clock)


def test_missed_slot_alerts_once_after_grace_and_recovers(cw, clock):
    job = cw.job("report", schedule="0 * * * *", grace="5m")
    clock.set("2027-06-01T01:05:00")
    assert cw.check_new_alert_kinds() == []
    clock.advance(seconds=1)
    assert cw.check_new_alert_kinds() == ["missed"]
    assert [incident.kind for incident in cw.get_job_status("report").incidents] == ["missed"]
    clock.set("2027-06-01T05:00:01")
    assert cw.check_new_alert_kinds() == []
    run_successfully(job)
    assert cw.check_new_alert_kinds() == ["recovered"]
    assert "Was: missed" in cw.alerts[-1].text
    assert (cw.get_job_status("report").status, cw.get_job_status("report").next_due) == (
        "ok",
        parse_time("2027-06-01T06:00"),
    )
    clock.set("2027-06-01T06:05:01")
    assert cw.check_new_alert_kinds() == ["missed"]


def test_consecutive_failures_alert_once_and_recover(cw, clock):
    job = cw.job("report", failures_before_alert=3)
    for run_job in (
        run_with_error,
        run_with_error,
        run_successfully,
        run_with_error,
        run_with_error,
    ):
        clock.advance(seconds=1)
        run_job(job)
    assert cw.check_new_alert_kinds() == []
    assert cw.get_job_status("report").status == "failing"
    for expected in (["failed"], [], []):
        clock.advance(seconds=1)
        run_with_error(job)
        assert cw.check_new_alert_kinds() == expected
    clock.advance(seconds=1)
    run_successfully(job)
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_stuck_is_evaluated_per_run(cw, clock):
    job = cw.job("report", timeout="30s", failures_before_alert=5)
    with job.run() as stuck_run:
        stuck_run.log("reading page 7")
        run_successfully(job)
        clock.advance(seconds=30)
        assert cw.check_new_alert_kinds() == []
        clock.advance(seconds=1)
        assert cw.check_new_alert_kinds() == ["stuck"]
        assert "reading page 7" in cw.alerts[0].detail
        run_successfully(job)
        assert cw.check_new_alert_kinds() == []
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_recovery_requires_all_incidents_closed_and_lists_their_kinds(cw, clock):
    job = cw.job("report", schedule="@hourly")
    clock.set("2027-06-01T01:20")
    assert cw.check_new_alert_kinds() == ["missed"]
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]
    clock.set("2027-06-01T02:00")
    run_successfully(job)
    assert cw.check_new_alert_kinds() == ["recovered"]
    assert "missed, failed" in cw.alerts[-1].text


def test_run_stores_times_host_error_output_and_metrics(cw, clock):
    job = cw.job("Bericht ✓ 報告", schedule="@hourly")
    clock.set("2027-06-01T01:00:02")
    with pytest.raises(ValueError, match="outer"), job.run() as run:  # noqa: PT012
        run.log("hello 🙂")
        run.metric("rows", 12)
        clock.advance(seconds=3)
        raise ValueError("outer") from KeyError("inner")
    [stored_run] = cw.runs("Bericht ✓ 報告")
    assert (stored_run.status, stored_run.due_at) == ("failed", parse_time("2027-06-01T01:00"))
    assert (stored_run.started_at, stored_run.finished_at) == (
        parse_time("2027-06-01T01:00:02"),
        clock(),
    )
    assert (stored_run.output, stored_run.metrics, stored_run.manual) == (
        "hello 🙂",
        {"rows": 12},
        False,
    )
    assert "KeyError: 'inner'" in stored_run.error
    assert stored_run.error.rstrip().endswith("ValueError: outer")
    assert stored_run.host


def test_app_and_job_names_are_case_sensitive(cw, make_client, clock, store_url):
    other_client = make_client(store_url, app="Shop", clock=clock)
    run_with_error(cw.job("report"))
    run_successfully(cw.job("Report"))
    run_successfully(other_client.job("report"))
    assert (cw.check_new_alert_kinds(), other_client.check_new_alert_kinds()) == (["failed"], [])
    assert (cw.get_job_names(), other_client.get_job_names()) == (["Report", "report"], ["report"])
