"""Slot outcomes, expected slots and excused slots."""

import random
from datetime import timedelta

import pytest

from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.clock import parse_time


def test_every_slot_has_an_outcome(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    job = cw.job("job", schedule="@hourly")
    cw.excuse("job", parse_time("2027-06-01T07:00"))
    for time, run_job in (
        ("01:00", run_successfully),
        ("02:20", run_successfully),
        ("03:00", run_with_error),
        ("06:00", run_successfully),
        ("08:00", run_successfully),
    ):
        clock.set(f"2027-06-01T{time}")
        run_job(job)
        cw.check()
    clock.set("2027-06-01T09:30")
    assert [(slot.due_at.hour, slot.outcome, slot.count) for slot in reversed(cw.slots("job"))] == [
        (1, "ran", 1), (2, "late", 1), (3, "failed", 1), (4, "not run", 2), (6, "ran", 1), (7, "excused", 1), (8, "ran", 1), (9, "not run", 1),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("schedule", "count"), [("* * * * * *", None), ("every 1s", 30 * 86_400 - 1)]
)
def test_long_outage_is_one_slot_gap(cw, clock, state_directory, schedule, count):
    job = cw.job("job", schedule=schedule)
    clock.advance(days=30)
    cw.check()
    run_successfully(job)
    assert [(slot.outcome, slot.count) for slot in cw.slots("job")] == [
        ("ran", 1),
        ("not run", count),
    ]
    assert execute_sql(
        f"sqlite:///{state_directory}/cronwatch.db", "SELECT count(*) FROM cronwatch_stretches"
    ) == [(1,)]


def test_expect_at_requires_one_slot_until_replaced_or_cancelled(cw, clock):
    job = cw.job("job")
    job.cancel_expected()
    job.expect_at(parse_time("2027-06-01T01:00"))
    job.expect_at(parse_time("2027-06-01T02:00"))
    assert cw.get_job_status("job").next_due == parse_time("2027-06-01T02:00")
    clock.set("2027-06-01T02:10")
    assert cw.check_new_alert_kinds() == []
    clock.advance(seconds=1)
    assert (cw.check_new_alert_kinds(), cw.get_job_status("job").next_due) == (["missed"], None)
    with job.run():
        job.expect_at(clock() + timedelta(hours=1))
    assert (cw.check_new_alert_kinds(), cw.get_job_status("job").next_due) == (
        ["recovered"],
        parse_time("2027-06-01T03:10:01"),
    )
    clock.advance(hours=1)
    run_successfully(job)
    job.expect_at(clock() + timedelta(hours=1))
    job.cancel_expected()
    clock.advance(days=1)
    assert (cw.check_new_alert_kinds(), cw.runs("job")[0].due_at) == (
        [],
        parse_time("2027-06-01T03:10:01"),
    )
    with pytest.raises(ValueError, match="in the past"):
        job.expect_at(parse_time("2027-06-01T01:00"))


def test_excuse_and_unexcuse(cw, clock):
    cw.job("job", schedule="@hourly")
    assert [cw.excuse("job").hour, cw.excuse("job").hour] == [1, 2]
    assert cw.get_job_status("job").next_due.hour == 3
    assert cw.unexcuse("job", parse_time("2027-06-01T02:00")).hour == 2
    clock.set("2027-06-01T01:30")
    assert cw.check_new_alert_kinds() == []
    clock.set("2027-06-01T02:30")
    assert cw.check_new_alert_kinds() == ["missed"]
    for arguments, message in (
        ({"slot": parse_time("2027-06-01T04:30")}, "nearest is Tue 1 Jun 05:00"),
        ({"cancel": True}, "once=True"),
    ):
        with pytest.raises(ValueError, match=message):
            cw.excuse("job", **arguments)


def test_forget_deletes_job_and_runs(cw):
    run_with_error(cw.job("job", schedule="@hourly"))
    cw.forget("job")
    assert (cw.jobs(), cw.runs("job")) == ([], [])


@pytest.mark.parametrize("schedule", ["every 10m", "*/10 * * * *"])
def test_runs_delayed_within_grace_leave_no_slot_gap(cw, clock, schedule):
    job = cw.job("job", schedule=schedule)
    rng, start = random.Random(3), parse_time("2027-06-01T00:00")
    for number in range(1, 60):
        clock.set(start + timedelta(minutes=10 * number, seconds=rng.choice([0, 0.3, 2, 200])))
        run_successfully(job)
    assert (cw.check_new_alert_kinds(), {slot.outcome for slot in cw.slots("job")}) == ([], {"ran"})
