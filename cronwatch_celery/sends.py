"""Hooks where a message is published: it gets a slot's stamp, or becomes a descendant of a run."""

import os
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from celery import chord, signals, uuid
from kombu.messaging import Producer

import cronwatch
from cronwatch.adapter import Link, OutgoingMessage, create_stamp, is_generated_id, prepare_send
from cronwatch_celery.headers import ROOT_HEADER, STAMP_HEADER
from cronwatch_celery.signals import connect_signal

_watched_apps: weakref.WeakSet[Any] = weakref.WeakSet()
# From `before_task_publish` until the broker has accepted the message.
_unconfirmed_message: ContextVar[OutgoingMessage | None] = ContextVar(
    "cronwatch_unconfirmed_message", default=None
)
# While a chord with an announced callback is sent, the descendant ids of its header's tasks.
_chord_member_ids: ContextVar[list[str] | None] = ContextVar(
    "cronwatch_chord_member_ids", default=None
)


def format_queue_name(name: str) -> str:
    return f"celery:{name}"


class SendHooks:
    def __init__(self, app: Any, link: Link) -> None:
        self._app = app
        self._link = link
        self._is_confirming_sends = False
        # By the `id` of an app's queue, and the routing key.
        self._queue_names: dict[tuple[object, str], str] = {}
        _watched_apps.add(app)
        link.on_detach(lambda: _watched_apps.discard(app))
        connect_signal(link, signals.before_task_publish, self._on_publish)
        link.patch_method(chord, "run", self._wrap_chord_run)

    def _on_publish(
        self, sender: str, headers: Any, body: Any, routing_key: str, declare: Any = None, **_: Any
    ) -> None:
        if stamp := create_stamp(sender, routing_key):
            headers[STAMP_HEADER] = stamp
        elif (run := cronwatch.current()) is not None:
            fields = headers if "id" in headers else body  # protocol 1 has them in the body
            queue = self._queue_names.get((id(declare[0]) if declare else None, routing_key))
            self._track_message(
                run, sender, fields, headers, queue or self._find_queue_name(declare, routing_key)
            )

    def _track_message(
        self, run: cronwatch.ActiveRun, task: str, fields: Any, headers: Any, queue: str
    ) -> None:
        message_id, eta, retry_count = str(fields["id"]), fields["eta"], fields["retries"]
        not_before = datetime.fromisoformat(eta).timestamp() if eta else None
        request = None
        if retry_count or run.descendant:
            request = getattr(self._app.current_task, "request", None)
        if request and request.id == message_id and retry_count > (request.retries or 0):
            # The only evidence of `retry(throw=False)`, which ends in the state SUCCESS.
            request._cronwatch_republished, request._cronwatch_retry_at = True, not_before
            return
        if task == "celery.chord_unlock" and _chord_member_ids.get() is not None:
            return  # its polling would count as progress, and the callback has its own header
        revision = fields.get("replaced_task_nesting") or int(message_id == run.task_id)
        if not is_generated_id(message_id):  # Celery runs each message, even with a reused id
            revision = 1 + int.from_bytes(os.urandom(4))
        message = prepare_send(
            task,
            queue,
            message_id,
            header=headers.get(ROOT_HEADER),
            not_before=not_before,
            revision=revision,
            is_continuation=request is not None and _is_next_in_chain(request, message_id),
        )
        if message is None:
            return
        headers[ROOT_HEADER] = message.header
        _unconfirmed_message.set(message)
        if not self._is_confirming_sends:  # so that a process without runs is not patched
            self._is_confirming_sends = True
            self._link.patch_method(Producer, "publish", _wrap_publish)

    def _find_queue_name(self, declared_queues: Any, routing_key: str) -> str:
        """Return a name that no worker reports, unless the message goes to a watched app's queue.

        The signal does not name the app, and another app's broker may have a queue of that name.
        """
        apps = (self._app, *_watched_apps)
        for queue in declared_queues or ():
            is_routed = routing_key in (queue.name, getattr(queue, "routing_key", None))
            if is_routed and any(app.amqp.queues.get(queue.name) is queue for app in apps):
                name = self._queue_names[id(queue), routing_key] = format_queue_name(queue.name)
                return name
        return format_queue_name(f"external/{routing_key}")

    def _wrap_chord_run(
        self, run: Callable[..., Any], canvas: Any, *args: Any, **options: Any
    ) -> Any:
        """The callback gets its header now, because any process may be the one that sends it."""
        callback = None
        if cronwatch.current() is not None:
            with self._link.report_errors():
                callback = self._prepare_callback(args[1], {**canvas.options, **options})
        if callback is None:
            return run(canvas, *args, **options)
        member_ids: list[str] = []
        token = _chord_member_ids.set(member_ids)
        try:
            result = run(canvas, *args, **options)
        finally:
            _chord_member_ids.reset(token)
        # The last task of a nested chain or chord has not been sent yet, so its id is unknown.
        is_nested = any(task.get("subtask_type") for task in args[0].tasks)
        callback.record_send(waits_for=() if is_nested else member_ids)
        return result

    def _prepare_callback(self, body: Any, chord_options: Any) -> OutgoingMessage | None:
        """`body` is a clone. A group or a chord in its place is tracked only once it is sent."""
        is_chain = body.subtask_type == "chain" and len(body.tasks) > 1
        callback = body.tasks[0] if is_chain else body
        if callback.subtask_type or callback.app is not self._app:
            return None
        # The id that Celery would assign.
        callback.options.setdefault(
            "task_id", (not is_chain and chord_options.get("task_id")) or uuid()
        )
        options = callback.options | chord_options
        task_queue = getattr(self._app.tasks.get(callback.task), "queue", None)
        route = self._app.amqp.router.route(
            {"queue": options.get("queue") or task_queue},
            callback.task,
            callback.args,
            callback.kwargs,
        )
        message = prepare_send(
            callback.task,
            format_queue_name(route["queue"].name),
            str(callback.id),
            not_before=self._get_earliest_start(callback.options),
            revision=options.get("replaced_task_nesting") or 0,
        )
        if message is not None:
            headers = callback.options.get("headers") or {}
            callback.options["headers"] = {**headers, ROOT_HEADER: message.header}
        return message

    def _get_earliest_start(self, options: Any) -> float | None:
        if countdown := options.get("countdown"):
            return self._link.now() + float(countdown)
        return eta.timestamp() if isinstance(eta := options.get("eta"), datetime) else None


def _wrap_publish(publish: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`after_task_publish` would serve too, at twice the cost."""
    result = publish(*args, **options)
    message, headers = _unconfirmed_message.get(), options.get("headers")
    if message is not None and headers and headers.get(ROOT_HEADER, "") is message.header:
        _unconfirmed_message.set(None)
        message.record_send()
        if (member_ids := _chord_member_ids.get()) is not None:
            member_ids.append(message.id)
    return result


def _is_next_in_chain(request: Any, message_id: str) -> bool:
    steps = getattr(request, "chain", None) or []
    return bool(steps) and steps[-1]["options"].get("task_id") == message_id
