"""Flapping, reminders and silences."""

import random
from datetime import timedelta

import pytest

from tests.support.client import run_successfully, run_with_error
from tests.support.clock import parse_time

ACTIONS = {"+": run_successfully, "x": run_with_error, ".": lambda job: None}


def run_script(cw, clock, job, script, minutes=5):
    """Advance by `minutes` and apply one of `ACTIONS` per symbol. Return the new alert kinds."""
    alert_kinds = []
    for symbol in script:
        clock.advance(minutes=minutes)
        ACTIONS[symbol](job)
        alert_kinds += cw.check_new_alert_kinds()
    return alert_kinds


@pytest.mark.parametrize(
    "script",
    ["x+" * 138, "xx+" * 92, ".+" * 138, "".join(random.Random(7).choices("x+", k=276))],
    ids=["alternate", "mostly", "missed", "random"],
)
def test_day_of_flapping_emits_at_most_ten_alerts(cw, clock, script):
    job = cw.job("job", schedule="*/5 * * * *", grace="1m")
    alert_kinds = run_script(cw, clock, job, script + "+" * 10)
    assert len(alert_kinds) <= 10
    assert (alert_kinds.count("flapping"), alert_kinds[-1], cw.get_job_status("job").status) == (
        1,
        "recovered",
        "ok",
    )


def test_alternate_slots_without_run_raise_flapping_but_not_missed(cw, clock):
    job = cw.job("job", schedule="* * * * *")
    assert run_script(cw, clock, job, "+." * 12, minutes=1) == ["flapping"]
    assert run_script(cw, clock, job, "+" * 9, minutes=1) == []
    assert run_script(cw, clock, job, "+", minutes=1) == ["recovered"]


@pytest.mark.parametrize(("symbol", "kind"), [("x", "failed"), (".", "missed")])
def test_sustained_failure_alerts_while_flapping(cw, clock, symbol, kind):
    job = cw.job("job", schedule="*/5 * * * *", grace="1m")
    assert run_script(cw, clock, job, "+" + f"{symbol}+" * 6)[-1] == "flapping"
    assert run_script(cw, clock, job, symbol * 3) == []
    assert run_script(cw, clock, job, symbol * 20) == [kind]


def test_open_incident_emits_daily_reminder(cw, clock):
    job = cw.job("job")
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]
    assert run_script(cw, clock, job, "." * 49, minutes=60) == ["failed reminder"] * 2
    assert cw.alerts[-1].title == "job failed, and has not recovered in 2d (shop)"
    assert run_script(cw, clock, job, "+" + "." * 30, minutes=60) == ["recovered"]


@pytest.mark.parametrize(
    ("name", "tag", "expected_jobs"),
    [("job", None, ["other"]), (None, "nightly", ["other"]), (None, None, [])],
)
def test_silence_excuses_slots_and_defers_failure_alert(cw, clock, name, tag, expected_jobs):
    job = cw.job("job", schedule="@hourly", tags=["nightly"])
    cw.silence(name, "3h", tag=tag)
    run_with_error(job)
    run_with_error(cw.job("other"))
    clock.set("2027-06-01T03:00:09")
    assert [alert.job for alert in cw.check()] == expected_jobs
    assert cw.get_job_status("job").silenced_until == parse_time("2027-06-01T03:00:10")
    clock.set("2027-06-01T03:30")
    assert [kind for kind, name in cw.check_new_job_alerts() if name == "job"] == ["failed"]
    assert [(slot.outcome, slot.count) for slot in cw.slots("job")] == [("excused", 3)]
    clock.set("2027-06-01T04:11")
    assert cw.check_new_job_alerts() == [("missed", "job")]


def test_incident_that_closes_during_silence_emits_no_alert(cw, clock):
    job = cw.job("job")
    cw.silence("job", "1h")
    assert run_script(cw, clock, job, "x+" + "." * 20) == []


def test_unsilence_emits_deferred_alert_and_requires_slots_again(cw, clock):
    job = cw.job("job", schedule="@hourly")
    cw.silence("job", "30d")
    run_with_error(job)
    clock.set("2027-06-01T05:30")
    assert cw.check_new_alert_kinds() == []
    cw.unsilence("job")
    assert cw.check_new_alert_kinds() == ["failed"]
    clock.set("2027-06-01T06:11")
    assert cw.check_new_alert_kinds() == ["missed"]


def test_future_and_recurring_silences(cw, clock):
    job = cw.job("job", schedule="@hourly")
    for _ in range(2):
        cw.silence(None, "2h", start="0 4 * * *", timezone="Europe/Berlin")
    cw.silence("job", timedelta(minutes=30), start=parse_time("2027-06-01T06:50"))
    day_script = "+..+++.+++++++++++++++++"
    assert (
        run_script(cw, clock, job, day_script + day_script.replace("+++.", "++++"), minutes=60)
        == []
    )
    assert run_script(cw, clock, job, "+....", minutes=60) == ["missed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration": "a while"}, "duration="),
        ({"start": "0 25 * * *"}, "hour field"),
        ({"start": "every 5m"}, "must be a cron"),
        ({"start": parse_time("2020-01-01T00:00")}, "already be over"),
        ({"tag": "nightly"}, "a job or for a tag"),
    ],
)
def test_invalid_silence_is_rejected(cw, options, message):
    with pytest.raises(ValueError, match=message):
        cw.silence(**{"name": "job", "duration": "1h"} | options)
