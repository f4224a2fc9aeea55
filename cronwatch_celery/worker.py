"""Hooks in a worker's main process.

They resolve each message to a job, and end the runs whose outcome the pool child cannot record.
"""

import os
import weakref
from collections.abc import Callable
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerLostError

from cronwatch.adapter import EXPIRY_REASON, Attempt, Entry, Link, create_stamp, prepare_send
from cronwatch_celery.headers import ROOT_HEADER, STAMP_HEADER, get_header
from cronwatch_celery.sends import format_queue_name
from cronwatch_celery.signals import connect_signal

# The key of `delivery_info` that passes an attempt to the pool.
ATTEMPT_KEY = "cronwatch"


def resolve_message(link: Link, task: str, task_id: object, headers: Any) -> Attempt | None:
    attempt = link.tasks.resolve_attempt(task, get_header(headers, STAMP_HEADER))
    if (header := get_header(headers, ROOT_HEADER)) is None:
        return attempt
    return link.runs.resolve_descendant(attempt, header, task, str(task_id), headers.get("retries"))


class WorkerHooks:
    def __init__(
        self, app: Any, link: Link, list_configured_entries: Callable[[], list[Entry]]
    ) -> None:
        self._app = app
        self._link = link
        self._list_configured_entries = list_configured_entries
        self._has_registered_entries = False
        self._main_pid: int | None = None
        self._main_process_id = "unknown"  # a spawned child never receives `worker_init`
        self._requests: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        connect_signal(link, signals.worker_init, self._on_worker_init)
        connect_signal(link, signals.worker_process_init, self._on_process_init)
        connect_signal(link, signals.worker_process_shutdown, lambda **_: link.worker_stopping())
        connect_signal(link, signals.worker_shutdown, lambda **_: link.worker_stopping())
        connect_signal(link, signals.task_received, self._on_received)
        connect_signal(link, signals.task_revoked, self._on_revoked)
        connect_signal(link, signals.task_unknown, self._on_unknown)

    def resolve_eager_attempt(self, task: str, request: Any) -> Attempt | None:
        """Without `task_always_eager`, this is a call of `apply()`, and so no descendant."""
        if not self._has_registered_entries:
            self._register_entries()
        stamp, task_id = create_stamp(task, "eager"), str(request.id)
        attempt = self._link.tasks.resolve_attempt(task, stamp)
        if stamp or not self._app.conf.task_always_eager:
            return attempt
        headers = request.headers or {}
        if message := prepare_send(task, "", task_id, header=headers.get(ROOT_HEADER)):
            request.headers = headers = {**headers, ROOT_HEADER: message.header}  # for a retry
            message.record_send()
        header = headers.get(ROOT_HEADER)
        return self._link.runs.resolve_descendant(attempt, header, task, task_id, request.retries)

    def record_child_failure(self, task_id: str, error: BaseException) -> None:
        """The pool child exceeded the hard time limit, or died."""
        if attempt := self._get_attempt(task_id):
            is_lost, reason = isinstance(error, WorkerLostError), f"{type(error).__name__}: {error}"
            self._link.runs.end_run(
                attempt, "lost" if is_lost else "failed", reason, task_id=task_id
            )

    def record_cancellation(self, task_id: str) -> None:
        if attempt := self._get_attempt(task_id):
            reason = "its worker stopped before the run ended"
            self._link.runs.end_run(attempt, "lost", reason, task_id=task_id)

    def _get_attempt(self, task_id: str) -> Attempt | None:
        return getattr(self._requests.get(task_id), "cronwatch_attempt", None)

    def _register_entries(self) -> None:
        self._has_registered_entries = True
        self._link.tasks.register_entries(self._list_configured_entries())

    def _on_worker_init(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        link = self._link
        self._main_pid, self._main_process_id = os.getpid(), link.runs.initialize_parent()
        self._register_entries()

        def list_queues() -> list[str]:
            return [format_queue_name(name) for name in list(self._app.amqp.queues.consume_from)]

        class CronwatchBootstep(bootsteps.StartStopStep):  # type: ignore[misc]
            """Starts after the pool forks, and before the consumer waits for the broker."""

            requires = ("celery.worker.components:Pool",)

            def start(self, worker: Any) -> None:
                if link.is_attached:
                    with link.report_errors():
                        link.worker_started(list_queues)

        self._app.steps["worker"].add(CronwatchBootstep)

    def _on_process_init(self, **_: Any) -> None:
        if os.getpid() != self._main_pid:  # the solo pool sends this signal in the main process
            self._link.runs.initialize_child(self._main_process_id)

    def _on_received(self, request: Any, **_: Any) -> None:
        headers = request.request_dict
        nested_headers = headers.get("headers")
        if nested_headers and isinstance(nested_headers, dict):  # then a retry copies only those
            nested_headers |= {
                name: headers[name] for name in (STAMP_HEADER, ROOT_HEADER) if name in headers
            }
        # `request.name` is the shadow name, if the message has one.
        attempt = resolve_message(self._link, request.type, request.id, headers)
        if attempt is not None and request.app is self._app:
            # `delivery_info` reaches the pool child and, unlike a header, is not copied to a retry.
            # Plain tuples, because pickle is slow to look up a class.
            descendant = attempt.descendant and tuple(attempt.descendant)
            headers["delivery_info"][ATTEMPT_KEY] = (*attempt[:-1], descendant)
            request.cronwatch_attempt = attempt
            self._requests[request.id] = request

    def _on_revoked(
        self, sender: Any, request: Any, expired: bool, terminated: bool, **_: Any
    ) -> None:
        link = self._link
        attempt = self._get_attempt(request.id) or resolve_message(
            link, sender.name, request.id, vars(request)
        )
        if attempt is not None and sender.app is self._app:
            reason = "it was revoked and terminated" if terminated else "it was revoked"
            link.runs.end_run(attempt, "returned", EXPIRY_REASON if expired else reason)

    def _on_unknown(self, sender: Any, name: str, id: str, message: Any, **_: Any) -> None:
        attempt = resolve_message(self._link, name, id, message.headers or {})
        if attempt is not None and sender.app is self._app:
            reason = f"the worker has no task named {name!r}"
            self._link.runs.end_run(attempt, "failed", reason, task_id=id)
