"""Lease expiry of processes and schedulers, clock skew, and the heartbeat."""

import signal

import pytest

from cronwatch_apscheduler import Watch
from tests.support.client import run_successfully, run_with_error
from tests.support.clock import FakeClock, parse_time
from tests.support.simulated_scheduler import SimulatedScheduler, nothing


def test_remote_run_is_lost_after_lease_expiry_and_recovers_on_late_finish(
    make_remote_client, clock, store_url
):
    # The worker's clock never advances, so it behaves like a suspended process.
    worker = make_remote_client(store_url, clock=FakeClock())
    checker = make_remote_client(store_url, clock=clock, alerts=[print])
    with worker.job("job").run() as run:
        run.log("page 7")
        worker.flush()
        clock.advance(seconds=59)
        assert checker.check() == []
        clock.advance(seconds=2)
        [alert] = checker.check()
        assert (alert.kind, alert.detail) == ("lost", "Output:\npage 7")
    worker.check()
    assert ([alert.kind for alert in worker.alerts], worker.get_run_statuses("job")) == (
        ["lost", "recovered"],
        ["ok"],
    )


@pytest.mark.parametrize("skew", [-30, 30])
def test_long_run_is_not_lost_with_clock_skew(make_remote_client, clock, tmp_path, skew):
    skewed_clock = FakeClock()
    skewed_clock.advance(seconds=skew)
    store = f"sqlite:///{tmp_path}/runs.db"
    worker, checker = (
        make_remote_client(store, clock=skewed_clock),
        make_remote_client(store, clock=clock),
    )
    job = worker.job("job", schedule="*/5 * * * *", grace="1m")
    with job.run():
        for _ in range(40):
            for host_clock in (skewed_clock, clock):
                host_clock.advance(seconds=15)
            if skewed_clock().minute % 5 == 0 and skewed_clock().second < 15:
                run_successfully(job)
            assert checker.check() == []
            worker.flush()
    assert worker.alerts == []


def test_held_file_lock_takes_precedence_over_expired_lease(subprocesses, make_client):
    program = subprocesses.start("""
        from cronwatch import Cronwatch
        cw = Cronwatch(app="shop")
        with cw.job("job").run():
            print(cw.flush()), input()
    """)
    program.wait_for_output("True").send_signal(signal.SIGSTOP)
    clock = FakeClock()
    clock.set(make_client().runs("job")[0].started_at)
    clock.advance(minutes=5)
    cw = make_client(clock=clock)
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == ([], ["running"])


def test_backward_clock_step_preserves_alert_order(cw, clock):
    job = cw.job("job", schedule="@hourly")
    clock.set("2027-06-01T01:00:20")
    run_successfully(job)
    for run_job, expected_kinds in (
        (run_with_error, ["failed"]),
        (run_successfully, ["recovered"]),
    ):
        clock.advance(seconds=-30)
        run_job(job)
        assert cw.check_new_alert_kinds() == expected_kinds


def test_scheduler_down_is_raised_before_any_job_is_due(realtime_client, time_traveller):
    def start_scheduler():
        scheduler = SimulatedScheduler(time_traveller)
        scheduler.add_job(nothing, "cron", hour=9, id="job")
        Watch(realtime_client).attach(scheduler)
        scheduler.start()
        realtime_client.flush()
        return scheduler

    start_scheduler().shutdown()
    time_traveller.shift(590)
    assert realtime_client.check_new_alert_kinds() == []
    time_traveller.shift(20)
    assert realtime_client.check_new_alert_kinds() == ["scheduler_down"]
    assert (realtime_client.alerts[0].job, realtime_client.get_job_names()) == (None, ["job"])
    time_traveller.move_to(parse_time("2027-06-01T09:11"))
    assert realtime_client.check_new_alert_kinds() == ["missed"]
    scheduler = start_scheduler()
    assert realtime_client.check_new_alert_kinds() == ["recovered"]
    scheduler.pause_job("job")
    realtime_client.flush()
    scheduler.shutdown()
    time_traveller.shift(700)
    assert realtime_client.check_new_alert_kinds() == []


def test_heartbeat_is_sent_once_per_healthy_minute(make_client, clock, service, tmp_path):
    cw = make_client(
        f"sqlite:///{tmp_path}/runs.db", clock=clock, heartbeat_url=f"{service.url}/ping"
    )
    for _ in range(7):
        cw.check()
        clock.advance(seconds=20)
    assert [request.path for request in service.requests] == ["/ping"] * 3
    (tmp_path / "directory").touch()
    broken = make_client(
        f"sqlite:///{tmp_path}/directory/runs.db", clock=clock, heartbeat_url=service.url
    )
    broken.check()
    assert (len(service.requests), len(broken.take_errors())) == (3, 1)
