"""Detects jobs that are cancelled or expire in the queue, and so never reach a worker's hooks."""

from collections import deque
from typing import Any

from rq.job import JobStatus

from cronwatch.adapter import Attempt, Link
from cronwatch_rq.jobs import to_timestamp

_MAX_TRACKED_JOBS = 1_000


class QueuedJobTracker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._jobs: deque[tuple[Any, Attempt]] = deque(maxlen=_MAX_TRACKED_JOBS)

    def track_job(self, job: Any, attempt: Attempt) -> None:
        self._jobs.append((job, attempt))

    def record_dropped_jobs(self, connection: Any) -> None:
        jobs = [self._jobs.popleft() for _ in range(len(self._jobs))]
        if not jobs:
            return
        with self._link.report_errors(), connection.pipeline(transaction=False) as pipeline:
            for job, _ in jobs:
                pipeline.hmget(job.key, "status", "started_at")
            for (job, attempt), (status, started_at) in zip(jobs, pipeline.execute(), strict=True):
                if status == JobStatus.QUEUED.value.encode():
                    self.track_job(job, attempt)
                elif status == JobStatus.CANCELED.value.encode() and not started_at:
                    self._link.runs.end_run(attempt, "returned", "it was cancelled in the queue")
                elif status is None and self._has_expired_in_queue(job):
                    self._link.runs.end_run(attempt, "returned", "it expired in the queue")

    def _has_expired_in_queue(self, job: Any) -> bool:
        """A job that ran is deleted too, but only after its `result_ttl` or `failure_ttl`."""
        age = self._link.now() - to_timestamp(job.enqueued_at)
        ttls = [ttl for ttl in (job.result_ttl, job.failure_ttl) if ttl is not None and ttl >= 0]
        return bool(job.ttl) and all(age < ttl for ttl in ttls)
