"""Entries that are added, changed and removed in a running scheduler."""

import functools
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

from cronwatch_apscheduler import Watch
from tests.support.client import read_stored_bytes
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import SimulatedScheduler, nothing

FUNCTION_NAME = "tests.support.simulated_scheduler.nothing"


def test_removed_entry_keeps_history_and_can_be_added_again(
    realtime_client, start_scheduler, time_traveller
):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "cron", minute=0, id="job", name="Hourly report")
    scheduler.run_until("2027-06-01T01:30")
    realtime_client.flush()
    time_traveller.move_to(parse_time("2027-06-01T02:30"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]
    scheduler.remove_job("job")
    assert realtime_client.check_new_alert_kinds() == []
    time_traveller.shift(61)
    assert realtime_client.check_new_alert_kinds() == ["recovered"]
    status = realtime_client.get_job_status("job")
    assert (status.schedule, status.description) == (None, "Hourly report (no longer scheduled)")
    time_traveller.shift(86_400)
    assert (realtime_client.check_new_alert_kinds(), realtime_client.get_run_statuses("job")) == (
        [],
        ["ok"],
    )
    scheduler.add_job(nothing, "cron", minute=0, id="job")
    assert (
        realtime_client.get_job_status("job").schedule,
        realtime_client.get_job_status("job").description,
    ) == (
        "every hour at :00, UTC",
        "",
    )


def test_entry_added_soon_after_restart_stays_scheduled(
    realtime_client, start_scheduler, time_traveller
):
    first = start_scheduler()
    for name in ("kept", "dropped"):
        first.add_job(nothing, "cron", hour=9, id=name)
    realtime_client.flush()
    first.shutdown()
    second = start_scheduler()
    realtime_client.flush()
    time_traveller.shift(50)
    assert realtime_client.check_new_alert_kinds() == []
    second.add_job(nothing, "cron", hour=9, id="kept")
    realtime_client.flush()
    time_traveller.shift(11)
    assert realtime_client.check_new_alert_kinds() == ["unscheduled"]
    assert realtime_client.alerts[0].job == "dropped"


def test_stopped_scheduler_unschedules_nothing(realtime_client, start_scheduler, time_traveller):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "cron", hour=9, id="job")
    realtime_client.flush()
    scheduler.shutdown()
    scheduler.watch.sync()
    time_traveller.move_to(parse_time("2027-06-01T09:11"))
    assert realtime_client.check_new_alert_kinds() == ["scheduler_down", "missed"]
    assert "the scheduler has not been heard from since" in realtime_client.alerts[1].text


@pytest.mark.parametrize("pauses_scheduler", [False, True])
def test_paused_slots_are_not_required_until_resume(
    realtime_client, start_scheduler, time_traveller, pauses_scheduler
):
    scheduler = start_scheduler()
    job = scheduler.add_job(nothing, "cron", minute=0, id="job", misfire_grace_time=None)
    realtime_client.flush()
    target = scheduler if pauses_scheduler else job
    target.pause()
    assert realtime_client.get_job_status("job").status == "paused"
    time_traveller.move_to(parse_time("2027-06-01T05:30"))
    assert realtime_client.check_new_alert_kinds() == []
    target.resume()
    realtime_client.flush()
    scheduler.run_until("2027-06-01T06:30")
    assert realtime_client.check_new_alert_kinds() == []
    time_traveller.move_to(parse_time("2027-06-01T07:30"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]
    assert "alive but sent nothing" in realtime_client.alerts[0].text


def test_manually_postponed_slot_is_not_missed(realtime_client, start_scheduler):
    scheduler = start_scheduler()
    jobs = [
        scheduler.add_job(nothing, "cron", minute=0),
        scheduler.add_job(print, "interval", hours=1),
    ]
    realtime_client.flush()
    for job in jobs:
        job.modify(next_run_time=parse_time("2027-06-01T05:00"))
    realtime_client.flush()
    scheduler.run_until("2027-06-01T08:30")
    assert realtime_client.check_new_alert_kinds() == []


def test_runs_are_required_only_between_start_and_end_date(
    realtime_client, start_scheduler, time_traveller
):
    scheduler = start_scheduler()
    bounds = {"start_date": "2027-06-10 09:00:00", "end_date": "2027-06-12 09:00:00"}
    scheduler.add_job(nothing, "cron", hour=9, id="cron", **bounds)
    scheduler.add_job(nothing, "interval", days=1, id="interval", **bounds)
    assert [job.next_due for job in realtime_client.jobs()] == [parse_time("2027-06-10T09:00")] * 2
    for day in range(2, 20):
        scheduler.run_until(f"2027-06-{day:02}T12:00")
        assert realtime_client.check_new_alert_kinds() == []
    assert (
        realtime_client.get_run_statuses("cron")
        == realtime_client.get_run_statuses("interval")
        == ["ok"] * 3
    )
    assert {job.status for job in realtime_client.jobs()} == {"unscheduled"}


def test_restarts_cannot_postpone_an_interval_indefinitely(
    realtime_client, start_scheduler, time_traveller
):
    for _ in range(5):
        scheduler = start_scheduler()
        scheduler.add_job(nothing, "interval", hours=1, id="job")
        assert realtime_client.check_new_alert_kinds() == []
        time_traveller.shift(30 * 60)
        scheduler.shutdown()
    assert realtime_client.check_new_alert_kinds() == ["missed"]


def test_misfire_raises_one_missed_alert_with_cause(
    realtime_client, start_scheduler, time_traveller
):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "interval", days=3, id="job")
    realtime_client.flush()
    time_traveller.shift(timedelta(days=3, seconds=1.8))
    scheduler.run_until("2027-06-04T00:00:15")
    assert realtime_client.check_new_alert_kinds() == ["missed"]
    assert "misfire" in realtime_client.alerts[0].text
    scheduler.run_until("2027-06-05T00:00")
    assert (realtime_client.check_new_alert_kinds(), realtime_client.get_run_statuses("job")) == (
        [],
        ["returned"],
    )


def test_each_overdue_slot_is_its_own_run_without_coalescing(
    realtime_client, start_scheduler, time_traveller
):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "cron", minute="*", id="job", coalesce=False, misfire_grace_time=100)
    time_traveller.move_to(parse_time("2027-06-01T00:03:05"))
    scheduler.run_until("2027-06-01T00:03:06")
    runs = sorted((run.due_at.minute, run.status) for run in realtime_client.runs("job"))
    assert runs == [(1, "returned"), (2, "ok"), (3, "ok")]


def test_unknown_executor_raises_failed_alert(realtime_client, start_scheduler):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "cron", minute=0, id="job", executor="typo")
    realtime_client.flush()
    scheduler.run_until("2027-06-01T01:00:05")
    assert realtime_client.check_new_alert_kinds() == ["failed"]
    assert "no executor 'typo'" in realtime_client.alerts[0].text


def test_names_are_stable_across_restarts_and_contain_no_argument(
    realtime_client, start_scheduler, time_traveller, state_directory
):
    def deploy_jobs(scheduler, order):
        for hour, region in order([(1, "secret-a"), (2, "secret-b"), (2, "secret-c")]):
            scheduler.add_job(nothing, "cron", hour=hour, args=[region])
        scheduler.add_job(lambda: None, "cron", hour=3)
        scheduler.add_job(functools.partial(print, "secret-d"), "cron", hour=3)
        scheduler.add_job(nothing, "cron", hour=3, id="отчёт/日報 " * 40)
        scheduler.watch.sync()
        scheduler.shutdown()
        return realtime_client.get_job_names()

    names = deploy_jobs(start_scheduler(), list)
    assert deploy_jobs(start_scheduler(), reversed) == names
    assert len(names) == 6
    assert [name for name in names if name.startswith(FUNCTION_NAME)] == [
        f"{FUNCTION_NAME} (cron[hour='1'])",
        f"{FUNCTION_NAME} (cron[hour='2'])",
        f"{FUNCTION_NAME} (cron[hour='2']) #2",
    ]
    assert realtime_client.check_new_alert_kinds() == []
    assert b"secret-" not in read_stored_bytes(state_directory)


def test_one_offs_of_one_function_share_a_job(realtime_client, start_scheduler, time_traveller):
    scheduler = start_scheduler()
    for number in range(10_000):
        run_date = parse_time("2027-06-01T01:00") + timedelta(seconds=number)
        scheduler.add_job(nothing, "date", run_date=run_date, id=f"reminder-{number}")
    assert realtime_client.get_job_names() == [f"{FUNCTION_NAME} (one-off)"]
    for minute in range(1, 10, 2):
        scheduler.run_until(f"2027-06-01T01:{minute:02}")
        assert realtime_client.check_new_alert_kinds() == []
    time_traveller.move_to(parse_time("2027-06-01T01:30"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]


def test_finished_one_off_raises_no_alert(realtime_client, start_scheduler, time_traveller):
    scheduler = start_scheduler()
    scheduler.add_job(nothing, "date", run_date=parse_time("2027-06-01T01:00"), id="migrate")
    realtime_client.flush()
    scheduler.run_until("2027-06-01T02:00")
    realtime_client.flush()
    time_traveller.shift(3600)
    assert (
        realtime_client.check_new_alert_kinds(),
        realtime_client.get_run_statuses("migrate"),
    ) == ([], ["ok"])


def test_option_precedence_and_exclusions(realtime_client, start_scheduler, time_traveller):
    scheduler = start_scheduler(
        {
            "defaults": {"grace": "1h", "tags": ["ours"]},
            "jobs": {"strict": {"grace": "1m"}, "replaced": {"schedule": "@monthly"}},
            "exclude": ["cache.*"],
        }
    )
    for name in ("strict", "lax", "replaced", "cache.warm"):
        scheduler.add_job(nothing, "cron", minute=0, id=name)
    scheduler.run_until("2027-06-01T01:30")
    assert realtime_client.get_job_names() == ["lax", "replaced", "strict"]
    assert realtime_client.get_job_status("lax").tags == ("ours", "apscheduler", "apscheduler:shop")
    assert realtime_client.get_job_status("replaced").next_due == parse_time("2027-07-01T00:00")
    time_traveller.move_to(parse_time("2027-06-01T02:30"))
    assert realtime_client.check_new_job_alerts() == [("missed", "strict")]


def test_listing_keeps_unreadable_job_store_rows(
    realtime_client, start_scheduler, time_traveller, tmp_path
):
    scheduler = start_scheduler(
        jobstores={"default": SQLAlchemyJobStore(f"sqlite:///{tmp_path}/jobs.db")}
    )
    scheduler.add_job(nothing, "cron", hour=9, id="job")
    scheduler.watch.sync()
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as database, database:
        [(pickled,)] = database.execute("SELECT job_state FROM apscheduler_jobs")
        assert b"cronwatch" not in pickled
        database.execute(
            "UPDATE apscheduler_jobs SET job_state = ?", [pickled.replace(b"nothing", b"renamed")]
        )
        database.commit()
        scheduler.watch.sync()
        assert database.execute("SELECT count(*) FROM apscheduler_jobs").fetchone() == (1,)
    assert realtime_client.get_job_status("job").schedule == "09:00 daily, UTC"


def test_two_schedulers_of_one_module_are_two_sources(
    realtime_client, start_scheduler, time_traveller
):
    first, second = start_scheduler(), start_scheduler()
    first.add_job(nothing, "cron", hour=9, id="first")
    second.add_job(nothing, "cron", hour=23, id="second")
    realtime_client.flush()
    first.shutdown()
    second.watch.sync()
    time_traveller.move_to(parse_time("2027-06-01T09:11"))
    assert realtime_client.check_new_job_alerts() == [("scheduler_down", None), ("missed", "first")]


def test_invalid_setup_raises(realtime_client, time_traveller, monkeypatch):
    with pytest.raises(ValueError, match=r"jobs\['a'\]: grace='soon'"):
        Watch(realtime_client, jobs={"a": {"grace": "soon"}})
    with pytest.raises(TypeError, match="was given str"):
        Watch(realtime_client).attach("scheduler")
    monkeypatch.setattr("apscheduler.AsyncScheduler", object, raising=False)
    with pytest.raises(TypeError, match="APScheduler 4 is a pre-release"):
        Watch(realtime_client).attach(SimulatedScheduler(time_traveller))


def test_established_entry_keeps_its_name_when_base_becomes_shared(
    realtime_client, start_scheduler, monkeypatch
):
    monkeypatch.setattr("cronwatch.adapter.namer._STARTUP_SECONDS", 0)
    scheduler = start_scheduler()
    for hour in (1, 2):
        scheduler.add_job(nothing, "cron", hour=hour)
        realtime_client.flush()
    assert realtime_client.get_job_names() == [FUNCTION_NAME, f"{FUNCTION_NAME} (cron[hour='2'])"]
