"""Grouping and routing."""

from dataclasses import replace

import pytest

from cronwatch.channels import Apprise, Email, Route
from cronwatch.channels.grouping import build_summary
from tests.support.client import run_successfully, run_with_error
from tests.support.telegram import build_error_response
from tests.support.waiting import wait_until


def test_200_misses_are_grouped_into_one_message_with_cause(make_client, clock, telegram):
    ungrouped_alerts = []
    cw = make_client(clock=clock, alerts=[telegram.create_channel(), ungrouped_alerts.append])
    jobs = [cw.job(f"tenant-report-{index}", schedule="@hourly") for index in range(200)]
    cw.flush()
    clock.set("2027-06-01T01:11")
    cw.check()
    [text] = telegram.texts
    assert text.startswith(
        "200 jobs did not run (shop)\n200 jobs did not run:\nWhy: no run began within"
    )
    for index, job in enumerate(jobs):
        run_successfully(job)
        if index % 20 == 0:
            cw.flush()
    wait_until(
        lambda: (
            len(ungrouped_alerts) == 400
            and sum(int(text.split()[0]) for text in telegram.texts[1:]) == 200
        )
    )
    assert len(telegram.texts) <= 4


@pytest.mark.parametrize(
    ("kinds", "expected_kind"),
    [
        (["recovered", "slow", "failed"], "failed"),
        (["missed", "stuck", "scheduler_down"], "stuck"),
        (["recovered", "unscheduled"], "unscheduled"),
        (["recovered", "recovered"], "recovered"),
    ],
)
def test_group_takes_kind_with_highest_severity(cw, kinds, expected_kind):
    run_with_error(cw.job("job"))
    [alert] = cw.check()
    assert build_summary([replace(alert, kind=kind) for kind in kinds]).kind == expected_kind


def test_email_and_apprise_group_alerts():
    assert (Email.groups_alerts, Apprise.groups_alerts) == (True, True)


def test_names_that_overflow_the_text_are_in_the_detail(cw):
    names = [f"{index:03}".ljust(98, "x") for index in range(30)]
    for name in names:
        run_with_error(cw.job(name))
    summary = build_summary(cw.check())
    assert summary.text.endswith(f"{names[25]} and 4 more")
    assert summary.detail.splitlines() == ["30 jobs failed:", *names]


def test_rate_limit_drops_no_alert(make_client, clock, telegram):
    telegram.queued_responses = [build_error_response(429, "Too Many Requests", retry_after=40)]
    cw = make_client(clock=clock, alerts=[telegram.create_channel()])
    for index in range(100):
        run_with_error(cw.job(f"job-{index:02}"))
        if index in (0, 50):
            cw.check()
    run_successfully(cw.job("job-00"))
    cw.flush()
    clock.advance(seconds=41)
    cw.check()
    [text] = telegram.texts
    assert text.startswith("100 jobs failed, 1 job recovered")
    assert all(f"job-{index:02}" in text for index in range(100))


def test_incident_closed_during_channel_outage_is_delivered(make_client, clock, telegram):
    telegram.queued_responses = [(502, "")]
    cw = make_client(clock=clock, alerts=[telegram.create_channel()])
    run_with_error(cw.job("job"))
    cw.check()
    run_successfully(cw.job("job"))
    clock.advance(minutes=5)
    cw.check()
    assert [text.split()[1] for text in telegram.texts] == ["failed", "recovered"]
    assert len(cw.take_errors()) == 1


def test_routes_filter_by_tag_job_and_kind(make_client, clock, caplog):
    by_tag, by_name, by_kind = [], [], []
    routes = [
        Route(by_tag.append, tags="money"),
        Route(by_name.append, jobs=["mail.*"]),
        Route(by_name.append, jobs="pay"),
        Route(by_kind.append, kinds=["Missed"]),
    ]
    cw = make_client(clock=clock, alerts=routes)
    jobs = [
        cw.job("pay", tags=["money"]),
        cw.job("mail.daily"),
        cw.job("unrouted"),
        cw.job("absent", schedule="@hourly"),
    ]
    for job in jobs[:3]:
        run_with_error(job)
    clock.set("2027-06-01T01:11")
    cw.check()
    for job in jobs:
        run_successfully(job)
    cw.check()
    assert [
        [alert.job for alert in received_alerts] for received_alerts in (by_tag, by_name, by_kind)
    ] == [
        ["pay"] * 2,
        ["pay", "mail.daily"] * 2,
        ["absent"] * 2,
    ]
    assert [record.message.splitlines()[0] for record in caplog.records] == [
        "unrouted failed (shop)",
        "unrouted recovered (shop)",
    ]


@pytest.mark.parametrize("options", [{"kinds": ["late"]}, {"tags": []}, {"jobs": [3]}])
def test_invalid_route_raises(options):
    with pytest.raises(ValueError, match="route"):
        Route(print, **options)
