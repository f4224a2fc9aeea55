"""Real beat and worker processes, in real time."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.celery_adapter.conftest import Project
from tests.support.client import read_stored_bytes
from tests.support.servers import RabbitMQ
from tests.support.waiting import wait_until

ENTRIES = """
    app.conf.timezone = "Europe/Berlin"
    app.conf.beat_schedule = {
        "frequent": {"task": "work", "schedule": 0.5, "options": {"queue": os.environ.get("QUEUE", "celery")}},
        "nightly": {"task": "work", "schedule": crontab(minute=30, hour=2)},
    }
"""
UNNAMED_ENTRY = """
    @app.on_after_configure.connect
    def add_entry(sender, **_):
        sender.add_periodic_task(0.5, work.s({"card": "s3cr3t"}))
"""


@pytest.mark.parametrize("embedded", [False, True])
def test_each_entry_is_a_job_and_each_dispatch_is_one_run(
    project, realtime_client, embedded, state_directory
):
    project.write_app(
        UNNAMED_ENTRY, ENTRIES.replace("app.conf.beat_schedule = {", "app.conf.beat_schedule |= {")
    )
    processes = (
        [project.start_worker("-B")] if embedded else [project.start_worker(), project.start_beat()]
    )
    wait_until(
        lambda: (
            len(realtime_client.get_successful_runs("frequent")) >= 3
            and realtime_client.get_successful_runs("work")
        )
    )
    realtime_client.wait_for_listing()
    assert [(job.name, job.schedule) for job in realtime_client.jobs()] == [
        ("frequent", "every 0.5s"),
        ("nightly", "02:30 daily, Europe/Berlin"),
        ("work", "every 0.5s"),
    ]
    runs = realtime_client.get_successful_runs("frequent")
    assert len({run.due_at for run in runs}) == len(runs)
    assert runs[0].output == "WARNING shop: working"
    assert realtime_client.get_job_status("frequent").tags == ("celery", "celery:shop")
    assert realtime_client.check_new_alert_kinds() == []
    assert not any("cronwatch:" in process.output for process in processes)
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


def test_stamp_is_delivered_through_rabbitmq(subprocesses, realtime_client):
    with RabbitMQ() as server:
        project = Project(subprocesses, server.url)
        project.write_app(ENTRIES)
        project.start_worker(), project.start_beat()
        assert wait_until(lambda: realtime_client.get_successful_runs("frequent"))[0].due_at


BLOCKED_TICK = """
    from celery.signals import beat_init
    @beat_init.connect
    def block_tick(sender, **_):
        sender.scheduler.tick = lambda: time.sleep(600)
"""


def test_worker_reports_killed_beat_despite_manual_runs(project, realtime_client):
    project.watch_options = {"defaults": {"grace": 3}}
    project.write_app(ENTRIES.replace("nightly", "whole night"))
    worker, beat = project.start_worker(), project.start_beat()
    wait_until(
        lambda: (
            realtime_client.get_successful_runs("frequent")
            and realtime_client.get_job_status("frequent").schedule
        )
    )
    beat.kill()
    wait_until(lambda: project.send_task("work") and "frequent did not run" in worker.output)
    assert "the scheduler has not been heard from" in worker.output
    assert realtime_client.runs("frequent")[0].manual
    assert "recovered" not in worker.output


def test_blocked_beat_reports_its_own_missed_runs(project):
    project.watch_options = {"defaults": {"grace": 1}}
    project.write_app(ENTRIES, BLOCKED_TICK)
    project.start_beat().wait_for_output("alive but sent nothing")


def test_missed_alert_names_queue_without_consumer(project):
    project.watch_options = {"defaults": {"grace": 1}}
    project.write_app(ENTRIES)
    beat = project.start_beat(QUEUE="reports").wait_for_output(
        "sent to the queue 'reports' and not taken"
    )
    project.start_worker("-Q", "reports")
    wait_until(
        lambda: any(
            "frequent recovered" in process.output for process in project.subprocesses.started
        )
    )
    beat.send_signal(signal.SIGTERM)


def test_exhausted_pool_raises_stuck_and_missed_alerts(project):
    project.watch_options = {"defaults": {"grace": 1, "timeout": 1}}
    project.write_app(
        ENTRIES.replace('"work"', '"hang"'), "@app.task(name='hang')\ndef hang(): time.sleep(600)"
    )
    project.start_worker("-B").wait_for_output("frequent is stuck").wait_for_output(
        "frequent did not run"
    )


def test_check_task_runs_checker_and_is_not_a_job(project, realtime_client):
    project.watch_options = {"check": False}
    project.write_app(
        "app.conf.beat_schedule = {'check': {'task': 'cronwatch.check', 'schedule': 0.5}}"
    )
    realtime_client.job("absent", schedule="every 1s", grace=0)
    realtime_client.flush()
    project.start_worker("-B").wait_for_output("absent did not run")
    assert realtime_client.get_job_names() == ["absent"]


def test_worker_reports_store_mismatch(project, tmp_path):
    project.write_app(ENTRIES)
    worker = project.start_worker(CRONWATCH_DIR=str(tmp_path / "elsewhere"))
    project.start_beat()
    worker.wait_for_output("from a scheduler with another store")


def test_invalid_entries_are_reported_once_and_beat_continues(project, realtime_client):
    project.write_app(
        ENTRIES,
        """
        import threading
        class BrokenSchedule(schedule):
            def is_due(self, last_run_at):
                if threading.current_thread() is not threading.main_thread():
                    raise OSError("no calendar")
                return False, 60
        app.conf.beat_schedule["broken"] = {"task": "work", "schedule": BrokenSchedule(60)}
        app.conf.beat_schedule["unregistered"] = {"task": "elsewhere.task", "schedule": 0.5}
    """,
    )
    beat = project.start_beat().wait_for_output("Sending due task unregistered", 4)
    wait_until(
        lambda: (
            len(realtime_client.get_job_names()) == 4
            and realtime_client.get_job_status("broken").no_schedule_reason
        )
    )
    assert realtime_client.get_job_status("unregistered").schedule == "every 0.5s"
    assert beat.output.count("cronwatch:") == 2


REDBEAT = "app.conf.update(beat_scheduler='redbeat.RedBeatScheduler', redbeat_redis_url=os.environ['BROKER'])"


def test_redbeat(project, realtime_client):
    project.write_app(ENTRIES, REDBEAT)
    project.start_worker(), project.start_beat()
    wait_until(
        lambda: (
            len(realtime_client.get_successful_runs("frequent")) >= 2
            and realtime_client.get_job_status("nightly")
        )
    )
    project.run_script("""
        from redbeat import RedBeatSchedulerEntry as Entry
        from redbeat.schedules import rrule
        Entry("off", "work", crontab(minute=0, hour=5), enabled=False, app=app).save()
        Entry("rule", "work", rrule("DAILY", byhour=[4], byminute=[0], bysecond=[0]), app=app).save()
    """)
    wait_until(
        lambda: (
            realtime_client.get_job_status("rule")
            and realtime_client.get_job_status("rule").next_due
        )
    )
    assert (
        realtime_client.get_job_status("off").status,
        realtime_client.get_job_status("nightly").schedule,
    ) == (
        "paused",
        "02:30 daily, Europe/Berlin",
    )
    assert len(realtime_client.upcoming("rule", 5)) == 5
    assert realtime_client.check_new_alert_kinds() == []


DJANGO = """
    import django, django.conf
    django.conf.settings.configure(
        INSTALLED_APPS=["django_celery_beat", "cronwatch.django"],
        CRONWATCH={"APP": "shop"},
        DATABASES={"default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "django.db",
            # The documented setting for a SQLite file shared with cronwatch. In the default DEFERRED
            # mode, a transaction that reads and then writes (beat's `update_or_create`) fails with
            # "database is locked", without waiting, if another connection writes in between.
            "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        }},
        USE_TZ=True,
    )
    django.setup()
    from django_celery_beat.models import *
    import cronwatch.django
    cw = cronwatch.django.client()
"""


def test_django_celery_beat(project, make_client, tmp_path):
    realtime_client = make_client(f"sqlite:///{tmp_path}/django.db")
    project.write_app(
        "app.conf.beat_scheduler = 'django_celery_beat.schedulers:DatabaseScheduler'",
        prelude=DJANGO,
    )
    project.run_script("""
        from django.core.management import call_command
        from django.utils.timezone import now
        call_command("migrate", verbosity=0)
        at_nine = CrontabSchedule.objects.create(minute=0, hour=9, timezone="America/Chicago")
        every_second = IntervalSchedule.objects.create(every=1, period="seconds")
        get_future_time = lambda seconds: now() + timedelta(seconds=seconds)
        create_task = lambda name, **fields: PeriodicTask.objects.create(name=name, task="work", **fields)
        create_task("chicago", crontab=at_nine)
        create_task("disabled", crontab=at_nine, enabled=False)
        create_task("frequent", interval=every_second)
        create_task("later", interval=every_second, start_time=get_future_time(86_400))
        create_task("expiring", interval=every_second, expires=get_future_time(3_600))
        create_task("reminder 1", clocked=ClockedSchedule.objects.create(clocked_time=get_future_time(4)), one_off=True)
        create_task("reminder 2", interval=every_second, one_off=True)
    """)
    beat = project.start_beat()
    project.start_worker()
    wait_until(
        lambda: (
            len(realtime_client.get_successful_runs("work (one-off)")) == 2
            and len(realtime_client.get_successful_runs("frequent")) >= 2
        )
    )
    realtime_client.wait_for_listing()
    assert realtime_client.get_job_names() == [
        "chicago",
        "disabled",
        "expiring",
        "frequent",
        "later",
        "work (one-off)",
    ]
    assert realtime_client.upcoming("chicago", 1, datetime(2023, 10, 31, tzinfo=UTC)) == [
        datetime(2023, 10, 31, 14, tzinfo=UTC)
    ]
    assert realtime_client.get_job_status("disabled").status == "paused"
    assert realtime_client.get_job_status("later").next_due > datetime.now(UTC) + timedelta(
        hours=23
    )
    assert realtime_client.upcoming("expiring", 1, datetime.now(UTC))
    assert not realtime_client.upcoming("expiring", 1, datetime.now(UTC) + timedelta(hours=1))
    project.run_script("""
        CrontabSchedule.objects.filter(hour=9).update(hour=11)
        PeriodicTask.objects.filter(name="frequent").update(enabled=False)
    """)
    wait_until(lambda: realtime_client.get_job_status("frequent").status == "paused")
    assert realtime_client.get_job_status("chicago").schedule == "11:00 daily, America/Chicago"
    assert wait_until(lambda: project.send_task("work") and realtime_client.runs("chicago"))[
        0
    ].manual
    assert realtime_client.check_new_alert_kinds() == []
    assert "cronwatch:" not in beat.output
