"""Rejections, Retry-After, and messages that the service does not confirm."""

import threading

import httpx
import pytest

from cronwatch.channels import Slack, Webhook
from cronwatch.channels.base import TransientDeliveryError
from cronwatch.channels.http import check_response
from tests.support.client import run_with_error
from tests.support.waiting import wait_until


def check_repeatedly(cw, clock, count):
    for _ in range(count):
        cw.check()
        clock.advance(minutes=5, seconds=1)


@pytest.mark.parametrize("status", [302, 400, 404])
def test_webhook_retries_rejection_after_long_outage(make_client, clock, service, status):
    service.queued_responses = [(503, "")] * 10 + [(status, "")]
    cw = make_client(clock=clock, alerts=[Webhook(service.url)])
    run_with_error(cw.job("job"))
    check_repeatedly(cw, clock, 12)
    assert service.accepted[0].json["type"] == "alert.failed"
    assert "503" in cw.take_errors()[0]


def test_rejected_webhook_does_not_block_later_alerts(make_client, clock, service, caplog):
    service.queued_responses = [(400, "")] * 10
    cw = make_client(clock=clock, alerts=[Webhook(service.url)])
    for name in ("first", "second"):
        run_with_error(cw.job(name))
    check_repeatedly(cw, clock, 10)
    assert service.accepted[0].json["data"]["job"] == "second"
    assert "first failed" in caplog.text
    assert "refused an alert" in cw.take_errors()[-1]


@pytest.mark.parametrize("channel_class", [Webhook, Slack])
def test_retry_after_delays_retry_of_503(make_client, clock, service, channel_class):
    service.queued_responses = [(503, "", {"Retry-After": 60})]
    cw = make_client(clock=clock, alerts=[channel_class(service.url)])
    run_with_error(cw.job("job"))
    for seconds, expected_count in ((0, 1), (59, 1), (2, 2)):
        clock.advance(seconds=seconds)
        cw.check()
        assert len(service.requests) == expected_count
    assert "503" in cw.take_errors()[0]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "expected_seconds"),
    [
        ("Sun, 06 Nov 1994 08:02:00 GMT", 120),
        ("Sunday, 06-Nov-94 08:02:00 GMT", 120),
        ("Sun Nov  6 08:02:00 1994", 120),
        ("Sun, 06 Nov 1994 07:00:00 GMT", None),
        ("0", None),
        ("nan", None),
        ("soon", None),
    ],
)
def test_retry_after_formats(status, header, expected_seconds):
    headers = {"Retry-After": header, "Date": "Sun, 06 Nov 1994 08:00:00 GMT"}
    with pytest.raises(TransientDeliveryError) as raised:
        check_response(httpx.Response(status, headers=headers), "The service")
    assert raised.value.retry_after == expected_seconds


@pytest.mark.parametrize(("channel_class", "attempt_count"), [(Slack, 3), (Webhook, 10)])
def test_unconfirmed_request_has_limited_retries(
    make_client, clock, service, monkeypatch, channel_class, attempt_count
):
    monkeypatch.setattr("cronwatch.channels.http.RESPONSE_TIMEOUT", 0.02)
    service.may_respond.clear()
    cw = make_client(clock=clock, alerts=[channel_class(service.url)])
    for name in ("first", "second"):
        run_with_error(cw.job(name))
    check_repeatedly(cw, clock, attempt_count)

    def count_requests(title):
        return sum(title in request.body for request in service.requests)

    wait_until(
        lambda: (
            count_requests(b"second failed") and count_requests(b"first failed") >= attempt_count
        )
    )
    assert count_requests(b"first failed") == attempt_count
    cw.close()
    assert "sent, but not confirmed" in cw.take_errors()[0]


def test_callback_that_always_times_out_has_limited_retries(make_client, clock, monkeypatch):
    monkeypatch.setattr("cronwatch.runtime.session.SEND_TIMEOUT", 0.05)
    jobs, may_return = [], threading.Event()

    def notify(alert):
        jobs.append(alert.job)
        if alert.job == "first":
            may_return.wait()

    cw = make_client(clock=clock, alerts=[notify])
    for name in ("first", "second"):
        run_with_error(cw.job(name))
    check_repeatedly(cw, clock, 10)
    may_return.set()
    assert jobs[:11] == ["first"] * 10 + ["second"]
    assert cw.take_errors()
