"""Pushed snapshots, past runs, cursors, secrets and pool children."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from cronwatch.adapter import Attempt, PicklableAttempt
from tests.adapters.custom_watch import attach_watch, build_snapshot
from tests.support.client import read_stored_bytes


def test_pushed_snapshots_add_and_remove_entries(cw):
    poller = attach_watch(cw, check=False).link.register_scheduler()
    poller.started()
    assert cw.get_job_names() == []
    snapshot = build_snapshot("kept", "removed")
    poller.push_snapshot(snapshot)
    snapshot.entries.clear()  # the scheduler may reuse its list
    assert [job.schedule for job in cw.jobs()] == ["every 1h", "every 1h"]
    poller.push_snapshot(build_snapshot("kept"))
    assert [job.schedule for job in cw.jobs()] == ["every 1h", None]


def test_snapshot_pushed_before_start_is_monitored(cw, clock):
    poller = attach_watch(cw, check=False).link.register_scheduler()
    poller.push_snapshot(build_snapshot("job"))
    clock.advance(days=1)
    poller.started()
    assert cw.check_new_job_alerts() == []
    clock.advance(hours=3)
    assert cw.check_new_job_alerts() == [("missed", "job")]


def test_push_to_a_listed_scheduler_raises(cw):
    poller = attach_watch(cw).link.register_scheduler(list_entries=build_snapshot)
    with pytest.raises(TypeError, match="without list_entries"):
        poller.push_snapshot(build_snapshot())


def test_past_run_outlives_its_reader_and_is_recorded_once(make_client, clock):
    first_client = make_client(clock=clock)
    link, attempt = attach_watch(first_client).link, Attempt("job", None, id="history-1")
    started = link.now() - 60
    assert link.is_watched("job")
    link.runs.record_past_run(attempt, started)
    first_client.close()

    client = make_client(clock=clock)
    assert (client.check_new_alert_kinds(), client.get_run_statuses("job")) == ([], ["running"])
    runs = attach_watch(client).link.runs
    for _ in range(2):
        runs.record_past_run(attempt, started, started + 5, "failed", error="disk full")
    assert [(alert.kind, alert.cause) for alert in client.check()] == [("failed", "disk full")]
    [run] = client.runs("job")
    assert (run.started_at.timestamp(), run.finished_at.timestamp()) == (started, started + 5)


def test_past_run_without_id_is_reported(cw):
    attach_watch(cw).link.runs.record_past_run(Attempt("job", None), 1.0, 2.0)
    assert cw.take_errors() == ["record_past_run needs an attempt.id for job 'job'"]
    assert cw.get_job_names() == []


def test_cursor_is_stored_by_app_and_name(cw, make_client):
    link = attach_watch(cw).link
    assert link.load_cursor("history") is None
    for cursor in ("41", "42"):
        link.save_cursor("history", cursor)
    cw.close()
    link = attach_watch(make_client()).link
    assert (link.load_cursor("history"), link.load_cursor("other")) == ("42", None)
    assert attach_watch(make_client(app="blog")).link.load_cursor("history") is None


def test_registered_secret_is_masked_in_runs_and_errors(cw, state_directory):
    link, secret = attach_watch(cw).link, "correct-horse"
    link.register_secrets([secret])
    now, attempt = link.now(), Attempt("job", None, id="history-1")
    link.runs.record_past_run(attempt, now, now, "failed", output=secret, error=f"bad {secret}")
    with link.report_errors():
        raise OSError(f"cannot log in with {secret}")
    [error] = cw.take_errors()
    assert (error.startswith("OSError: cannot log in"), secret in error) == (True, False)
    assert cw.get_run_statuses("job") == ["failed"]
    assert secret.encode() not in read_stored_bytes(state_directory)


def record_run_in_child(recording):
    runs, attempt = recording
    with runs.create_run(attempt) as run:
        run.log("in the child")


def test_picklable_attempt_records_a_run_in_a_spawned_child(realtime_client):
    recording = PicklableAttempt(attach_watch(realtime_client).link.runs, Attempt("job", None))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(record_run_in_child, recording).result()
    assert realtime_client.wait_for_run("job", "ok").output == "in the child"
