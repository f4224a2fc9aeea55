"""The behaviour that all adapters share: options, removal, guards, attach and detach."""

import threading
from datetime import UTC, datetime, timedelta

import dramatiq
import pendulum
import periodiq
import pytest
from celery import Celery, signals
from celery.beat import Service
from celery.schedules import crontab
from dramatiq.brokers.stub import StubBroker
from redis import Redis
from rq import SimpleWorker
from rq.cron import CronScheduler

import cronwatch_apscheduler
import cronwatch_celery
import cronwatch_dramatiq
import cronwatch_rq
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import CALLS, SimulatedScheduler, record_call

FIRE_TIME = parse_time("2027-06-01T09:00:00.5")


class APScheduler:
    """Each driver class has entries due at 09:00 UTC, and `fire_entries` runs them."""

    Watch = cronwatch_apscheduler.Watch

    def __init__(self, names, time_traveller, request):
        self.target = SimulatedScheduler(time_traveller)
        for name in names:
            self.target.add_job(record_call, "cron", hour=9, id=name)

    def fire_entries(self, time_traveller):
        self.target.start()
        self.target.run_until(FIRE_TIME)


class Beat:
    Watch = cronwatch_celery.Watch

    def __init__(self, names, time_traveller, request):
        self.target = Celery("proj", broker="memory://", set_as_current=False)
        self.target.task(record_call, name="work", shared=False)
        entries = {name: {"task": "work", "schedule": crontab(0, 9)} for name in names}
        self.target.conf.update(task_always_eager=True, beat_schedule=entries)

    def fire_entries(self, time_traveller):
        service = Service(self.target, scheduler_cls="celery.beat:Scheduler")
        signals.beat_init.send(sender=service)
        time_traveller.move_to(FIRE_TIME)
        while service.scheduler.tick() <= 0:
            pass


class RQCron:
    Watch = cronwatch_rq.Watch

    def __init__(self, names, time_traveller, request):
        self.target = CronScheduler(connection=Redis.from_url(request.getfixturevalue("redis").url))
        for name in names:
            self.target.register(record_call, "default", cron="0 9 * * *", name=name)

    def fire_entries(self, time_traveller):
        time_traveller.move_to(FIRE_TIME)
        self.target.enqueue_jobs()
        worker = SimpleWorker(["default"], connection=self.target.connection)
        for job in worker.queues[0].get_jobs():
            worker.queues[0].remove(job)
            worker.execute_job(job, worker.queues[0])


class Periodiq:
    Watch = cronwatch_dramatiq.Watch

    def __init__(self, names, time_traveller, request):
        self.target = StubBroker(middleware=[periodiq.PeriodiqMiddleware()])
        spec = periodiq.cron("0 9 * * *")
        self.actors = [
            dramatiq.actor(record_call, actor_name=name, broker=self.target, periodic=spec)
            for name in names
        ]

    def fire_entries(self, time_traveller):
        time_traveller.move_to(FIRE_TIME)
        periodiq.Scheduler(self.actors).send_actors(self.actors, pendulum.now())
        worker = dramatiq.Worker(self.target, worker_threads=1, worker_timeout=10)
        worker.start()
        self.target.join("default")
        worker.stop()


@pytest.fixture(params=[APScheduler, Beat, RQCron, Periodiq])
def deploy(request, realtime_client, time_traveller, local_zone):
    local_zone("UTC")
    CALLS.clear()

    def deploy_entries(*names, **options):
        scheduler = request.param(names, time_traveller, request)
        scheduler.watch = scheduler.Watch(realtime_client, **options).attach(scheduler.target)
        assert scheduler.watch.sync()
        return scheduler

    return deploy_entries


def test_options_and_exclusions_apply(deploy, realtime_client, time_traveller):
    jobs = {"strict": {"grace": "1m", "description": "Mine"}, "replaced": {"schedule": "@monthly"}}
    options = {"defaults": {"grace": "1h", "tags": ["ours"]}, "jobs": jobs, "exclude": ["cache_*"]}
    integration = deploy("strict", "lax", "replaced", "cache_warm", **options).watch.integration
    assert realtime_client.get_job_names() == ["lax", "replaced", "strict"]
    assert realtime_client.get_job_status("lax").tags == (
        "ours",
        integration,
        f"{integration}:shop",
    )
    assert realtime_client.get_job_status("strict").description == "Mine"
    assert realtime_client.get_job_status("replaced").next_due == parse_time("2027-07-01T00:00")
    time_traveller.move_to(FIRE_TIME + timedelta(minutes=30))
    assert realtime_client.check_new_job_alerts() == [
        ("scheduler_down", None),  # sync() listed the entries, but no scheduler has started
        ("missed", "strict"),
    ]


def test_invalid_options_raise_at_setup(deploy):
    with pytest.raises(ValueError, match="did you mean 'grace'"):
        deploy("job", defaults={"grase": "1m"})


def test_removed_entry_is_unscheduled_until_added_again(deploy, realtime_client, time_traveller):
    deploy("kept", "dropped").watch.detach()
    deploy("kept").watch.detach()
    assert realtime_client.check_new_alert_kinds() == ["unscheduled"]
    assert (
        realtime_client.get_job_status("dropped").schedule,
        realtime_client.get_job_status("dropped").description,
    ) == (
        None,
        "(no longer scheduled)",
    )
    deploy("kept", "dropped")
    assert realtime_client.get_job_status("dropped").schedule == "09:00 daily, UTC"


def test_second_attach_records_each_run_once(deploy, realtime_client, time_traveller):
    scheduler = deploy("job", "excluded")
    assert scheduler.watch.attach(scheduler.target) is scheduler.watch
    scheduler.Watch(realtime_client, exclude=["excluded"]).attach(scheduler.target)
    scheduler.fire_entries(time_traveller)
    assert [(run.status, run.due_at) for run in realtime_client.runs("job")] == [
        ("ok", datetime(2027, 6, 1, 9, tzinfo=UTC))
    ]
    assert realtime_client.runs("excluded") == []


def test_detach_stops_recording_and_unschedules_nothing(deploy, realtime_client, time_traveller):
    scheduler = deploy("job")
    scheduler.watch.detach()
    scheduler.fire_entries(time_traveller)
    assert (realtime_client.runs("job"), realtime_client.get_job_status("job").schedule) == (
        [],
        "09:00 daily, UTC",
    )


def test_once_skips_claimed_and_cancelled_slots(deploy, realtime_client, time_traveller):
    scheduler = deploy("job", "cancelled", defaults={"once": True})
    realtime_client.excuse("cancelled", cancel=True)
    scheduler.fire_entries(time_traveller)
    scheduler.watch.detach()
    time_traveller.move_to(FIRE_TIME - timedelta(hours=1))
    deploy("job", "cancelled", defaults={"once": True}).fire_entries(time_traveller)
    assert (
        realtime_client.get_run_statuses("job"),
        realtime_client.get_run_statuses("cancelled"),
        len(CALLS),
    ) == (["ok"], [], 1)


def test_overlap_guard_skips_concurrent_run(deploy, realtime_client, time_traveller):
    scheduler = deploy("job", jobs={"job": {"overlap": False}})
    realtime_client.job("job", overlap=False)(scheduler.fire_entries)(time_traveller)
    assert (realtime_client.runs("job")[0].status, CALLS) == ("skipped", [])


def test_expect_matches_return_value(deploy, realtime_client, time_traveller):
    deploy(
        "met", "unmet", jobs={"met": {"expect": "done"}, "unmet": {"expect": "rows"}}
    ).fire_entries(time_traveller)
    assert (realtime_client.get_run_statuses("met"), realtime_client.get_run_statuses("unmet")) == (
        ["ok"],
        ["failed"],
    )


@pytest.mark.parametrize("driver", [APScheduler, Beat, RQCron, Periodiq])
def test_disabled_client_runs_guarded_jobs_without_threads_or_files(
    driver, make_client, time_traveller, local_zone, request, state_directory
):
    local_zone("UTC")
    CALLS.clear()
    scheduler = driver(["job"], time_traveller, request)
    threads = set(threading.enumerate())
    watch = driver.Watch(make_client(enabled=False), defaults={"once": True, "overlap": False})
    assert watch.attach(scheduler.target).sync()
    scheduler.fire_entries(time_traveller)
    assert (len(CALLS), state_directory.exists()) == (1, False)
    assert [each for each in set(threading.enumerate()) - threads if "cronwatch" in each.name] == []


def test_capture_print_applies(deploy, realtime_client, time_traveller, monkeypatch):
    class PrintingList(list):
        def append(self, call):
            print("rows", 3)

    monkeypatch.setattr("tests.support.simulated_scheduler.CALLS", PrintingList())
    deploy("job", defaults={"capture_print": True}).fire_entries(time_traveller)
    assert [run.output for run in realtime_client.runs("job")] == ["rows 3"]
