"""`run.set_key`: a failure is closed only by a success with the same key."""

import itertools
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronwatch.events import ChildExited, Finished, Progress
from tests.support import descendants
from tests.support.client import execute_sql, read_stored_bytes, run_with_key


def submit_events(cw, events):
    descendants.submit_events(cw, *events)


def build_finished(job, at, key, status, **fields):
    identity = (job, f"{job}-{at}", at, None, None, False, False)
    return Finished(at, *identity, status, summary="timeout", key=key, **fields)


def get_causes(cw, name="sync"):
    return [incident.cause for incident in cw.get_job_status(name).incidents]


def test_incident_stays_open_until_each_failing_key_succeeds(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    job = cw.job("sync")
    run_with_key(job, "acme", "timeout")
    run_with_key(job, "globex")
    run_with_key(job, None)
    [alert] = cw.check()
    assert "Failing keys: acme\n" in alert.text
    run_with_key(job, 42, "timeout")
    assert (cw.check(), get_causes(cw)) == ([], ["timeout. Failing keys: 42, acme"])
    run_with_key(job, " acme\n")
    clock.advance(hours=25)
    [reminder] = cw.check()
    assert "Failing keys: 42\n" in reminder.text
    run_with_key(job, "42")
    assert cw.check_new_alert_kinds() == ["failed", "failed reminder", "recovered"]
    assert (cw.get_job_status("sync").status, cw.runs("sync")[0].key) == ("ok", "42")


def test_any_success_closes_a_failure_without_a_key(cw):
    job = cw.job("sync")
    run_with_key(job, None, "no connection")
    run_with_key(job, "acme")
    assert cw.check_new_alert_kinds() == ["failed", "recovered"]


def test_threshold_counts_the_failures_of_each_key(cw):
    job = cw.job("sync", failures_before_alert=2)
    for key, error in [("acme", "timeout"), ("globex", "timeout"), ("initech", None)]:
        run_with_key(job, key, error)
    assert (cw.check(), cw.get_job_status("sync").status) == ([], "failing")
    run_with_key(job, "acme", "timeout")
    assert "Failing keys: acme\n" in cw.check()[0].text


@pytest.mark.parametrize("first_status", [None, "ok", "failed"])
def test_failures_between_successes_of_other_keys_are_not_flapping(cw, clock, first_status):
    start = clock().timestamp() - 100
    events = [
        build_finished(
            "sync", start + index, *(("globex", "ok") if index % 2 else ("acme", "failed"))
        )
        for index in range(20)
    ]
    submit_events(cw, sorted(events, key=lambda event: event.status != first_status))
    assert cw.check_new_alert_kinds() == ["failed"]


def test_retry_that_never_succeeds_counts_as_final_after_a_day(cw, clock):
    job = cw.job("sync", failures_before_alert="final")
    cw.check()
    submit_events(cw, [build_finished("sync", clock().timestamp(), "acme", "failed", final=False)])
    clock.advance(hours=23)
    run_with_key(job, "globex")
    assert cw.check() == []
    clock.advance(hours=2)
    cw.check()
    assert cw.check_new_alert_kinds() == ["failed"]
    assert get_causes(cw) == ["timeout. Failing keys: acme"]


def test_lost_run_keeps_its_key(cw, clock):
    now, job = clock().timestamp(), cw.job("sync")
    progress = Progress(now, "sync", "run", now, None, None, False, False, 1, key="acme")
    submit_events(cw, [progress, ChildExited(now, "sync", "run", "it was killed")])
    clock.advance(seconds=10)
    run_with_key(job, "globex")
    assert cw.check_new_alert_kinds() == ["lost"]
    assert get_causes(cw) == ["it was killed. Failing keys: acme"]
    run_with_key(job, "acme")
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_failed_child_task_fails_the_key_of_its_run(cw, clock):
    descendants.register_queue(cw, clock)
    for key, status in [("acme", "failed"), ("globex", "ok")]:
        root = descendants.Root(clock, "sync")
        submit_events(cw, [root.send(0), root.finish(1, key=key), root.end(0, status)])
    assert cw.check_new_alert_kinds() == ["failed"]
    assert get_causes(cw)[0].endswith("Failing keys: acme")


def test_detached_run_keeps_its_key(cw):
    job = cw.job("sync")
    run = job.start()
    run.set_key("acme")
    job.resume(run.id).fail("timeout")
    assert "Failing keys: acme\n" in cw.check()[0].text


def test_key_is_dropped_after_the_retention_period(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock, retention="2d")
    job = cw.job("sync")
    run_with_key(job, "acme", "timeout")
    cw.check()
    clock.advance(hours=30)
    run_with_key(job, "globex", "timeout")
    clock.advance(hours=30)
    cw.check()
    assert get_causes(cw) == ["timeout. Failing keys: globex"]
    clock.advance(hours=30)
    cw.check()
    assert cw.check_new_alert_kinds()[-1] == "recovered"
    assert "retention period" in cw.alerts[-1].text
    assert execute_sql(store_url, "SELECT id FROM cronwatch_run_keys") == []


def test_failing_keys_are_limited_and_stay_out_of_the_job_state(make_client, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/keys.db"
    cw, start = make_client(url, clock=clock), clock().timestamp() - 2_000
    submit_events(
        cw,
        [build_finished("sync", start + index, f"{index:04}", "failed") for index in range(1_005)],
    )
    assert cw.check_new_alert_kinds() == ["failed"]
    names = ", ".join(f"{index:04}" for index in range(5, 15))
    assert get_causes(cw) == [f"timeout. Failing keys: {names} and 990 more"]
    [(size,)] = execute_sql(url, "SELECT length(state || extension) FROM cronwatch_jobs")
    assert size < 3_000


def test_redacted_keys_stay_distinct(cw, state_directory):
    job = cw.job("sync")
    run_with_key(job, "password=hunter2", "timeout")
    run_with_key(job, "password=hunter3")
    run_with_key(job, "a\nb" * 10_000)
    assert cw.check_new_alert_kinds() == ["failed"]
    assert len(cw.runs("sync")[0].key) < 120
    assert b"hunter" not in read_stored_bytes(state_directory)


def test_blank_key_is_reported(cw):
    run_with_key(cw.job("sync"), " ")
    assert cw.take_errors() == ["key=' ' of job 'sync' is blank"]


def test_forget_deletes_the_keys(cw, clock):
    job = cw.job("sync")
    run_with_key(job, "acme", "timeout")
    cw.forget("sync")
    clock.advance(seconds=1)
    run_with_key(job, "globex", "timeout")
    assert get_causes(cw) == ["timeout. Failing keys: globex"]


def test_failing_keys_are_independent_of_event_order(make_client, clock):
    cw, numbers = make_client("sqlite://", clock=clock), itertools.count()
    outcomes = st.tuples(st.sampled_from("abc"), st.sampled_from(["ok", "failed"]))

    @settings(max_examples=40)
    @given(st.lists(outcomes, min_size=1, max_size=10), st.integers(1, 2), st.integers(0, 2**32))
    def check_failing_keys(history, threshold, seed):
        name, random = f"job {next(numbers)}", Random(seed)
        cw.job(name, failures_before_alert=threshold)
        cw.flush()
        start = clock().timestamp() - 100
        events = [build_finished(name, start + index, *run) for index, run in enumerate(history)]
        events += random.choices(events, k=3)
        random.shuffle(events)
        for batch in itertools.batched(events, random.randint(1, 5), strict=False):
            submit_events(cw, batch)
        expected_keys = [
            key
            for key in "abc"
            if [status for each, status in history if each == key][-threshold:]
            == ["failed"] * threshold
        ]
        expected_causes = [f"timeout. Failing keys: {', '.join(expected_keys)}"]
        assert get_causes(cw, name) == (expected_causes if expected_keys else [])

    check_failing_keys()
