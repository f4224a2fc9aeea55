"""A clock is wrong for one run or for a while, and is then corrected."""

from datetime import timedelta

import pytest

from cronwatch.runtime.progress import ProgressTracker, StallMarkers
from cronwatch.services import clock_repair
from cronwatch_apscheduler import Watch
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.clock import FakeClock
from tests.support.simulated_scheduler import SimulatedScheduler, nothing

HOUR, DAY, YEAR = timedelta(hours=1), timedelta(days=1), timedelta(days=365)
TO_1970 = timedelta(days=-20_970)


class OffsetClock:
    def __init__(self, clock, offset=timedelta()):
        self.clock, self.offset = clock, offset

    def __call__(self):
        return self.clock() + self.offset


@pytest.fixture
def host_clock(clock):
    return OffsetClock(clock)


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
def cw(make_client, host_clock, store):
    return make_client(store, clock=host_clock)


def run_hourly(clock, client, job, hour_count):
    for _ in range(hour_count):
        clock.advance(hours=1)
        run_successfully(job)
        client.check()


def assert_monitoring_works(clock, client, job):
    for run_job, expected in ((run_with_error, ["failed"]), (run_successfully, ["recovered"])):
        clock.advance(seconds=5)
        run_job(job)
        assert client.check_new_alert_kinds() == expected
    clock.advance(minutes=75)
    assert client.check_new_alert_kinds() == ["missed"]


@pytest.mark.parametrize("schedule", ["@hourly", "every 1h"])
@pytest.mark.parametrize("offset", [HOUR, DAY, YEAR], ids=str)
@pytest.mark.parametrize("is_shipped_while_ahead", [True, False])
def test_run_under_a_clock_ahead_has_no_lasting_effect(
    make_client, clock, host_clock, schedule, offset, is_shipped_while_ahead
):
    cw = make_client(clock=host_clock)
    job = cw.job("job", schedule=schedule)
    run_hourly(clock, cw, job, 1)
    host_clock.offset = offset
    with job.run() as run:
        pass
    if is_shipped_while_ahead:
        cw.check_new_alert_kinds()
    host_clock.offset = timedelta()
    clock.advance(seconds=10)
    assert cw.check_new_alert_kinds() == []
    assert cw.get_job_status("job").last_good_at <= clock()
    assert_monitoring_works(clock, cw, job)
    assert cw.runs("job")[2].id == run.id


@pytest.mark.parametrize("is_written_by_previous_release", [False, True])
def test_history_and_monitoring_survive_hours_under_a_clock_a_year_ahead(
    make_client, clock, host_clock, store_url, is_written_by_previous_release
):
    cw = make_client(store_url, clock=host_clock)
    job = cw.job("job", schedule="@hourly")
    run_ids = []
    for hour in range(15):
        host_clock.offset = YEAR if hour >= 12 else timedelta()
        run_hourly(clock, cw, job, 1)
        run_ids.insert(0, cw.runs("job")[0].id)
    cw.check_new_alert_kinds()
    cw.close()
    if is_written_by_previous_release:
        execute_sql(store_url, "UPDATE cronwatch_apps SET clock = NULL")
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == []
    assert [run.id for run in cw.runs("job")] == run_ids
    assert clock() - timedelta(seconds=1) < cw.runs("job")[0].started_at <= clock()
    assert_monitoring_works(clock, cw, job)


@pytest.mark.parametrize("offset", [2 * HOUR, YEAR], ids=str)
def test_incidents_opened_by_a_clock_ahead_close_and_can_reopen(cw, clock, host_clock, offset):
    cw.job("absent", schedule="@hourly")
    cw.job("long", timeout="90m").start()
    cw.check()
    host_clock.offset = offset
    assert cw.check_new_alert_kinds() == ["missed", "stuck"]
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == ["recovered", "recovered"]
    clock.advance(minutes=95)
    assert cw.check_new_alert_kinds() == ["missed", "stuck"]


def test_failure_under_a_clock_ahead_gets_reminders_and_recovers(cw, clock, host_clock):
    job = cw.job("job")
    cw.check()
    host_clock.offset = YEAR
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == []
    clock.advance(hours=25)
    assert cw.check_new_alert_kinds() == ["failed reminder"]
    run_successfully(job)
    assert cw.check_new_alert_kinds() == ["recovered"]


@pytest.mark.parametrize("is_first_write", [False, True])
def test_declaration_under_a_clock_ahead_is_replaced(cw, clock, host_clock, is_first_write):
    if not is_first_write:
        cw.check()
    host_clock.offset = YEAR
    cw.job("job", schedule="@yearly")
    cw.check()
    host_clock.offset = timedelta()
    cw.job("job", schedule="@hourly")
    assert cw.check_new_alert_kinds() == []
    clock.advance(minutes=75)
    assert cw.check_new_alert_kinds() == ["missed"]


def test_declaration_that_the_previous_release_stored_while_ahead_is_repaired(
    cw, clock, host_clock, store
):
    host_clock.offset = YEAR
    cw.job("job", schedule="@hourly")
    cw.close()
    execute_sql(
        store,
        "UPDATE cronwatch_apps SET clock = NULL",
        f"UPDATE cronwatch_channels SET seen_at = {clock().timestamp()}",
    )
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == []
    assert cw.get_job_status("job").next_due < clock() + HOUR
    clock.advance(minutes=75)
    assert cw.check_new_alert_kinds() == ["missed"]


def test_runs_of_an_app_created_under_a_clock_ahead_are_reordered_after_a_day(
    cw, clock, host_clock
):
    job = cw.job("job")
    host_clock.offset = YEAR
    run_with_error(job)
    cw.check()
    host_clock.offset = timedelta()
    for hours in (1, 1, 25):
        clock.advance(hours=hours)
        run_successfully(job)
        cw.check()
    assert cw.get_run_statuses("job") == ["failed", "ok", "ok", "ok"]
    assert cw.runs("job")[0].started_at == clock()


def test_run_that_spans_a_jump_is_not_slow_once_the_clock_is_corrected(cw, host_clock):
    with cw.job("job", max_duration="1m").run():
        cw.check()
        host_clock.offset = DAY
    assert cw.check_new_alert_kinds() == ["slow"]
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_lease_renewed_under_a_clock_ahead_expires(make_remote_client, clock, store):
    worker_clock = FakeClock()  # it never advances, like that of a frozen process
    checker = make_remote_client(store, clock=clock)
    worker = make_remote_client(store, clock=worker_clock, alerts=[print])
    checker.check()
    worker_clock.advance(days=365)
    with worker.job("job").run():
        worker.flush()
        clock.advance(seconds=15)
        assert checker.check_new_alert_kinds() == []
        clock.advance(seconds=70)
        assert checker.check_new_alert_kinds() == ["lost"]


def test_scheduler_stopped_under_a_clock_ahead_is_reported_down(realtime_client, time_traveller):
    realtime_client.check()
    time_traveller.shift(YEAR)
    scheduler = SimulatedScheduler(time_traveller)
    scheduler.add_job(nothing, "cron", hour=9, id="job")
    Watch(realtime_client).attach(scheduler)
    scheduler.start()
    realtime_client.flush()
    scheduler.shutdown()
    realtime_client.check()
    time_traveller.shift(-YEAR)
    assert realtime_client.check_new_alert_kinds() == []
    time_traveller.shift(610)
    assert realtime_client.check_new_alert_kinds() == ["scheduler_down"]
    time_traveller.shift(10 * HOUR)
    assert realtime_client.check_new_alert_kinds() == ["missed"]


def test_check_under_a_clock_ahead_does_not_keep_health_fresh(cw, host_clock):
    host_clock.offset = YEAR
    cw.check()
    assert not cw._runtime.queries.get_health("shop").is_stale
    cw.close()
    host_clock.offset = timedelta()
    assert cw._runtime.queries.get_health("shop").is_stale


@pytest.mark.parametrize("offset", [-DAY, -YEAR, TO_1970], ids=str)
@pytest.mark.parametrize("hour_count", [0, 3])
def test_clock_behind_raises_no_alert_and_keeps_history(cw, clock, host_clock, offset, hour_count):
    job = cw.job("job", schedule="@hourly")
    cw.job("daily", schedule="0 20 * * *")
    run_hourly(clock, cw, job, 2)
    starts = [run.started_at for run in cw.runs("job")]
    host_clock.offset = offset
    run_successfully(job)
    cw.check()
    run_hourly(clock, cw, job, hour_count)
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == []
    assert set(starts) <= {run.started_at for run in cw.runs("job")}
    assert_monitoring_works(clock, cw, job)


def test_app_created_in_1970_raises_no_alert(cw, clock, host_clock):
    host_clock.offset = TO_1970
    job = cw.job("job", schedule="@hourly")
    cw.check()
    host_clock.offset = timedelta()
    assert cw.check_new_alert_kinds() == []
    assert_monitoring_works(clock, cw, job)


@pytest.mark.parametrize("offset", [HOUR, YEAR, -DAY, TO_1970], ids=str)
def test_hosts_that_keep_disagreeing_raise_one_notice(
    make_remote_client, clock, store, monkeypatch, offset
):
    rewinds, rewind_app = [], clock_repair._rewind_app
    monkeypatch.setattr(
        clock_repair, "_rewind_app", lambda *args: rewinds.append(rewind_app(*args))
    )
    other_clock, alerts = OffsetClock(clock, offset), []

    def collect_alert(alert):
        alerts.append((alert.kind, alert.job))

    correct, wrong = (
        make_remote_client(store, clock=each, alerts=[collect_alert])
        for each in (clock, other_clock)
    )
    correct.check()
    jobs = []

    def run_both(step_count):
        for _ in range(step_count):
            clock.advance(minutes=5)
            for client, job in zip((wrong, correct), jobs or (None, None), strict=True):
                if job:
                    run_successfully(job)
                client.check()

    run_both(4)
    jobs += [wrong.job("wrong", schedule="*/5 * * * *"), correct.job("ok", schedule="*/5 * * * *")]
    correct.job("absent", schedule="*/5 * * * *")
    correct.flush(), wrong.flush()
    run_both(4)
    other_clock.offset = timedelta()
    run_both(4)
    assert alerts == [("clock_skew", None), ("missed", "absent")]
    assert len(rewinds) <= 2


@pytest.mark.parametrize(("days", "run_count"), [(31, 10), (90, 10), (365, 12)])
def test_long_interval_without_writes_postpones_retention_by_a_day(cw, clock, days, run_count):
    job = cw.job("job")
    run_hourly(clock, cw, job, 12)
    clock.advance(days=days)
    cw.check()
    assert len(cw.runs("job")) == run_count
    clock.advance(hours=25)
    cw.check()
    assert len(cw.runs("job")) == 10


def test_planned_silence_survives_a_silence_added_under_a_clock_ahead(cw, clock, host_clock):
    job = cw.job("job")
    cw.silence("job", "1d")
    cw.check()
    host_clock.offset = YEAR
    cw.silence("other", "1h")
    cw.check()
    host_clock.offset = timedelta()
    run_with_error(job)
    assert cw.check_new_alert_kinds() == []


@pytest.mark.parametrize("offset", [YEAR, TO_1970], ids=str)
def test_stall_that_began_under_a_wrong_clock_is_overdue_on_time(
    clock, host_clock, tmp_path, offset
):
    tracker = ProgressTracker("shipping", lambda: host_clock().timestamp())
    markers = StallMarkers(tmp_path / "journals", "shop")

    def fail_attempt():
        with pytest.raises(OSError, match="down"), tracker.attempt():
            raise OSError("down")
        return markers.save(tracker.get_stall())

    host_clock.offset = offset
    fail_attempt()
    host_clock.offset = timedelta()
    assert not fail_attempt().is_overdue
    clock.advance(minutes=11)
    assert fail_attempt().is_overdue
