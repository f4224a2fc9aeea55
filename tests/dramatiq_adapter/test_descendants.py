"""Child tasks, on real workers."""

import json

import dramatiq
import pytest
from dramatiq import Message
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import RedisBackend

from cronwatch_dramatiq import Watch
from tests.dramatiq_adapter.test_attempts import ACTORS, WORKERS
from tests.support.client import read_stored_bytes
from tests.support.descendants import wait_for_descendants
from tests.support.waiting import wait_until

HEADER = "cronwatch_root"
DISPATCHERS = """
    from dramatiq.middleware import GroupCallbacks
    from dramatiq.rate_limits.backends import RedisBackend

    broker.add_middleware(GroupCallbacks(RedisBackend(url=os.environ["BROKER"])))

    if os.environ.get("ASYNC"):
        @dramatiq.actor
        async def send_child(behavior):
            apply_behavior.send(behavior)
    else:
        @dramatiq.actor
        def send_child(behavior):
            apply_behavior.send(behavior)
"""


@pytest.fixture
def client(project, realtime_client):
    project.write_app(ACTORS, DISPATCHERS)
    project.broker.add_middleware(GroupCallbacks(RedisBackend(url=project.url)))
    realtime_client.flush()
    Watch(realtime_client).attach(project.broker)
    return realtime_client


def build_message(*args, actor="apply_behavior", queue="default", **options):
    return Message(queue, actor, args, {}, options)


def run_group(broker, *members):
    group = dramatiq.group(members, broker=broker)
    group.add_completion_callback(build_message("returns"))
    return group.run()


@pytest.mark.parametrize("worker_type", ["sync", "async"])
def test_child_outcomes(project, client, worker_type, state_directory):
    broker, worker = project.broker, project.start_worker(**WORKERS[worker_type])
    client.check()
    succeeded, failed = ((1, 0, 0, 0), []), ((0, 1, 0, 0), ["failed"])
    cases = {
        "fails once": (build_message("fails once", "s3cr3t"), succeeded),
        "retries once": (build_message("retries once"), succeeded),
        "always fails": (build_message("always fails"), failed),
        "throws": (build_message("throws"), failed),
        "time limit": (build_message("hangs", time_limit=100, max_retries=0), failed),
        "unknown actor": (build_message(actor="missing"), failed),
        "age limit": (build_message("returns", max_age=-1), ((0, 1, 0, 0), ["failed"])),
        "skips": (build_message("skips"), ((0, 0, 0, 1), [])),
        "unconsumed": (build_message("throws", queue="other"), ((0, 0, 0, 1), [])),
        "nested": (build_message("returns", actor="send_child"), ((2, 0, 0, 0), [])),
        "on_success": (build_message("returns", on_success="work"), ((2, 0, 0, 0), [])),
        "on_failure": (build_message("throws", on_failure="work"), ((1, 1, 0, 0), ["failed"])),
    }
    for name, (message, _) in cases.items():
        with client.job(name).run():
            broker.enqueue(message)
    with client.job("delayed").run():
        broker.enqueue(build_message("returns"), delay=50)
        broker.enqueue(build_message("returns"), delay=30 * 86_400_000)
    pipeline = dramatiq.pipeline([build_message("returns") for _ in range(3)], broker=broker)
    client.job("pipeline")(lambda: pipeline.run())()
    with client.job("group").run():
        steps = dramatiq.pipeline([build_message("returns") for _ in range(2)], broker=broker)
        run_group(broker, build_message("returns"), steps)
    with client.job("failed group").run():
        run_group(broker, build_message("returns"), build_message("throws"))
    project.send_task("send_child", "always fails", job="stamped")
    wait_for_descendants(
        client,
        {name: expected for name, (_, expected) in cases.items()}
        | {
            "delayed": ((1, 0, 0, 1), []),
            "pipeline": ((3, 0, 0, 0), []),
            "group": ((4, 0, 0, 0), []),
            "failed group": ((1, 1, 0, 1), ["failed"]),
            "stamped": failed,
        },
    )
    text = client.wait_for_alert("failed", "stamped").text
    assert "1 of 1 child tasks failed (apply_behavior: 1)" in text
    assert "cronwatch:" not in worker.output
    assert "Unexpected failure" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


def test_worker_without_retries_or_group_callbacks(project, client):
    project.write_app(
        ACTORS,
        "broker.middleware = [each for each in broker.middleware if type(each).__name__ != 'Retries']",
    )
    project.start_worker()
    with client.job("group", timeout=1).run():
        run_group(project.broker, build_message("returns"))
    with client.job("unretried").run():
        project.broker.enqueue(build_message("always fails"))
    wait_for_descendants(
        client, {"group": ((1, 0, 1, 0), ["stuck"]), "unretried": ((0, 1, 0, 0), ["failed"])}
    )


def test_invalid_header_makes_an_unwatched_message(project, client):
    with client.job("root").run():
        project.broker.enqueue(build_message(actor="work", queue="other"))
    [stored] = project.broker.client.hvals("dramatiq:other.msgs")
    headers = [json.loads(stored)["options"][HEADER], "", "[", "[[]]", 7, {"id": 1}]
    for header in headers:
        project.send_task("work", **{HEADER: header})
    worker = project.start_worker().wait_for_output("working", len(headers))
    wait_for_descendants(client, {"root": ((0, 0, 0, 1), [])})
    assert "cronwatch:" not in worker.output
    assert "Unexpected failure" not in worker.output


def test_header_is_only_on_descendants(realtime_client):
    broker, message = StubBroker(middleware=[]), build_message()
    broker.declare_queue("default")
    Watch(realtime_client).attach(broker)
    realtime_client.job("root")(lambda: broker.enqueue(message))()
    with realtime_client.job("untracked", track_children=False).run():
        broker.enqueue(message)
    broker.enqueue(message)
    sent = [Message.decode(data) for data in broker.queues["default"].queue]
    assert [HEADER in each.options for each in sent] == [True, False, False]


def test_apscheduler_job_is_a_root(project, client):
    project.start_worker()
    project.subprocesses.start(
        """
        import sys
        from apscheduler.schedulers.background import BackgroundScheduler
        import cronwatch_apscheduler, proj

        def dispatch():
            proj.apply_behavior.send("throws")
            scheduler.pause()

        scheduler = BackgroundScheduler()
        scheduler.add_job(dispatch, "interval", seconds=1, id="dispatch", misfire_grace_time=60)
        cronwatch_apscheduler.Watch(proj.cw).attach(scheduler)
        scheduler.start()
        sys.stdin.read()
        """,
        BROKER=project.url,
        WATCH="{}",
    )
    wait_until(lambda: "dispatch" in client.get_job_names())
    wait_for_descendants(client, {"dispatch": ((0, 1, 0, 0), ["failed"])})
