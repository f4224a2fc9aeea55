"""Every outcome of an attempt, on real workers."""

import os
import shutil
import signal

import pytest
from rq import Callback, Retry
from rq.command import send_stop_job_command
from rq.registry import StartedJobRegistry

from tests.support.client import read_stored_bytes
from tests.support.waiting import wait_until

FAILED, LOST = (["failed"], ["failed"]), (["lost"], ["lost"])
WORKERS = {
    "fork": ((), "worker"),
    "simple": (("-w", "rq.SimpleWorker"), "worker"),
    "spawn": (("-w", "cronwatch_rq.SpawnWorker"), "worker"),
    "pool": (("-n", "2"), "worker-pool"),
}


@pytest.mark.parametrize("worker_type", WORKERS)
def test_attempt_outcomes(project, realtime_client, worker_type, state_directory):
    realtime_client.flush()
    expected = {
        "returns": (["ok"], []),
        "raises": FAILED,
        "exits": FAILED,
        "retries once": (["returned", "ok"], []),
        "always retries": (["returned", "failed"], ["failed"]),
    }
    if worker_type != "simple":
        expected |= {"is killed": LOST, "calls os._exit": LOST}
    for behavior in expected:
        project.send_task(behavior)
    project.send_task("fails once", retry=Retry(1))
    retried_job = project.send_task("always fails", retry=Retry(2))
    project.send_task("hangs", job_timeout=1)
    project.send_task("returns", "callback", on_success=Callback("tasks.raise_in_callback"))
    project.queue.connection.hset(
        project.send_task("returns", "unreadable").key, "data", b"not a pickle"
    )
    expected |= {
        "fails once": (["failed", "ok"], ["failed", "recovered"]),
        "always fails": (["failed"] * 3, ["failed"]),
    }
    arguments, subcommand = WORKERS[worker_type]
    worker = project.start_worker(*arguments, subcommand=subcommand)
    realtime_client.wait_for_outcomes(
        expected | dict.fromkeys(("hangs", "callback", "unreadable"), FAILED)
    )
    assert realtime_client.runs("returns")[0].output == "returns"
    assert realtime_client.get_attempt_counts("always fails") == [(1, 3), (2, 3), (3, 3)]
    assert realtime_client.get_attempt_counts("always retries")[-1] == (2, 2)
    assert realtime_client.get_attempt_counts("raises") == [(None, None)]
    alert = realtime_client.wait_for_alert("failed", "always fails")
    assert f"\nTask: {retried_job.id}, attempt " in alert.text  # any attempt may be stored first
    assert "in apply_behavior" in realtime_client.runs("raises")[0].error.splitlines()[1]
    assert "JobTimeoutException" in realtime_client.runs("hangs")[0].error
    if worker_type != "simple":
        assert "process died" in realtime_client.wait_for_alert("lost", "is killed").text
    assert "cronwatch:" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


@pytest.mark.parametrize("worker_type", ["fork", "spawn"])
def test_stop_command_returns_run_and_cold_shutdown_loses_run(
    project, realtime_client, worker_type
):
    realtime_client.flush()
    worker = project.start_worker(*WORKERS[worker_type][0])
    job = project.start_blocking_task("stopped")
    realtime_client.wait_for_run("stopped", "running")
    send_stop_job_command(project.queue.connection, job.id)
    project.start_blocking_task("cold")
    realtime_client.wait_for_run("cold", "running")
    wait_until(lambda: worker.process.terminate() or worker.process.poll() is not None)
    realtime_client.wait_for_outcomes({"stopped": (["returned"], []), "cold": LOST})


def test_orphaned_work_horse_success_survives_registry_cleanup(project, realtime_client, tmp_path):
    realtime_client.flush()
    worker = project.start_worker()
    job = project.start_blocking_task()
    realtime_client.wait_for_run("hangs", "running")
    os.kill(worker.process.pid, signal.SIGKILL)
    worker.process.wait()
    try:
        assert realtime_client.check_new_alert_kinds() == []
    finally:
        (tmp_path / "release").touch()
    realtime_client.wait_for_run("hangs", "ok")
    registry = StartedJobRegistry(queue=project.queue)
    project.queue.connection.zadd(registry.key, {f"{job.id}:lapsed": 1})
    project.start_worker()
    wait_until(lambda: not project.queue.connection.zcard(registry.key))
    realtime_client.wait_for_outcomes({"hangs": (["ok"], [])})


def test_rq_spawn_worker_error_names_the_required_class(project):
    project.send_task("returns")
    project.start_worker("-w", "rq.SpawnWorker").wait_for_output("-w cronwatch_rq.SpawnWorker")


def test_check_function_runs_checker_and_is_not_a_job(project, realtime_client):
    project.watch_options = {"check": False, "jobs": {"cronwatch_rq.check": {}}}
    realtime_client.job("absent", schedule="every 10ms", grace=0)
    realtime_client.flush()
    project.queue.enqueue("cronwatch_rq.check")
    project.start_worker().wait_for_output("absent did not run").wait_for_output("Job OK")
    assert realtime_client.get_job_names() == ["absent"]


@pytest.mark.parametrize("worker_type", ["fork", "spawn"])
def test_runs_survive_journal_deletion_between_and_during_jobs(
    project, realtime_client, worker_type, state_directory
):
    realtime_client.flush()
    project.start_worker(*WORKERS[worker_type][0])
    project.send_task("returns")
    realtime_client.wait_for_outcomes({"returns": (["ok"], [])})
    shutil.rmtree(state_directory / "journals", ignore_errors=True)
    project.start_blocking_task()
    realtime_client.wait_for_run("hangs", "running")
    shutil.rmtree(state_directory / "journals", ignore_errors=True)
    project.subprocesses.write_file("release")
    project.send_task("raises")
    realtime_client.wait_for_outcomes({"hangs": (["ok"], []), "raises": FAILED})


def test_work_horse_without_writable_journal_ships_before_exit(
    project, realtime_client, state_directory
):
    realtime_client.flush()
    (state_directory.parent / "file").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRONWATCH_STORE", f"sqlite:///{state_directory}/cronwatch.db")
        patch.setenv("CRONWATCH_DIR", str(state_directory.parent / "file" / "state"))
        project.start_worker()
    project.send_task("returns")
    project.send_task("raises")
    realtime_client.wait_for_outcomes({"returns": (["ok"], []), "raises": FAILED})
