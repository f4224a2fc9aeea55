"""The cost of listing a scheduler's entries, and the adapters' overhead."""

import os
import time

lazy from apscheduler.schedulers.background import BackgroundScheduler
lazy from celery import signals

from benchmarks import inputs
from benchmarks.measures import create_warm_job


def _get_cpu_time_when_idle():
    """Return the process CPU time once the background threads are idle, so that they count."""
    while True:
        before = time.process_time()
        time.sleep(0.3)
        if time.process_time() - before < 0.01:
            return before


def _measure_watch_cpu(implementation, watch, target, count):
    cpu = time.process_time()
    watch(target)
    implementation.flush()
    cpu = _get_cpu_time_when_idle() - cpu
    implementation.cw.check()
    assert len(implementation.cw.jobs()) > count
    return cpu


def apscheduler(implementation, seed, count, label):
    create_warm_job(implementation)
    scheduler = inputs.build_apscheduler(seed, count)
    scheduler.start(paused=True)
    cpu = _measure_watch_cpu(
        implementation, implementation.get_apscheduler_watcher(), scheduler, count
    )
    return {f"CPU to watch {count:,} APScheduler entries, {label}": cpu}


def celery(implementation, seed, count, label):
    create_warm_job(implementation)
    attach, declare = implementation.get_celery_watcher()
    app = inputs.build_celery_app(seed, count)
    cpu = _measure_watch_cpu(implementation, lambda app: declare(attach(app), app), app, count)
    return {f"CPU to watch {count:,} Celery entries, {label}": cpu}


def _measure_cpu_per_run(count, watch, flush):
    scheduler, runs, period = BackgroundScheduler(timezone="UTC"), [], count / 100
    for index in range(count):
        scheduler.add_job(runs.append, "interval", [1], id=f"entry-{index}", seconds=period)
    watch(scheduler)
    scheduler.start()
    time.sleep(period + 2.5)
    cpu, before = time.process_time(), len(runs)
    time.sleep(10)
    flush()
    cpu, after = time.process_time() - cpu, len(runs)
    scheduler.shutdown()
    return cpu / (after - before)


def apscheduler_runs(implementation, seed, count):
    create_warm_job(implementation)
    bare = _measure_cpu_per_run(count, lambda scheduler: None, lambda: None)
    watched = _measure_cpu_per_run(
        count, implementation.get_apscheduler_watcher(), implementation.flush
    )
    return {f"CPU added to an APScheduler run, {count:,} entries": watched - bare}


def worker_start(implementation, seed, count):
    app, ready_times = inputs.build_celery_app(seed, count), []

    def stop_worker(**_):
        ready_times.append(time.perf_counter())
        raise SystemExit

    signals.worker_ready.connect(stop_worker)
    implementation.create_client()
    implementation.get_celery_watcher()[0](app)
    start_time = time.perf_counter()
    app.Worker(pool="solo", quiet=True, redirect_stdouts=False, logfile=os.devnull).start()
    return {f"A Celery worker's start, {count:,} entries": ready_times[0] - start_time}
