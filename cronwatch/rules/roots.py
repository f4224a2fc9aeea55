"""A run's descendants decide its slot's outcome, and raise `failed` and `stuck` on its job.

The outcome is applied once, and has the time at which the run's body ended, so slots keep their
order however long their descendants take. All the stuck roots of a job share one incident.
"""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from cronwatch.durations import format_duration
from cronwatch.events import TaskInfo
from cronwatch.rules import incidents, runs, slot_messages, unobserved_tasks
from cronwatch.rules.conditions import failed, missed, stuck
from cronwatch.rules.context import RuleContext
from cronwatch.rules.descendants import (
    FAILED,
    MAX_ROOT_SECONDS,
    PENDING,
    DescendantState,
    RootState,
)
from cronwatch.rules.messages import format_job_time
from cronwatch.rules.state import JobState, RunState
from cronwatch.text import collapse_whitespace

# How long the first failure waits for pending descendants, so that the alert has their counts.
_FAILURE_DELAY = 60.0
_MAX_LISTED_TASKS = 5
_MAX_ROOTS_PER_JOB = 100


def count_missing(root: RootState, run: RunState) -> int:
    """Return how many `DescendantSent` events are known to have been written, and are absent."""
    if root.is_compacted:
        return 0
    sent_count = run.detail.sent_count if run.detail else 0
    return root.missing_count + max(0, sent_count - root.received_count)


def has_ended(root: RootState, run: RunState) -> bool:
    if run.status == "running" or root.count_descendants(*PENDING):
        return False
    return root.has_timed_out or not count_missing(root, run)


def get_inactivity_deadline(job: JobState, root: RootState, run: RunState) -> float:
    finished_at = run.finished_at or run.started_at
    retry_at = min(root.retry_at, finished_at + MAX_ROOT_SECONDS)
    return max(finished_at, root.active_at, retry_at) + job.options.timeout


def plan_compaction(job: JobState, root: RootState, run: RunState, now: float) -> float | None:
    """Return when to compact the ended `root`, or None if no further event is expected."""
    if run.status == "lost" or root.has_loss:  # the process may be only cut off, and send more
        root.loss_seen_at = min(root.loss_seen_at or now, now)
        return max(root.loss_seen_at + MAX_ROOT_SECONDS, get_inactivity_deadline(job, root, run))
    return get_inactivity_deadline(job, root, run) if root.is_provisional else None


def get_failure_deadline(job: JobState, root: RootState) -> float | None:
    if root.failure_seen_at is None or root.outcome == "failed":
        return None
    return root.failure_seen_at + min(_FAILURE_DELAY, job.options.timeout)


def describe_pending(descendant: DescendantState) -> str:
    task, queue = collapse_whitespace(descendant.task), descendant.queue.partition(":")[2]
    if descendant.status == "running":
        return f"{task} is still running on {descendant.host}"
    if descendant.status == "waiting":
        return f"{task} was never started after the tasks that it waited for"
    location = f"the queue {queue!r}" if queue else "a queue"
    return f"{task} waits in {location}{' for a retry' if descendant.positions else ''}"


def evaluate_outcome(
    job: JobState,
    root: RootState,
    run: RunState,
    load_first_failure: Callable[[], DescendantState | None],
    context: RuleContext,
    *,
    is_check: bool,
) -> None:
    """`run` has ended. Only a check applies a deadline, since it has shipped all journals."""
    if run.manual:
        return
    is_ended, at = has_ended(root, run), _get_outcome_time(job, run, context)
    if not (is_ended or root.is_stuck):
        _add_root(job.ensure_extension().pending_roots, run.id, at)
    elif job.extension:
        job.extension.pending_roots.pop(run.id, None)
    is_tracked = job.options.track_children
    has_failures = is_tracked and root.count_descendants(*FAILED) > 0
    # A run that failed by itself has already been counted.
    is_counted = run.status == "lost" or (run.status == "failed" and failed.is_counted(job, run))
    if is_tracked and not is_counted and root.count_descendants("failed"):
        root.failure_seen_at = min(root.failure_seen_at or context.now, context.now)
        deadline = get_failure_deadline(job, root)
        is_due = is_check and deadline is not None and deadline <= context.now
        if (is_ended or is_due) and (first := load_first_failure()):
            _record_failure(job, root, run, first, context)
    else:
        root.failure_seen_at = None
    is_deferred = run.ensure_detail().deferred_at is not None
    root.postponed_until = None
    if is_ended and is_deferred and not has_failures and root.outcome != "ok":
        _record_success(job, root, run, context, is_check=is_check)
    # Not at the end of the body, whose recovery would precede a descendant's failure.
    if is_deferred and (is_ended or root.is_stuck):
        missed.record_success(job, run, context.now)
    if is_ended and root.is_stuck:
        root.is_stuck = False
        stuck.remove_roots(job, [run.id], context.now)
    if job.incidents:
        reason = f"The child tasks of the run of {format_job_time(job, run.started_at)} have ended."
        if job.last_success_started_at >= run.started_at:
            reason = runs.describe_recovery(job, run)
        incidents.finalize_incidents(job, reason, context)


def record_stuck(
    job: JobState, root: RootState, run: RunState, pending: Counter[str], context: RuleContext
) -> None:
    """`pending` counts the results of `describe_pending`."""
    root.is_stuck = True
    if run.manual or not job.options.track_children or job.lifecycle == "gone":
        return
    extension, at = job.ensure_extension(), _get_outcome_time(job, run, context)
    incident = stuck.find_root_incident(job)
    if incident is None:
        timeout, total = format_duration(job.options.timeout), root.count_statuses().total()
        listed = _list_largest(pending)
        lines = [
            f"{pending.total():,} of {total:,} child tasks are pending, past its timeout of "
            f"{timeout} without progress:",
            *(f"- {text}{f' ({count:,} tasks)' if count > 1 else ''}" for text, count in listed),
        ]
        incident = incidents.open_incident(
            job,
            "stuck",
            "is stuck",
            f"its child task {listed[0][0]}",
            lines,
            at=get_inactivity_deadline(job, root, run),
            context=context,
            run=run,
        )
        extension.stuck_roots, extension.stuck_run_id = {}, run.id
    if key := run.detail and run.detail.key:
        is_superseded = at < context.history.load_key(job, key).success_at
    else:
        is_superseded = slot_messages.record_failure(
            job, run, at, context, is_superseded=at < job.last_success_at
        )
    if not is_superseded:
        _add_root(extension.stuck_roots, run.id, at)
        keys = extension.stuck_root_keys | ({run.id: key} if key else {})
        extension.stuck_root_keys = {
            run_id: keys[run_id] for run_id in extension.stuck_roots if run_id in keys
        }
    if not extension.stuck_roots:  # a later slot has already succeeded
        incident.close(context.now)


def _add_root(ends_by_id: dict[str, float], run_id: str, at: float) -> None:
    ends_by_id[run_id] = at
    if len(ends_by_id) > _MAX_ROOTS_PER_JOB:
        del ends_by_id[min(ends_by_id, key=ends_by_id.__getitem__)]


def _get_outcome_time(job: JobState, run: RunState, context: RuleContext) -> float:
    """The limit applies if the clock was ahead, and has been corrected since."""
    at = (run.detail and run.detail.deferred_at) or run.finished_at or run.started_at
    return min(at, max(context.now, job.last_ended_at))


def _record_success(
    job: JobState, root: RootState, run: RunState, context: RuleContext, *, is_check: bool
) -> None:
    """If a failing task is only unobserved, await its timeout, and require no further failure."""
    at = _get_outcome_time(job, run, context)
    if (failed_at := unobserved_tasks.get_last_failure_time(job, root)) is not None:
        ready_at = min(root.unobserved_ready_at, at + MAX_ROOT_SECONDS)
        deadline = max(at, ready_at) + job.options.timeout
        if not is_check or context.now < deadline:
            root.postponed_until = deadline
            return
        if at < failed_at <= context.now:
            return
    root.outcome = "ok"
    unobserved_tasks.record_success(job, root, at)
    runs.apply_deferred_outcome(job, replace(run, status="ok"), "", at, context)


def _record_failure(
    job: JobState, root: RootState, run: RunState, first: DescendantState, context: RuleContext
) -> None:
    if (failure := first.failure) is None:
        return
    previous = root.summary
    root.summary = f"{_describe_failures(root)}; first error:\n{failure.summary}"
    if root.outcome == "failed":
        incident = job.find_open_incident("failed")
        if incident and incident.cause == collapse_whitespace(previous):
            incident.cause = collapse_whitespace(root.summary)
        if root.summary != previous:
            unobserved_tasks.record_failing_tasks(job, root, context.now)
        return
    root.outcome = "failed"
    # The rules and the alert take the traceback and the output from the run.
    detail = replace(
        run.ensure_detail(),
        error=failure.error,
        output=failure.output,
        parts={},
        step=None,
        final=True,
        task=TaskInfo(f"{first.task} {first.message_id}"),
    )
    failed_run = replace(run, status="failed", detail=detail)
    at = _get_outcome_time(job, run, context)
    unobserved_tasks.retract_successes(job, root, run, at, context)
    runs.apply_deferred_outcome(job, failed_run, root.summary, at, context)
    unobserved_tasks.record_failing_tasks(job, root, context.now)


def _describe_failures(root: RootState) -> str:
    """The variable parts are numbers or in parentheses, so they do not change the fingerprint."""
    totals = root.count_statuses()
    by_task = +Counter({task: each.get("failed", 0) for task, each in root.counts_by_task.items()})
    parts = [f"{collapse_whitespace(task)}: {count:,}" for task, count in _list_largest(by_task)]
    if len(by_task) > _MAX_LISTED_TASKS:
        parts.append(f"{len(by_task) - _MAX_LISTED_TASKS} more task names")
    pending_count = root.count_descendants(*PENDING)
    pending = f"; {pending_count:,} still pending" if pending_count else ""
    return (
        f"{totals['failed']:,} of {totals.total():,} child tasks failed "
        f"({', '.join(parts)}{pending})"
    )


def _list_largest(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_MAX_LISTED_TASKS]
