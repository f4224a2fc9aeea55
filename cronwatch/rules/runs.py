"""Applies the start, progress and end of a run, and evaluates the conditions that they affect."""

from msgspec.structs import replace

from cronwatch.events import Finished, ProcessInfo, Progress, RunEvent
from cronwatch.model import OVERLAP_SKIP_REASON, RunStatus
from cronwatch.rules import incidents, outcomes, slots, streaks
from cronwatch.rules.conditions import failed, flapping, limits, missed, skipping
from cronwatch.rules.context import RuleContext
from cronwatch.rules.messages import format_job_time
from cronwatch.rules.state import JobState, RunState
from cronwatch.text import HEAD_BYTES, TAIL_BYTES, collapse_whitespace

# A run id is its process's prefix followed by a counter of this width.
_COUNTER_DIGITS = 9


def start_run(
    job: JobState, process: ProcessInfo, event: RunEvent, context: RuleContext
) -> RunState:
    """Create a run from whichever of its events arrives first, and cover its slots.

    A run without a stamp is manual if the job's scheduler stamps its runs. A manual run covers no
    slot and affects no condition.
    """
    started, due = event.started, event.due
    is_manual = event.manual or (
        due is None and job.owner_scheduler_id is not None and not job.every_run_counts
    )
    if due is None and not is_manual:
        due = slots.infer_slot(job, started)
    process_id = "" if event.detached else process.process
    run = RunState(
        event.run, job.id, "running", started, due, event.sent, is_manual, process.host, process_id
    )
    if not is_manual:
        job.open_runs[run.id] = started
        if type(event) is not Finished or event.status != "returned":
            slots.cover_slots(job, run, context)
            if job.expected is not None:
                missed.match_expected_slot(job, run, context)
    job.last_run_at = max(job.last_run_at, started)
    return run


def apply_progress(run: RunState, event: Progress) -> None:
    """Merge output, steps and metrics into `run`. The highest `event.number` takes precedence."""
    detail, has_finished = run.ensure_detail(), run.status not in ("running", "lost")
    if has_finished and not event.detached:  # the finish event included this data
        return
    detail.has_met_expectation |= event.has_met_expectation
    detail.task = detail.task or event.task
    if event.key and not has_finished and (event.number > detail.number or not detail.key):
        detail.key = event.key
    if event.text:
        detail.parts[event.number] = event.text
        _trim_output_parts(detail.parts)
    for number, step in (event.steps or {}).items():
        if step.finished is not None or number not in detail.steps:
            detail.steps[number] = step
    if event.number > detail.number and not has_finished:
        detail.number, detail.step = event.number, event.step
        detail.stack = event.stack or detail.stack
        detail.metrics |= event.metrics or {}
    else:
        detail.metrics = (event.metrics or {}) | detail.metrics


def finish_run(job: JobState, run: RunState, event: Finished, context: RuleContext) -> None:
    """Apply a run's first finish event. A later one applies only if it corrects a lost run."""
    if run.status != "running" and (run.status != "lost" or event.status == "lost"):
        return
    if event.failed_expectation_only and run.ensure_detail().has_met_expectation:
        event = replace(event, status="ok", error=None, summary=None)
    if event.key or event.logged_error_count:
        detail = run.ensure_detail()
        detail.key, detail.logged_error_count = event.key or detail.key, event.logged_error_count
    if run.detail or event.error or event.output or event.metrics or event.steps:
        detail = run.ensure_detail()
        detail.error, detail.final, detail.stack = event.error, event.final, None
        detail.metrics |= event.metrics or {}
        detail.steps |= event.steps or {}
        detail.task = event.task or detail.task
        if event.output:
            detail.output, detail.parts = event.output, {}
        if event.step or event.status in ("ok", "skipped") or event.steps:
            detail.step = event.step
    if event.sent_count:
        run.ensure_detail().sent_count = event.sent_count
    _end_run(job, run, event.status, event.summary or "", event.at, context)


def mark_run_lost(
    job: JobState, run: RunState, reason: str, at: float, context: RuleContext
) -> None:
    run.ensure_detail().error = reason
    _end_run(job, run, "lost", reason, max(at, run.started_at), context)


def apply_deferred_outcome(
    job: JobState, run: RunState, summary: str, at: float, context: RuleContext
) -> None:
    """Apply the outcome that the descendants of `run` have decided, which is its `status`."""
    has_outcome = (at, outcomes.FAILURE) in job.recent_outcomes  # as for an exceeded limit
    if run.status == "ok":
        streaks.apply_success(job, run, at, context, has_outcome=has_outcome)
    else:
        streaks.apply_failure(job, run, summary, at, context, has_outcome=has_outcome)
    flapping.emit_alerts_if_sustained(job, context)


def _trim_output_parts(parts: dict[int, str]) -> None:
    """Delete the middle parts, which `clip_output` would omit."""
    if sum(map(len, parts.values())) <= 2 * (HEAD_BYTES + TAIL_BYTES):
        return
    numbers = sorted(parts)
    for index, remaining_size in ((0, HEAD_BYTES), (-1, TAIL_BYTES)):
        while numbers and remaining_size >= 0:
            remaining_size -= len(parts[numbers.pop(index)])
    for number in numbers:
        del parts[number]


def _end_run(
    job: JobState, run: RunState, status: RunStatus, summary: str, at: float, context: RuleContext
) -> None:
    run.status, run.finished_at = status, at
    # A manual run is open only if its lock has blocked other runs.
    if job.open_runs.pop(run.id, None) is None and run.manual:
        return
    if job.incidents:
        incidents.close_incident(job, "stuck", context.now, run.id)
        incidents.close_incident(job, "lost", context.now, run.id)
    if not run.manual:
        _apply_outcome(job, run, summary, at, context)
    if job.incidents:
        incidents.finalize_incidents(job, describe_recovery(job, run), context)


def _apply_outcome(
    job: JobState, run: RunState, summary: str, at: float, context: RuleContext
) -> None:
    if run.status == "returned":
        reason = collapse_whitespace(summary) or "the queue took it back"
        slots.requeue_slot(job, run, reason)
        failed.record_returned_run(job, run, reason, at, context)
    elif run.status == "skipped":
        job.last_ended_at = max(job.last_ended_at, at)
        if run.detail and run.detail.sent_count:  # it passed its work on, as a replaced task does
            run.detail.deferred_at = at
            return
        if summary != OVERLAP_SKIP_REASON:  # the run that blocks it is reported as stuck
            skipping.record_skip(job, summary, at, context)
        missed.record_success(job, run, context.now)
    else:
        _evaluate_run(job, run, summary, _record_end_time(job, run, at), context)


def _record_end_time(job: JobState, run: RunState, at: float) -> float:
    """Record the end of `run`, and return the time that orders it among the job's runs.

    That is `at`, unless the clock was set back: a run with the same process prefix as `last_run`
    and a higher counter is never ordered before it.
    """
    if at >= job.last_ended_at:
        job.last_ended_at, job.last_run = at, run.id
    elif (
        run.id > job.last_run
        and run.id[:-_COUNTER_DIGITS] == job.last_run[:-_COUNTER_DIGITS]
        and run.started_at < job.last_run_at
    ):
        job.last_run = run.id
        return job.last_ended_at
    return at


def _evaluate_run(
    job: JobState, run: RunState, summary: str, at: float, context: RuleContext
) -> None:
    """Evaluate an ok, failed or lost run. Limits apply only if no later success is known."""
    is_latest = at >= job.last_success_at
    violations = limits.find_violations(job, run) if is_latest else {}
    if run.status != "ok":
        streaks.apply_failure(job, run, summary, at, context, has_outcome=False)
    else:
        if violations:
            streaks.record_outcome(job, at, outcomes.FAILURE, context)
        if run.detail and run.detail.sent_count:
            run.detail.deferred_at = at
        else:
            streaks.apply_success(job, run, at, context, has_outcome=bool(violations))
            if job.incidents:
                missed.record_success(job, run, context.now)
        limits.record_samples(job, run)
    if is_latest and (violations or job.incidents):
        limits.evaluate_limits(job, run, violations, at, context)
        flapping.emit_alerts_if_sustained(job, context)


def describe_recovery(job: JobState, run: RunState) -> str:
    if job.last_success_started_at >= run.started_at:
        return f"It ran well on {format_job_time(job, job.last_success_started_at)}."
    return f"The run of {format_job_time(job, run.started_at)} has ended: {run.status}."
