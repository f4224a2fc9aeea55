"""Schedules with their own clock or their own `is_due`, on a simulated clock."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import celery
import pytest
import redis as redis_library
from celery.schedules import BaseSchedule, crontab, schedule

from cronwatch_celery import Watch
from tests.celery_adapter.simulated_beat import SimulatedBeat
from tests.support.clock import parse_time

TOKYO = ZoneInfo("Asia/Tokyo")


def configure_entries(app, **schedules):
    app.conf.beat_schedule = {
        name: {"task": "work", "schedule": value} for name, value in schedules.items()
    }


def build_conditional_schedule(condition, reads_clock):
    class ConditionalSchedule(schedule):
        def is_due(self, last_run_at):
            if reads_clock and not (state := super().is_due(last_run_at)).is_due:
                return state
            return condition(), 60

    return ConditionalSchedule(60)


@pytest.mark.parametrize(
    ("source", "reads_clock", "expected_reason"),
    [
        ("sqlite", False, "through sqlite3"),
        ("sqlite", True, "through sqlite3"),
        ("redis", True, "through socket"),
        ("memory", False, "does not call the schedule's now()"),
    ],
)
def test_data_driven_schedule_is_queried_once(
    realtime_client, app, request, source, reads_clock, expected_reason
):
    results = []
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        if source == "redis":
            client = redis_library.Redis.from_url(request.getfixturevalue("redis").url)
            request.addfinalizer(client.close)
        query = {
            "sqlite": lambda: database.execute("select 0").fetchone()[0],
            "redis": lambda: client.llen("pending"),
            "memory": lambda: 0,
        }[source]
        conditional = build_conditional_schedule(lambda: results.append(query()), reads_clock)
        configure_entries(app, index=conditional, nightly=crontab(0, 2))
        Watch(realtime_client).attach(app).sync()
    assert len(results) == 1
    assert realtime_client.get_job_status("nightly").schedule == "02:00 daily, UTC"
    (error,) = realtime_client.take_errors()
    assert expected_reason in error


def test_dispatched_slot_of_data_driven_schedule_is_required(realtime_client, app, time_traveller):
    pending_rows = []
    configure_entries(app, index=build_conditional_schedule(lambda: bool(pending_rows), False))
    watch = Watch(realtime_client, defaults={"grace": "5m"}).attach(app)
    scheduler = SimulatedBeat(app, time_traveller).service.scheduler

    def dispatch_and_check(*, has_worker):
        app.conf.task_always_eager = has_worker
        pending_rows.append(1)
        scheduler.tick()
        pending_rows.clear()
        watch.sync()  # a full listing must keep the slot pending
        time_traveller.shift(timedelta(minutes=6))
        return realtime_client.check_new_alert_kinds()

    watch.sync()
    time_traveller.shift(timedelta(hours=1))
    assert realtime_client.check_new_alert_kinds() == []
    assert dispatch_and_check(has_worker=True) == []
    assert dispatch_and_check(has_worker=False) == ["missed"]
    assert "not taken in time" in realtime_client.alerts[0].text
    assert dispatch_and_check(has_worker=True) == ["recovered"]
    assert dispatch_and_check(has_worker=False) == ["missed"]
    assert len(realtime_client.take_errors()) == 1


class PollingSchedule(BaseSchedule):
    """Due once a day, from 09:00 on its own clock."""

    def is_due(self, last_run_at):
        now = self.now()
        return now.hour == 9 and now.date() != last_run_at.date(), 3_600


class TokyoCrontab(crontab):
    def now(self):
        return datetime.now(TOKYO)


def get_tokyo_time():
    return datetime.now(TOKYO)


@pytest.mark.parametrize(
    ("build_schedule", "is_crontab"),
    [
        (lambda: crontab(0, 9, nowfun=get_tokyo_time), True),
        (lambda: TokyoCrontab(0, 9), True),
        (lambda: PollingSchedule(nowfun=get_tokyo_time), False),
    ],
    ids=["nowfun", "overridden now", "custom is_due"],
)
def test_schedule_is_expected_in_the_zone_in_which_beat_sends_it(
    realtime_client, app, time_traveller, build_schedule, is_crontab
):
    time_traveller.move_to(parse_time("2027-06-01T12:00"))
    configure_entries(app, job=crontab(0, 9))
    watch = Watch(realtime_client).attach(app)
    watch.sync()  # caches the comparison of the same fields in UTC
    configure_entries(app, job=build_schedule())
    beat = SimulatedBeat(app, time_traveller)
    watch.sync()
    expected_hour = 9 if is_crontab and celery.VERSION[:2] >= (5, 7) else 0
    expected_times = [datetime(2027, 6, day, expected_hour, tzinfo=UTC) for day in (2, 3)]
    assert realtime_client.upcoming("job", 2) == expected_times
    beat.run_until(parse_time("2027-06-03T12:00"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == []
    run_hours = [run.started_at.astimezone(UTC).hour for run in realtime_client.runs("job")]
    assert run_hours == [expected_hour] * 2


def test_naive_local_clock_is_reported_and_raises_no_alert(realtime_client, app, time_traveller):
    configure_entries(app, job=crontab(0, 12, nowfun=lambda: get_tokyo_time().replace(tzinfo=None)))
    Watch(realtime_client).attach(app)
    beat = SimulatedBeat(app, time_traveller)
    realtime_client.flush()
    beat.run_until(parse_time("2027-06-01T13:00"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == []
    assert [run.started_at.astimezone(UTC).hour for run in realtime_client.runs("job")] == [3]
    (error,) = realtime_client.take_errors()
    assert "now() is not the current time" in error
