"""periodiq and dramatiq-crontab."""

import sys

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker
from periodiq import PeriodiqMiddleware, cron

from cronwatch_dramatiq import Watch
from tests.support.cases import format_row_id, list_upcoming_fires, load_fire_times, replay_fires
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import nothing
from tests.support.waiting import wait_until


def test_periodiq(project, realtime_client):
    project.write_app("""
        for name, expression in {"minutely": "* * * * *", "nightly": "30 2 * * *", "never": "0 9 * * 0"}.items():
            dramatiq.actor(work.fn, actor_name=name, periodic=cron(expression))
    """)
    worker = project.start_worker(TZ="Asia/Tokyo")
    scheduler = project.start_command("periodiq", "proj", TZ="Europe/Berlin")
    assert wait_until(lambda: realtime_client.get_successful_runs("minutely"))[0].due_at.second == 0
    wait_until(lambda: realtime_client.get_job_status("nightly"))
    assert [job.schedule for job in realtime_client.jobs()] == [
        "every minute, Europe/Berlin",
        None,
        "02:30 daily, Europe/Berlin",
    ]
    project.send_task("nightly")
    assert realtime_client.wait_for_run("nightly", "ok").manual
    assert scheduler.output.count("never fires on a Sunday") == 1
    assert "cronwatch:" not in worker.output


CRONTAB_SETUP = """
    import django, django.conf
    django.conf.settings.configure(INSTALLED_APPS=["dramatiq_crontab"], TIME_ZONE="Europe/Berlin")
    django.setup()
    import dramatiq_crontab
"""


def test_dramatiq_crontab(project, realtime_client):
    project.write_app(
        CRONTAB_SETUP,
        """
        @dramatiq_crontab.interval(seconds=1)
        @dramatiq_crontab.cron("0 9 13 * Fri")
        @dramatiq.actor
        def report():
            pass

        if __name__ == "__main__":
            from django.core.management import call_command
            call_command("crontab")
    """,
    )
    project.start_worker()
    scheduler = project.start_command(sys.executable, "proj.py")
    wait_until(lambda: len(realtime_client.get_successful_runs("report (every 1s)")) >= 2)
    realtime_client.wait_for_listing()
    assert [job.schedule for job in realtime_client.jobs()] == [
        "09:00 on the 13th if it is Friday, Europe/Berlin",
        "every 1s",
    ]
    assert realtime_client.check_new_alert_kinds() == []
    assert "cronwatch:" not in scheduler.output


@pytest.mark.parametrize("is_running", [True, False])
def test_detach_restores_dramatiq_crontab_job_functions(project, is_running):
    project.write_app(
        CRONTAB_SETUP,
        f"""
        import threading
        from apscheduler.events import EVENT_SCHEDULER_STARTED

        @dramatiq_crontab.interval(seconds=3600)
        @dramatiq.actor
        def report():
            pass

        scheduler, started = dramatiq_crontab.scheduler, threading.Event()
        scheduler.add_listener(lambda event: started.set(), EVENT_SCHEDULER_STARTED)
        threading.Thread(target=scheduler.start, daemon=True).start()
        started.wait()
        [job] = [job for job in scheduler.get_jobs() if job.name == "report"]
        assert job.func != report.send
        if {is_running}:
            watch.detach()
            assert job.func == report.send
        else:
            scheduler.shutdown()
            watch.detach()
    """,
    )
    assert "cronwatch:" not in project.start_command(sys.executable, "proj.py").finish()


# Slots that periodiq skips because it miscalculates its next wake-up time.
SKIPPED_SLOTS = {
    ("America/New_York", "spring forward: daily, away from the change"): [
        "Due: Sun 14 Mar 09:00 EDT"
    ],
    ("America/New_York", "spring forward: two times inside the gap"): ["Due: Mon 15 Mar 02:00 EDT"],
    ("UTC", "two minutes in one hour"): ["Due: Tue 1 Jun 09:00 UTC"],
}


@pytest.mark.parametrize("row", load_fire_times("periodiq"), ids=format_row_id)
def test_recorded_fire_times(realtime_client, time_traveller, local_zone, row):
    local_zone(row["zone"])
    time_traveller.move_to(parse_time(row["from"]).timestamp())
    broker = StubBroker(middleware=[PeriodiqMiddleware()])
    dramatiq.actor(nothing, actor_name="job", broker=broker, periodic=cron(row["args"]["cron"]))
    Watch(realtime_client).attach(broker).sync()
    expected_misses = SKIPPED_SLOTS.get((row["zone"], row["note"]), [])
    fires = set(row["fires"]) - {row["from"]}
    slots = set(list_upcoming_fires(realtime_client, row, "job"))
    assert (fires - slots, len(slots - fires)) == (set(), len(expected_misses))
    assert replay_fires(realtime_client, time_traveller, row, "job") == expected_misses
    warnings = [
        error for error in realtime_client.take_errors() if "never fires on a Sunday" in error
    ]
    assert len(warnings) == (row["args"]["cron"].split()[-1] in ("0", "sun", "@weekly", "0-6"))
