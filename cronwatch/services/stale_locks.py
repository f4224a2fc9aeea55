"""Keeps an `overlap=False` lock from skipping every run of its job without an alert."""

from cronwatch.rules.state import JobState, RunState
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import guards


def track_lock_holder(unit: UnitOfWork, job: JobState, skipped_at: float) -> None:
    """Call this for a skipped run of a job with no open run, which could have become stuck.

    The holder may be a manual run, or one whose events were lost. After the job's timeout it counts
    as an open run, so it raises `stuck`. It keeps the lock, because it may still be running.
    """
    lock = guards.get_lock(unit.transaction, job.id)
    if lock is None or skipped_at <= lock.at + job.options.timeout:
        return
    unit.load_runs([lock.run])
    run = unit.runs.setdefault(
        lock.run,
        RunState(
            lock.run, job.id, "running", lock.at, None, None, False, "an unknown host", lock.process
        ),
    )
    if run.status == "running":  # otherwise, saving the loaded run releases its lock
        job.open_runs[run.id] = run.started_at
