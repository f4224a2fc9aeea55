"""Child tasks on real workers. Counts are (succeeded, failed, pending, unobserved)."""

import time
import uuid

import pytest
from celery import Celery, Task
from kombu.exceptions import EncodeError

from cronwatch.store import descendants
from cronwatch_celery import Watch
from tests.support.client import read_stored_bytes
from tests.support.descendants import get_latest_report, wait_for_descendants
from tests.support.optional_packages import build_python_path
from tests.support.simulated_scheduler import nothing
from tests.support.waiting import wait_until

TASKS = """
    from celery import chain, chord, group

    app.conf.result_backend = os.environ["BROKER"]

    @app.task(name="child", bind=True, max_retries=2, default_retry_delay=0)
    def child(self, behavior, secret=None):
        cronwatch.current().log(behavior)
        if behavior == "raises":
            raise ValueError("invalid input")
        if behavior == "always fails" or (behavior == "fails once" and not self.request.retries):
            raise self.retry(exc=OSError("down"))
        if behavior == "retries tomorrow":
            raise self.retry(countdown=86_400)
        if behavior == "sets FAILURE":
            self.update_state(state="FAILURE", meta={"exc_type": "OSError", "exc_message": "down", "args": secret})
            raise Ignore()
        if behavior == "ignores":
            raise Ignore()
        if behavior == "replaces":
            return self.replace(ok() | bad())
        if behavior == "is killed" and not self.request.retries:
            # The pool redelivers a task to another child unless it has registered its acceptance.
            while self.request.id not in str(app.control.inspect(limit=1).active()):
                pass
            os.kill(os.getpid(), signal.SIGKILL)
        while behavior == "hangs":
            open(self.request.id, "w").close()
            time.sleep(0.01)

    retried = app.task(child.run.__func__, name="retried", bind=True, retry_on_worker_lost=True, default_retry_delay=0)

    @app.task(name="page")
    def page(remaining_count):
        if remaining_count:
            page.delay(remaining_count - 1)

    @app.task(name="watched")
    def watched():
        raise ValueError("invalid input")

    def build(behavior, **options):
        return child.si(behavior, "s3cr3t").set(**options)

    ok, bad = lambda: build("returns"), lambda: build("raises")

    @app.task(name="dispatch", bind=True)
    def dispatch(self, source):
        return eval(source) and None
"""
FAILED = ["failed"]
# By the expression that the scheduled task evaluates, which is also its job's name.
COMMON_OUTCOMES = {
    "group(ok(), ok(), bad())()": ((2, 1, 0, 0), FAILED),
    "chord([ok(), ok()])(bad())": ((2, 1, 0, 0), FAILED),
    "chain(ok(), bad(), ok())()": ((1, 1, 0, 0), FAILED),
    "build('fails once').delay()": ((1, 0, 0, 0), []),
    "build('always fails').delay()": ((0, 1, 0, 0), FAILED),
    "self.replace(bad())": ((0, 1, 0, 0), FAILED),
}
CANVAS_OUTCOMES = {
    "chord([ok(), bad()])(ok())": ((1, 1, 0, 1), FAILED),
    "chord([ok() | bad(), ok()])(ok())": ((2, 1, 0, 1), FAILED),
    "chord([ok() | ok(), ok()])(ok() | ok())": ((5, 0, 0, 0), []),
    "chord([ok(), ok()])(group(ok(), bad()))": ((3, 1, 0, 0), FAILED),
    "chord([])(ok())": ((1, 0, 0, 0), []),
    "(ok() | group(ok(), ok()) | ok())()": ((4, 0, 0, 0), []),
    "chord([ok(), build('ignores')])(ok())": ((2, 0, 1, 0), []),
    "chord([ok(), build('returns', expires=0.001)])(ok())": ((1, 1, 0, 1), FAILED),
    "[each.apply_async(task_id='a') for each in (ok(), bad())]": ((1, 1, 0, 0), FAILED),
    "chord([ok()])(build('returns', queue='other'))": ((1, 0, 0, 1), []),
    "ok().apply_async(link=bad())": ((1, 1, 0, 0), FAILED),
    "bad().apply_async(link_error=page.si(0))": ((1, 1, 0, 0), FAILED),
    "self.replace(group(ok(), ok()))": ((3, 0, 0, 0), []),
    "build('replaces').delay()": ((2, 1, 0, 0), FAILED),
    "build('sets FAILURE').delay()": ((0, 1, 0, 0), FAILED),
    "build('returns', countdown=0.2).delay()": ((1, 0, 0, 0), []),
    "build('returns', countdown=86_400).delay()": ((0, 0, 0, 1), []),
    "build('returns', queue='other').delay()": ((0, 0, 0, 1), []),
    "app.send_task('missing')": ((0, 1, 0, 0), FAILED),
    "build('retries tomorrow').delay()": ((0, 0, 1, 0), []),
    "page.delay(4)": ((5, 0, 0, 0), []),
    "page.delay(101)": ((100, 0, 0, 1), []),
    "watched.delay()": ((0, 1, 0, 0), []),
}
SENTRY = "import sentry_sdk; sentry_sdk.init(traces_sample_rate=1.0, spotlight=False)"


def load_root(client, job_name):
    queries, [run] = client._runtime.queries, client.runs(job_name)
    root_id = descendants.compute_root_id(queries.get_job(client.app, job_name).id, run.id)
    with queries._database.read() as transaction:
        return descendants.load_roots(transaction, [root_id])[root_id]


def dispatch_all(project, client, expected):
    for source in expected:
        project.send_task("dispatch", source, job=source)
    wait_for_descendants(client, expected)


@pytest.mark.parametrize("variant", ["threads", "gevent", "sentry", "protocol 1"])
def test_child_outcomes(project, realtime_client, variant):
    realtime_client.flush()
    protocol = f"app.conf.task_protocol = {1 if variant == 'protocol 1' else 2}"
    project.write_app(TASKS, protocol, prelude=SENTRY if variant == "sentry" else "")
    env = {"PYTHONPATH": f".:{build_python_path('tracing')}"} if variant == "sentry" else {}
    worker = project.start_worker(
        "-P", variant if variant in ("threads", "gevent") else "solo", **env
    )
    dispatch_all(project, realtime_client, COMMON_OUTCOMES)
    assert "cronwatch:" not in worker.output


def test_canvas_and_lost_children_in_prefork_pool(
    project, realtime_client, state_directory, tmp_path
):
    realtime_client.start()
    realtime_client.flush()
    project.watch_options = {"jobs": {"watched": {}}}
    project.write_app(TASKS)
    worker = project.start_worker()
    dispatch_all(project, realtime_client, COMMON_OUTCOMES | CANVAS_OUTCOMES)
    assert [alert.kind for alert in realtime_client.alerts if alert.job == "watched"] == FAILED
    [failure] = get_latest_report(realtime_client, "group(ok(), ok(), bad())()").failures
    assert (failure.task, failure.output) == ("child", "raises")
    assert 'raise ValueError("invalid input")' in failure.error

    [failure] = get_latest_report(realtime_client, "self.replace(bad())").failures
    assert failure.id == str(uuid.UUID(failure.id))

    delayed = "build('retries tomorrow').delay()"
    wait_until(lambda: load_root(realtime_client, delayed).retry_at > time.time() + 86_000)

    terminated = "build('hangs', task_id='terminated').delay()"
    project.send_task("dispatch", terminated, job=terminated)
    wait_until((tmp_path / "terminated").exists)
    project.revoke_task("terminated", terminate=True)
    expected = {
        "build('hangs', time_limit=0.3).delay()": ((0, 1, 0, 0), FAILED),
        "build('is killed').delay()": ((0, 1, 0, 0), FAILED),
    }
    if hasattr(Task, "retry_on_worker_lost"):  # since Celery 5.7
        expected["retried.delay('is killed')"] = ((1, 0, 0, 0), [])
    dispatch_all(project, realtime_client, expected)
    wait_for_descendants(realtime_client, {terminated: ((0, 0, 0, 1), [])})

    # A replaced run is skipped, so its replacement is what closes the incident.
    project.send_task("dispatch", "self.replace(ok())", job="self.replace(bad())")
    expected = {"self.replace(bad())": ((1, 0, 0, 0), ["failed", "recovered"])}
    wait_for_descendants(realtime_client, expected)
    assert "cronwatch:" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


def test_polled_chord_and_malformed_headers(project, realtime_client, tmp_path):
    realtime_client.flush()
    project.write_app(TASKS, f"app.conf.result_backend = 'file://{tmp_path}'")
    worker = project.start_worker("-P", "solo")
    for headers in ({"cronwatch_root": "[1"}, {"cronwatch_root": [1]}, {"cronwatch": {"a": 1}}):
        project.send_task("work", headers=headers)
    dispatch_all(project, realtime_client, {"chord([ok(), ok()])(bad())": ((2, 1, 0, 0), FAILED)})
    assert "celery.chord_unlock" in worker.output
    assert worker.output.count("working") == 3
    assert "cronwatch:" not in worker.output


def test_eager_children_and_reported_failure(project, realtime_client):
    project.watch_options = {"jobs": {"child": {}}}
    project.write_app(TASKS, "app.conf.task_always_eager = True")
    project.run_script("""
        child.delay("sets FAILURE")
        watch.detach()
        Watch(cw).attach(app)
        with cw.job("root").run():
            build("fails once").delay(), bad().delay(), page.delay(1)
    """)
    assert [run.error for run in realtime_client.runs("child")] == ["OSError: down"]
    report = get_latest_report(realtime_client, "root")
    assert (report.succeeded, report.failed, report.has_ended) == (3, 1, True)


def test_failed_send_and_message_of_another_app_are_not_awaited(cw):
    with (
        Celery(broker="memory://", set_as_current=False) as app,
        Celery(broker="memory://", set_as_current=False) as other_app,
    ):
        watch = Watch(cw).attach(app)
        app.conf.task_default_queue = other_app.conf.task_default_queue = "unconsumed"
        watch._list_links()[0].worker_started(lambda: ["celery:unconsumed"])
        task = app.task(nothing, name="task", shared=False)
        with cw.job("root").run():
            with pytest.raises(EncodeError):
                task.delay(object())
            other_app.send_task("other")
            task.delay()
        watch.detach()
    counts = get_latest_report(cw, "root").counts_by_task
    assert {name: (each.sent, each.pending) for name, each in counts.items()} == {
        "other": (1, 0),
        "task": (1, 1),
    }


SCHEDULER = """
    import asyncio, threading
    from datetime import UTC, datetime
    from apscheduler.executors import asyncio as asyncio_executor, pool
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    import cronwatch_apscheduler

    def send():
        bad().delay()

    async def send_async():
        await asyncio.to_thread(send)

    async def main():
        executors = {"threads": pool.ThreadPoolExecutor(1), "processes": pool.ProcessPoolExecutor(1), "loop": asyncio_executor.AsyncIOExecutor()}
        scheduler = AsyncIOScheduler(executors=executors, job_defaults={"misfire_grace_time": None})
        cronwatch_apscheduler.Watch(cw, jobs={"opted out": {"track_children": False}}).attach(scheduler)
        now = {"hours": 1, "next_run_time": datetime.now(UTC)}
        scheduler.add_job(send, "interval", id="opted out", executor="threads", **now)
        scheduler.add_job(bad().delay, "interval", id="hand-off", executor="threads", **now)
        for name in executors:
            scheduler.add_job(send_async if name == "loop" else send, "interval", id=name, executor=name, **now)
        scheduler.start()
        cw.job("decorated")(send)()
        await asyncio.Event().wait()

    if __name__ == "__main__":
        asyncio.run(main())
"""


def test_roots_outside_celery(project, realtime_client, subprocesses):
    realtime_client.flush()
    project.write_app(TASKS)
    project.start_worker("-P", "solo")
    subprocesses.start("from proj import *", SCHEDULER, **project._build_environment())
    expected = dict.fromkeys(("threads", "processes", "loop", "decorated"), ((0, 1, 0, 0), FAILED))
    wait_for_descendants(realtime_client, expected | {"hand-off": (None, FAILED)})
    realtime_client.wait_for_run("opted out", "ok")
    assert get_latest_report(realtime_client, "opted out") is None
