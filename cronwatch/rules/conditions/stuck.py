"""stuck: a run is still open `timeout` after its start.

Each such run has its own incident, which closes when that run ends. The runs whose
descendants are stuck share one incident, which `rules.roots` opens.
"""

from cronwatch.durations import format_duration
from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import IncidentState, JobState, RunState
from cronwatch.schedules.zones import DAY

# A key may never run again, so a success with any key supersedes its root after this time.
_MAX_KEYED_ROOT_SECONDS = 30 * DAY


def get_deadline(job: JobState) -> float | None:
    return min(_get_run_deadlines(job).values(), default=None)


def list_overdue_runs(job: JobState, now: float) -> list[str]:
    """Return the ids of the runs that have exceeded the timeout and have no incident yet."""
    return [run_id for run_id, deadline in _get_run_deadlines(job).items() if deadline < now]


def open_stuck_incident(job: JobState, run: RunState, context: RuleContext) -> None:
    elapsed = format_duration(context.now - run.started_at, units=2)
    timeout = format_duration(job.options.timeout)
    cause = f"a run passed its timeout of {timeout}"
    lines = [f"Still running after {elapsed}; its timeout is {timeout}."]
    at = run.started_at + job.options.timeout
    incidents.open_incident(job, "stuck", "is stuck", cause, lines, at=at, context=context, run=run)


def find_root_incident(job: JobState) -> IncidentState | None:
    run_id = job.extension.stuck_run_id if job.extension else None
    return job.find_open_incident("stuck", run_id) if run_id else None


def remove_roots(job: JobState, run_ids: list[str], now: float) -> None:
    """Close the incident of the stuck roots if these were the last."""
    extension = job.ensure_extension()
    for run_id in run_ids:
        extension.stuck_roots.pop(run_id, None)
        extension.stuck_root_keys.pop(run_id, None)
    if not extension.stuck_roots and (incident := find_root_incident(job)):
        incident.close(now)


def record_success(job: JobState, key: str | None, at: float, now: float) -> None:
    """A root with a key is superseded only by a success with the same `key`."""
    if job.extension and (roots := job.extension.stuck_roots):
        keys = job.extension.stuck_root_keys
        run_ids = [
            run_id
            for run_id, ended_at in roots.items()
            if at - ended_at >= (0 if keys.get(run_id, key) == key else _MAX_KEYED_ROOT_SECONDS)
        ]
        remove_roots(job, run_ids, now)


def _get_run_deadlines(job: JobState) -> dict[str, float]:
    return {
        run_id: started + job.options.timeout
        for run_id, started in job.open_runs.items()
        if not job.find_open_incident("stuck", run_id)
    }
