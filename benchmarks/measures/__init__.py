"""Each measure takes an implementation and a seed, and returns its results by label.

A measure is named for the scenario that it runs. A result is a number of seconds, or a pair of a
number and its unit.
"""

import statistics
import time


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(function, max_calls=21, max_seconds=4.0):
    """After one warm-up call, time up to `max_calls` calls, or as many as fit in `max_seconds`."""
    function()
    durations = [measure_seconds(function)]
    while len(durations) < max_calls and sum(durations) < max_seconds:
        durations.append(measure_seconds(function))
    return statistics.median(durations)


def run_once(job):
    with job.run():
        pass


def create_warm_job(implementation, name="bench", **options):
    job = implementation.create_client().job(name, **{"schedule": "* * * * *"} | options)
    for _ in range(20):
        run_once(job)
    implementation.flush()
    return job


def wait_until(condition):
    while not condition():
        time.sleep(0.002)
