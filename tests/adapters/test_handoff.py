"""APScheduler provides the schedule, and a queue's worker records the run."""

import dramatiq
import pytest
from celery import Celery
from celery.contrib.testing.worker import start_worker
from dramatiq.brokers.stub import StubBroker
from redis import Redis
from rq import Queue, SimpleWorker

import cronwatch_apscheduler
import cronwatch_celery
import cronwatch_dramatiq
import cronwatch_rq
from tests.support.clock import parse_time
from tests.support.simulated_scheduler import SimulatedScheduler, nothing


def set_up_dramatiq(cw, request):
    broker = StubBroker()
    cronwatch_dramatiq.Watch(cw).attach(broker)

    def run_worker():
        worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
        worker.start()
        broker.join("default")
        worker.stop()

    return dramatiq.actor(nothing, actor_name="task", broker=broker).send, [], run_worker


def set_up_rq(cw, request):
    queue = Queue(connection=Redis.from_url(request.getfixturevalue("redis").url))
    cronwatch_rq.Watch(cw).attach()
    worker = SimpleWorker([queue], connection=queue.connection)
    return queue.enqueue, [nothing], lambda: worker.execute_job(queue.get_jobs()[0], queue)


def set_up_celery(cw, request):
    app = Celery("proj", broker="memory://", set_as_current=False)
    app.conf.update(
        task_default_queue=request.node.name, broker_transport_options={"polling_interval": 0.01}
    )
    cronwatch_celery.Watch(cw).attach(app)

    def run_worker():
        with start_worker(app, perform_ping_check=False):
            cw.wait_for_run("job", "ok")

    return app.task(nothing, name="task", shared=False).delay, [], run_worker


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("set_up_queue", [set_up_dramatiq, set_up_rq, set_up_celery])
def test_worker_records_the_run_of_a_handoff(
    realtime_client, time_traveller, request, set_up_queue, is_wrapped
):
    send, args, run_worker = set_up_queue(realtime_client, request)
    scheduler = SimulatedScheduler(time_traveller)
    scheduler.add_job(
        (lambda *args: send(*args)) if is_wrapped else send, "cron", args, hour=9, id="job"
    )
    cronwatch_apscheduler.Watch(
        realtime_client, jobs={"job": {"handoff": True}} if is_wrapped else None
    ).attach(scheduler)
    scheduler.start()
    realtime_client.flush()
    scheduler.run_until("2027-06-01T09:11")
    assert (realtime_client.check_new_alert_kinds(), realtime_client.runs("job")) == (
        ["missed"],
        [],
    )
    assert "sent to the queue" in realtime_client.alerts[0].text
    run_worker()
    assert [(run.status, run.due_at) for run in realtime_client.runs("job")] == [
        ("ok", parse_time("2027-06-01T09:00"))
    ]
    assert realtime_client.check_new_alert_kinds() == ["recovered"]


@pytest.mark.parametrize(("function", "status"), [(nothing, "skipped"), (lambda: 1 / 0, "failed")])
def test_handoff_without_message_is_skipped_or_failed(
    realtime_client, time_traveller, function, status
):
    cronwatch_dramatiq.Watch(realtime_client).attach(StubBroker())
    scheduler = SimulatedScheduler(time_traveller)
    scheduler.add_job(function, "cron", hour=9, id="job")
    cronwatch_apscheduler.Watch(realtime_client, defaults={"handoff": True}).attach(scheduler)
    scheduler.start()
    scheduler.run_until("2027-06-01T09:01")
    assert realtime_client.get_run_statuses("job") == [status]


def test_handoff_has_the_options_of_its_task(realtime_client, time_traveller):
    broker, scheduler = StubBroker(), SimulatedScheduler(time_traveller)
    queue_defaults = {"runbook_url": "https://wiki.example/a", "grace": "2h"}
    cronwatch_dramatiq.Watch(realtime_client, defaults=queue_defaults).attach(broker)
    actor = dramatiq.actor(nothing, broker=broker, cronwatch={"tags": ["money"]})
    scheduler.add_job(actor.send, "cron", hour=9, id="job")
    cronwatch_apscheduler.Watch(realtime_client, defaults={"grace": "5m"}).attach(scheduler)
    scheduler.start()
    realtime_client.flush()
    scheduler.run_until("2027-06-01T09:06")
    [alert] = realtime_client.check()
    assert (alert.kind, alert.runbook_url) == ("missed", "https://wiki.example/a")
    assert "money" in alert.tags
