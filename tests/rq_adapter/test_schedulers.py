"""The real `rq cron` and `rqscheduler` commands, and their recorded fire times."""

import signal
from datetime import UTC, datetime, timedelta

import pytest
import rq.version
from redis import Redis
from rq.cron import CronScheduler
lazy from rq_scheduler import Scheduler

from cronwatch_rq import Watch
from tests.support.cases import format_row_id, list_upcoming_fires, load_fire_times, replay_fires
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import nothing
from tests.support.waiting import wait_until

CRON_USES_LOCAL_TIME = rq.version.VERSION >= "3"
ENTRIES = """
    cron.register(tasks.work, "default", args=["s3cr3t"], interval=1, meta={"user_key": 1})
    cron.register(tasks.work, "default", cron="30 2 * * *")
    cron.register(tasks.work, "default", cron="0 9 * * 1", name="weekly")
"""
FREQUENT, NIGHTLY = "tasks.work (every 1s)", "tasks.work (30 2 * * *)"


def test_rq_cron(project, realtime_client):
    scheduler = project.start_command("rq", "cron", project.write_app(ENTRIES), TZ="Europe/Berlin")
    worker = project.start_worker()
    wait_until(
        lambda: (
            len(realtime_client.get_successful_runs(FREQUENT)) >= 2
            and realtime_client.get_job_status(NIGHTLY)
        )
    )
    zone = "Europe/Berlin" if CRON_USES_LOCAL_TIME else "UTC"
    assert [(job.name, job.schedule) for job in realtime_client.jobs()] == [
        (NIGHTLY, f"02:30 daily, {zone}"),
        (FREQUENT, "every 1s"),
        ("weekly", f"09:00 on Monday, {zone}"),
    ]
    project.queue.enqueue("tasks.work")
    assert realtime_client.wait_for_run(NIGHTLY, "ok").manual
    scheduler.send_signal(signal.SIGTERM)
    assert "cronwatch:" not in scheduler.finish() + worker.output
    assert realtime_client.check_new_alert_kinds() == []
    assert all(job.schedule for job in realtime_client.jobs())


def test_jobs_cancelled_or_expired_in_the_queue_are_returned(project, realtime_client):
    project.write_app("""
        cron.register(tasks.work, "default", interval=3600, name="cancelled")
        cron.register(tasks.work, "other", interval=3600, name="expired", ttl=1)
    """)
    project.start_command("rq", "cron", "shop.py")
    wait_until(project.queue.get_jobs)[0].cancel()
    assert "cancelled" in realtime_client.wait_for_run("cancelled", "returned").error
    assert "expired" in realtime_client.wait_for_run("expired", "returned").error


def register_entries(project):
    scheduler = Scheduler(queue=project.queue, connection=project.queue.connection)
    now = datetime.now(UTC)
    scheduler.schedule(now, "tasks.work", ["s3cr3t"], interval=1)
    scheduler.cron("0 9 13 * fri", "tasks.work", id="thirteenth")
    scheduler.enqueue_at(parse_time("2099-01-01T00:00"), "tasks.work")
    return scheduler, now


@pytest.mark.rq_scheduler
@pytest.mark.parametrize("watched", [True, False])
def test_rq_scheduler(project, realtime_client, watched):
    register_entries(project)
    project.start_command(
        "rqscheduler", "-i", "0.2", *(["--job-class", "shop.Job"] if watched else [])
    )
    worker = project.start_worker()
    wait_until(
        lambda: (
            len(realtime_client.get_successful_runs("tasks.work")) >= 2
            and realtime_client.get_job_status("thirteenth")
        )
    )
    assert [job.schedule[:33] for job in realtime_client.jobs()] == [
        "every 1s",
        "09:00 on the 13th if it is Friday",
    ]
    assert realtime_client.check_new_alert_kinds() == []
    assert "cronwatch:" not in worker.output


@pytest.mark.rq_scheduler
def test_entry_expired_from_redis_raises_unscheduled_alert(project, realtime_client):
    scheduler, now = register_entries(project)
    job = scheduler.schedule(now, "tasks.work", interval=60, result_ttl=1, id="short-ttl")
    watch = Watch(realtime_client).attach(scheduler)
    watch.sync()
    project.start_worker()
    scheduler.enqueue_job(job)
    realtime_client.wait_for_run("short-ttl", "ok")
    wait_until(lambda: not project.queue.connection.exists(job.key))
    watch.sync()
    assert realtime_client.check_new_job_alerts() == [("unscheduled", "short-ttl")]


@pytest.mark.parametrize(
    "row",
    [row for row in load_fire_times("rq") if (row["version"] >= "3") == CRON_USES_LOCAL_TIME],
    ids=format_row_id,
)
def test_recorded_fire_times_of_rq_cron(realtime_client, time_traveller, local_zone, row):
    local_zone(row["zone"])
    time_traveller.move_to(parse_time(row["from"]).timestamp())
    scheduler = CronScheduler(connection=Redis(port=1))
    scheduler.register(nothing, "default", name="job", **row["args"])
    Watch(realtime_client).attach(scheduler).sync()
    assert list_upcoming_fires(realtime_client, row, "job") == [
        fire for fire in row["fires"] if fire != row["from"]
    ]
    assert not realtime_client.get_job_status("job").schedule.startswith(
        row["args"].get("cron", "?")
    )


def get_expected_slots(row):
    """Return the slots of an rq-scheduler row. In two rows they differ from the recorded fires."""
    match row["note"].partition(";")[0]:
        case "started in the second pass of the repeated hour":
            # rq-scheduler resolves 01:30 to the first pass, which is in the past, and fires at
            # every poll until 01:30. Those 21 fires are not slots.
            return ["2027-11-08T06:30:00Z"]
        case "interval rounds up to the 60 s poll":
            # A slot is 90 s after the previous fire, and is dispatched by the poll at 120 s. No
            # run is recorded yet, so the projection uses the nominal interval.
            start = parse_time(row["from"])
            slots = (start + timedelta(seconds=90 * index) for index in range(1, 18))
            return [f"{slot:%Y-%m-%dT%H:%M:%SZ}" for slot in slots]
        case _:
            return row["fires"]


@pytest.mark.rq_scheduler
@pytest.mark.parametrize("row", load_fire_times("rq-scheduler"), ids=format_row_id)
def test_recorded_fire_times_of_rq_scheduler(
    realtime_client, time_traveller, local_zone, redis, row
):
    local_zone(row["zone"])
    time_traveller.move_to(parse_time(row["from"]).timestamp())
    scheduler, args = Scheduler(connection=Redis.from_url(redis.url)), dict(row["args"])
    if row["kind"] == "cron":
        scheduler.cron(args.pop("cron"), nothing, id="job", **args)
    else:
        scheduler.schedule(parse_time(args.pop("scheduled_time")), nothing, id="job", **args)
    watch = Watch(realtime_client).attach(scheduler)
    assert watch.sync()
    assert list_upcoming_fires(realtime_client, row, "job") == get_expected_slots(row)
    watch.detach()
    assert replay_fires(realtime_client, time_traveller, row, "job") == []


@pytest.mark.rq_scheduler
def test_scheduled_time_is_start_date_of_interval(project, realtime_client):
    scheduler = Scheduler(queue=project.queue, connection=project.queue.connection)
    start = parse_time("2099-01-01T00:00")
    scheduler.schedule(start, "tasks.work", interval=60, id="later")
    Watch(realtime_client).attach(scheduler).sync()
    assert realtime_client.get_job_status("later").next_due == start
