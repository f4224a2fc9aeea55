"""The store is restored from a backup."""

import pytest
from sqlalchemy import select

from cronwatch.store.database import Database
from cronwatch.store.tables import metadata
from cronwatch_apscheduler import Watch
from tests.support.client import run_successfully, run_with_error
from tests.support.simulated_scheduler import SimulatedScheduler, nothing
from tests.support.waiting import wait_until


def back_up(client):
    """Return a function that restores the tables as they are now."""
    client.flush()
    database = Database(client._runtime.config.store_url, client._recorder.now)
    with database.write("shop") as transaction:
        rows = {
            table: [
                dict(zip(table.c.keys(), row, strict=True))
                for row in transaction.execute(select(table))
            ]
            for table in metadata.sorted_tables
        }

    def restore():
        with database.write("shop") as transaction:
            for table, table_rows in rows.items():
                transaction.execute(table.delete())
                transaction.execute_many(table.insert(), table_rows)
        database.close()

    return restore


def run_hourly(clock, client, jobs, hour_count):
    for _ in range(hour_count):
        clock.advance(hours=1)
        for job in jobs:
            run_successfully(job)
        client.check()


@pytest.mark.parametrize("restarts", [True, False])
def test_restore_raises_one_notice_and_monitoring_continues(
    make_client, clock, store_url, restarts
):
    cw = make_client(store_url, clock=clock)
    jobs = [cw.job("cron", schedule="@hourly"), cw.job("interval", schedule="every 1h")]
    with cw.job("long").run():
        restore = back_up(cw)
    run_hourly(clock, cw, jobs, 5)
    if restarts:
        cw.close()
    restore()
    assert cw.check_new_alert_kinds() == ["store_restored"]
    run_hourly(clock, cw, jobs, 2)
    assert cw.check_new_alert_kinds() == []
    clock.advance(hours=2)
    assert cw.check_new_alert_kinds() == ["missed", "missed"]


def test_slot_after_the_last_known_write_is_still_missed(make_client, clock, tmp_path):
    cw = make_client(f"sqlite:///{tmp_path}/runs.db", clock=clock)
    job = cw.job("job", schedule="@hourly")
    restore = back_up(cw)
    run_hourly(clock, cw, [job], 3)
    cw.close()
    clock.advance(minutes=90)
    restore()
    assert cw.check_new_alert_kinds() == ["store_restored"]
    clock.advance(seconds=61)
    assert cw.check_new_alert_kinds() == ["missed"]
    assert "04:00" in cw.alerts[-1].text


def test_second_host_extends_the_repair_and_declares_again(make_remote_client, clock, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    idle, busy = (make_remote_client(store, clock=clock) for _ in range(2))
    jobs = [busy.job("old", schedule="@hourly")]
    restore = back_up(busy)
    jobs.append(busy.job("new", schedule="@hourly"))
    clock.advance(minutes=1)
    idle.flush(), idle.close()
    run_hourly(clock, busy, jobs, 3)
    with busy._runtime.start().coordinator.shipper._lock:
        restore()
        assert idle.check_new_job_alerts() == [("store_restored", None)]
    clock.advance(seconds=20)
    busy.flush()
    clock.advance(minutes=2)
    assert idle.check() == busy.check() == []
    assert busy.get_job_status("new").schedule == "every hour at :00, UTC"


def test_scheduler_lists_its_entries_again(realtime_client, time_traveller):
    restore = back_up(realtime_client)
    time_traveller.shift(60)
    scheduler = SimulatedScheduler(time_traveller)
    scheduler.add_job(nothing, "cron", hour=9, id="job")
    Watch(realtime_client).attach(scheduler)
    scheduler.start()
    realtime_client.wait_for_listing()
    restore()
    assert realtime_client.check_new_alert_kinds() == ["store_restored"]
    assert wait_until(realtime_client.jobs)[0].schedule == "09:00 daily, UTC"


@pytest.mark.parametrize(
    ("run", "kind"), [(run_with_error, "failed reminder"), (run_successfully, "recovered")]
)
def test_incident_that_a_restore_reopens_does_not_hide_the_next_failure(cw, clock, run, kind):
    job = cw.job("job", schedule="@hourly", grace="5m")
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]
    restore = back_up(cw)
    run_hourly(clock, cw, [job], 1)
    restore()
    assert cw.check_new_alert_kinds() == ["recovered", "store_restored"]
    clock.advance(hours=1)
    run(job)
    clock.advance(minutes=6)
    assert cw.check_new_alert_kinds() == [kind]
