"""A year of the real scheduler's loop, in zones with hour, half-hour and midnight changes."""

from datetime import timedelta

import pytest
from apscheduler.executors.debug import DebugExecutor

from cronwatch.schedules.formatting import format_datetime
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import nothing

START = parse_time("2027-01-10T12:07")
ZONES = [("Europe/Berlin", 2, 30), ("Australia/Lord_Howe", 2, 15), ("America/Santiago", 0, 0)]
LOSSY_JOB_COUNT = 7  # with fewer, the jobs would be flapping


class LossyExecutor(DebugExecutor):
    """Drops every seventh run of each 'lossy' job, staggered so that one job misses each day."""

    def __init__(self):
        super().__init__()
        self.counts, self.dropped_runs = {}, []

    def _do_submit_job(self, job, run_times):
        count = self.counts[job.id] = self.counts.get(job.id, 0) + 1
        if job.id == f"lossy {count % LOSSY_JOB_COUNT}":
            self.dropped_runs.append((job.id, run_times[0].timestamp()))
            self._run_job_success(job.id, [])
        else:
            super()._do_submit_job(job, run_times)


@pytest.mark.parametrize(("zone", "hour", "minute"), ZONES)
def test_only_dropped_runs_are_missed(
    realtime_client, start_scheduler, time_traveller, zone, hour, minute
):
    time_traveller.move_to(START)
    executor = LossyExecutor()
    scheduler = start_scheduler(timezone=zone, executors={"default": executor})
    scheduler.add_job(nothing, "cron", id="daily", hour=hour, minute=minute)
    scheduler.add_job(nothing, "cron", id="late", hour="23,1", minute=45, jitter=900)
    scheduler.add_job(
        nothing, "cron", id="nights", hour="0-3", minute="10,40", day_of_week="sat,sun"
    )
    scheduler.add_job(nothing, "cron", id="weeks", week="*/2", day_of_week="sun", hour=hour)
    scheduler.add_job(nothing, "interval", id="interval", hours=24)
    scheduler.add_job(nothing, "interval", id="drifting", hours=17, jitter=1800)
    for index in range(LOSSY_JOB_COUNT):
        scheduler.add_job(nothing, "cron", id=f"lossy {index}", hour=hour, minute=minute)
    for day in range(366):
        scheduler.run_until(START + timedelta(days=day))
        realtime_client.check()
    missed = [
        (alert.job, alert.text.splitlines()[0])
        for alert in realtime_client.alerts
        if alert.kind == "missed" and not alert.is_reminder
    ]
    assert {alert.kind for alert in realtime_client.alerts} == {"missed", "recovered"}
    assert len(executor.dropped_runs) > 360
    assert sorted(missed) == sorted(
        (job, f"Due: {format_datetime(zone, due)}") for job, due in executor.dropped_runs
    )
