"""CPU time with many stuck runs of one job. Each result should grow linearly with `count`."""

import time

from benchmarks.measures import run_once


def many_runs(implementation, seed, count):
    implementation.simulated_time = time.time()
    cw, results = implementation.create_client(), {}
    job = cw.job("bench", schedule="@yearly", timeout="1m")
    cw.check()

    def measure(label, function):
        started_at = time.process_time()
        function()
        implementation.flush()
        results[f"{label}, {count:,} stuck runs (CPU)"] = time.process_time() - started_at

    runs = [job.start() for _ in range(count)]
    implementation.flush()
    implementation.simulated_time += 120
    measure("Check, all alerts sent", cw.check)
    assert len(implementation.alert_times) == count, len(implementation.alert_times)
    measure("Ship one more run", lambda: run_once(job))
    measure("Read the job", cw.jobs)
    measure("Ship every ending", lambda: [run.finish() for run in runs])
    return results
