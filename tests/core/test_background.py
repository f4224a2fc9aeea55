"""What the background threads do without a call of `check`."""

import threading

import pytest

import cronwatch.rules.batching
from tests.support.client import run_successfully, run_with_error
from tests.support.waiting import wait_until

CLIENT = """
    import sys
    from cronwatch import Cronwatch
    cw = Cronwatch(app="shop", alerts=[lambda alert: print("ALERT", alert.kind)])
"""


def test_failure_alert_is_delivered_without_checker(realtime_client):
    run_with_error(realtime_client.job("job"))
    assert realtime_client.wait_for_alert("failed").job == "job"


def test_checker_detects_missed_slot(realtime_client):
    realtime_client.start()
    job = realtime_client.job("job", schedule="every 200ms", grace=0.1)
    realtime_client.wait_for_alert("missed")
    run_successfully(job)
    realtime_client.wait_for_alert("recovered")


def test_short_script_delivers_alert_before_exit(subprocesses, state_directory):
    program = subprocesses.start(CLIENT, "with cw.job('job').run(): 1 / 0")
    assert "ALERT failed" in program.finish(code=1)
    assert list(state_directory.rglob("*.jsonl")) == []


def test_killed_run_raises_lost_alert_with_output(subprocesses, realtime_client):
    program = subprocesses.start(
        CLIENT, "with cw.job('job').run() as run: run.log('page 7'); print('in'); input()"
    )
    realtime_client.start()
    program.wait_for_output("in").kill()
    assert "page 7" in realtime_client.wait_for_alert("lost").detail
    run_successfully(realtime_client.job("job"))
    realtime_client.wait_for_alert("recovered")


def test_close_stops_threads_and_later_run_is_still_stored(realtime_client):
    initial_threads = set(threading.enumerate())
    job = realtime_client.job("job")
    run_successfully(job)
    realtime_client.close()
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)
    run_successfully(job)
    assert realtime_client.get_run_statuses("job") == ["ok", "ok"]


@pytest.mark.parametrize(
    ("options", "first_run", "second_run", "is_batched"),
    [
        ({}, run_successfully, run_successfully, True),
        ({}, run_successfully, run_with_error, False),
        ({}, run_with_error, run_successfully, False),
        ({"grace": "30s"}, run_successfully, run_successfully, False),
        ({"timeout": "30s"}, run_successfully, run_successfully, False),
        ({"max_duration": "1h"}, run_successfully, run_successfully, False),
    ],
)
def test_only_successful_runs_of_batchable_jobs_are_shipped_late(
    cw, monkeypatch, options, first_run, second_run, is_batched
):
    monkeypatch.setattr(cronwatch.rules.batching, "MAX_BATCH_DELAY", 600)
    job = cw.job("job", schedule="@hourly", **options)
    shipper, queries = cw._runtime.start().coordinator.shipper, cw._runtime.queries
    with shipper._lock:
        first_run(job)
        shipper.ship()
        second_run(job)
        shipper.ship()
        assert len(queries.list_runs(*queries.find_jobs("shop", "job"), 9)) == (
            1 if is_batched else 2
        )
    assert len(cw.runs("job")) == 2
