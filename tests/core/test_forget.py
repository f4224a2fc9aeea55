"""What `forget` resolves and deletes, and how a forgotten job returns."""

import pytest

from cronwatch.channels import PagerDuty, Route
from cronwatch.events import ChildExited, Declared, Finished, Forgotten, Silenced
from cronwatch.options import parse_options
from cronwatch.silences import Silence
from cronwatch_apscheduler import Watch
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import SimulatedScheduler, nothing


def submit_events(cw, events):
    process = cw._recorder.journal.process_info
    cw._runtime.backend.submit("shop", [(process, event) for event in events], [])


def build_run(started_at, status):
    identity = ("job", f"run-{started_at}", started_at, None, None, False, False)
    return Finished(started_at + 1, *identity, status)


def test_forget_resolves_the_incident_where_it_was_sent(make_client, clock, service, store_url):
    unrelated_alerts = []
    channels = [
        Route(PagerDuty("key", api_url=service.url), tags=["billing"]),
        Route(unrelated_alerts.append, tags=["unused"]),
    ]
    cw = make_client(store_url, clock=clock, alerts=channels)
    run_with_error(cw.job("job", tags=["billing"]))
    cw.check()
    cw.job("job", tags=["reports"])
    cw.forget("job")
    [alert] = cw.check()
    assert (alert.kind, alert.title) == ("recovered", "job was forgotten (shop)")
    trigger, resolve = (request.json for request in service.requests)
    assert (resolve["event_action"], resolve["dedup_key"]) == ("resolve", trigger["dedup_key"])
    assert unrelated_alerts == []


def test_forget_deletes_own_silences_and_cancellations(cw, clock):
    job, other = (
        cw.job(name, schedule="@hourly", once=True)(lambda: "ran") for name in ("job", "other")
    )
    for name in ("job", "other"):
        cw.excuse(name, cancel=True)
        cw.silence(name, "1d")
    cw.forget("job")
    clock.set("2027-06-01T01:00")
    assert (job(), other()) == ("ran", None)
    assert cw.get_job_status("job").silenced_until is None
    assert cw.get_job_status("other").silenced_until is not None


def test_forget_sends_nothing_for_a_suppressed_alert(cw):
    cw.silence("job", "1d")
    run_with_error(cw.job("job"))
    cw.forget("job")
    assert cw.check_new_alert_kinds() == []


@pytest.mark.parametrize("schedule", ["@hourly", "every 1h"])
def test_job_forgotten_on_another_host_returns_with_its_declaration(
    make_remote_client, clock, store_url, schedule
):
    worker, operator = (make_remote_client(store_url, clock=clock) for _ in range(2))
    job = worker.job("job", schedule=schedule, grace="1m", tags=["billing"])
    declared = worker.get_job_status("job")
    clock.advance(seconds=1)
    operator.forget("job")
    clock.set("2027-06-03T05:00:01")
    assert operator.jobs() == []
    run_successfully(job)
    assert worker.check_new_alert_kinds() == []
    restored = operator.get_job_status("job")
    assert (restored.schedule, restored.tags) == (declared.schedule, ("billing",))
    assert {slot.outcome for slot in operator.slots("job")} <= {"ran"}
    clock.set("2027-06-03T06:01:30")
    assert worker.check_new_job_alerts() == [("missed", "job")]


def test_entry_of_a_stopped_scheduler_returns_with_a_run(realtime_client, time_traveller):
    cw, scheduler = realtime_client, SimulatedScheduler(time_traveller)
    scheduler.add_job(nothing, "cron", hour=2, id="job")
    Watch(cw, check=False).attach(scheduler)
    scheduler.start()
    schedule = cw.get_job_status("job").schedule
    scheduler.shutdown()
    time_traveller.shift(5)
    cw.forget("job")
    assert cw.jobs() == []
    time_traveller.shift(5)
    submit_events(cw, [build_run(cw._recorder.now(), "ok")])
    assert cw.get_job_status("job").schedule == schedule is not None


def test_job_of_a_live_scheduler_is_created_again(realtime_client, time_traveller):
    cw, scheduler = realtime_client, SimulatedScheduler(time_traveller)
    scheduler.add_job(nothing, "cron", hour=2, id="job")
    Watch(cw, check=False).attach(scheduler)
    scheduler.start()
    schedule, start = cw.get_job_status("job").schedule, cw._recorder.now()
    time_traveller.shift(10)
    submit_events(cw, [Forgotten(start + 5, "job"), build_run(start + 1, "ok")])
    assert (cw.get_job_status("job").schedule, cw.runs("job")) == (schedule, [])


def test_new_declaration_replaces_the_forgotten_one(cw, clock):
    cw.job("job", schedule="@hourly", tags=["old"])
    cw.forget("job")
    run_successfully(cw.job("job"))
    assert (cw.get_job_status("job").schedule, cw.get_job_status("job").tags) == (None, ())


def test_declaration_shipped_after_the_forget_is_kept_for_the_next_run(cw, clock):
    now = clock().timestamp()
    cw.forget("job")
    submit_events(cw, [Declared(now - 5, "job", parse_options({"schedule": "@hourly"}))])
    assert cw.jobs() == []
    submit_events(cw, [build_run(now, "ok")])
    assert cw.get_job_status("job").next_due == parse_time("2027-06-01T01:00")


@pytest.mark.parametrize("runs_again", [False, True])
def test_replay_changes_nothing(cw, clock, runs_again):
    cw.check()
    start = clock().timestamp()
    clock.advance(seconds=30)
    events = [
        Declared(start, "job", parse_options({"schedule": "@hourly"})),
        build_run(start + 1, "failed"),
        Silenced(start + 3, Silence(start + 3, start + 9_999, "job")),
        Forgotten(start + 10, "job"),
        ChildExited(start + 11, "job", "deleted run", "killed"),
        *[build_run(start + 20, "ok")] * runs_again,
    ]
    for replayed in (events, events, events[:3], events[3:4]):
        submit_events(cw, replayed)
        cw.check()
        assert [alert.kind for alert in cw.alerts] == ["failed", "recovered"]
        assert cw.get_run_statuses("job") == ["ok"] * runs_again
        assert [job.silenced_until for job in cw.jobs()] == [None] * runs_again


def test_run_in_progress_does_not_restore_the_job(cw, clock):
    with cw.job("job", schedule="@hourly").run():
        clock.advance(seconds=5)
        cw.forget("job")
        clock.advance(seconds=5)
    assert cw.jobs() == []


def test_forget_under_a_clock_that_is_ahead_discards_no_later_run(cw, clock):
    job = cw.job("job")
    cw.flush()
    submit_events(cw, [Forgotten(clock().timestamp() + 365 * 86_400, "job")])
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]


def test_resync_skips_a_forgotten_job(cw, clock):
    cw.job("job", schedule="@hourly"), cw.job("other")
    cw.forget("job")
    clock.advance(seconds=5)
    cw._runtime.resync()
    assert cw.get_job_names() == ["other"]


def test_tombstone_is_kept_past_the_next_slot(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    for schedule in ("@daily", "@yearly"):
        cw.job(schedule, schedule=schedule)
        cw.forget(schedule)
    for time, expected_count in (
        ("2027-06-30", 2),
        ("2027-10-01", 1),
        ("2028-01-02", 1),
        ("2028-02-02", 0),
    ):
        clock.set(f"{time}T00:00")
        cw.check()
        count_rows = "SELECT count(*) FROM cronwatch_tombstones"
        assert execute_sql(store_url, count_rows) == [(expected_count,)]
