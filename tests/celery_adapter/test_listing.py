"""Entries that are removed, disabled, dropped or late in each scheduler, on a simulated clock."""

import re
from datetime import timedelta

import pytest
from celery.beat import PersistentScheduler, Scheduler
from celery.schedules import crontab
from redbeat import RedBeatSchedulerEntry
from redbeat.schedulers import get_redis

from cronwatch_celery import Watch
from tests.celery_adapter.simulated_beat import SimulatedBeat
from tests.celery_adapter.test_beat import DJANGO
from tests.support.clock import parse_time


class TenantScheduler(PersistentScheduler):
    pass


class MemoryScheduler(Scheduler):
    pass


class CustomStoreScheduler(Scheduler):
    @property
    def schedule(self):
        return self.data


@pytest.mark.parametrize(
    ("scheduler_class", "complete_listing", "expected_kinds"),
    [
        (TenantScheduler, None, []),
        (MemoryScheduler, None, []),
        (CustomStoreScheduler, True, []),
        (CustomStoreScheduler, None, ["missed"]),
        (TenantScheduler, False, ["missed"]),
    ],
)
def test_absent_entry_is_removed_only_from_a_complete_listing(
    realtime_client,
    app,
    time_traveller,
    tmp_path,
    scheduler_class,
    complete_listing,
    expected_kinds,
):
    app.conf.beat_schedule = {name: {"task": "work", "schedule": crontab(0)} for name in "ab"}
    watch = Watch(realtime_client, complete_listing=complete_listing).attach(app)
    beat = SimulatedBeat(
        app, time_traveller, scheduler_class, schedule_filename=str(tmp_path / "beat")
    )
    watch.sync()
    del beat.service.scheduler.schedule["b"]
    beat.run_until(parse_time("2027-06-01T01:30"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == expected_kinds
    beat.service.scheduler.close()


def test_complete_listing_must_be_a_boolean(realtime_client):
    with pytest.raises(ValueError, match="complete_listing='no' must be True, False or None"):
        Watch(realtime_client, complete_listing="no")


def test_beat_without_registered_tasks_reports_nothing(project):
    output = project.subprocesses.run("""
        from celery import Celery, beat, signals
        from cronwatch import Cronwatch
        from cronwatch_celery import Watch

        app, cw = Celery(broker="memory://"), Cronwatch(alerts=[], on_error=print)
        app.conf.beat_schedule = {"job": {"task": "elsewhere.task", "schedule": 60}}
        watch = Watch(cw).attach(app)
        signals.beat_init.send(sender=beat.Service(app, scheduler_cls=beat.Scheduler))
        watch.sync()
        print([job.schedule for job in cw.jobs()])
    """)
    assert output.strip() == "['every 1m']"


@pytest.fixture
def start_redbeat(realtime_client, app, time_traveller, redis):
    def start_scheduler(grace="10m", **schedules):
        entries = {name: {"task": "work", "schedule": value} for name, value in schedules.items()}
        app.conf.update(beat_schedule=entries, redbeat_redis_url=redis.url)
        watch = Watch(realtime_client, defaults={"grace": grace}).attach(app)
        beat = SimulatedBeat(app, time_traveller, "redbeat:RedBeatScheduler")
        watch.sync()
        return beat, watch

    return start_scheduler


@pytest.mark.parametrize("is_due", [False, True])
def test_redbeat_entry_without_definition_raises_notice(
    realtime_client, app, time_traveller, start_redbeat, is_due
):
    beat, watch = start_redbeat(evicted=crontab(0), deleted=crontab(0))
    RedBeatSchedulerEntry("deleted", app=app).delete()
    get_redis(app).delete("redbeat:evicted")
    if is_due:
        time_traveller.move_to(parse_time("2027-06-01T01:00:01"))
        beat.service.scheduler.tick()
    watch.sync()
    realtime_client.check()
    expected = "entry 'evicted' is not sent by beat: Redis has lost its definition"
    assert realtime_client.take_errors() == [expected]
    assert [expected in alert.text for alert in realtime_client.alerts] == [True]


def test_undecodable_redbeat_entry_does_not_hide_the_others(realtime_client, app, start_redbeat):
    _, watch = start_redbeat(corrupt=crontab(0))
    get_redis(app).hset("redbeat:corrupt", "definition", "{")
    RedBeatSchedulerEntry("added", "work", crontab(0, 5), app=app).save()
    watch.sync()
    assert realtime_client.get_job_status("added").schedule == "05:00 daily, UTC"
    assert "'corrupt' is not sent by beat" in realtime_client.take_errors()[0]


def test_redbeat_examining_an_entry_records_no_run(realtime_client, time_traveller, start_redbeat):
    beat, _ = start_redbeat(job=crontab())
    for _ in range(3):
        beat.service.scheduler.tick()
    beat.run_until(parse_time("2027-06-01T00:01:30"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == []
    assert realtime_client.get_run_statuses("job") == ["ok"]


def test_redbeat_interval_keeps_its_own_phase(realtime_client, time_traveller, start_redbeat):
    time_traveller.move_to(parse_time("2027-06-01T12:25:57"))
    beat, _ = start_redbeat("30s", job=timedelta(seconds=60))
    beat.run_until(parse_time("2027-06-01T12:28:45"), realtime_client)
    assert realtime_client.check_new_alert_kinds() == []
    assert {run.started_at.second for run in realtime_client.runs("job")} == {57}
    next_due = realtime_client.get_job_status("job").next_due
    assert next_due.replace(microsecond=0) == parse_time("2027-06-01T12:28:57")


def test_hung_redbeat_raises_missed_alert(realtime_client, time_traveller, start_redbeat):
    time_traveller.move_to(parse_time("2027-06-01T22:29"))
    beat, _ = start_redbeat("1m", job=crontab("*/5"))
    beat.run_until(parse_time("2027-06-01T22:30:01"), realtime_client)
    for time, expected_kinds in (("22:35:55", []), ("22:36:05", ["missed"])):
        time_traveller.move_to(parse_time(f"2027-06-01T{time}"))
        assert realtime_client.check_new_alert_kinds() == expected_kinds
    assert "alive but sent nothing" in realtime_client.alerts[0].text


def test_catch_up_run_after_pause_raises_no_alert(
    realtime_client, app, time_traveller, start_redbeat
):
    time_traveller.move_to(parse_time("2027-05-31T23:59"))
    beat, watch = start_redbeat("5m", job=crontab(0))
    for time, enabled in (("00:55", False), ("01:55", True), ("02:30", True)):
        beat.run_until(parse_time(f"2027-06-01T{time}"), realtime_client)
        assert realtime_client.check_new_alert_kinds() == []
        entry = RedBeatSchedulerEntry.from_key("redbeat:job", app=app)
        entry.enabled = enabled
        entry.save()
        watch.sync()
    run_times = [f"{run.started_at:%H:%M}" for run in realtime_client.runs("job")]
    assert run_times == ["02:00", "01:55", "00:00"]


def test_rows_that_django_celery_beat_rejects_raise_notices(project):
    project.write_app(prelude=DJANGO)
    output = project.run_script("""
        from celery import beat, signals
        from django.core.management import call_command
        from django.utils.timezone import now

        call_command("migrate", "django_celery_beat", verbosity=0)
        app.conf.beat_schedule = {
            "unsupported": {"task": "work", "schedule": object()},
            "deleted": {"task": "work", "schedule": 3_600},
        }
        hourly = IntervalSchedule.objects.create(every=1, period="hours")
        create_row = lambda name, **fields: PeriodicTask.objects.create(name=name, task="work", **{"interval": hourly} | fields)
        create_row("at startup", args="['s3cr3t']")
        for name in ("args", "kwargs", "headers", "paused", "expired"):
            create_row(name)
        create_row("invalid one-off", one_off=True, args="[")
        create_row("finished one-off", one_off=True, total_run_count=1)
        create_row("invalid crontab", interval=None, crontab=CrontabSchedule.objects.create(minute="61"))
        service = beat.Service(app, scheduler_cls="django_celery_beat.schedulers:DatabaseScheduler")
        signals.beat_init.send(sender=service)

        def update_row(name, **fields):
            PeriodicTask.objects.filter(name=name).update(**fields)
            for entry in service.scheduler.all_as_schedule().values():
                entry.is_due()
            watch.sync()

        watch.sync()
        PeriodicTask.objects.filter(name="deleted").delete()
        for field in ("args", "kwargs", "headers"):
            update_row(field, **{field: "['s3cr3t']"})
        update_row("paused", enabled=False)
        update_row("paused", args="[")
        update_row("expired", expires=now())
        update_row("args", args="[]", enabled=True)
        update_row("args", args="[")
        cw.check()
    """)
    assert "s3cr3t" not in output
    assert sorted(re.findall("Why: entry '(.*)' is not sent by beat", output)) == [
        "args",
        "args",
        "at startup",
        "headers",
        "invalid crontab",
        "invalid one-off",
        "kwargs",
        "unsupported",
    ]
