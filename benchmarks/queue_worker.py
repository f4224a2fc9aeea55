"""Enqueues no-op tasks, consumes them with a real worker, and prints the start and end times.

Usage: queue_worker.py QUEUE REDIS_URL MODE WARM_UP_COUNT TASK_COUNT
MODE is bare, watched, unwatched, imported, peer, children (a run sends the tasks) or sends (no
worker starts, and the CPU time of a send is printed).
Imports are local to the functions, so that a worker loads only what its MODE requires.
"""

import os
import signal
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

queue, url, mode, warm_up_count, task_count = sys.argv[1:]
WARM_UP_COUNT, TASK_COUNT = int(warm_up_count), int(task_count)
MAIN_PID = os.getpid()
SEND_BATCH_SIZE = 100
cw = None


def read_cpu_seconds(directory, field_count):
    """The fields are the user and system time, and then those of the children that have exited."""
    fields = (directory / "stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 11 + field_count])) / os.sysconf("SC_CLK_TCK")


def print_mark():
    """Print the time, the worker's CPU time, and the part of it in cronwatch's own threads."""
    now, directory = time.time(), Path(f"/proc/{MAIN_PID}")
    total = read_cpu_seconds(directory, 4) + (os.getpid() != MAIN_PID) * time.process_time()
    background = sum(
        read_cpu_seconds(thread, 2)
        for thread in directory.glob("task/*")
        if (thread / "comm").read_text().startswith("cronwatch")
    )
    print("mark", now, total, background, file=sys.__stdout__, flush=True)


def noop(index):
    if index in (WARM_UP_COUNT, WARM_UP_COUNT + TASK_COUNT):
        print_mark()
    if index == WARM_UP_COUNT + TASK_COUNT:
        os.killpg(MAIN_PID, signal.SIGKILL)


def attach_watch(package, target=None):
    global cw
    if mode in ("watched", "unwatched", "children", "sends"):
        from cronwatch import Cronwatch

        cw = Cronwatch(app="bench")
        __import__(package).Watch(cw).attach(target)
    if mode == "imported":
        import cronwatch.runtime.session
        import cronwatch.runtime.shipper  # noqa: F401


def measure_sends():
    """Alternate batches outside and inside a run, print the median time of a send, and exit."""
    job, durations = cw.job("root"), ([], [])
    for number in range(2 * TASK_COUNT // SEND_BATCH_SIZE):
        with job.run() if number % 2 else nullcontext():
            started_at = time.thread_time()
            yield from ((index, {}) for index in range(SEND_BATCH_SIZE))
            durations[number % 2].append((time.thread_time() - started_at) / SEND_BATCH_SIZE)
        cw.flush(60)
    assert cw.runs("root")[0].children.sent == SEND_BATCH_SIZE
    print("mark", *map(statistics.median, durations))
    sys.exit()


def generate_stamps():
    """Yield each task's index and headers. Only a task with a scheduler entry has a stamp."""
    if mode == "sends":
        yield from measure_sends()
    task_count = WARM_UP_COUNT + TASK_COUNT + 1
    with cw.job("root").run() if mode == "children" else nullcontext():
        for index in range(task_count):
            due = time.time() - 100 + index / 1_000
            yield index, {"cronwatch": f'["entry",{due}]'} if mode == "watched" else {}
    if mode == "children":
        cw.flush(60)
        assert cw.runs("root")[0].children.sent == task_count


def run_celery():
    from celery import Celery

    app = Celery("bench", broker=url)
    task = app.task(noop, name="noop")
    attach_watch("cronwatch_celery", app)
    if mode == "peer":
        import cronwatch.celery
        from cronwatch.stores import SqliteStore

        app.conf.beat_schedule = {"entry": {"task": "noop", "schedule": 60}}
        cronwatch.celery.install(app, client=cronwatch.Cronwatch(store=SqliteStore("peer.db")))
    for index, stamp in generate_stamps():
        task.apply_async([index], headers=stamp)
    app.worker_main(["worker", "-c", "1", "--without-mingle", "--without-gossip"])


def run_dramatiq():
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    broker = RedisBroker(url=url)
    actor = dramatiq.actor(noop, broker=broker)
    attach_watch("cronwatch_dramatiq", broker)
    for index, stamp in generate_stamps():
        actor.send_with_options(args=[index], **stamp)
    broker.emit_after("process_boot")
    dramatiq.Worker(broker).start()
    signal.pause()


def run_rq(worker_class="Worker"):
    import rq
    from redis import Redis

    job_queue = rq.Queue(connection=Redis.from_url(url))
    attach_watch("cronwatch_rq")
    for index, stamp in generate_stamps():
        job_queue.enqueue("__main__.noop", index, meta=stamp)
    getattr(rq, worker_class)([job_queue]).work(logging_level="ERROR")


def run_rq_simple():
    run_rq("SimpleWorker")


globals()[f"run_{queue}"]()
