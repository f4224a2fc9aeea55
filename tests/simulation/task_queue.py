"""A queue for the jobs' child tasks. Its broker never fails, and does not redeliver a message."""

import random
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from greenlet import getcurrent

from cronwatch.adapter import BaseWatch, prepare_send
from tests.simulation.faults import kill_and_restart
from tests.simulation.history import Run, Task, TaskAttempt
from tests.simulation.scenario import RUN_SECONDS, PlannedFault

_QUEUE = "queue:default"
_RETRY_SECONDS, _RESTART_SECONDS = 10, 20
_NESTED_PLANS = {"nest": "ok", "nest_fail": "fail"}


class TaskError(Exception):
    pass


class _Message(NamedTuple):
    root: Run
    task: Task
    header: str | None


class _WorkerWatch(BaseWatch):
    integration = "queue"

    def validate_target(self, target):
        return target

    def install_hooks(self, target, link):
        self.runs = link.runs
        link.worker_started(lambda: [_QUEUE])


class TaskQueue:
    def __init__(self, world):
        self._world, self._kernel = world, world.kernel
        self._messages, self._waiters = deque(), []

    def send_task(self, root, plan):
        sender = self._world.records[self._kernel.process]
        task = Task(f"{root.token}-task-{len(root.tasks)}", plan, sender, self._kernel.now)
        root.tasks.append(task)
        outgoing = prepare_send("render", _QUEUE, task.token)
        if plan != "drop":
            self._enqueue(_Message(root, task, outgoing.header))
        outgoing.record_send()
        self._world.log(f"{task.token} is sent ({plan})")

    def start_consumer(self, cw):
        kernel, runs = self._kernel, _WorkerWatch(cw, check=False).attach(object()).runs

        def consume_messages():
            while kernel.wait_until(lambda: self._messages, self._waiters):
                kernel.spawn(kernel.process, self._run_attempt, runs, self._messages.popleft())
                kernel.sleep(0.05)  # another consumer takes the next message

        kernel.spawn(kernel.process, consume_messages)

    def _enqueue(self, message):
        self._messages.append(message)
        self._kernel.notify_all(self._waiters)

    def _run_attempt(self, runs, message):
        world, kernel, (root, task, header) = self._world, self._kernel, message
        is_retried = task.plan.startswith("retry") and not task.attempts
        is_failing = is_retried or task.plan in ("fail", "retry_fail")
        getcurrent().is_job = True
        run = runs.create_run(
            runs.resolve_descendant(None, header, "render", task.token, len(task.attempts))
        )
        run.task_id = task.token
        attempt = TaskAttempt(world.records[kernel.process], kernel.now)
        task.attempts.append(attempt)
        world.log(f"{task.token} starts in {attempt.process.name}")
        with suppress(TaskError), run:
            kernel.sleep(random.Random(task.token).uniform(*RUN_SECONDS.get(task.plan, (0.2, 8))))
            if task.plan in _NESTED_PLANS:
                self.send_task(root, _NESTED_PLANS[task.plan])
            elif task.plan == "kill":
                fault = PlannedFault("kill", (), kernel.now, _RESTART_SECONDS)
                kill_and_restart(world, fault, kernel.process)
            elif is_retried:
                run.end("failed", TaskError("a transient error"), final=False)
            elif is_failing:
                raise TaskError(f"<{task.token}>")
        attempt.end = kernel.now
        attempt.outcome = "retried" if is_retried else "failed" if is_failing else "ok"
        world.log(f"{task.token} ends: {attempt.outcome}")
        if is_retried:
            kernel.spawn(world.controller, self._enqueue_retry, message)

    def _enqueue_retry(self, message):
        self._kernel.sleep(_RETRY_SECONDS)
        self._enqueue(message)
