"""A channel that fails, refuses or hangs."""

import threading

import pytest

from cronwatch.channels import PagerDuty, Route
from tests.support.client import get_alert_kind, run_with_error
from tests.support.health import get_health_status, list_doctor_problems


class FlakyCallback:
    def __init__(self):
        self.alerts, self.is_down = [], True

    def __call__(self, alert):
        if self.is_down:
            raise ConnectionError("no route to host")
        self.alerts.append(alert)


def test_channel_down_goes_to_the_other_channels(
    make_client, time_traveller, service, cli, store_url
):
    flaky, alerts = FlakyCallback(), []
    channels = [flaky, Route(alerts.append, tags=["unused"])]
    cw = make_client(store_url, alerts=channels, heartbeat_url=service.url)
    run_with_error(cw.job("job"))

    def check_after(seconds):
        time_traveller.shift(seconds)
        cw.check(), cw.check()
        return [get_alert_kind(alert) for alert in alerts]

    assert check_after(0) == check_after(590) == []
    assert check_after(70) == check_after(3_600) == ["channel_down"]
    assert "FlakyCallback" in alerts[0].title
    assert "no route to host" in alerts[0].cause
    assert (get_health_status(cw), len(service.requests)) == ((200, "ok"), 4)
    assert "no route to host" in list_doctor_problems(cli, "--store", store_url)[0]
    assert check_after(86_400) == ["channel_down", "channel_down reminder"]
    flaky.is_down = False
    assert check_after(300)[2:] == ["recovered"]
    assert [get_alert_kind(alert) for alert in flaky.alerts] == ["failed", "failed reminder"]
    assert len(cw.take_errors()) == 1


def test_heartbeat_and_health_fail_when_no_channel_works(make_client, clock, service, store_url):
    flaky = FlakyCallback()
    cw = make_client(store_url, clock=clock, alerts=[flaky], heartbeat_url=service.url)
    run_with_error(cw.job("job"))
    cw.check()
    clock.advance(minutes=11)
    cw.check()
    assert (get_health_status(cw), len(service.requests)) == ((503, "no channel works"), 1)
    flaky.is_down = False
    clock.advance(minutes=6)
    cw.check()
    assert (get_health_status(cw), len(service.requests)) == ((200, "ok"), 2)
    assert len(cw.take_errors()) == 1


@pytest.mark.parametrize(("refusal_count", "status"), [(1, 200), (2, 503)])
def test_channel_that_refused_an_alert_is_tested_with_channel_down(
    make_client, clock, service, refusal_count, status
):
    service.queued_responses += [(400, "no")] * refusal_count
    cw = make_client(clock=clock, alerts=[PagerDuty("key", api_url=service.url)])
    run_with_error(cw.job("job"))
    cw.check()
    clock.advance(minutes=11)
    cw.check()
    assert [request.json["payload"]["class"] for request in service.requests] == [
        "failed",
        "channel_down",
    ]
    assert get_health_status(cw)[0] == status
    assert cw.take_errors()


@pytest.fixture
def hangs_once():
    has_entered, may_return, jobs = threading.Event(), threading.Event(), []

    def notify(alert):
        if not has_entered.is_set():
            has_entered.set()
            may_return.wait()
        else:
            jobs.append(alert.job)

    yield notify, has_entered, jobs
    may_return.set()


def test_hung_send_times_out_and_is_retried(make_client, clock, hangs_once, monkeypatch):
    monkeypatch.setattr("cronwatch.runtime.session.SEND_TIMEOUT", 0.5)
    notify, _, jobs = hangs_once
    cw = make_client(clock=clock, alerts=[notify])
    run_with_error(cw.job("first"))
    cw.check()
    run_with_error(cw.job("second"))
    clock.advance(seconds=2)
    cw.check()
    assert jobs == ["first", "second"]
    assert "did not return within 0.5 s" in cw.take_errors()[0]


def test_claim_of_a_hung_sender_expires_although_its_lease_does_not(make_client, clock, hangs_once):
    notify, has_entered, jobs = hangs_once
    hung, other = (make_client(clock=clock, alerts=[notify]) for _ in range(2))
    run_with_error(hung.job("job"))
    assert has_entered.wait(30)
    for seconds, expected_jobs in ((40, []), (40, ["job"])):
        clock.advance(seconds=seconds)
        other.check()
        assert jobs == expected_jobs
    hung._runtime.close(timeout=0.1)
    hung.take_errors()
