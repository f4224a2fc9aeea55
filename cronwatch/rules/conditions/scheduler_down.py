"""scheduler_down: a source with scheduled jobs has had no live scheduler for ten minutes.

The incident belongs to the source's pseudo-job. It closes when a scheduler of the source is live,
or none of the source's jobs is scheduled.
"""

from collections import Counter
from collections.abc import Iterable

from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.messages import format_job_time
from cronwatch.rules.state import JobState
from cronwatch.schedules.schedule import Interval

_KIND = "scheduler_down"
_DOWN_THRESHOLD = 600.0


def get_deadline(source: JobState) -> float | None:
    if source.down_since is None or source.find_open_incident(_KIND):
        return None
    return source.down_since + _DOWN_THRESHOLD


def record_down(source: JobState, last_seen_at: float, jobs: Iterable[JobState]) -> None:
    """Those of `jobs` that belong to `source` decide the time zone of a new outage."""
    if source.down_since is None and (zone := _select_zone(source, jobs)):
        source.ensure_extension().outage_zone = zone
    if not source.find_open_incident(_KIND):
        source.down_since = max(source.down_since or last_seen_at, last_seen_at)


def record_live(source: JobState, context: RuleContext) -> None:
    _end_outage(source, "It is running again.", context)


def evaluate_scheduler_down(source: JobState, job_count: int, context: RuleContext) -> None:
    """`job_count` is the number of active jobs that the source's schedulers own."""
    deadline = get_deadline(source)
    if not job_count:
        _end_outage(source, "None of its jobs is scheduled any more.", context, "has no jobs left")
    elif deadline is not None and source.down_since is not None and deadline < context.now:
        since = format_job_time(source, source.down_since)
        cause = f"the scheduler has not been heard from since {since}"
        lines = [f"Why: {cause}", f"Jobs that will not run until it is back: {job_count}"]
        incidents.open_incident(
            source, _KIND, "is down", cause, lines, at=source.down_since, context=context
        )


def _select_zone(source: JobState, jobs: Iterable[JobState]) -> str | None:
    """Return the most common zone. Intervals count only alone, since they need no zone."""
    all_times = [
        job.schedule.times
        for job in jobs
        if job.schedule and (job.integration, job.source) == (source.integration, source.source)
    ]
    calendar_times = [times for times in all_times if not isinstance(times, Interval)]
    counts = Counter(times.zone for times in calendar_times or all_times)
    return max(sorted(counts), key=counts.__getitem__, default=None)


def _end_outage(
    source: JobState, reason: str, context: RuleContext, headline: str = "recovered"
) -> None:
    source.down_since = None
    incidents.close_incident(source, _KIND, context.now)
    incidents.finalize_incidents(source, reason, context, headline)
