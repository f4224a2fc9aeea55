"""Makes the messages that are sent during a run its descendants."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import dramatiq
from dramatiq.common import q_name

import cronwatch
from cronwatch.adapter import Link, OutgoingMessage, prepare_send

# A stored name: the message option that holds a descendant's header.
HEADER_OPTION = "cronwatch_root"

# The `pipe_target` option of the message that the current run executes.
pipe_target: ContextVar[object] = ContextVar("cronwatch_pipe_target", default=None)
# From `before_enqueue` until the broker has accepted the message.
_unconfirmed_send: ContextVar[tuple[str, OutgoingMessage] | None] = ContextVar(
    "cronwatch_unconfirmed_send", default=None
)


def format_queue_name(name: str) -> str:
    return f"dramatiq:{q_name(name)}"


def add_header(run: cronwatch.ActiveRun, message: Any, not_before: float | None) -> None:
    message_id, target = message.message_id, pipe_target.get()
    if message_id == run.task_id and run.descendant:
        run.descendant.retry_at = not_before or 0.0
    elif outgoing := prepare_send(
        message.actor_name,
        format_queue_name(message.queue_name),
        message_id,
        header=message.options.get(HEADER_OPTION),
        not_before=not_before,
        is_continuation=isinstance(target, dict) and target.get("message_id") == message_id,
    ):
        message.options[HEADER_OPTION] = outgoing.header
        _unconfirmed_send.set((message_id, outgoing))


def confirm_send(message: Any) -> None:
    if (send := _unconfirmed_send.get()) and send[0] == message.message_id:
        _unconfirmed_send.set(None)
        message.options.pop(HEADER_OPTION, None)  # the caller may send this object again
        send[1].record_send()


def track_group_callbacks(link: Link, broker: Any) -> None:
    """A completion callback gets its header with its group, because any worker may send it."""

    def wrap_run(run: Callable[..., Any], group: Any, **options: Any) -> Any:
        callbacks, outgoing_messages = group.completion_callbacks, []
        if not (callbacks and group.children and group.broker is broker and cronwatch.current()):
            return run(group, **options)
        group.completion_callbacks = copies = [dict(callback) for callback in callbacks]
        try:
            for callback in copies:
                queue = format_queue_name(callback["queue_name"])
                if outgoing := prepare_send(callback["actor_name"], queue, callback["message_id"]):
                    callback["options"] = {**callback["options"], HEADER_OPTION: outgoing.header}
                    outgoing_messages.append(outgoing)
            result = run(group, **options)
        finally:
            group.completion_callbacks = callbacks
        member_ids = [getattr(each, "messages", [each])[-1].message_id for each in group.children]
        for outgoing in outgoing_messages:
            outgoing.record_send(waits_for=member_ids)
        return result

    link.patch_method(dramatiq.group, "run", wrap_run)
