"""Support for task classes that replace Celery's `Strategy`, the handler of a task's messages."""

from collections.abc import Callable, Sequence
from typing import Any

from celery import Task, signals

from cronwatch.adapter import Attempt, Link
from cronwatch_celery.signals import connect_signal
from cronwatch_celery.worker import ATTEMPT_KEY, resolve_message


class StrategyHooks:
    def __init__(self, app: Any, link: Link) -> None:
        self._app = app
        self._link = link
        self._batch_attribute = f"_cronwatch_batch_{id(self)}"
        # Ids of the messages being handled for which Celery has not yet sent a signal.
        self._unobserved_ids: set[str | None] = set()
        connect_signal(link, signals.worker_init, self._on_worker_init)

    def begin_batch(self, task: Any, args: Sequence[Any]) -> None:
        """celery-batches calls a task once for a list of requests. Each watched one is a run."""
        if not hasattr(task, "flush_every"):
            return
        runs = []
        for request in args[0]:
            if fields := request.request_dict.get("delivery_info", {}).pop(ATTEMPT_KEY, None):
                # Guards are not acquired, because a request cannot be removed from its batch.
                runs.append(self._link.runs.create_run(Attempt(*fields)).begin())
        setattr(task.request, self._batch_attribute, runs)

    def end_batch(self, task: Any, is_successful: bool, result: object) -> None:
        for run in reversed(getattr(task.request, self._batch_attribute, ())):
            run.result = result
            if is_successful:
                run.end("ok")
            else:  # celery-batches only logs the exception
                run.end("failed", "its batch raised an exception; see the worker's log")

    def _on_worker_init(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        tasks = [task for task in self._app.tasks.values() if task.Strategy != Task.Strategy]
        for task in tasks:
            self._link.patch_method(task, "start_strategy", self._build_strategy_hook(task))
        if tasks:
            for signal in (signals.task_received, signals.task_revoked):
                connect_signal(self._link, signal, self._on_observed)

    def _on_observed(self, request: Any, **_: Any) -> None:
        self._unobserved_ids.discard(request.id)

    def _build_strategy_hook(self, task: Any) -> Callable[..., Any]:
        def wrap_start_strategy(start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            handler = start(*args, **kwargs)

            def handle_message(message: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
                headers = message.headers or {}
                # Protocol 1 has the id in the body.
                task_id = headers.get("id") or (body or {}).get("id")
                self._unobserved_ids.add(task_id)
                try:
                    result = handler(message, body, *args, **kwargs)
                finally:
                    is_unobserved = task_id in self._unobserved_ids
                    self._unobserved_ids.discard(task_id)
                if is_unobserved and self._link.is_attached:
                    with self._link.report_errors():
                        self._record_unobserved_run(task, task_id, headers)
                return result

            return handle_message

        return wrap_start_strategy

    def _record_unobserved_run(self, task: Any, task_id: object, headers: Any) -> None:
        """A skipped run covers its slot, which is therefore not reported as missed."""
        attempt = resolve_message(self._link, task.name, task_id, headers)
        reason = "a worker received it, but its task's Strategy hides the outcome"
        if attempt and attempt.descendant:
            self._link.runs.end_run(attempt._replace(job=""), "returned", reason)
        if attempt and attempt.job:
            self._link.report_problem(
                f"unobserved task {task.name}",
                f"the runs of task {task.name!r} cannot be observed, because its custom Strategy "
                "does not send Celery's task_received signal: they are stored as skipped, and "
                "their failures raise no alert",
            )
            self._link.runs.end_run(attempt._replace(descendant=None), "skipped", reason)
