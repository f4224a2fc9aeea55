"""Several real processes on one store. Each runs on a simulated clock that the test advances."""

import pytest

from tests.support.clock import parse_time
from tests.support.waiting import wait_until

APP = """
    import os, sys, time_machine
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from cronwatch import Cronwatch
    from cronwatch_apscheduler import Watch
    from tests.support.clock import parse_time
    from tests.support.simulated_scheduler import SimulatedScheduler, nothing

    time_traveller = time_machine.travel(parse_time(os.environ["NOW"]), tick=False).start()
    cw = Cronwatch(app=os.environ.get("APP", "shop"), on_error=lambda error: os._exit(1))
    scheduler = SimulatedScheduler(time_traveller)
    if "JOBS" in os.environ:
        scheduler.add_jobstore(SQLAlchemyJobStore(os.environ["JOBS"]))
    watch = Watch(cw, source=os.environ.get("SOURCE", "main"), check=False).attach(scheduler)
    for name, _, hour in (word.partition("@") for word in sys.argv[1:]):
        scheduler.add_job(nothing, "cron", hour=hour, id=name)
    scheduler.start()
    for line in iter(lambda: (cw.flush(), print("done"), sys.stdin.readline())[2], ""):
        exec(line)
"""


class Cluster:
    def __init__(self, subprocesses, clock):
        self._subprocesses, self._clock, self._apps = subprocesses, clock, []

    def start(self, *entries, **env):
        self._clock.advance(seconds=1)
        app = self._subprocesses.start(APP, args=entries, NOW=self._clock().isoformat(), **env)
        self._apps.append(app)
        return app.wait_for_output("done")

    def execute(self, app, statement):
        done_count = app.output.count("done")
        app.send_line(statement)
        app.wait_for_output("done", done_count + 1)

    def run_until(self, end_time):
        self._clock.set(end_time)
        for app in self._apps:
            if app.process.poll() is None:
                self.execute(app, f"scheduler.run_until('{end_time}')")


@pytest.fixture
def cluster(subprocesses, clock):
    return Cluster(subprocesses, clock)


def get_fire_times(cw):
    return {job.name: job.schedule and job.schedule[:5] for job in cw.jobs()}


def test_jobs_of_two_apps_are_independent(cw, make_client, clock, cluster):
    blog = make_client(app="blog", clock=clock)
    cluster.start("report@2", "orders@3")
    cluster.start("report@5", APP="blog").kill()
    cluster.run_until("2027-06-01T06:00")
    assert (cw.check_new_alert_kinds(), blog.check_new_alert_kinds()) == (
        [],
        ["scheduler_down", "missed"],
    )
    assert (get_fire_times(cw), get_fire_times(blog)) == (
        {"orders": "03:00", "report": "02:00"},
        {"report": "05:00"},
    )


def test_jobs_of_killed_scheduler_are_missed_and_stay_scheduled(cw, cluster):
    cluster.start("mail@2", SOURCE="mail").kill()
    cluster.start("report@2", SOURCE="reports")
    cluster.run_until("2027-06-01T03:00")
    assert cw.check_new_job_alerts() == [("scheduler_down", None), ("missed", "mail")]
    assert get_fire_times(cw) == {"mail": "02:00", "report": "02:00"}


@pytest.mark.parametrize("old_starts_last", [False, True])
def test_rolling_deploy_uses_newest_live_scheduler(cw, cluster, old_starts_last):
    versions = {"old": ("moved@2", "dropped@3"), "new": ("moved@9", "added@4")}
    order = ["new", "old"] if old_starts_last else ["old", "new"]
    apps = {name: cluster.start(*versions[name]) for name in order}
    cluster.run_until("2027-06-01T00:10")
    assert cw.check_new_alert_kinds() == []
    assert get_fire_times(cw) == {
        "added": "04:00",
        "dropped": "03:00",
        "moved": "02:00" if old_starts_last else "09:00",
    }
    apps["old"].finish()
    cluster.run_until("2027-06-01T00:12")
    assert cw.check_new_alert_kinds() == ["unscheduled"]
    assert get_fire_times(cw) == {"added": "04:00", "dropped": None, "moved": "09:00"}
    cluster.run_until("2027-06-03T00:00")
    assert cw.check_new_alert_kinds() == []


def test_reschedule_to_a_past_hour_misses_no_slot(cw, cluster):
    app = cluster.start("report@2")
    cluster.run_until("2027-06-01T15:00")
    cluster.execute(app, "scheduler.reschedule_job('report', trigger='cron', hour=9)")
    assert cw.get_job_status("report").next_due == parse_time("2027-06-02T09:00")
    cluster.run_until("2027-06-02T15:00")
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("report")) == ([], ["ok", "ok"])


def test_pause_and_future_start_require_no_run(cw, cluster):
    app = cluster.start("report@2")
    cluster.execute(
        app, "scheduler.add_job(nothing, 'cron', hour=1, start_date='2027-06-09', id='later')"
    )
    cluster.execute(app, "scheduler.pause_job('report')")
    cluster.run_until("2027-06-03T15:00")
    cluster.execute(app, "scheduler.resume_job('report')")
    app.kill()
    assert cw.check_new_alert_kinds() == []
    cluster.run_until("2027-06-04T15:00")
    assert cw.check_new_job_alerts() == [("scheduler_down", None), ("missed", "report")]


def test_job_store_change_by_another_process_is_detected(cw, cluster, tmp_path):
    jobs = f"sqlite:///{tmp_path}/jobs.db"
    cluster.start("report@2", JOBS=jobs)
    editor = cluster.start(JOBS=jobs, APP="editor")
    cluster.execute(editor, "scheduler.reschedule_job('report', trigger='cron', hour=9)")
    cluster.execute(editor, "scheduler.add_job(nothing, 'cron', hour=4, id='added')")
    editor.finish()
    wait_until(lambda: get_fire_times(cw) == {"added": "04:00", "report": "09:00"})
    cluster.run_until("2027-06-02T00:00")
    assert cw.check_new_alert_kinds() == []
