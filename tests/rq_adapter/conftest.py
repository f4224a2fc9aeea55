import json
import time

import pytest
from redis import Redis
from rq import Queue

from cronwatch.adapter.messages import Stamp
from tests.support import redis_pubsub  # noqa: F401
from tests.support.waiting import wait_until

TASKS = """
    import asyncio, logging, os, signal, sys, time
    import rq
    import cronwatch

    def work(*args):
        logging.getLogger("shop").warning("working")

    def raise_in_callback(*args):
        raise OSError("callback")

    async def apply_behavior(behavior, secret=None):
        cronwatch.current().log(behavior)
        job = rq.get_current_job()
        if behavior in ("raises", "always fails") or (behavior == "fails once" and job.retries_left):
            raise ValueError("invalid input")
        if behavior == "always retries" or (behavior == "retries once" and not job.number_of_retries):
            return rq.Retry(1)
        if behavior == "exits":
            sys.exit(3)
        if behavior == "calls os._exit":
            os._exit(0)
        if behavior == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        job.connection.set(f"started {job.id}", 1)
        while behavior == "hangs" and not os.path.exists("release"):
            cronwatch.current().log("waiting")
            time.sleep(0.01)
"""
CONFIG = """
    import tests.support.redis_pubsub
    import json, os
    from rq import cron
    from rq.job import Job
    import cronwatch, cronwatch_rq, tasks

    REDIS_URL = os.environ["RQ_REDIS_URL"]
    cw = cronwatch.Cronwatch(alerts=[lambda alert: print(alert.title, alert.text)])
    watch = cronwatch_rq.Watch(cw, **json.loads(os.environ["WATCH"])).attach()
"""


class Project:
    """Runs real `rq` commands. The app name is derived from the config module, `shop`."""

    def __init__(self, subprocesses, url):
        self.subprocesses, self.url, self.watch_options = subprocesses, url, {}
        self.queue = Queue(connection=Redis.from_url(url))
        subprocesses.write_file("tasks.py", TASKS)
        self.write_app()

    def write_app(self, *sources):
        return self.subprocesses.write_file("shop.py", CONFIG, *sources)

    def start_command(self, *command, **env):
        return self.subprocesses.start_command(
            *command, RQ_REDIS_URL=self.url, WATCH=json.dumps(self.watch_options), **env
        )

    def start_worker(self, *arguments, subcommand="worker"):
        return self.start_command("rq", subcommand, "-c", "shop", *arguments).wait_for_output(
            "Listening on"
        )

    def send_task(self, behavior, job=None, **options):
        meta = {"cronwatch": Stamp(job or behavior, time.time()).encode()}
        return self.queue.enqueue("tasks.apply_behavior", behavior, "s3cr3t", meta=meta, **options)

    def start_blocking_task(self, job=None):
        """Enqueue a task that blocks, and wait until its function is executing."""
        rq_job = self.send_task("hangs", job)
        wait_until(lambda: self.queue.connection.exists(f"started {rq_job.id}"))
        return rq_job


@pytest.fixture
def project(subprocesses, redis):
    return Project(subprocesses, redis.url)
