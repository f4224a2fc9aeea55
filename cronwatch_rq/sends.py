"""Hooks where a job is enqueued: it gets a slot's stamp, or becomes a descendant of a run."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, partial
from typing import Any
from zlib import crc32

import rq
from rq.job import Job, JobStatus

import cronwatch
from cronwatch.adapter import (
    OutgoingMessage,
    RunRecorder,
    create_stamp,
    is_generated_id,
    prepare_send,
)
from cronwatch_rq import compat
from cronwatch_rq.jobs import (
    HEADER_KEY,
    OVERWRITTEN_KEY,
    STAMP_KEY,
    count_retries,
    read_function_name,
)

type Send = tuple[Any, OutgoingMessage]

_MAX_OVERWRITTEN = 1_000
_PENDING_STATUSES = (JobStatus.QUEUED, JobStatus.SCHEDULED, JobStatus.DEFERRED)

# The jobs that the current call of `enqueue_many` has created.
_batch: ContextVar[list[Send] | None] = ContextVar("cronwatch_rq_batch", default=None)


def install_send_hooks(patch_method: Callable[..., None], runs: RunRecorder) -> None:
    patch_method(rq.Queue, "enqueue_job", _wrap_enqueue_job)
    patch_method(rq.Queue, "schedule_job", _wrap_schedule_job)
    patch_method(rq.Queue, "enqueue_many", _wrap_enqueue_many)
    patch_method(rq.Queue, "create_job", _wrap_create_job)
    for name in ("cancel", "delete"):
        patch_method(Job, name, partial(_wrap_removal, runs))


def format_queue_name(queue: Any) -> str:
    """Include a checksum of the address, because another Redis may have a queue of that name."""
    get_option = queue.connection.get_connection_kwargs().get
    return _format_queue_name(
        queue.name, get_option("path") or get_option("host"), get_option("port"), get_option("db")
    )


@lru_cache(maxsize=1_024)
def _format_queue_name(name: str, host: object, port: object, database: object) -> str:
    return f"rq-{crc32(f'{host} {port or 6379} {database or 0}'.encode()):x}:{name}"


def _wrap_enqueue_job(
    enqueue_job: Callable[..., Any], queue: Any, job: Any, *args: Any, **kwargs: Any
) -> Any:
    if stamp := create_stamp("", queue.name):
        job.meta = {**job.meta, STAMP_KEY: stamp}  # copied, because an entry's jobs share `meta`
    elif cronwatch.current() and (message := _add_header(queue, job)):
        return _send_job(partial(enqueue_job, queue, job), (job, message), args, kwargs)
    return enqueue_job(queue, job, *args, **kwargs)


def _wrap_schedule_job(
    schedule_job: Callable[..., Any],
    queue: Any,
    job: Any,
    datetime: datetime,  # RQ's name, which a caller may use as a keyword
    *args: Any,
    **kwargs: Any,
) -> Any:
    if cronwatch.current() and (message := _add_header(queue, job, datetime.timestamp())):
        return _send_job(partial(schedule_job, queue, job, datetime), (job, message), args, kwargs)
    return schedule_job(queue, job, datetime, *args, **kwargs)


def _send_job(method: Callable[..., Any], send: Send, args: Any, kwargs: Any) -> Any:
    job, pipeline = send[0], args[0] if args else kwargs.get("pipeline")
    try:
        result = method(*args, **kwargs)
    except BaseException:
        job.meta.pop(HEADER_KEY, None)  # the caller may enqueue this object again
        raise
    _record_sends([send], pipeline)
    return result


def _wrap_enqueue_many(
    enqueue_many: Callable[..., Any],
    queue: Any,
    job_datas: Any,
    pipeline: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """It bypasses `enqueue_job`, so its jobs get their headers in `create_job`."""
    if cronwatch.current() is None:
        return enqueue_many(queue, job_datas, pipeline, *args, **kwargs)
    sends: list[Send] = []
    job_datas = list(job_datas)  # a generator may enqueue other jobs
    token = _batch.set(sends if queue.is_async else None)
    try:
        jobs = enqueue_many(queue, job_datas, pipeline, *args, **kwargs)
    finally:
        _batch.reset(token)
    _record_sends(sends, pipeline)
    return jobs


def _wrap_create_job(create_job: Callable[..., Any], queue: Any, *args: Any, **kwargs: Any) -> Any:
    job = create_job(queue, *args, **kwargs)
    if (sends := _batch.get()) is not None and (message := _add_header(queue, job)):
        sends.append((job, message))
    return job


def _add_header(queue: Any, job: Any, not_before: float | None = None) -> OutgoingMessage | None:
    """A retry or a repetition has been enqueued before, and a synchronous job runs inline."""
    if job.enqueued_at or not queue.is_async or not isinstance(job.meta, dict):
        return None
    message = prepare_send(
        compat.get_loaded_function_name(job) or read_function_name(job),
        format_queue_name(queue),
        job.id,
        header=job.meta.get(HEADER_KEY),
        not_before=not_before,
        ttl=job.ttl if job.ttl and job.ttl > 0 else None,
    )
    if message is not None:
        job.meta = {**job.meta, HEADER_KEY: message.header}  # copied, because the caller owns it
        if not is_generated_id(job.id) and (overwritten := _load_overwritten(job, message.header)):
            job.meta[OVERWRITTEN_KEY] = overwritten
    return message


def _load_overwritten(job: Any, header: str | None) -> list[Any]:
    """Return the pending descendants with the id of `job`, which RQ is about to overwrite."""
    with suppress(Exception):  # there is no such job, or it cannot be decoded
        stored = Job.fetch(job.id, connection=job.connection, serializer=job.serializer)
        if stored.get_status(refresh=False) in _PENDING_STATUSES:
            latest = [stored.meta[HEADER_KEY], read_function_name(stored), count_retries(stored)]
            entries = [*stored.meta.get(OVERWRITTEN_KEY, ()), latest]
            return [entry for entry in entries if entry[0] != header][-_MAX_OVERWRITTEN:]
    return []


def _record_sends(sends: list[Send], pipeline: Any) -> None:
    if pipeline is not None:
        compat.call_after_execute(pipeline, partial(_record_sends, sends, None))
        return
    for job, message in sends:
        is_deferred = job.get_status(refresh=False) == JobStatus.DEFERRED
        message.record_send(compat.get_dependency_ids(job) if is_deferred else None)


def _wrap_removal(
    runs: RunRecorder, remove: Callable[..., Any], job: Any, *args: Any, **kwargs: Any
) -> Any:
    """A cancelled or deleted job reaches no worker. RQ itself deletes jobs that have started."""
    header = job.meta.get(HEADER_KEY) if isinstance(job.meta, dict) else None
    if header is None or job.get_status(refresh=False) in (JobStatus.STARTED, JobStatus.FINISHED):
        return remove(job, *args, **kwargs)
    task = read_function_name(job)
    result = remove(job, *args, **kwargs)
    if attempt := runs.resolve_descendant(None, header, task, job.id, count_retries(job)):
        runs.end_run(attempt, "returned", "it was cancelled in the queue")
    return result
