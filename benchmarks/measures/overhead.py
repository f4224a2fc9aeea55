"""Host overhead when idle, after many runs, and during store outages. The peer is not run."""

import resource
import signal
import sqlite3
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

lazy from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

from benchmarks import inputs
from benchmarks.measures import create_warm_job, measure_seconds, run_once


def _get_resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def idle(implementation, seed, count):
    scheduler = inputs.build_apscheduler(seed, count)
    scheduler.start(paused=True)
    initial_megabytes = _get_resident_megabytes()
    implementation.create_client()
    implementation.get_apscheduler_watcher()(scheduler)
    implementation.cw.check()
    time.sleep(10)
    start_cpu, start_time = time.process_time(), time.perf_counter()
    time.sleep(60)
    cpu_fraction = (time.process_time() - start_cpu) / (time.perf_counter() - start_time)
    return {
        f"Idle, watching {count:,} entries: CPU": (100 * cpu_fraction, "% of a core"),
        f"Idle, watching {count:,} entries: added memory": (
            _get_resident_megabytes() - initial_megabytes,
            "MB",
        ),
    }


def polling(implementation, seed, count):
    """A persistent job store, in which one entry changes every second."""
    scheduler, listing_times = inputs.build_apscheduler(seed, count), []

    class TimedJobStore(SQLAlchemyJobStore):
        def get_all_jobs(self):
            listing_times.append((time.perf_counter(), time.thread_time()))
            return super().get_all_jobs()

    with tempfile.TemporaryDirectory() as directory:
        job_store = TimedJobStore(f"sqlite:///{directory}/jobs.db")
        with job_store.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        scheduler.add_jobstore(job_store)
        scheduler.start(paused=True)
        implementation.create_client()
        implementation.get_apscheduler_watcher()(scheduler)
        # The first listings compare the schedules, and use up the allowance for bursts.
        while len(listing_times) < 4 or listing_times[-1][0] < listing_times[3][0] + 60:
            scheduler.modify_job("entry-0", name=str(time.time()))
            time.sleep(1)
        scheduler.shutdown()
    (start_time, start_cpu), (end_time, end_cpu) = listing_times[3], listing_times[-1]
    label, elapsed = f"Polling {count:,} stored entries that keep changing", end_time - start_time
    return {
        f"{label}: CPU": (100 * (end_cpu - start_cpu) / elapsed, "% of a core"),
        f"{label}: time between listings": elapsed / (len(listing_times) - 4),
    }


def memory_growth(implementation, seed):
    job, results = create_warm_job(implementation), {}
    for count in range(1, 1_000_001):
        run_once(job)
        if count in (100_000, 1_000_000):
            implementation.flush()
            results[f"Memory after {count:,} runs"] = (_get_resident_megabytes(), "MB")
    return results


@contextmanager
def _lock_sqlite(path):
    with sqlite3.connect(path) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def _suspend_server(server):
    server.send_signal(signal.SIGSTOP)
    yield
    server.send_signal(signal.SIGCONT)


@contextmanager
def _stop_server(server):
    server.stop()
    yield
    server.start()


def _measure_max_delay(implementation, fault):
    job, delays = create_warm_job(implementation), []
    with fault:
        for _ in range(400):
            time.sleep(0.02)
            delays.append(measure_seconds(lambda: run_once(job)))
    implementation.flush()
    implementation.cw.close()
    return max(delays)


def faults(implementation, seed):
    from tests.support.servers import Postgres

    path = implementation.store_url.removeprefix("sqlite:///")
    delays = {"SQLite locked": _measure_max_delay(implementation, _lock_sqlite(path))}
    with Postgres() as server:
        implementation.store_url = server.create_database()
        delays["Postgres frozen"] = _measure_max_delay(implementation, _suspend_server(server))
        delays["Postgres stopped"] = _measure_max_delay(implementation, _stop_server(server))
    return {f"Longest delay of 400 runs, {fault}": delay for fault, delay in delays.items()}
