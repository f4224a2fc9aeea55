"""`enabled=False` and CRONWATCH_ENABLED."""

import sys
import threading

import pytest
from werkzeug.test import Client

from cronwatch import current, web
from tests.support.client import run_with_error
from tests.support.clock import parse_time


def test_disabled_client_runs_jobs_and_has_no_effect(make_client, state_directory, service, caplog):
    threads = set(threading.enumerate())
    cw = make_client("mysql://", enabled=False, alerts=[service.url], heartbeat_url=service.url)

    @cw.job("export", schedule="@hourly", once=True, overlap=False)
    def export(depth):
        with current().step("load"):
            current().log("text")
            current().metric("rows", 1)
        return export(depth - 1) + 1 if depth else 0

    assert export(2) == 2
    cw.job("other", overlap=False)
    run_with_error(cw.job("failing"))
    cw.job("detached").start().finish()
    cw.start()
    cw.silence("export", "1h")
    cw.forget("failing")
    assert cw.excuse("export", parse_time("2030-01-01T00:00")) == parse_time("2030-01-01T00:00")
    assert cw.flush()
    reads = [cw.check(), cw.jobs(), cw.runs("export"), cw.slots("export"), cw.upcoming("export")]
    assert reads == [[]] * 5
    assert Client(web.wsgi(cw, behind_login=True)).get("/").status_code == 200
    assert set(threading.enumerate()) <= threads
    cw.close()
    assert export(1) == 1
    assert (state_directory.exists(), service.requests) == (False, [])
    assert caplog.messages == [
        "cronwatch: the client is disabled, so once=True and overlap=False have no effect"
    ]


@pytest.mark.parametrize(
    ("value", "enabled", "expected_job_count"),
    [(" False\r\n", None, 0), ("0", None, 0), ("ON", None, 1), ("", None, 1), ("no", True, 1)],
)
def test_variable_applies_without_argument(
    make_client, monkeypatch, caplog, value, enabled, expected_job_count
):
    monkeypatch.setenv("CRONWATCH_ENABLED", value)
    cw = make_client(enabled=enabled)
    cw.job("export")
    assert (len(cw.jobs()), caplog.messages) == (expected_job_count, [])


def test_invalid_values_are_named(make_client, monkeypatch):
    with pytest.raises(ValueError, match="enabled='false' must be True, False or None"):
        make_client(enabled="false")
    monkeypatch.setenv("CRONWATCH_ENABLED", "flase")
    with pytest.raises(ValueError, match="CRONWATCH_ENABLED='flase' must be one of 1, true"):
        make_client()


def test_disabled_exec_passes_output_and_exit_code(subprocesses, state_directory):
    command = ["exec", "backup", "--schedule", "@daily", "--", "sh", "-c", "echo done; exit 3"]
    process = subprocesses.start_command(
        sys.executable, "-m", "cronwatch", *command, CRONWATCH_ENABLED="0", TZ="UTC"
    )
    assert (process.finish(3), state_directory.exists()) == ("done\n", False)


@pytest.mark.parametrize("command", ["check", "test-alert"])
def test_disabled_command_does_not_report_success(cli, monkeypatch, command):
    monkeypatch.setenv("CRONWATCH_ENABLED", "0")
    result = cli(command)
    assert (result.code, "disabled by CRONWATCH_ENABLED" in result.err) == (2, True)


def test_disabled_pool_child_writes_nothing(subprocesses, state_directory):
    program = """
        import os, threading
        from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
        from apscheduler.executors.pool import ProcessPoolExecutor
        from apscheduler.schedulers.background import BackgroundScheduler
        from cronwatch import Cronwatch, current
        from cronwatch_apscheduler import Watch

        def export():
            current().log("text")
            print("ran", current().job)

        if __name__ == "__main__":
            scheduler = BackgroundScheduler(executors={"default": ProcessPoolExecutor(1)})
            cw = Cronwatch(app="shop", enabled=False)
            Watch(cw, defaults={"overlap": False}).attach(scheduler)
            finished = threading.Event()
            scheduler.add_listener(lambda _: finished.set(), EVENT_JOB_ERROR | EVENT_JOB_EXECUTED)
            scheduler.add_job(export, id="export", misfire_grace_time=None)
            scheduler.start()
            finished.wait()
            scheduler.shutdown()
    """
    assert subprocesses.run(program).splitlines()[1:] == ["ran export"]
    assert not state_directory.exists()
