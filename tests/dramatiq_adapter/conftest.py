import json
import time

import pytest
from dramatiq import Message
from dramatiq.brokers.redis import RedisBroker

from cronwatch.adapter.messages import Stamp

APP = """
    import asyncio, json, logging, os, signal, sys, time
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker
    from dramatiq.middleware import AsyncIO, CurrentMessage, SkipMessage
    from periodiq import PeriodiqMiddleware, cron
    import cronwatch
    from cronwatch_dramatiq import Watch

    broker = RedisBroker(url=os.environ["BROKER"])
    broker.middleware = [middleware for middleware in broker.middleware if type(middleware).__name__ != "Prometheus"]
    for middleware in (CurrentMessage(), PeriodiqMiddleware()):
        broker.add_middleware(middleware)
    dramatiq.set_broker(broker)

    @dramatiq.actor
    def work(*args):
        logging.getLogger("shop").warning("working")

    cw = cronwatch.Cronwatch(app="shop", alerts=[lambda alert: print(alert.title, alert.text)])
    watch = Watch(cw, **json.loads(os.environ["WATCH"])).attach(broker)
"""


class Project:
    """Runs real `dramatiq` and `periodiq` commands on an app module that the test writes."""

    def __init__(self, subprocesses, url):
        self.subprocesses, self.url, self.watch_options = subprocesses, url, {}
        self.broker = RedisBroker(url=url, middleware=[])

    def write_app(self, *sources):
        self.subprocesses.write_file("proj.py", APP, *sources)

    def start_command(self, *command, **env):
        return self.subprocesses.start_command(
            *command, BROKER=self.url, WATCH=json.dumps(self.watch_options), **env
        )

    def start_worker(self, *arguments, command="dramatiq", **env):
        return self.start_command(
            command, "proj", "-p", "1", "-t", "4", *arguments, **env
        ).wait_for_output("ready for action")

    def send_task(self, actor, *args, job=None, **options):
        stamp = {"cronwatch": Stamp(job, time.time()).encode()} if job else {}
        self.broker.enqueue(Message("default", actor, args, {}, stamp | options))


@pytest.fixture
def project(subprocesses, redis):
    return Project(subprocesses, redis.url)
