"""An app that runs one failing scheduled job on each scheduler, and writes its tracing records.

Arguments: the library, and `before`, `after` or `unmonitored` for when it is set up relative to
cronwatch. Workers run in this process, so that one list holds all spans.
"""

import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from tests.support.waiting import wait_until
from tests.tracing import libraries

library, order = sys.argv[1:]
initialize_tracing = getattr(libraries, f"initialize_{library}")
if order != "after":
    start_span, get_records = initialize_tracing()

import celery.beat
import celery.signals
import dramatiq
import httpx
import periodiq
import rq.cron
import sqlalchemy
from apscheduler.schedulers.background import BackgroundScheduler
from dramatiq.brokers.stub import StubBroker
from redis import Redis

# Lazy, as in the `celery` command: Sentry must patch the tracer before the consumer imports it.
lazy from celery.contrib.testing.worker import start_worker

import cronwatch
import cronwatch_apscheduler
import cronwatch_celery
import cronwatch_dramatiq
import cronwatch_rq
from cronwatch.channels import Webhook
from tests.support import redis_pubsub  # noqa: F401

SERVICE_URL = os.environ["SERVICE_URL"]
executed_jobs = []


def execute_job(name):
    with start_span(f"work of {name}"):
        httpx.get(f"{SERVICE_URL}/host")
        with sqlalchemy.create_engine("sqlite://").connect() as connection:
            connection.exec_driver_sql("SELECT 42")
    executed_jobs.append(name)
    raise ValueError(f"{name} failed")


def rq_job():
    execute_job("rq_job")


# RQ rejects a function from `__main__`.
rq_job.__module__, sys.modules["host"] = "host", sys.modules["__main__"]


def run_celery():
    celery.signals.setup_logging.connect(lambda **_: None, weak=False)
    service = celery.beat.Service(app, scheduler_cls="celery.beat:Scheduler")
    celery.signals.beat_init.send(sender=service)
    service.scheduler.apply_entry(service.scheduler.schedule["celery_job"])
    with start_worker(app, perform_ping_check=False):
        wait_until(lambda: executed_jobs.count("celery_job") == 2)


def run_dramatiq():
    actors = [broker.get_actor("dramatiq_job")]
    periodiq.Scheduler(actors).send_actors(actors, datetime.now(UTC))
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=20)
    worker.start()
    broker.join("default", fail_fast=False)
    worker.stop()


def run_rq():
    connection = Redis.from_url(os.environ["REDIS_URL"])
    cron_scheduler = rq.cron.CronScheduler(connection=connection)
    cron_scheduler.register(rq_job, order, name="rq_job", interval=3600)
    cron_scheduler.enqueue_jobs()
    rq.SimpleWorker([order], connection=connection).work(burst=True)


def run_apscheduler():
    scheduler.start()
    wait_until(lambda: "apscheduler_job" in executed_jobs)
    scheduler.shutdown()


app = celery.Celery("shop", broker="memory://")
app.conf.broker_transport_options = {"polling_interval": 0.02}
app.conf.beat_schedule = {"celery_job": {"task": "task", "schedule": 3600, "args": ["celery_job"]}}
app.task(execute_job, name="task", autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
broker = StubBroker()
broker.add_middleware(periodiq.PeriodiqMiddleware(skip_delay=3600))
dramatiq.set_broker(broker)
scheduler = BackgroundScheduler(job_defaults={"misfire_grace_time": None})
scheduler.add_job(
    execute_job,
    "interval",
    ["apscheduler_job"],
    id="apscheduler_job",
    hours=1,
    next_run_time=datetime.now(UTC),
)

if order != "unmonitored":
    cw = cronwatch.Cronwatch(
        os.environ["STORE"],
        app="shop",
        alerts=[
            Webhook(f"{SERVICE_URL}/webhook/s3cr3t"),
            SERVICE_URL.replace("http", "json") + "/apprise/s3cr3t",
        ],
        heartbeat_url=f"{SERVICE_URL}/heartbeat/s3cr3t",
    )
    cronwatch_apscheduler.Watch(cw).attach(scheduler)
    cronwatch_celery.Watch(cw).attach(app)
    cronwatch_dramatiq.Watch(cw).attach(broker)
    cronwatch_rq.Watch(cw).attach()
if order == "after":
    start_span, get_records = initialize_tracing()
dramatiq.actor(
    lambda: execute_job("dramatiq_job"),
    actor_name="dramatiq_job",
    periodic=periodiq.cron("* * * * *"),
    max_retries=0,
)

for run_scheduler in (run_celery, run_dramatiq, run_rq, run_apscheduler):
    run_scheduler()
with start_span("request"):
    if order != "unmonitored":
        cw.check()
        cw.jobs()
    httpx.get(f"{SERVICE_URL}/host")
if order != "unmonitored":
    cw.close()
Path(f"{order}.json").write_text(json.dumps(get_records()))
