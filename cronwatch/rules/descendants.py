"""The stored state of descendants and of their root, and how events change it.

An event only raises maximums and adds set members, and a status is derived from the result, so
order and replay do not matter. Fields are only appended, with a default.
"""

from collections import Counter
from typing import Literal

import msgspec

from cronwatch.events import (
    REVISION_SEPARATOR,
    DescendantEnded,
    DescendantEvent,
    DescendantSent,
    DescendantStarted,
    ProcessInfo,
)
from cronwatch.model import EXPIRY_REASON
from cronwatch.rules.state import NEVER
from cronwatch.schedules.zones import DAY

MAX_RETAINED_FAILURES = 100
# After this time a root awaits no new message, and a retry no longer counts as activity.
MAX_ROOT_SECONDS = DAY
_MAX_TASKS, _OTHER_TASKS = 100, "(other tasks)"
_MAX_SENDERS = 10

# unknown: only its own descendants have been reported. waiting: it is announced, and not sent.
# delegated: it failed, and is a run of another watched job, which alerts on it.
DescendantStatus = Literal[
    "unknown", "waiting", "queued", "running", "succeeded", "failed", "delegated", "unobserved"
]
PENDING: tuple[DescendantStatus, ...] = ("waiting", "queued", "running")
FAILED: tuple[DescendantStatus, ...] = ("failed", "delegated")

# An event's attempt and time.
type Position = tuple[int, float]
_BEFORE_START: Position = (-1, NEVER)


class DescendantFailure(msgspec.Struct, omit_defaults=True):
    at: float
    attempt: int
    is_lost: bool
    summary: str
    error: str | None = None
    output: str = ""
    host: str = ""

    def get_precedence(self) -> tuple[int, bool, int, float]:
        """A pool's parent may report the same failure as its child, with less detail."""
        return self.attempt, not self.is_lost, len(self.error or "") + len(self.output), -self.at


class DescendantState(msgspec.Struct, omit_defaults=True):
    id: str
    task: str = ""
    status: DescendantStatus = "unknown"
    queue: str = ""
    # The earliest time at which it was announced or sent.
    sent_at: float | None = None
    is_sent: bool = False
    waits_for: list[str] = []
    # The `DescendantSent` events that have been counted: (parent id, is an announcement).
    senders: list[tuple[str | None, bool]] = []
    # The latest event of each kind: "started", or a `DescendantOutcome`.
    positions: dict[str, Position] = {}
    # It is not awaited, unless it has an event after this position.
    unobserved_after: Position | None = None
    process: str = ""
    host: str = ""
    own_job: str | None = None
    # Its own `DescendantSent` events: how many each attempt wrote, and how many have arrived.
    sent_counts: dict[int, int] = {}
    received_count: int = 0
    failure: DescendantFailure | None = None
    # When its queue discards it, unless it has started.
    expires_at: float | None = None
    is_retried_on_loss: bool = False

    @property
    def message_id(self) -> str:
        return self.id.partition(REVISION_SEPARATOR)[0]

    def get_position(self) -> Position:
        return max(self.positions.values(), default=_BEFORE_START)

    def has_expired(self, now: float) -> bool:
        return not self.positions and self.expires_at is not None and self.expires_at <= now

    def count_missing(self) -> int:
        return max(0, sum(self.sent_counts.values()) - self.received_count)


class RootState(msgspec.Struct, omit_defaults=True):
    """The totals of one run's descendants. `id` is a hash of `job_id` and `run_id`."""

    id: int
    job_id: int
    run_id: str
    created_at: float
    counts_by_task: dict[str, dict[DescendantStatus, int]] = {}
    # The `DescendantSent` events of the run itself that have arrived, and those of its descendants
    # that have not.
    received_count: int = 0
    missing_count: int = 0
    # The latest event; the latest activity other than a retry; and the latest retry. The last two
    # include the start time of a delayed message.
    last_event_at: float = NEVER
    active_at: float = NEVER
    retry_at: float = NEVER
    # True if an event may still arrive once nothing is pending, which delays compaction.
    is_provisional: bool = False
    has_timed_out: bool = False
    is_stuck: bool = False
    # True once the deletion of its descendants' rows has begun, and while it is incomplete.
    is_compacted: bool = False
    has_excess_rows: bool = False
    failure_seen_at: float | None = None
    # What has been applied to the job, and for a failure its summary.
    outcome: Literal["ok", "failed"] | None = None
    summary: str = ""
    deadline: float | None = None
    # True if a descendant has `expires_at`.
    has_expiring: bool = False
    # True if a descendant's process was presumed dead.
    has_loss: bool = False
    # When it first had nothing pending, with a lost run or descendant.
    loss_seen_at: float | None = None
    # The latest start time of a message that was unobserved when it was sent.
    unobserved_ready_at: float = NEVER
    # Until when its success is postponed, because a failing task is only unobserved.
    postponed_until: float | None = None
    # The end and the start of the job's success before this one, which may be retracted.
    previous_success: tuple[float, float] | None = None

    def count_statuses(self) -> Counter[DescendantStatus]:
        totals = Counter[DescendantStatus]()
        for counts in self.counts_by_task.values():
            totals.update(counts)
        return totals

    def count_descendants(self, *statuses: DescendantStatus) -> int:
        totals = self.count_statuses()
        return sum(totals[status] for status in statuses)

    def get_task_counts(self, task: str) -> dict[DescendantStatus, int]:
        has_room = task in self.counts_by_task or len(self.counts_by_task) < _MAX_TASKS
        return self.counts_by_task.setdefault(task if has_room else _OTHER_TASKS, {})


def apply_send(
    root: RootState,
    descendant: DescendantState,
    parent: DescendantState | None,
    event: DescendantSent,
    *,
    is_observable: bool,
    timeout: float,
) -> None:
    """`is_observable` is False if no tracking worker is known to consume the message's queue."""
    is_announcement = event.waits_for is not None
    sender = (event.parent, is_announcement)
    if sender in descendant.senders or len(descendant.senders) >= _MAX_SENDERS:
        return
    descendant.senders.append(sender)
    if parent is None:
        root.received_count += 1
    else:
        root.missing_count -= parent.count_missing() > 0
        parent.received_count += 1
    descendant.sent_at = min(event.at, descendant.sent_at or event.at)
    if descendant.is_sent:
        return
    descendant.task = descendant.task or event.task
    descendant.queue = event.queue or descendant.queue
    descendant.is_sent, descendant.waits_for = not is_announcement, event.waits_for or []
    ready_at = max(event.at, event.not_before or NEVER)
    if event.ttl:
        descendant.expires_at, root.has_expiring = ready_at + event.ttl, True
    is_too_late = parent is not None and event.at > root.created_at + max(timeout, MAX_ROOT_SECONDS)
    if is_observable and ready_at <= event.at + timeout and not is_too_late:
        root.active_at = max(root.active_at, ready_at)
        if descendant.unobserved_after == _BEFORE_START:
            descendant.unobserved_after = None
    else:
        root.active_at, root.is_provisional = max(root.active_at, event.at), True
        root.unobserved_ready_at = max(root.unobserved_ready_at, ready_at)
        descendant.unobserved_after = descendant.unobserved_after or _BEFORE_START
    _update_status(root, descendant)


def apply_start(
    root: RootState, descendant: DescendantState, process: ProcessInfo, event: DescendantStarted
) -> None:
    if _record_position(root, descendant, "started", event):
        descendant.process, descendant.host = process.process, process.host
        descendant.is_retried_on_loss = event.is_retried_on_loss
    _update_status(root, descendant)


def apply_end(
    root: RootState, descendant: DescendantState, host: str, event: DescendantEnded
) -> None:
    _record_position(root, descendant, event.status, event)
    if event.sent_count > descendant.sent_counts.get(event.attempt, 0):
        root.missing_count -= descendant.count_missing()
        descendant.sent_counts[event.attempt] = event.sent_count
        root.missing_count += descendant.count_missing()
    if event.status == "retrying":
        root.retry_at = max(root.retry_at, event.not_before or NEVER)
    elif event.status in ("failed", "lost"):
        is_lost = event.status == "lost"
        summary = event.summary or f"it {'was lost' if is_lost else 'failed'}"
        failure = DescendantFailure(
            event.at, event.attempt, is_lost, summary, event.error, event.output, host
        )
        descendant.failure = max(
            descendant.failure or failure, failure, key=DescendantFailure.get_precedence
        )
    _update_status(root, descendant)


def mark_lost(root: RootState, descendant: DescendantState, reason: str, at: float) -> None:
    """End the running attempt of `descendant`, whose process is gone."""
    attempt, started_at = descendant.positions["started"]
    at = max(at, started_at)
    event = DescendantEnded(
        at, "", root.run_id, descendant.id, descendant.task, "lost", attempt, summary=reason
    )
    root.has_loss = True
    if descendant.is_retried_on_loss:
        event.status = "retrying"
    apply_end(root, descendant, descendant.host, event)


def mark_expired(root: RootState, descendant: DescendantState) -> None:
    """Fail `descendant`, which its queue has discarded. A worker's later report overrides this."""
    at = descendant.expires_at or NEVER
    event = DescendantEnded(
        at, "", root.run_id, descendant.id, descendant.task, "lost", summary=EXPIRY_REASON
    )
    apply_end(root, descendant, "", event)


def mark_unobserved(root: RootState, descendant: DescendantState) -> None:
    descendant.unobserved_after, root.is_provisional = descendant.get_position(), True
    _update_status(root, descendant)


def restore_unobserved(root: RootState, event: DescendantEvent) -> DescendantState | None:
    """Return a state for a descendant that compaction deleted, if `event` is its first failure.

    Below `MAX_RETAINED_FAILURES` each known failure has a row, so one without is not a replay.
    """
    is_failure = isinstance(event, DescendantEnded) and event.status == "failed"
    if not is_failure or root.count_descendants(*FAILED) >= MAX_RETAINED_FAILURES:
        return None
    counts = root.counts_by_task.get(event.task) or root.counts_by_task.get(_OTHER_TASKS, {})
    return DescendantState(event.id, event.task, "unobserved") if "unobserved" in counts else None


def _record_position(
    root: RootState,
    descendant: DescendantState,
    kind: str,
    event: DescendantStarted | DescendantEnded,
) -> bool:
    """Return whether `event` is the latest of its `kind`."""
    descendant.task = descendant.task or event.task
    descendant.own_job = descendant.own_job or event.own_job
    root.last_event_at = max(root.last_event_at, event.at)
    if kind == "retrying" or (kind == "started" and event.attempt):
        root.retry_at = max(root.retry_at, event.at)
    else:
        root.active_at = max(root.active_at, event.at)
    # The events of an earlier attempt, or of a redelivery, can come from another host.
    root.is_provisional |= kind == "lost" or event.attempt > 0
    position = (event.attempt, event.at)
    is_latest = position >= descendant.positions.get(kind, _BEFORE_START)
    if is_latest:
        descendant.positions[kind] = position
    return is_latest


def _update_status(root: RootState, descendant: DescendantState) -> None:
    previous, status = descendant.status, _derive_status(descendant)
    if status in PENDING and (limit := descendant.unobserved_after):
        status = "unobserved" if descendant.get_position() <= limit else status
    elif status == "failed" and descendant.own_job:
        status = "delegated"
    if status == previous:
        return
    descendant.status, counts = status, root.get_task_counts(descendant.task)
    counts[status] = counts.get(status, 0) + 1
    if previous != "unknown" and (remaining_count := counts.pop(previous, 1) - 1):
        counts[previous] = remaining_count


def _derive_status(descendant: DescendantState) -> DescendantStatus:
    if not descendant.positions:
        return "queued" if descendant.is_sent else "waiting"
    attempt = descendant.get_position()[0]
    times = {kind: at for kind, (number, at) in descendant.positions.items() if number == attempt}
    if "ok" in times or "skipped" in times:
        return "succeeded"
    if "failed" in times:
        return "failed"
    # A redelivery starts the same attempt again.
    ends = {kind for kind, at in times.items() if at >= times.get("started", NEVER)}
    if "retrying" in ends:
        return "queued"
    if "lost" in ends:
        return "failed"
    return "unobserved" if "unobserved" in ends else "running"
