"""A scheduler may send several messages for one slot, whose outcome is then the worst of theirs.

The time in a message's stamp, `sent_at`, identifies it across its retries. Messages are tracked
only from a failure until a slot succeeds whole: none has failed, and as many have succeeded as the
slot before it had. So a job that sends one message a slot recovers at its next success.
"""

from cronwatch.rules.clock import CLOCK_TOLERANCE
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, RunState, SlotMessages
from cronwatch.schedules.schedule import SLOT_TOLERANCE

_MAX_MESSAGES = 1_000  # of each outcome


def record_failure(
    job: JobState, run: RunState, at: float, context: RuleContext, *, is_superseded: bool
) -> bool:
    """Track a failed or lost run. Return `is_superseded`, unless only other messages succeeded."""
    due, sent, slot = run.due_at, run.sent_at, _get_slot(job, context)
    if due is None or sent is None or (slot and due < slot.due - SLOT_TOLERANCE):
        return is_superseded
    if slot is None:
        slot = SlotMessages(due)
        if min(job.last_success_at - due, due - job.last_slot) >= -SLOT_TOLERANCE:
            successes = context.history.list_slot_successes(job, due)
            slot.succeeded = dict(sorted(successes, key=lambda each: each[1])[-_MAX_MESSAGES:])
    elif due > slot.due + SLOT_TOLERANCE:
        slot = _start_next_slot(slot, due)
    # A run whose descendants failed is itself stored as successful, with the same time.
    was_retried = slot.succeeded.get(sent, at) != at
    if is_superseded and (was_retried or job.last_success_at not in slot.succeeded.values()):
        return True
    slot.succeeded.pop(sent, None)
    if len(slot.failed) < _MAX_MESSAGES:
        slot.failed[sent] = max(at, slot.failed.get(sent, at))
    job.ensure_extension().slot_messages = slot
    return False


def record_success(job: JobState, run: RunState, at: float, context: RuleContext) -> float | None:
    """Return the time up to which failures have ended, or None while the slot is not whole."""
    due, sent, slot = run.due_at, run.sent_at, _get_slot(job, context)
    if slot is None:
        return at
    extension = job.ensure_extension()
    if due is None or sent is None or due < slot.due - SLOT_TOLERANCE:
        if due is not None and max(slot.expected_count, _count_messages(slot)) > 1:
            return None
        if all(failed_at <= at for failed_at in slot.failed.values()):
            extension.slot_messages = None
        return at
    if due > slot.due + SLOT_TOLERANCE:
        # A slot that ended without a failure had fewer messages than were expected.
        slot = _start_next_slot(slot, due) if slot.failed else SlotMessages(due)
    slot.failed.pop(sent, None)
    slot.succeeded[sent] = max(at, slot.succeeded.pop(sent, at))
    if len(slot.succeeded) > _MAX_MESSAGES:
        del slot.succeeded[next(iter(slot.succeeded))]
    is_whole = not slot.failed and len(slot.succeeded) >= slot.expected_count
    extension.slot_messages = None if is_whole else slot
    return max(slot.succeeded.values()) if is_whole else None


def _get_slot(job: JobState, context: RuleContext) -> SlotMessages | None:
    """Ignore a slot that was recorded while a clock was ahead."""
    slot = job.extension.slot_messages if job.extension else None
    return slot if slot and slot.due <= context.now + CLOCK_TOLERANCE else None


def _start_next_slot(slot: SlotMessages, due: float) -> SlotMessages:
    return SlotMessages(due, min(_count_messages(slot), _MAX_MESSAGES))


def _count_messages(slot: SlotMessages) -> int:
    return len(slot.failed) + len(slot.succeeded)
