"""Each kind of trigger becomes a schedule with the scheduler's own times."""

import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from importlib.metadata import version
from zoneinfo import ZoneInfo

import pytest
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import AndTrigger, OrTrigger
from apscheduler.triggers.cron import CronTrigger
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st

import cronwatch.adapter.conversion
import cronwatch_apscheduler.triggers
from cronwatch.schedules.comparison import find_match, list_upcoming_transitions
from cronwatch_apscheduler import Watch
from tests.support.cases import format_row_id, load_fire_times
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import SimulatedScheduler, nothing

RELEASE = tuple(map(int, version("apscheduler").split(".")[:3]))
requires_recorded_release = pytest.mark.skipif(
    RELEASE < (3, 11, 4), reason="older releases fire at other times"
)


def build_trigger(scheduler, kind, args, zone):
    if kind in ("or", "and"):
        children = [build_trigger(scheduler, zone=zone, **child) for child in args["triggers"]]
        return (OrTrigger if kind == "or" else AndTrigger)(children)
    return scheduler._create_trigger(kind, {**args, "timezone": zone})


@requires_recorded_release
@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize("row", load_fire_times("apscheduler"), ids=format_row_id)
def test_recorded_fire_times(realtime_client, time_traveller, row, started):
    start, end, fires = (
        parse_time(row["from"]),
        parse_time(row["to"]),
        list(map(parse_time, row["fires"])),
    )
    time_traveller.move_to(start)
    scheduler = SimulatedScheduler(time_traveller, timezone=row["zone"])
    scheduler.add_job(
        nothing, build_trigger(scheduler, row["kind"], row["args"], row["zone"]), id="job"
    )
    watch = Watch(realtime_client).attach(scheduler)
    if started:
        scheduler.start()
    assert watch.sync()
    times = realtime_client.upcoming("job", len(fires) + 1, after=start - timedelta(seconds=0.5))
    assert [time for time in times if time < end] == fires


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"day_of_week": 0, "hour": 9}, "09:00 on Monday, UTC"),
        ({"day": 13, "day_of_week": "fri"}, "00:00 on the 13th if it is Friday, UTC"),
        ({"day": "15,2nd mon,last"}, "00:00 on the 15th and last day and on the 2nd Monday, UTC"),
        ({"second": "*/20"}, "every 20 seconds, UTC"),
        ({"week": "*/2", "day_of_week": "mon"}, "cron[week='*/2', day_of_week='mon'], UTC"),
        ({"year": 2150}, "cron[year='2150'], UTC"),
        ({"hour": 1, "timezone": timezone(timedelta(hours=5.5))}, "01:00 daily, UTC+05:30"),
        ({"hour": 1, "end_date": "2027-07-01"}, "01:00 daily, UTC, until 1 Jul 2027"),
    ],
)
def test_cron_fields_are_converted(realtime_client, start_scheduler, fields, expected):
    job = start_scheduler().add_job(nothing, "cron", id="job", **fields)
    assert (
        realtime_client.get_job_status("job").schedule,
        realtime_client.get_job_status("job").next_due,
    ) == (expected, job.next_run_time)


@requires_recorded_release
@pytest.mark.parametrize(
    ("now", "trigger", "fields", "expected"),
    [
        ("2027-01-05", "cron", {}, "moves to 03:30 on 28 Mar"),
        ("2027-06-05", "cron", {}, "runs twice on 31 Oct"),
        ("2027-01-05", "calendarinterval", {"days": 1}, "skipped on 28 Mar"),
    ],
)
def test_status_describes_next_dst_effect(
    realtime_client, start_scheduler, time_traveller, now, trigger, fields, expected
):
    time_traveller.move_to(parse_time(f"{now}T00:00"))
    start_scheduler(timezone="Europe/Berlin").add_job(
        nothing, trigger, id="job", hour=2, minute=30, **fields
    )
    assert realtime_client.get_job_status("job").schedule == "02:30 daily, Europe/Berlin"
    assert realtime_client.get_job_status("job").clock_change == expected


@requires_recorded_release
def test_unnamed_zone_keeps_its_transitions(realtime_client, start_scheduler):
    zone = tz.tzstr("CET-1CEST,M3.5.0,M10.5.0/3")
    start_scheduler().add_job(nothing, CronTrigger(hour=9, timezone=zone), id="job")
    assert realtime_client.upcoming("job", 2, parse_time("2027-10-30T00:00")) == [
        parse_time("2027-10-30T07:00"),
        parse_time("2027-10-31T08:00"),
    ]


def test_wrong_candidate_falls_back_to_explicit_times(
    realtime_client, start_scheduler, monkeypatch
):
    build_cron = cronwatch_apscheduler.triggers._build_cron
    build_wrong_cron = lambda trigger, zone: build_cron(CronTrigger(day_of_week=6, hour=9), zone)
    monkeypatch.setattr(cronwatch_apscheduler.triggers, "_build_cron", build_wrong_cron)
    start_scheduler().add_job(nothing, "cron", id="job", day_of_week=0, hour=9)
    assert realtime_client.upcoming("job", 2) == [
        parse_time("2027-06-07T09:00"),
        parse_time("2027-06-14T09:00"),
    ]
    assert realtime_client.get_job_status("job").schedule.startswith("cron[")


def test_restart_reuses_cached_comparisons(realtime_client, start_scheduler, monkeypatch):
    for _ in range(2):
        scheduler = start_scheduler(timezone="Europe/Berlin")
        scheduler.add_job(nothing, "cron", id="job", hour=9)
        assert scheduler.watch.sync()
        scheduler.shutdown()
        monkeypatch.setattr(cronwatch.adapter.conversion, "find_match", None)
    assert realtime_client.get_job_status("job").schedule == "09:00 daily, Europe/Berlin"


def test_and_trigger_that_would_hang_is_evaluated_from_its_children(
    realtime_client, start_scheduler
):
    children = [
        CronTrigger(hour=9, timezone="UTC"),
        CronTrigger(day_of_week="mon", hour=9, timezone="UTC"),
    ]
    start_scheduler().add_job(nothing, AndTrigger(children), id="job")
    assert realtime_client.upcoming("job", 2) == [
        parse_time("2027-06-07T09:00"),
        parse_time("2027-06-14T09:00"),
    ]


class DoublingTrigger(BaseTrigger):
    """Fires at 02:00, 06:00 and 14:00."""

    call_count = 0

    def get_next_fire_time(self, previous, now):
        self.call_count += 1
        return (previous or now) + timedelta(hours=(previous or now).hour + 2)


def test_custom_trigger_is_evaluated_on_a_copy(realtime_client, start_scheduler):
    scheduler, trigger = start_scheduler(), DoublingTrigger()
    scheduler.add_job(nothing, trigger, id="job")
    assert [time.hour for time in realtime_client.upcoming("job", 3)] == [2, 6, 14]
    assert trigger.call_count == 1
    scheduler.run_until("2027-06-01T15:00")
    assert (realtime_client.get_run_statuses("job"), realtime_client.check_new_alert_kinds()) == (
        ["ok"] * 3,
        [],
    )


def test_uncopyable_trigger_is_watched_by_next_run_time(
    realtime_client, start_scheduler, time_traveller
):
    scheduler, trigger = start_scheduler(), DoublingTrigger()
    trigger.lock = threading.Lock()
    scheduler.add_job(nothing, trigger, id="job")
    realtime_client.flush()
    scheduler.run_until("2027-06-01T03:00")
    assert (realtime_client.upcoming("job"), realtime_client.check_new_alert_kinds()) == (
        [parse_time("2027-06-01T06:00:10")],
        [],
    )
    time_traveller.move_to(parse_time("2027-06-01T07:00"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]


def test_trigger_that_queries_a_database_is_watched_by_next_run_time(
    realtime_client, start_scheduler, time_traveller
):
    query_threads = []

    class DatabaseTrigger(BaseTrigger):
        def get_next_fire_time(self, previous, now):
            query_threads.append(threading.current_thread())
            with closing(sqlite3.connect(":memory:")) as database:
                (hours,) = database.execute("select 2").fetchone()
            return (previous or now) + timedelta(hours=hours)

    scheduler = start_scheduler()
    scheduler.add_job(nothing, DatabaseTrigger(), id="job")
    realtime_client.flush()
    scheduler.run_until("2027-06-01T03:00")
    assert realtime_client.check_new_alert_kinds() == []
    assert realtime_client.upcoming("job") == [parse_time("2027-06-01T04:00:10")]
    assert sum(thread is not threading.main_thread() for thread in query_threads) == 1
    time_traveller.move_to(parse_time("2027-06-01T05:00"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]


class BrokenTrigger(BaseTrigger):
    def __init__(self, failure_mode):
        self.failure_mode = failure_mode

    def get_next_fire_time(self, previous, now):
        if previous is None:
            return parse_time("2027-06-01T01:00")
        if threading.current_thread() is threading.main_thread():
            return previous + timedelta(days=1)
        while self.failure_mode == "hangs":
            pass
        return {"stalls": parse_time("2027-06-01T01:00"), "goes back": previous - timedelta(1)}[
            self.failure_mode
        ]


@pytest.mark.parametrize("failure_mode", ["stalls", "goes back", "hangs", "raises"])
def test_trigger_that_cannot_be_evaluated_has_no_schedule(
    realtime_client, start_scheduler, monkeypatch, failure_mode
):
    monkeypatch.setattr(cronwatch.adapter.conversion, "_EVALUATION_TIMEOUT", 1)
    scheduler = start_scheduler()
    scheduler.add_job(lambda: 1 / 0, BrokenTrigger(failure_mode), id="job")
    scheduler.add_job(nothing, "cron", hour=9, id="other")
    realtime_client.flush()
    scheduler.run_until("2027-06-01T02:00")
    assert realtime_client.check_new_alert_kinds() == ["failed"]
    status, [error] = realtime_client.get_job_status("job"), realtime_client.take_errors()
    assert status.schedule is None
    assert status.no_schedule_reason in error
    assert realtime_client.get_job_status("other").schedule == "09:00 daily, UTC"


def test_slots_after_repeated_hour(realtime_client, start_scheduler, time_traveller):
    time_traveller.move_to(parse_time("2017-10-28T20:00"))
    start_scheduler(timezone="Europe/Helsinki").add_job(nothing, "cron", minute=30, id="job")
    expected = [parse_time("2017-10-29T02:30"), parse_time("2017-10-29T03:30")]
    assert realtime_client.upcoming("job", 2, after=parse_time("2017-10-29T01:45")) == expected


@settings(max_examples=40)
@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Africa/Cairo"]),
    st.fixed_dictionaries(
        {"minute": st.sampled_from(["0", "15,45", "*/20", "30", "59"])},
        optional={
            "hour": st.sampled_from(["0", "1", "2", "3", "23", "0-3", "*/2", "1,2"]),
            "day_of_week": st.sampled_from(["sun", "mon-fri", "*/2", "fri,sat"]),
            "day": st.sampled_from(["last", "1-7", "last fri,last sun", "*/3"]),
        },
    ),
)
def test_match_holds_for_every_fire_near_a_transition(zone, fields):
    """`find_match` samples a few fire times at each transition; this compares all of them."""
    now = parse_time("2027-01-02T00:00").timestamp()
    timing = cronwatch_apscheduler.triggers.build_timing(
        CronTrigger(timezone=zone, **fields), ZoneInfo(zone)
    )
    match = find_match(timing.candidate, timing.get_next_time, now)
    assert match is not None or RELEASE < (3, 11, 4)
    for transition in list_upcoming_transitions(zone, now)[:4] if match else ():
        slot = match.get_next_time(transition.at - 86_400 * 1.2)
        while slot < transition.at + 86_400 * 1.5:
            assert timing.get_next_time(slot) == match.get_next_time(slot), datetime.fromtimestamp(
                slot, UTC
            )
            slot = match.get_next_time(slot)
