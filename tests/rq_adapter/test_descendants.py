"""Child tasks, on real workers."""

import time
from datetime import timedelta

import pytest
from rq import Queue, Repeat, Retry
from rq.command import send_stop_job_command
from rq.job import Dependency, Job

import cronwatch_rq
from cronwatch.adapter.messages import Stamp
from tests.rq_adapter.test_attempts import WORKERS
from tests.support.client import read_stored_bytes
from tests.support.descendants import wait_for_descendants
from tests.support.waiting import wait_until

TASK, HEADER = "tasks.apply_behavior", "cronwatch_root"
DISPATCHERS = """
    import os, signal
    import rq

    def die_once():
        if rq.get_current_job().retries_left:
            os.kill(os.getpid(), signal.SIGKILL)

    def send_child(behavior, is_dependent=False):
        job = rq.get_current_job()
        rq.Queue(connection=job.connection).enqueue(
            "tasks.apply_behavior", behavior, depends_on=job if is_dependent else None
        )

    def replace_meta():
        job = rq.get_current_job()
        job.meta = {}
        job.save_meta()
        assert not job.retries_left
"""


@pytest.fixture
def client(project, realtime_client):
    project.subprocesses.write_file("dispatchers.py", DISPATCHERS)
    realtime_client.flush()
    cronwatch_rq.Watch(realtime_client).attach()
    return realtime_client


def send_root(queue, job, *args):
    meta = {"cronwatch": Stamp(job, time.time()).encode()}
    queue.enqueue("dispatchers.send_child", *args, meta=meta)


def register_consumer(project, client):
    project.start_worker("--burst").wait_for_output("quitting")  # RQ can take 60 s to exit
    client.check()


@pytest.mark.parametrize("worker_type", ["fork", "simple", "spawn"])
def test_outcomes_on_each_worker_type(project, client, worker_type, state_directory):
    queue, (arguments, _) = project.queue, WORKERS[worker_type]
    worker = project.start_worker(*arguments)
    client.check()
    send_root(queue, "stamped", "raises")
    client.job("nested")(lambda: queue.enqueue("dispatchers.send_child", "returns"))()
    with client.job("retried").run():
        queue.enqueue(TASK, "fails once", "s3cr3t", retry=Retry(1))
    expected = {
        "stamped": ((0, 1, 0, 0), ["failed"]),
        "nested": ((2, 0, 0, 0), []),
        "retried": ((1, 0, 0, 0), []),
    }
    if worker_type != "simple":
        with client.job("lost").run():
            queue.enqueue(TASK, "is killed")
            queue.enqueue(TASK, "calls os._exit")
        expected["lost"] = ((0, 2, 0, 0), ["failed"])
        with client.job("killed once").run():
            queue.enqueue("dispatchers.die_once", retry=Retry(1))
        expected["killed once"] = ((1, 0, 0, 0), [])
    wait_for_descendants(client, expected)
    text = client.wait_for_alert("failed", "stamped").text
    assert f"1 of 1 child tasks failed ({TASK}: 1)" in text
    assert "ValueError: invalid input" in text
    assert "cronwatch:" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


def test_ways_to_enqueue(project, client):
    queue = project.queue
    register_consumer(project, client)
    with client.job("many").run():
        first = Queue.prepare_data(TASK, ["returns"], job_id="first")
        second = Queue.prepare_data(TASK, ["raises"], depends_on="first")
        queue.enqueue_many(iter([first, second]))
    with client.job("delayed").run():
        queue.enqueue_in(timedelta(seconds=-1), TASK, "returns")
        queue.enqueue_in(timedelta(days=30), TASK, "returns")
    with client.job("dependencies").run():
        failing = queue.enqueue(TASK, "raises")
        queue.enqueue(TASK, "returns", depends_on=failing)
        queue.enqueue(TASK, "returns", depends_on=Dependency([failing], allow_failure=True))
    with client.job("retries").run():
        queue.enqueue(TASK, "retries once")
        queue.enqueue("dispatchers.replace_meta", retry=Retry(1))
    with client.job("exhausted").run():
        queue.enqueue(TASK, "always retries")
        queue.enqueue(TASK, "always fails", retry=Retry(2))
    with client.job("killed with retry").run():
        queue.enqueue(TASK, "is killed", retry=Retry(1, 600))
    with client.job("removed").run():
        cancelled, deleted = queue.enqueue(TASK, "raises"), queue.enqueue(TASK, "raises")
        queue.enqueue(TASK, "returns", result_ttl=0)
    queue.fetch_job(cancelled.id).cancel()
    deleted.delete()
    with client.job("pipeline").run(), queue.connection.pipeline() as pipeline:
        queue.enqueue(TASK, "raises", pipeline=pipeline)
        pipeline.reset()
        queue.enqueue(TASK, "returns", pipeline=pipeline)
        pipeline.execute()
        queue.enqueue(TASK, "raises", pipeline=pipeline)
    with client.job("repeated").run():
        repeated = queue.enqueue(TASK, "returns", repeat=Repeat(1, 600))
    with client.job("unconsumed").run():
        Queue("other", queue.connection).enqueue(TASK, "raises")
        other_database = type(queue.connection).from_url(project.url.rpartition("/")[0] + "/9")
        Queue(connection=other_database).enqueue(TASK, "raises")
        other_database.flushdb()
    with client.job("stopped").run():
        stopped = queue.enqueue(TASK, "hangs")
    project.start_worker("--with-scheduler")
    wait_until(lambda: queue.connection.exists(f"started {stopped.id}"))
    send_stop_job_command(queue.connection, stopped.id)
    wait_for_descendants(
        client,
        {
            "many": ((1, 1, 0, 0), ["failed"]),
            "delayed": ((1, 0, 0, 1), []),
            "dependencies": ((1, 1, 0, 1), ["failed"]),
            "retries": ((2, 0, 0, 0), []),
            "exhausted": ((0, 2, 0, 0), ["failed"]),
            "killed with retry": ((0, 0, 1, 0), []),
            "removed": ((1, 0, 0, 2), []),
            "pipeline": ((1, 0, 0, 0), []),
            "repeated": ((1, 0, 0, 0), []),
            "unconsumed": ((0, 0, 0, 2), []),
            "stopped": ((0, 0, 0, 1), []),
        },
    )
    assert repeated.get_meta()[HEADER] is None


def test_expired_job_fails_and_queued_job_is_stuck(project, client):
    register_consumer(project, client)
    with client.job("expired", timeout=1).run():
        project.queue.enqueue(TASK, "returns", ttl=1)
    with client.job("queued", timeout=1).run():
        project.queue.enqueue(TASK, "returns", ttl=600)
    wait_for_descendants(
        client, {"expired": ((0, 1, 0, 0), ["failed"]), "queued": ((0, 0, 1, 0), ["stuck"])}
    )
    assert f"{TASK} waits in the queue 'default'" in client.wait_for_alert("stuck").text


def test_overwritten_job_is_awaited_until_its_replacement_starts(project, client):
    register_consumer(project, client)
    names = ("first", "second", "third")
    for name in names:
        with client.job(name).run():
            project.queue.enqueue(TASK, "returns", job_id="rebuild-index")
    wait_for_descendants(client, dict.fromkeys(names, ((0, 0, 1, 0), [])))
    project.start_worker("-w", "rq.SimpleWorker")
    expected = dict.fromkeys(names, ((0, 0, 0, 1), [])) | {"third": ((1, 0, 0, 0), [])}
    wait_for_descendants(client, expected)


def test_job_that_depends_on_its_root_is_awaited(project, client):
    send_root(project.queue, "root", "returns", True)
    project.start_worker("--max-jobs", "1").wait_for_output("quitting")
    wait_for_descendants(client, {"root": ((0, 0, 1, 0), [])})


def test_header_is_only_on_descendants(project, client):
    queue, shared_meta = project.queue, {"tenant": 1}
    with client.job("root").run():
        child = queue.enqueue(TASK, "returns", meta=shared_meta)
        inline = Queue(connection=queue.connection, is_async=False).enqueue(time.time)
    with client.job("untracked", track_children=False).run():
        untracked = queue.enqueue(TASK, "returns", meta=shared_meta)
    unrelated = queue.enqueue(TASK, "returns", meta=shared_meta)
    jobs = [Job.fetch(job.id, queue.connection) for job in (child, inline, untracked, unrelated)]
    assert [HEADER in job.meta for job in jobs] == [True, False, False, False]
    assert shared_meta == {"tenant": 1}


def test_invalid_header_makes_an_unwatched_job(project, client):
    queue = project.queue
    with client.job("root").run():
        child = queue.enqueue("tasks.work")
    copied_header = child.meta[HEADER]
    child.delete()
    jobs = [
        queue.enqueue("tasks.work", meta={HEADER: header, "cronwatch_max_retries": header})
        for header in (copied_header, "", "[", "[[]]", 7, b"\xff", {"id": 1})
    ]
    worker = project.start_worker("--burst", "-w", "rq.SimpleWorker").wait_for_output("quitting")
    assert "cronwatch:" not in worker.output
    assert {job.get_status() for job in jobs} == {"finished"}
    wait_for_descendants(client, {"root": ((0, 0, 0, 1), [])})


def test_apscheduler_job_is_a_root(project, client):
    project.start_worker("-w", "rq.SimpleWorker")
    project.subprocesses.start(
        """
        import sys
        from apscheduler.schedulers.background import BackgroundScheduler
        import cronwatch_apscheduler, redis, rq, shop

        def dispatch():
            queue = rq.Queue(connection=redis.Redis.from_url(shop.REDIS_URL))
            queue.enqueue("tasks.apply_behavior", "raises")
            scheduler.pause()

        scheduler = BackgroundScheduler()
        scheduler.add_job(dispatch, "interval", seconds=1, id="dispatch", misfire_grace_time=60)
        cronwatch_apscheduler.Watch(shop.cw).attach(scheduler)
        scheduler.start()
        sys.stdin.read()
        """,
        RQ_REDIS_URL=project.url,
        WATCH="{}",
    )
    wait_until(lambda: "dispatch" in client.get_job_names())
    wait_for_descendants(client, {"dispatch": ((0, 1, 0, 0), ["failed"])})
