"""Applies a run's success or failure to the streak that it belongs to: its key's, or the job's."""

from cronwatch.rules import failing_keys, outcomes, slot_messages
from cronwatch.rules.conditions import failed, flapping, lost, stuck
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import NEVER, JobState, RunState


def record_outcome(job: JobState, at: float, outcome: int, context: RuleContext) -> None:
    outcomes.record_outcome(job, at, outcome)
    if outcome or job.has_recent_failures:
        flapping.evaluate_flapping(job, at, context)


def apply_success(
    job: JobState, run: RunState, at: float, context: RuleContext, *, has_outcome: bool
) -> None:
    """`has_outcome` is True if the run's outcome is already recorded, as for an exceeded limit."""
    is_latest, extension = at >= job.last_success_at, job.extension
    cleared_until: float | None = at
    if key := run.detail and run.detail.key:
        failing_keys.record_success(job, run, key, at, context)
    if extension and extension.slot_messages:
        cleared_until = slot_messages.record_success(job, run, at, context)
    # While another key or message fails, a success must not split that streak for flapping. A late
    # success of one key may also lie between the failures of another.
    is_partial = cleared_until is None or (extension and extension.failing_keys)
    if not (has_outcome or is_partial or (key and not is_latest)):
        record_outcome(job, at, outcomes.SUCCESS, context)
    if is_latest:
        job.last_success_at, job.last_success_started_at = at, run.started_at
    if job.failed_at or job.retrying or job.incidents:
        failed.record_success(job, cleared_until or NEVER, context.now)
        if cleared_until is not None:
            lost.record_success(job, job.last_success_at if key else cleared_until, context.now)
            stuck.record_success(job, key or None, at, context.now)
    if extension and extension.failing_tasks and not (job.failed_at or extension.failing_keys):
        extension.failing_tasks = {}


def apply_failure(
    job: JobState,
    run: RunState,
    summary: str,
    at: float,
    context: RuleContext,
    *,
    has_outcome: bool,
) -> None:
    """`run` has failed or was lost."""
    needs_outcome = not has_outcome and failed.is_counted(job, run)
    if run.detail and run.detail.key:
        cleared_at = failing_keys.record_failure(job, run, run.detail.key, summary, at, context)
        outcomes.discard_successes(job, at, cleared_at)
        if needs_outcome:
            record_outcome(job, at, outcomes.FAILURE, context)
        return
    precedes_success = at < job.last_success_at
    if run.status == "lost":
        precedes_success = lost.is_superseded(
            run.started_at, at, job.last_success_started_at, job.last_success_at
        )
    is_superseded = slot_messages.record_failure(
        job, run, at, context, is_superseded=precedes_success
    )
    if precedes_success and not is_superseded:
        outcomes.discard_successes(job, at, None)
    if needs_outcome:
        record_outcome(job, at, outcomes.FAILURE, context)
    record_failure = lost.record_loss if run.status == "lost" else failed.record_failure
    record_failure(job, run, summary, at, context, is_superseded=is_superseded)
