"""Finds the corrupt rows and the jobs that this host cannot evaluate, which no write may load."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import batched

from cronwatch.rules.conditions.corrupt import CorruptJob
from cronwatch.rules.status import validate_job
from cronwatch.schedules.zones import is_loadable
from cronwatch.services.quarantine import quarantine_item
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import jobs, schedulers

_JOBS_PER_STEP = 500

type ScanStep = Callable[[UnitOfWork], None]


def plan_scan(unit: UnitOfWork) -> list[ScanStep]:
    """Return steps that each need a unit of work of their own."""
    for silence in unit.context.silences:
        if silence.every and not is_loadable(zone := silence.every.times.zone):
            item = f"a recurring silence in time zone {zone!r}"
            quarantine_item(unit, item, "a host lacks that zone, and ignores the silence")
    groups = batched(jobs.list_job_ids(unit.transaction), _JOBS_PER_STEP, strict=False)
    return [partial(_scan_jobs, job_ids) for job_ids in groups]


def _scan_jobs(job_ids: Collection[int], unit: UnitOfWork) -> None:
    schedulers.load_entries(unit.transaction, job_ids)
    # Not through the unit, which would write every job back. Running the rules on each job would
    # cost ten times as much, and any other error appears when the job is due.
    invalid_ids = [
        job_id
        for job_id, state in jobs.load_jobs(unit.transaction, job_ids).items()
        if isinstance(state, CorruptJob) or not is_loadable(state.zone)
    ]
    for job in unit.load_jobs(invalid_ids):
        with unit.isolate_job(job):
            validate_job(job, unit.context)
