import json
import time

import pytest
from celery import Celery

from cronwatch.adapter.messages import Stamp
from tests.support.simulated_scheduler import nothing
from tests.support.waiting import wait_until

APP = """
    import json, logging, os, signal, sys, time
    from datetime import timedelta
    from celery import Celery
    from celery.exceptions import Ignore, Reject
    from celery.schedules import crontab, schedule
    import cronwatch
    from cronwatch_celery import Watch

    app = Celery("proj", broker=os.environ["BROKER"])
    cw = globals().get("cw") or cronwatch.Cronwatch(app="shop", alerts=[lambda alert: print(alert.title, alert.text, file=sys.__stdout__)])
    watch = Watch(cw, **json.loads(os.environ["WATCH"])).attach(app)
    app.conf.update(worker_lost_wait=1, beat_max_loop_interval=0.5)

    @app.task(name="work")
    def work(*args):
        logging.getLogger("shop").warning("working")
        if run := cronwatch.current():
            run.metric("pid", os.getpid())
"""


class Project:
    """Runs real `celery` commands on an app module that the test writes."""

    def __init__(self, subprocesses, broker):
        self.subprocesses, self.broker, self.watch_options = subprocesses, broker, {}

    def write_app(self, *sources, prelude=""):
        self.subprocesses.write_file("proj.py", prelude, APP, *sources)

    def _build_environment(self, **overrides):
        return {
            "BROKER": self.broker,
            "WATCH": json.dumps(self.watch_options),
            "C_FORCE_ROOT": "1",
        } | overrides

    def _start_celery(self, *arguments, **env):
        return self.subprocesses.start_command(
            "celery", "-A", "proj", *arguments, "-l", "info", **self._build_environment(**env)
        )

    def start_worker(self, *arguments, **env):
        fast_start_flags = ("--without-mingle", "--without-gossip", "--without-heartbeat")
        return self._start_celery(
            "worker", "-c", "2", *fast_start_flags, *arguments, **env
        ).wait_for_output(" ready.")

    def start_beat(self, *arguments, **env):
        return self._start_celery("beat", *arguments, **env).wait_for_output("beat: Starting")

    def run_script(self, source):
        return self.subprocesses.run("from proj import *", source, **self._build_environment())

    def send_task(self, task, *args, job=None, **options):
        """Send `task`. With `job`, add the stamp that beat adds for that entry."""
        headers = {"cronwatch": Stamp(job, time.time()).encode()} if job else None
        with Celery(broker=self.broker, set_as_current=False) as app:
            return app.send_task(task, args, **{"headers": headers} | options).id

    def revoke_task(self, task_id, **options):
        with Celery(broker=self.broker, set_as_current=False) as app:
            wait_until(lambda: app.control.revoke(task_id, reply=True, limit=1, **options))


@pytest.fixture
def app():
    with Celery("proj", broker="memory://", set_as_current=False) as app:
        app.task(nothing, name="work", shared=False)
        app.conf.task_always_eager = True
        yield app


@pytest.fixture
def project(subprocesses, redis):
    return Project(subprocesses, redis.url)
