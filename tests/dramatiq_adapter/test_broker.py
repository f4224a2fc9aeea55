"""What attaching changes in a broker, and actors whose call does no work."""

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

from cronwatch_dramatiq import Watch


def process_messages(broker, queue_name):
    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
    worker.start()
    try:
        broker.join(queue_name, fail_fast=True, timeout=30_000)
    finally:
        worker.stop()


@pytest.mark.parametrize(("check", "expected_queues"), [(True, set()), (False, {"default"})])
def test_only_check_false_declares_the_check_actors_queue(realtime_client, check, expected_queues):
    broker = StubBroker()
    Watch(realtime_client, check=check).attach(broker)
    assert {name for name in broker.get_declared_queues() if ".DQ" not in name} == expected_queues
    broker.declare_queue("default")
    broker.get_actor("cronwatch_check").send()
    process_messages(broker, "default")
    assert broker.dead_letters == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_unstarted_coroutine_or_generator_fails_the_run(realtime_client):
    async def fetch_rows():
        pass

    def generate_rows():
        yield

    broker, functions = (
        StubBroker(),
        {"coroutine": lambda: fetch_rows(), "generator": generate_rows},
    )
    Watch(realtime_client).attach(broker)
    for name, function in functions.items():
        dramatiq.actor(function, actor_name=name, broker=broker, cronwatch={}).send()
    process_messages(broker, "default")
    realtime_client.wait_for_outcomes(dict.fromkeys(functions, (["failed"], ["failed"])))
