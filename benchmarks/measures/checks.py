"""Check duration and alert latency."""

import time
from contextlib import suppress

from benchmarks import inputs
from benchmarks.measures import (
    create_warm_job,
    measure_median_seconds,
    measure_seconds,
    run_once,
    wait_until,
)


def healthy(implementation, seed, count):
    inputs.populate_store(implementation, seed, count, runs_per_job=1)
    seconds = measure_median_seconds(implementation.cw.check)
    assert not implementation.alert_times
    return {f"Check, {count:,} healthy jobs": seconds}


def overdue(implementation, seed, count):
    inputs.populate_store(implementation, seed, count, runs_per_job=1)
    implementation.cw.check()
    implementation.simulated_time += 75 * 60
    seconds = measure_seconds(implementation.cw.check)
    assert len(implementation.alert_times) == count, len(implementation.alert_times)
    return {f"Check, {count:,} overdue jobs, all alerts sent": seconds}


def alert_delay(implementation, seed):
    job = create_warm_job(implementation, schedule="@yearly")
    implementation.start_checking()
    time.sleep(1)
    failed_at = time.perf_counter()
    with suppress(RuntimeError), job.run():
        raise RuntimeError
    wait_until(lambda: implementation.alert_times)
    run_once(implementation.cw.job("absent", schedule="every 2s", grace="1s"))
    deadline = time.perf_counter() + 3
    wait_until(lambda: len(implementation.alert_times) > 1)
    return {
        "From a failure to its alert": implementation.alert_times[0] - failed_at,
        "From a deadline to its alert": implementation.alert_times[1] - deadline,
    }


def grouped_alert_delay(implementation, seed):
    """A channel with `groups_alerts` delays its first message to collect a burst."""
    from cronwatch import Cronwatch
    from cronwatch.channels import Slack
    from tests.support.http_server import Service

    with (
        Service() as service,
        Cronwatch(implementation.store_url, app="bench", alerts=Slack(service.url)) as cw,
    ):
        job, failed_at = cw.job("bench"), time.perf_counter()
        with suppress(RuntimeError), job.run():
            raise RuntimeError
        wait_until(lambda: service.requests)
        return {"From a new process's first failure to Slack": time.perf_counter() - failed_at}
