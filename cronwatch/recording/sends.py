"""Makes the messages that are sent during a run descendants of its root."""

from collections.abc import Collection
from functools import lru_cache

from cronwatch.events import (
    MAX_DESCENDANT_DEPTH,
    MAX_DESCENDANT_ID_LENGTH,
    MAX_PREDECESSORS,
    REVISION_SEPARATOR,
    BaseDescendantEnded,
    DescendantSent,
)
from cronwatch.recording.descendants import DescendantRecorder
from cronwatch.recording.disabled import is_disabled
from cronwatch.recording.lineage import Lineage, Root, parse_lineage
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run import ActiveRun, current
from cronwatch.text import compute_digest, truncate_name

# Deeper messages are tracked only if they are due before the root's deadline. This ends the root
# of a task that re-enqueues itself with a delay long before `MAX_DESCENDANT_DEPTH` would.
_MAX_DEPTH_AFTER_DEADLINE = 10
_truncate_name = lru_cache(maxsize=1_024)(truncate_name)


class OutgoingMessage:
    """Put `header` on the message unless it is None, and call `record_send` once it is sent."""

    def __init__(
        self,
        recorder: Recorder,
        sender: ActiveRun | DescendantRecorder,
        event: DescendantSent,
        header: str | None,
    ) -> None:
        self._recorder = recorder
        self._sender = sender
        self._event = event
        self.id = event.id
        self.header = header

    def record_send(self, waits_for: Collection[str] | None = None) -> None:
        """With `waits_for`, the message is only announced: it runs after the messages with these
        ids, the queue's or `id`, have ended. An empty `waits_for` means that the ids are unknown.
        """
        recorder, event = self._recorder, self._event
        try:
            if self.header is None:
                identity = (event.job, event.run, event.id, event.task)
                recorder.record(BaseDescendantEnded(event.at, *identity, "unobserved"))
                return
            if waits_for is not None:
                message_ids = waits_for if len(waits_for) <= MAX_PREDECESSORS else ()
                root_task_id = self._sender.task_id if isinstance(self._sender, ActiveRun) else None
                event.waits_for = [
                    event.run if message_id == root_task_id else _build_id(recorder, message_id)
                    for message_id in message_ids
                ]
            recorder.buffer_send(event)
            self._sender.sent_count += 1
        except Exception as error:
            recorder.report(error)


def prepare_send(
    task: str,
    queue: str,
    message_id: str,
    *,
    header: object = None,
    not_before: float | None = None,
    ttl: float | None = None,
    revision: int = 0,
    is_continuation: bool = False,
) -> OutgoingMessage | None:
    """Return None if the message is not a new descendant, and must be sent unchanged.

    queue: "integration:name", as in `Link.worker_started`.
    header: the one that the message already has, as a retry or an announced message does.
    not_before: the earliest start of a delayed message.
    ttl: the seconds after which the queue discards the message without telling a worker.
    revision: distinguishes a message from an earlier one whose `message_id` it takes over.
    is_continuation: the message is the next step of a finite pipeline, and so inherits the root
        and the depth of the step that sends it.
    """
    if (run := current()) is None:
        return None
    recorder = run._recorder
    try:
        is_retry = message_id == run.task_id and not revision
        if is_retry or recorder.journal.is_full or (header and parse_lineage(header, message_id)):
            return None
        sender: ActiveRun | DescendantRecorder
        if (descendant := run.descendant) and (is_continuation or not descendant.own_job):
            lineage, sender = descendant.lineage, descendant
            root, parent, depth = lineage.root, lineage.id, lineage.depth + (not is_continuation)
        elif run._options.track_children and not is_disabled(recorder):
            root, parent, depth, sender = _build_root(run), None, 1, run
        else:
            return None
        now = recorder.now()
        revised_id = f"{message_id}{REVISION_SEPARATOR}{revision}" if revision else message_id
        descendant_id = _build_id(recorder, revised_id)
        is_tracked = depth <= _MAX_DEPTH_AFTER_DEADLINE or (
            depth <= MAX_DESCENDANT_DEPTH and max(now, not_before or 0) <= root.deadline
        )
        task, queue = _truncate_name(task), _truncate_name(queue)
        return OutgoingMessage(
            recorder,
            sender,
            DescendantSent(
                now, root.job, root.run, descendant_id, task, queue, parent, not_before, None, ttl
            ),
            Lineage(root, descendant_id, message_id, depth).encode() if is_tracked else None,
        )
    except Exception as error:
        recorder.report(error)
        return None


def is_generated_id(message_id: str) -> bool:
    """Return whether `message_id` has the form of a UUID. Any other id may be reused by the app."""
    return len(message_id) == 36 and message_id[8:24:5] == "----"


def _build_root(run: ActiveRun) -> Root:
    recorder, options = run._recorder, run._options
    return Root(
        recorder.journal.process_info.app,
        recorder.store_fingerprint,
        run.job,
        run.id,
        run._start_event.started,
        options.timeout,
        options.capture_print,
    )


def _build_id(recorder: Recorder, message_id: str) -> str:
    """An app may choose its messages' ids, so one may be too long or contain a secret."""
    if is_generated_id(message_id):
        return message_id  # its redaction would double the cost of a send
    is_storable = 0 < len(message_id) <= MAX_DESCENDANT_ID_LENGTH
    if is_storable and recorder.redact(message_id) == message_id:
        return message_id
    return compute_digest(message_id)
