"""Real schedulers in real time, with each executor."""

import threading
from datetime import UTC, datetime

import pytest
from apscheduler import events
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

import cronwatch
from cronwatch_apscheduler import Watch
from tests.support.waiting import wait_until

APP = """
    import asyncio, logging, os, sys, time
    from datetime import UTC, datetime
    import cronwatch
    from cronwatch_apscheduler import Watch

    cw = cronwatch.Cronwatch(app="shop", redact=lambda text: text.replace("4111", "****"))

    def run_job(outcome):
        logging.getLogger("shop").warning("card 4111")
        cronwatch.current().log(outcome)
        if outcome == "bad":
            raise ValueError("invalid input")

    async def run_job_async(outcome):
        await asyncio.sleep(0)
        run_job(outcome)

    def kill_process():
        os._exit(1)

    def start_scheduler(scheduler, function=run_job, **options):
        Watch(cw).attach(scheduler)
        for outcome in ("good", "bad"):
            scheduler.add_job(function, "interval", [outcome], id=outcome, **due_now, **options)
        scheduler.start()

    due_now = {"hours": 1, "next_run_time": datetime.now(UTC), "misfire_grace_time": None}
"""
ASYNCIO = """
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    async def main():
        start_scheduler(AsyncIOScheduler(), {function})
        await asyncio.Event().wait()
    asyncio.run(main())
"""
PROCESSES = """
    import multiprocessing
    from apscheduler.executors.pool import ProcessPoolExecutor
    from apscheduler.schedulers.blocking import BlockingScheduler
    if __name__ == "__main__":
        pool = ProcessPoolExecutor(1, {{"mp_context": multiprocessing.get_context("{method}")}})
        scheduler = BlockingScheduler(executors={{"default": pool}})
        {start}
"""
GEVENT = """
    import gevent
    from apscheduler.schedulers.gevent import GeventScheduler
    start_scheduler(GeventScheduler())
    gevent.sleep(600)
"""
EXECUTORS = {
    "threads": [
        APP,
        "from apscheduler.schedulers.blocking import *; start_scheduler(BlockingScheduler())",
    ],
    "spawned": [APP, PROCESSES.format(method="spawn", start="start_scheduler(scheduler)")],
    "forked": [APP, PROCESSES.format(method="fork", start="start_scheduler(scheduler)")],
    "coroutines": [APP, ASYNCIO.format(function="run_job_async")],
    "asyncio threads": [APP, ASYNCIO.format(function="run_job")],
    "gevent": [APP, GEVENT],
    "gevent patched": ["from gevent import monkey; monkey.patch_all()", APP, GEVENT],
}


@pytest.mark.parametrize("sources", EXECUTORS.values(), ids=EXECUTORS)
def test_runs_are_recorded_inside_each_executor(subprocesses, realtime_client, sources):
    program = subprocesses.start(*sources).wait_for_output("bad failed (shop)")
    good, bad = (
        realtime_client.wait_for_run("good", "ok"),
        realtime_client.wait_for_run("bad", "failed"),
    )
    assert good.output == "WARNING shop: card ****\ngood"
    assert good.due_at <= good.started_at <= good.finished_at
    assert "ValueError: invalid input" in bad.error
    wait_until(lambda: [job.schedule for job in realtime_client.jobs()] == ["every 1h"] * 2)
    assert "cronwatch:" not in program.output


def test_dead_pool_process_raises_lost_alert(subprocesses):
    start = "scheduler.add_job(kill_process, 'interval', id='job', **due_now); start_scheduler(scheduler, print)"
    program = subprocesses.start(APP, PROCESSES.format(method="spawn", start=start))
    assert "job did not run" not in program.wait_for_output("job was lost").output


def test_unpicklable_job_is_missed_with_cause(subprocesses):
    start = "start_scheduler(scheduler, lambda outcome: None)"
    subprocesses.start(APP, PROCESSES.format(method="spawn", start=start)).wait_for_output(
        "could not run it", 2
    )


@pytest.fixture
def scheduler(realtime_client):
    scheduler = BackgroundScheduler(
        timezone="UTC",
        executors={"default": ThreadPoolExecutor(1)},
        job_defaults={"misfire_grace_time": None},
    )
    scheduler.start()
    scheduler.watch = Watch(realtime_client).attach(scheduler)
    yield scheduler
    if scheduler.running:
        scheduler.shutdown(wait=False)


def add_due_job(scheduler, function, name, **options):
    options = options or {"hours": 1}
    scheduler.add_job(function, "interval", id=name, next_run_time=datetime.now(UTC), **options)


def test_queued_run_keeps_actual_start_time_and_return_value(realtime_client, scheduler):
    release, return_values = threading.Event(), []
    scheduler.add_listener(
        lambda event: return_values.append(event.retval), events.EVENT_JOB_EXECUTED
    )
    add_due_job(scheduler, release.wait, "first")
    realtime_client.wait_for_run("first", "running")
    add_due_job(scheduler, lambda: cronwatch.current().job, "second")
    wait_until(lambda: scheduler._executors["default"]._instances.get("second"))
    release.set()
    second = realtime_client.wait_for_run("second", "ok")
    assert second.due_at < realtime_client.runs("first")[0].finished_at <= second.started_at
    wait_until(lambda: return_values == [True, "second"])


def test_hung_job_is_stuck_and_max_instances_drops_are_recorded(realtime_client, scheduler):
    release = threading.Event()
    Watch(realtime_client, defaults={"timeout": 0.3}).attach(scheduler)
    add_due_job(scheduler, release.wait, "job", seconds=0.1)
    realtime_client.wait_for_alert("stuck")
    assert "max_instances" in realtime_client.wait_for_run("job", "returned").error
    assert realtime_client.get_run_statuses("job").count("running") == 1
    release.set()
    realtime_client.wait_for_alert("recovered")


def test_coroutine_on_thread_pool_fails(realtime_client, scheduler, recwarn):
    async def never_awaited():
        pass

    add_due_job(scheduler, never_awaited, "job")
    assert "nothing will await" in realtime_client.wait_for_alert("failed").text


def test_sync_during_shutdown_does_not_deadlock(realtime_client, scheduler):
    def job():
        wait_until(lambda: not scheduler.running)
        cronwatch.current().metric("synced", scheduler.watch.sync())

    add_due_job(scheduler, job, "job")
    realtime_client.wait_for_run("job", "running")
    scheduler.shutdown(wait=True)
    assert (realtime_client.runs("job")[0].status, realtime_client.runs("job")[0].metrics) == (
        "ok",
        {"synced": 1},
    )
    assert realtime_client.get_job_status("job").schedule == "every 1h"
