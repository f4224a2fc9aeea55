"""Celery's schedules and its own beat loop, on a simulated clock."""

from datetime import UTC, datetime, timedelta

import celery
import pytest
from celery import Celery
from celery.schedules import crontab, schedule, solar

from cronwatch_celery import Watch
from tests.celery_adapter.simulated_beat import SimulatedBeat
from tests.support.cases import format_row_id, load_fire_times
from tests.support.clock import parse_time


@pytest.mark.parametrize("row", load_fire_times("celery"), ids=format_row_id)
def test_recorded_fire_times(realtime_client, app, time_traveller, row):
    if row["kind"] == "interval" and celery.VERSION[:2] < (5, 7):
        pytest.skip("before Celery 5.7, intervals use wall-clock arithmetic")
    time_traveller.move_to(parse_time(row["from"]))
    celery_schedule = (crontab if row["kind"] == "crontab" else schedule)(**row["args"])
    app.conf.update(
        timezone=row["zone"], beat_schedule={"job": {"task": "work", "schedule": celery_schedule}}
    )
    assert Watch(realtime_client).attach(app).sync()
    upcoming_times = realtime_client.upcoming("job", len(row["fires"]) + 1)
    assert [time for time in upcoming_times if time <= parse_time(row["to"])] == list(
        map(parse_time, row["fires"])
    )


def test_attaching_does_not_configure_the_app(realtime_client):
    app = Celery("proj", set_as_current=False)
    Watch(realtime_client).attach(app)
    assert not app.configured
    assert not app.finalized


class WeekdaySchedule(crontab):
    def is_due(self, last_run_at):
        is_due, delay = super().is_due(last_run_at)
        return (is_due, delay) if self.now().weekday() < 5 or not is_due else (False, 3_600)


@pytest.mark.parametrize("start", ["2027-03-25T12:00", "2027-10-28T12:00"])
def test_healthy_beat_raises_no_alert_across_dst_transition(
    realtime_client, app, time_traveller, start
):
    time_traveller.move_to(parse_time(start))
    schedules = {
        "nightly": crontab(minute=30, hour=2),
        "hourly": crontab(minute=15),
        "interval": timedelta(hours=5),
        "relative": schedule(timedelta(hours=3), relative=True),
        "sunrise": solar("sunrise", 52.5, 13.4),
        "custom": WeekdaySchedule(minute=0, hour=9),
    }
    if celery.VERSION[:2] < (5, 7):  # older beats dispatch these two late
        del schedules["custom"], schedules["relative"]
    entries = {name: {"task": "work", "schedule": value} for name, value in schedules.items()}
    app.conf.update(timezone="Europe/Berlin", beat_schedule=entries)
    Watch(realtime_client).attach(app)
    beat = SimulatedBeat(app, time_traveller)
    for half_day_count in range(10):
        beat.run_until(parse_time(start) + timedelta(hours=12 * half_day_count), realtime_client)
        assert realtime_client.check_new_alert_kinds() == []
    assert all(job.status == "ok" and job.next_due for job in realtime_client.jobs())
    beat.service.scheduler.close()
    time_traveller.shift(timedelta(days=4))
    alert_kinds = sorted(realtime_client.check_new_alert_kinds())
    assert alert_kinds == ["missed"] * len(schedules) + ["scheduler_down"]


def test_redbeat_delay_after_dst_ends_is_not_missed(realtime_client, app, time_traveller, redis):
    time_traveller.move_to(parse_time("2027-11-05T18:00"))
    entries = {"job": {"task": "work", "schedule": crontab(minute=0, hour=9)}}
    app.conf.update(timezone="America/New_York", beat_schedule=entries, redbeat_redis_url=redis.url)
    Watch(realtime_client).attach(app)
    beat = SimulatedBeat(app, time_traveller, "redbeat:RedBeatScheduler")
    beat.run_until(parse_time("2027-11-09T00:00"), realtime_client)
    assert max(run.started_at - run.due_at for run in realtime_client.runs("job")) > timedelta(
        minutes=30
    )
    assert realtime_client.check_new_alert_kinds() == []


def test_catch_up_run_after_outage_closes_missed_incident(
    realtime_client, app, time_traveller, tmp_path
):
    time_traveller.move_to(parse_time("2027-05-31T23:59"))
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": crontab(minute=0)}}
    Watch(realtime_client, defaults={"grace": "5m"}).attach(app)
    options = {
        "scheduler_class": "celery.beat:PersistentScheduler",
        "schedule_filename": str(tmp_path / "beat"),
    }
    beat = SimulatedBeat(app, time_traveller, **options)
    beat.run_until(parse_time("2027-06-01T00:55"), realtime_client)
    beat.service.scheduler.close()
    time_traveller.move_to(parse_time("2027-06-01T01:55"))
    assert realtime_client.check_new_alert_kinds() == ["missed", "scheduler_down"]
    beat = SimulatedBeat(app, time_traveller, **options)
    beat.run_until(parse_time("2027-06-01T01:56"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == ["recovered", "recovered"]
    beat.run_until(parse_time("2027-06-01T02:30"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == []
    assert [run.due_at.hour for run in realtime_client.runs("job")] == [2, 1, 0]
    beat.service.scheduler.close()


def test_retried_slot_is_missed_only_after_grace(realtime_client, app, time_traveller):
    @app.task(name="request_retry", bind=True, shared=False)
    def request_retry(self):
        raise celery.exceptions.Retry()

    app.conf.beat_schedule = {"job": {"task": "request_retry", "schedule": crontab(minute=0)}}
    Watch(realtime_client).attach(app)
    beat = SimulatedBeat(app, time_traveller)
    realtime_client.flush()
    beat.run_until(parse_time("2027-06-01T01:09"), realtime_client)
    assert (realtime_client.check_new_alert_kinds(), realtime_client.get_run_statuses("job")) == (
        [],
        ["returned"],
    )
    beat.run_until(parse_time("2027-06-01T01:11"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == ["missed"]
    assert "requested a retry" in realtime_client.alerts[0].text


def test_entry_countdown_extends_grace(realtime_client, app, time_traveller):
    entry = {"task": "work", "schedule": crontab(minute=0), "options": {"countdown": 900}}
    app.conf.beat_schedule = {"job": entry}
    Watch(realtime_client).attach(app).sync()
    # No beat runs, so the source is reported as down. The slot at 01:00 is missed only at 01:25.
    for time, expected_kinds in (("01:24", ["scheduler_down"]), ("01:26", ["missed"])):
        time_traveller.move_to(parse_time(f"2027-06-01T{time}"))
        assert realtime_client.check_new_alert_kinds() == expected_kinds


def test_schedule_without_app_uses_app_timezone_and_is_not_mutated(
    realtime_client, app, time_traveller
):
    app.conf.timezone = "Asia/Tokyo"
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": crontab(minute=30, hour=2)}}
    Watch(realtime_client).attach(app)
    entry = SimulatedBeat(app, time_traveller).service.scheduler.schedule["job"]
    entry.schedule = crontab(minute=30, hour=3)  # no app, as after unpickling
    realtime_client.check()
    assert realtime_client.get_job_status("job").schedule == "03:30 daily, Asia/Tokyo"
    assert "tz" not in vars(entry.schedule)


def test_last_run_in_the_future_does_not_postpone_interval(realtime_client, app, time_traveller):
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": 3_600}}
    watch = Watch(realtime_client).attach(app)
    beat = SimulatedBeat(app, time_traveller)
    watch.sync()
    beat.service.scheduler.schedule["job"].last_run_at = datetime.now(UTC) + timedelta(days=30)
    watch.sync()
    beat.run_until(datetime.now(UTC) + timedelta(hours=2, minutes=11), realtime_client)
    assert realtime_client.check_new_alert_kinds() == ["missed"]
