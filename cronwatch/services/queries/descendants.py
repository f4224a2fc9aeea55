"""The child tasks of runs: their counts, elapsed time and failures."""

from collections.abc import Collection, Iterable, Mapping

from cronwatch.model import DescendantCounts, Descendants, FailedDescendant, to_datetime
from cronwatch.rules.descendants import (
    FAILED,
    PENDING,
    DescendantFailure,
    DescendantState,
    DescendantStatus,
    RootState,
)
from cronwatch.rules.roots import has_ended
from cronwatch.rules.state import JobState, RunState
from cronwatch.store import descendants, jobs
from cronwatch.store.database import Transaction


def load_descendants(
    transaction: Transaction, runs: Collection[RunState], max_failures: int, now: float
) -> dict[str, Descendants]:
    """Return an item, by run id, for each of `runs` that has sent a message."""
    runs_by_root = {descendants.compute_root_id(run.job_id, run.id): run for run in runs}
    roots = list(filter(None, descendants.load_roots(transaction, runs_by_root).values()))
    failed_ids = [root.id for root in roots if max_failures and root.count_descendants(*FAILED)]
    failures = descendants.load_failures_by_root(transaction, failed_ids, max_failures)
    jobs_by_id = jobs.load_jobs(transaction, {root.job_id for root in roots if root.is_stuck})
    reports = {}
    for root in roots:
        run, job = runs_by_root[root.id], jobs_by_id.get(root.job_id)
        is_superseded = root.is_stuck and isinstance(job, JobState) and _has_recovered(job, run)
        reports[run.id] = _build_descendants(
            root, run, failures.get(root.id, ()), now, is_superseded=is_superseded
        )
    return reports


def _has_recovered(job: JobState, stuck_run: RunState) -> bool:
    is_awaited = job.extension is not None and stuck_run.id in job.extension.stuck_roots
    return not is_awaited and job.last_success_at > (stuck_run.finished_at or stuck_run.started_at)


def _build_descendants(
    root: RootState,
    run: RunState,
    failures: Iterable[DescendantState],
    now: float,
    *,
    is_superseded: bool,
) -> Descendants:
    """A stuck root that a later success has superseded is reported as both ended and stuck."""
    is_ended = is_superseded or has_ended(root, run)
    ended_at = max(root.last_event_at, run.finished_at or run.started_at) if is_ended else now
    return Descendants(
        *_group_counts(root.count_statuses()),
        counts_by_task={
            task: DescendantCounts(*_group_counts(counts))
            for task, counts in sorted(root.counts_by_task.items())
        },
        elapsed=max(0.0, ended_at - run.started_at),
        has_ended=is_ended,
        is_stuck=root.is_stuck and not has_ended(root, run),
        failures=tuple(_build_failure(each, each.failure) for each in failures if each.failure),
    )


def _group_counts(counts: Mapping[DescendantStatus, int]) -> tuple[int, int, int, int, int]:
    """Return the fields of `DescendantCounts`."""
    return (
        sum(counts.values()),
        counts.get("succeeded", 0),
        sum(counts.get(status, 0) for status in FAILED),
        sum(counts.get(status, 0) for status in PENDING),
        counts.get("unobserved", 0),
    )


def _build_failure(state: DescendantState, failure: DescendantFailure) -> FailedDescendant:
    return FailedDescendant(
        id=state.message_id,
        task=state.task,
        failed_at=to_datetime(failure.at),
        attempt_number=failure.attempt + 1,
        is_lost=failure.is_lost,
        summary=failure.summary,
        error=failure.error,
        output=failure.output.removesuffix("\n"),
        host=failure.host,
        own_job=state.own_job,
    )
