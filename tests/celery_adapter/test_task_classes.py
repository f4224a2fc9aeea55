"""Tasks that Celery does not execute as ordinary functions, on a real worker."""

import time

from cronwatch.adapter.messages import Stamp
from tests.support.health import list_doctor_problems
from tests.support.optional_packages import build_python_path

TASKS = """
    import asyncio
    from celery import Task
    from celery.worker import strategy
    from celery_batches import Batches

    @app.task(name="coroutine")
    async def coroutine():
        pass

    @app.task(name="generator")
    def generator():
        yield

    @app.task(name="retrying", bind=True)
    def retrying(self):
        if not self.request.retries:
            self.retry(countdown=0.2)

    class AwaitingTask(Task):
        def __call__(self):
            return asyncio.run(self.run())

    @app.task(name="awaited", base=AwaitingTask)
    async def awaited():
        pass

    @app.task(name="batch", base=Batches, flush_every=2, flush_interval=60)
    def batch(requests):
        if requests[0].args:
            raise ValueError("invalid input")

    def do_nothing():
        pass

    class DelegatingTask(Task):
        def Strategy(self, *args):
            return strategy.default(*args)

    class InlineTask(Task):
        def Strategy(self, task, app, consumer):
            return lambda message, *args: (task.run(), message.ack())

    app.task(do_nothing, name="delegating", base=DelegatingTask)
    app.task(do_nothing, name="inline", base=InlineTask)
"""
OK, FAILED = (["ok"], []), (["failed"], ["failed"])


def test_outcomes_of_unusual_tasks(project, realtime_client, cli):
    realtime_client.flush()
    project.write_app(TASKS)
    for name in ("coroutine", "generator", "awaited", "delegating", "inline", "inline"):
        project.send_task(name, job=name)
    project.send_task("delegating", job="expired", expires=-1)
    for job, args in (("batch 1", ()), ("batch 2", ()), ("batch 3", (1,)), (None, ())):
        project.send_task("batch", *args, job=job)
    nested_headers = {"cronwatch": Stamp("traced", time.time()).encode(), "headers": {"id": "1"}}
    project.send_task("retrying", headers=nested_headers)
    worker = project.start_worker(PYTHONPATH=build_python_path("celery-batches"))
    realtime_client.wait_for_outcomes(
        dict.fromkeys(("awaited", "delegating", "batch 1", "batch 2"), OK)
        | {"traced": (["returned", "ok"], [])}
        | dict.fromkeys(("coroutine", "generator", "batch 3"), FAILED)
        | {"inline": (["skipped"] * 2, []), "expired": (["returned"], [])}
    )
    assert "nothing will await" in realtime_client.runs("coroutine")[0].error
    assert worker.output.count("cannot be observed") == 1
    (problem,) = [text for text in list_doctor_problems(cli, "--app", "shop") if "Strategy" in text]
    assert "task 'inline' cannot be observed" in problem
