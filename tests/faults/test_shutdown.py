"""A process is terminated without running `atexit`, and its journal is discarded with its disk."""

import signal
import time

import pytest
from apscheduler.schedulers.background import BackgroundScheduler

from cronwatch.runtime.progress import ProgressTracker
from cronwatch.runtime.shipper import Shipper
from cronwatch_apscheduler import Watch
from tests.faults.test_standby import CLIENT, start_checker
from tests.support.client import run_successfully

# After its first iteration, the shipper runs only on request.
SLOW_SHIPPER = """
    import asyncio, signal
    from cronwatch.runtime import coordinator
    from cronwatch_apscheduler import Watch
    coordinator.SHIP_SECONDS = coordinator._IDLE_SHIP_SECONDS = 600
    cw = create_client()
    job = cw.job("job")

    def run_job():
        with job.run():
            pass
"""
BACKGROUND_SCHEDULER = """
    from apscheduler.schedulers.background import BackgroundScheduler
    from cronwatch.adapter import polling
    polling._SHUTDOWN_TIMEOUT = 60  # a standby imports its driver, which is slow under load
    scheduler = BackgroundScheduler()
    Watch(cw).attach(scheduler)
    scheduler.start()
    print("ready")
    input()
    run_job()
    scheduler.shutdown()
    signal.raise_signal(signal.SIGTERM)
"""
ASYNCIO_SCHEDULER = """
    from apscheduler.schedulers.asyncio import AsyncIOScheduler

    async def serve():
        scheduler = AsyncIOScheduler()
        Watch(cw).attach(scheduler)
        scheduler.start()
        cw.flush(60)
        run_job()
        scheduler.shutdown()
        await asyncio.sleep(0)
        signal.raise_signal(signal.SIGTERM)

    asyncio.run(serve())
"""


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/shared.db"


def list_stored_statuses(cw):
    """Newest first. Unlike `cw.runs`, this does not flush."""
    queries = cw._runtime.queries
    return [run.status for run in queries.list_runs(*queries.find_jobs("shop", "job"), 9)]


@pytest.mark.parametrize("is_start_shipped_by_other_process", [False, True])
def test_end_of_run_with_stored_start_is_not_batched(cw, is_start_shipped_by_other_process):
    job, runtime = cw.job("job", schedule="@hourly"), cw._runtime
    shipper = start_shipper = runtime.start().coordinator.shipper
    with shipper._lock:
        run_successfully(job)
        shipper.ship()
        if is_start_shipped_by_other_process:
            progress = ProgressTracker("shipping", time.time)
            start_shipper = Shipper(runtime.backend, runtime.recorder, progress, lambda: None)
        with job.run():
            start_shipper.ship(everything=True)
            if is_start_shipped_by_other_process:
                runtime.recorder.batchable_jobs = {"job"}  # the two shippers share one recorder
            assert "running" in list_stored_statuses(cw)
        shipper.ship()
        assert list_stored_statuses(cw) == ["ok", "ok"]


def test_shutdown_on_event_loop_stores_runs(subprocesses, make_remote_client, store):
    subprocesses.start(CLIENT, SLOW_SHIPPER, ASYNCIO_SCHEDULER, STORE=store).finish(-signal.SIGTERM)
    assert make_remote_client(store).get_run_statuses("job") == ["ok"]


def test_standby_stores_its_runs_at_shutdown(subprocesses, make_remote_client, store):
    active = start_checker(subprocesses, "active", STORE=store)
    standby = subprocesses.start(CLIENT, SLOW_SHIPPER, BACKGROUND_SCHEDULER, STORE=store)
    standby.wait_for_output("ready")
    # The active process keeps its role, but ships nothing more.
    active.send_line("cw.flush(60); cw._runtime.start().coordinator.shipper._lock.acquire()")
    active.send_line("print('blocked')")
    active.wait_for_output("blocked")
    standby.send_line()
    standby.finish(-signal.SIGTERM)
    assert make_remote_client(store).get_run_statuses("job") == ["ok"]


def test_shutdown_wait_is_bounded_while_shipping_hangs(realtime_client, monkeypatch):
    monkeypatch.setattr("cronwatch.adapter.polling._SHUTDOWN_TIMEOUT", 0.2)
    scheduler = BackgroundScheduler()
    Watch(realtime_client).attach(scheduler)
    scheduler.start()
    with realtime_client._runtime.start().coordinator.shipper._lock:
        started_at = time.monotonic()
        scheduler.shutdown()
        assert 0.2 <= time.monotonic() - started_at < 3
