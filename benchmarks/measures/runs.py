"""The cost of recording runs: per run, per process, and for a short script."""

import multiprocessing
import statistics
import subprocess
import sys
import time

from benchmarks.measures import create_warm_job, measure_seconds, run_once

_SCRIPT = """
import sys, time
sys.path.append(sys.argv[1])
from benchmarks.implementations import {class_name}
with {class_name}(sys.argv[2]).create_client().job("script", schedule="{schedule}").run():
    print(time.time())
"""


def _run_repeatedly(job, seconds):
    count, deadline = 0, time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for _ in range(100):
            with job.run():
                pass
        count += 100
    return count


def tight_loop(implementation, seed):
    job = create_warm_job(implementation)
    start_time, start_cpu = time.perf_counter(), time.process_time()
    count = _run_repeatedly(job, 3)
    elapsed = time.perf_counter() - start_time
    implementation.flush()
    return {
        "Time added to a run, tight loop": elapsed / count,
        "Total CPU per run, stored and evaluated": (time.process_time() - start_cpu) / count,
    }


def after_idle(implementation, seed):
    job, durations = create_warm_job(implementation), []
    for _ in range(150):
        time.sleep(0.02)
        durations.append(measure_seconds(lambda: run_once(job)))
    return {"Time added to a run after 20 ms idle": statistics.mean(durations)}


def one_per_second(implementation, seed):
    job, count = create_warm_job(implementation), 30
    start_cpu = time.process_time()
    for _ in range(count):
        run_once(job)
        time.sleep(1)
    implementation.flush()
    return {"Total CPU per run, one run per second": (time.process_time() - start_cpu) / count}


def four_processes(implementation, seed):
    context = multiprocessing.get_context("fork")
    ready, counts = context.Barrier(5), context.SimpleQueue()

    def run_worker(index):
        time.sleep(index / 2)  # staggered, so that one process creates the tables
        job = create_warm_job(implementation, f"bench-{index}")
        ready.wait()
        count = _run_repeatedly(job, 3)
        implementation.flush()
        counts.put(count)

    for index in range(4):
        context.Process(target=run_worker, args=[index]).start()
    ready.wait(60)
    start_time = time.perf_counter()
    stored_count = sum(counts.get() for _ in range(4))
    return {
        "Runs stored and evaluated, 4 processes": (
            stored_count / (time.perf_counter() - start_time),
            "/s",
        )
    }


def script(implementation, seed, schedule):
    program = _SCRIPT.format(class_name=type(implementation).__name__, schedule=schedule)
    startup_times, total_times = [], []
    for _ in range(15):
        start_time = time.time()
        output = subprocess.check_output(
            [sys.executable, "-c", program, sys.path[-1], implementation.store_url]
        )
        startup_times.append(float(output) - start_time)
        total_times.append(time.time() - start_time)
    return {
        f"From a script's start to its job's first line, `{schedule}`": statistics.median(
            startup_times
        ),
        f"Total duration of that script, `{schedule}`": statistics.median(total_times),
    }
