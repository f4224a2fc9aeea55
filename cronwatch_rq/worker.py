"""Hooks in a worker's parent process.

They resolve each RQ job to an attempt, and end a run that its work horse left open.
"""

import mmap
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import rq
from rq.worker import BaseWorker, SimpleWorker, Worker

from cronwatch import CronwatchError
from cronwatch.adapter import Attempt, Link, PicklableAttempt
from cronwatch_rq import work_horse
from cronwatch_rq.cron import list_configured_entries
from cronwatch_rq.jobs import HEADER_KEY, OVERWRITTEN_KEY, STAMP_KEY, count_retries, get_task_name
from cronwatch_rq.rq_scheduler import RQSchedulerHooks, is_entry
from cronwatch_rq.sends import format_queue_name
from cronwatch_rq.spawn import SpawnWorker


class WorkerHooks:
    def __init__(self, link: Link, rq_scheduler: RQSchedulerHooks | None) -> None:
        self._link = link
        self._rq_scheduler = rq_scheduler
        link.patch_method(BaseWorker, "work", self._wrap_work)
        link.patch_method(Worker, "execute_job", self._wrap_execute_job)
        link.patch_method(SimpleWorker, "execute_job", self._wrap_execute_job)
        for name, hook in work_horse.HOOKS.items():
            link.patch_method(BaseWorker, name, hook)
        link.patch_method(BaseWorker, "perform_job", self._wrap_perform_job)

    def _wrap_work(self, work: Callable[..., Any], worker: Any, *args: Any, **kwargs: Any) -> Any:
        link = self._link
        with link.report_errors():
            link.tasks.register_entries(list_configured_entries())
            link.runs.initialize_parent()
            queues = worker.queues if _can_record(worker) else ()
            link.worker_started(lambda: map(format_queue_name, queues))
            if self._rq_scheduler is not None:
                self._rq_scheduler.observe_entries(worker.connection)
        try:
            return work(worker, *args, **kwargs)
        finally:
            with link.report_errors():
                link.worker_stopping()

    def _wrap_execute_job(
        self, execute_job: Callable[..., Any], worker: Any, job: Any, queue: Any
    ) -> Any:
        runs, attempt = self._link.runs, None
        try:
            if work_horse.get_recording_request(job) is None:
                attempt = self._resolve_attempt(worker, job)
        except Exception as error:
            self._link.report_error(error)
        is_forking = isinstance(worker, Worker) and not isinstance(worker, rq.SpawnWorker)
        if attempt is not None:
            request = work_horse.RecordingRequest(PicklableAttempt(runs, attempt))
            if is_forking and attempt.descendant:
                request.completion_flag = mmap.mmap(-1, 1)
            work_horse.set_recording_request(job, request)
        try:
            with runs.share_journal_with_child() if is_forking else nullcontext():
                return execute_job(worker, job, queue)
        finally:
            # A spawned work horse has its own journal, from which the shipper detects its exit.
            if is_forking and attempt is not None:
                flag = request.completion_flag
                if flag is not None and not flag[0] and not request.was_ended_by_parent:
                    work_horse.end_lost_attempt(request, job)
                runs.record_child_exit(attempt, work_horse.WORK_HORSE_DIED)

    def _wrap_perform_job(
        self, perform_job: Callable[..., Any], worker: Any, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            return perform_job(worker, *args, **kwargs)
        finally:
            with self._link.report_errors():
                if worker.is_horse:  # it ends with `os._exit`, which runs no exit handler
                    self._link.flush_before_exit()

    def _resolve_attempt(self, worker: Any, job: Any) -> Attempt | None:
        stamp, task = job.meta.get(STAMP_KEY), get_task_name(job, self._link)
        if stamp is None and self._rq_scheduler is not None and is_entry(job):
            attempt = self._rq_scheduler.resolve_unstamped_attempt(job)
        else:
            attempt = self._link.tasks.resolve_attempt(task, stamp)
        runs = self._link.runs
        if (header := job.meta.get(HEADER_KEY)) is not None:
            attempt = runs.resolve_descendant(attempt, header, task, job.id, count_retries(job))
            self._release_overwritten(job)
        if attempt is None or _can_record(worker):
            return attempt
        runs.end_run(attempt._replace(job=""), "returned", "its worker cannot record it")
        if attempt.job:
            raise CronwatchError(
                "runs under rq.SpawnWorker cannot be recorded, and will be reported as missed: "
                "start the worker with -w cronwatch_rq.SpawnWorker"
            )
        return None

    def _release_overwritten(self, job: Any) -> None:
        """Not at the enqueue, so that their roots become stuck if no worker takes `job`."""
        runs, entries = self._link.runs, job.meta.pop(OVERWRITTEN_KEY, None)
        for entry in entries if isinstance(entries, list) else ():
            match entry:
                case [header, str(task), retry_count]:
                    if attempt := runs.resolve_descendant(None, header, task, job.id, retry_count):
                        runs.end_run(attempt, "returned", "a job with the same id overwrote it")


def _can_record(worker: Any) -> bool:
    return isinstance(worker, SpawnWorker) or not isinstance(worker, rq.SpawnWorker)
