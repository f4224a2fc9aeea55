"""No suppression hides a failure or a miss for ever."""

import pytest

from cronwatch.channels import Webhook
from cronwatch.events import EntriesChanged, EntryRecord, Finished, SchedulerInfo
from cronwatch.options import parse_options
from tests.support.client import run_successfully, run_with_error

DAY = 86_400


def check_after(cw, clock, **duration):
    clock.advance(**duration)
    return cw.check_new_alert_kinds()


def record_run(cw, clock, status, *, age=0, final=True, metrics=None, duration=0):
    at = clock().timestamp() - age
    identity = ("job", cw._recorder.generate_run_id(), at - duration, None, None, False, False)
    cw._recorder.record(Finished(at, *identity, status, "error", "error", "", metrics, final))


def start_flapping(cw, clock, job):
    for run_job in [run_with_error, run_successfully] * 4:
        clock.advance(seconds=1)
        run_job(job)
    assert "flapping" in cw.check_new_alert_kinds()


@pytest.mark.parametrize(
    ("kind", "status", "details"),
    [
        ("failed", "failed", {}),
        ("lost", "lost", {}),
        ("slow", "ok", {"duration": 90}),
        ("budget", "ok", {"metrics": {"rows": 9}}),
    ],
)
def test_flapping_job_that_stops_running_emits_its_alert(cw, clock, kind, status, details):
    start_flapping(cw, clock, cw.job("job", max_duration="1m", budget={"rows": 1}))
    for expected in ([kind], []):
        clock.advance(minutes=5)
        record_run(cw, clock, "ok")
        cw.check_new_alert_kinds()
        clock.advance(minutes=5)
        record_run(cw, clock, status, **details)
        assert cw.check_new_alert_kinds() == expected
    assert check_after(cw, clock, hours=11, minutes=49) == []
    assert check_after(cw, clock, minutes=2) == [kind]


def test_miss_of_a_rare_flapping_job_does_not_wait_for_three_slots(cw, clock):
    start_flapping(cw, clock, cw.job("job", schedule="@monthly"))
    clock.set("2027-07-01T00:11")
    assert cw.check_new_alert_kinds() == ["missed", "flapping reminder"]


@pytest.mark.parametrize("keeps_failing", [False, True])
def test_failure_without_a_final_attempt_alerts_after_a_day(cw, clock, keeps_failing):
    cw.job("job", failures_before_alert="final")
    record_run(cw, clock, "failed", final=False)
    for _ in range(3):
        assert check_after(cw, clock, hours=7) == []
        if keeps_failing:
            record_run(cw, clock, "failed", final=False)
    assert check_after(cw, clock, hours=4) == ["failed"]
    record_run(cw, clock, "ok")
    assert cw.check_new_alert_kinds() == ["recovered"]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([("failed", 5), ("ok", 0)], []),
        ([("ok", 0), ("failed", 5)], []),
        ([("failed", 9), ("failed", 0), ("ok", 5)], ["failed"]),
    ],
)
def test_only_a_later_success_ends_the_wait_for_a_retry(cw, clock, runs, expected):
    cw.job("job", failures_before_alert="final")
    clock.advance(minutes=1)
    for index, (status, age) in enumerate(runs):
        cw._recorder._run_id_prefix = f"host{index}"
        record_run(cw, clock, status, age=age, final=status == "ok")
    assert check_after(cw, clock, hours=25) == expected


def test_lock_of_an_unrecorded_run_raises_stuck(cw, clock):
    job = cw.job("job", overlap=False, timeout="1h")(lambda: "ran")
    assert cw._recorder.guards.acquire_lock("job", "unrecorded")
    for expected in ([], ["stuck"], []):
        clock.advance(minutes=40)
        assert (job(), cw.check_new_alert_kinds()) == (None, expected)
    now = clock().timestamp()
    cw._recorder.record(Finished(now, "job", "unrecorded", now, None, None, False, False, "ok"))
    assert (cw.check_new_alert_kinds(), job()) == (["recovered"], "ran")


def test_lock_of_an_ended_run_is_released(cw, clock):
    job = cw.job("job", overlap=False, timeout="1h")(lambda: "ran")
    job()
    assert cw._recorder.guards.acquire_lock("job", cw.runs("job")[0].id)
    clock.advance(hours=2)
    assert (job(), cw.check_new_alert_kinds(), job()) == (None, [], "ran")


def record_listing(cw, clock, scheduler, number, *, has_entry=False, removed=(), **flags):
    now = clock().timestamp()
    entries = [EntryRecord("job", parse_options({"schedule": "@hourly"}))] * has_entry
    cw._recorder.record(EntriesChanged(now, scheduler, number, entries, list(removed), **flags))
    cw.flush()


def test_suspension_ends_with_the_pause_although_the_entry_is_not_listed(cw, clock):
    scheduler = SchedulerInfo("scheduler", "custom", "", clock().timestamp(), live=True)
    record_listing(cw, clock, scheduler, 1, has_entry=True, complete=False, suspended=True)
    record_listing(cw, clock, scheduler, 2, removed=["job"], complete=False, suspended=True)
    assert check_after(cw, clock, hours=2) == []
    record_listing(cw, clock, scheduler, 3, complete=False)
    assert check_after(cw, clock, hours=2) == ["missed"]


def test_suspension_ends_with_the_lease_of_its_scheduler(make_remote_client, clock, tmp_path):
    cw, host = (make_remote_client(f"sqlite:///{tmp_path}/runs.db", clock=clock) for _ in range(2))
    scheduler = SchedulerInfo("scheduler", "custom", "", clock().timestamp(), live=True)
    record_listing(host, clock, scheduler, 1, has_entry=True, complete=True, suspended=True)
    host._runtime.start().shipper_thread.stop()
    assert check_after(cw, clock, minutes=2) == []
    clock.advance(hours=2)
    assert ("missed", "job") in cw.check_new_job_alerts()


def test_entry_that_disappears_during_a_silence_is_reported_after_it(cw, clock):
    scheduler = SchedulerInfo("scheduler", "custom", "", clock().timestamp(), live=True)
    flags = {"complete": True, "can_lose_entries": True}
    record_listing(cw, clock, scheduler, 1, has_entry=True, **flags)
    cw.silence(None, "3h")
    record_listing(cw, clock, scheduler, 2, removed=["job"], **flags)
    assert check_after(cw, clock, hours=2) == []
    assert check_after(cw, clock, minutes=65) == ["unscheduled"]


def test_long_retry_after_raises_channel_down_and_ends_after_a_day(make_client, clock, service):
    alerts = []
    cw = make_client(clock=clock, alerts=[Webhook(service.url), alerts.append])
    service.queued_responses = [(429, "", {"Retry-After": 30 * DAY})]
    run_with_error(cw.job("job"))
    cw.check()
    clock.advance(minutes=11)
    cw.check(), cw.check()
    assert ([alert.kind for alert in alerts], service.accepted) == (["failed", "channel_down"], [])
    clock.advance(days=1)
    cw.check()
    assert b"job failed" in service.accepted[0].body
