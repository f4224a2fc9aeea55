"""Pages, commands, retention and journal replay on a large store. The peer is not run."""

import os
import sqlite3
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measures import create_warm_job, measure_median_seconds, measure_seconds, run_once
from benchmarks.measures.pages import request_page

_PAGES = (
    *(
        "/",
        "/?app=bench",
        "/?q=job-7",
        "/?page=20",
        "/job?name=job-7",
        "/api/jobs",
        "/api/timelines",
    ),
    *("/api/job?name=job-7", "/metrics", "/health"),
)
_COMMANDS = (
    *("--version", "list", "list --json", "show job-7", "runs job-7", "upcoming", "doctor"),
    *("check", "silence job-7 1h", "unsilence job-7", "excuse job-7", "exec probe -- true"),
)


def _run_command(implementation, arguments):
    environment = {"CRONWATCH_STORE": implementation.store_url, "CRONWATCH_APP_ID": "bench"}
    command = [sys.executable, "-m", "cronwatch", *arguments.split()]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True)
    assert process.returncode in (0, 1), process.stderr


def pages_and_commands(implementation, seed, job_count, runs_per_job):
    inputs.populate_store(implementation, seed, job_count, runs_per_job)
    implementation.cw.check()
    dashboard = implementation.create_dashboard()
    results = {
        f"`GET {page}`": measure_median_seconds(partial(request_page, dashboard, page))
        for page in _PAGES
    }
    implementation.cw.close()
    for arguments in _COMMANDS:
        results[f"`cronwatch {arguments}`"] = measure_median_seconds(
            partial(_run_command, implementation, arguments), 3
        )
    results["`cronwatch forget job-7`"] = measure_seconds(
        lambda: _run_command(implementation, "forget job-7")
    )
    lines = (f"{index % 60} * * * * /bin/task-{index}\n" for index in range(job_count // 10))
    Path("table").write_text("".join(lines))
    import_crontab = partial(_run_command, implementation, "crontab table --app other")
    return results | {
        "`cronwatch crontab`, a line for every ten jobs": measure_seconds(import_crontab)
    }


def retention(implementation, seed, job_count, runs_per_job):
    inputs.populate_store(implementation, seed, job_count, runs_per_job)
    implementation.simulated_time += 60 * 86_400
    retention_task = implementation.cw._runtime.backend.session.retention
    batch_durations, start_time = [], time.perf_counter()
    while True:
        batch_start_time = time.perf_counter()
        has_more = retention_task.run(0.1)
        batch_durations.append(time.perf_counter() - batch_start_time)
        if not has_more:
            break
    elapsed = time.perf_counter() - start_time
    assert len(implementation.cw.runs("job-7")) == 10
    name = f"Retention of {job_count * runs_per_job:,} old runs"
    return {name: elapsed, f"{name}: longest batch": max(batch_durations)}


def drain(implementation, seed):
    job, count = create_warm_job(implementation), 0
    with sqlite3.connect(implementation.store_url.removeprefix("sqlite:///")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        while not implementation.cw._recorder.journal.is_full:
            run_once(job)
            count += 1
    return {f"Draining a full journal of {count:,} runs": measure_seconds(implementation.flush)}
