"""Failures by `run.set_key`: each key has its own streak, which only its own success ends.

The keys are stored apart from the job. Its state has only a summary, so a successful run costs the
same however many keys fail.
"""

import heapq
from bisect import insort

from cronwatch.rules import incidents
from cronwatch.rules.clock import CLOCK_TOLERANCE
from cronwatch.rules.conditions import failed, lost
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import NEVER, FailingKeys, JobState, KeyState, RunState

MAX_FAILING_KEYS = 1_000
_MAX_LISTED_KEYS = 10


def record_success(job: JobState, run: RunState, key: str, at: float, context: RuleContext) -> None:
    state = _load_state(job, key, at, context)
    if at >= state.success_at:
        state.success_at, state.success_started_at = at, run.started_at
    if not state.is_failing:
        return
    failing = context.history.load_failing_keys(job)
    state.failed_at = [failed_at for failed_at in state.failed_at if failed_at > at]
    state.retried_at = [retried_at for retried_at in state.retried_at if retried_at > at]
    if state.lost_run == run.id or at >= state.lost_at or _is_redelivered(state):
        state.lost_run = None
    if not state.is_failing:
        del failing[key]
    _update_summary(job, failing)


def record_failure(
    job: JobState, run: RunState, key: str, summary: str, at: float, context: RuleContext
) -> float | None:
    """Evaluate a failed or lost run. Return the time of the key's success that supersedes it."""
    failing = context.history.load_failing_keys(job)
    state, threshold = _load_state(job, key, at, context), failed.get_threshold(job)
    previous = _classify_key(state, threshold)
    is_lost, is_counted = run.status == "lost", failed.is_counted(job, run)
    if is_lost:
        is_superseded = lost.is_superseded(
            run.started_at, at, state.success_started_at, state.success_at
        )
    else:
        is_superseded = at < state.success_at
    if state.lost_run == run.id:  # its own finish event has arrived
        state.lost_run = None
    if not is_superseded:
        _add_failure(state, run, summary, at, threshold, is_counted=is_counted)
    if (current := _classify_key(state, threshold)) != previous or key not in failing:
        _update_membership(failing, state)
        _update_summary(job, failing)
    if is_lost:
        lost.record_loss(job, run, summary, at, context, is_superseded=is_superseded)
    elif is_counted and (threshold == 1 if is_superseded else current[1]):
        failed.report_failure(job, run, summary, at, context, is_superseded=is_superseded)
    return state.success_at if is_superseded else None


def expire_keys(job: JobState, before: float, context: RuleContext) -> None:
    """Drop the failing keys last seen `before`, and report those whose retries never succeeded."""
    failing = context.history.load_failing_keys(job)
    overdue = None
    for state in list(failing.values()):
        if state.seen_at < before:
            failing.pop(state.name).clear_failures()
        elif state.retried_at and state.retried_at[0] + failed.MAX_RETRY_SECONDS < context.now:
            state.failed_at, state.retried_at, overdue = state.retried_at[-1:], [], state
    if not job.failing_keys:
        return
    had_lost_keys = job.failing_keys.lost_count > 0
    _update_summary(job, failing)
    if overdue and not job.find_open_incident("failed"):
        failed.report_overdue_retry(job, overdue.retry_error, overdue.failed_at[0], context)
    failed.record_success(job, NEVER, context.now)
    if had_lost_keys:
        lost.record_success(job, context.now, context.now)
    reason = "Its failing keys had no run for the retention period, and were dropped."
    incidents.finalize_incidents(job, reason, context)


def _load_state(job: JobState, key: str, at: float, context: RuleContext) -> KeyState:
    state, limit = context.history.load_key(job, key), context.now + CLOCK_TOLERANCE
    if state.seen_at > limit:  # a clock was ahead, and has been corrected
        state.seen_at = state.success_at = state.success_started_at = state.lost_at = NEVER
        state.failed_at = [min(failed_at, at) for failed_at in state.failed_at]
        state.retried_at = [min(retried_at, at) for retried_at in state.retried_at]
    state.seen_at = max(state.seen_at, at)
    return state


def _is_redelivered(state: KeyState) -> bool:
    return lost.is_superseded(
        state.lost_started_at, state.lost_at, state.success_started_at, state.success_at
    )


def _add_failure(
    state: KeyState, run: RunState, summary: str, at: float, threshold: int, *, is_counted: bool
) -> None:
    if run.status == "lost":
        if state.lost_run is None or at >= state.lost_at:
            state.lost_run, state.lost_started_at, state.lost_at = run.id, run.started_at, at
    elif is_counted:
        insort(state.failed_at, at)
        del state.failed_at[:-threshold]
    else:
        insort(state.retried_at, at)
        del state.retried_at[1:-1]  # the last one counts if an earlier success arrives late
        state.retry_error = summary


def _classify_key(state: KeyState, threshold: int) -> tuple[bool, bool, bool]:
    """Return whether the key is failing, has reached `threshold`, and has a lost run."""
    return state.is_failing, len(state.failed_at) >= threshold, state.lost_run is not None


def _update_membership(failing: dict[str, KeyState], state: KeyState) -> None:
    """Beyond the limit, drop the key that was seen least recently."""
    failing.pop(state.name, None)
    if state.is_failing:
        if len(failing) >= MAX_FAILING_KEYS:
            failing.pop(min(failing.values(), key=lambda each: each.seen_at).name).clear_failures()
        failing[state.name] = state


def _update_summary(job: JobState, failing: dict[str, KeyState]) -> None:
    threshold = failed.get_threshold(job)
    failed_names = {name for name, state in failing.items() if len(state.failed_at) >= threshold}
    lost_names = {name for name, state in failing.items() if state.lost_run}
    summary = FailingKeys(
        len(failed_names),
        heapq.nsmallest(_MAX_LISTED_KEYS, failed_names),
        len(lost_names),
        heapq.nsmallest(_MAX_LISTED_KEYS, lost_names),
    )
    job.ensure_extension().failing_keys = summary if failing else None
