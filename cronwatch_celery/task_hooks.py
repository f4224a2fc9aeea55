"""Hooks where a task runs: a pool child, thread, greenlet or caller."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from celery import Task, signals, states
from celery.canvas import Signature
from celery.exceptions import Ignore, MaxRetriesExceededError, Retry, SoftTimeLimitExceeded

import cronwatch
from cronwatch.adapter import Attempt, Link, register_interrupt_exception
from cronwatch_celery.compat import get_max_retries, is_retried_on_worker_loss
from cronwatch_celery.signals import connect_signal
from cronwatch_celery.strategies import StrategyHooks
from cronwatch_celery.worker import ATTEMPT_KEY, WorkerHooks

# A pool child that receives signal N raises SystemExit(N - 256).
_SIGNAL_EXIT_CODES = range(-255, -191)


class TaskHooks:
    """The run is stored on `task.request`, because attempts that share a task id can overlap."""

    def __init__(self, app: Any, link: Link, worker: WorkerHooks) -> None:
        self._app = app
        self._link = link
        self._worker = worker
        self._strategies = StrategyHooks(app, link)
        self._run_attribute = f"_cronwatch_run_{id(self)}"
        self._guarded_classes: set[type] = set()
        register_interrupt_exception(SoftTimeLimitExceeded)
        link.patch_method(Task, "update_state", self._wrap_update_state)
        connect_signal(link, app.on_after_finalize, self._install_guards)
        connect_signal(link, signals.worker_init, self._install_guards)
        self._install_guards()
        connect_signal(link, signals.task_prerun, self._on_prerun)
        connect_signal(link, signals.task_failure, self._on_failure)
        connect_signal(link, signals.task_retry, self._on_retry)
        connect_signal(link, signals.task_postrun, self._on_postrun)

    def _get_run(self, request: Any) -> cronwatch.ActiveRun | None:
        return getattr(request, self._run_attribute, None)

    def _install_guards(self, **_: Any) -> None:
        """A signal handler cannot stop a task, but `before_start` can.

        Celery checks for an override only when it builds the task's tracer, so this runs earlier.
        """
        if self._app.finalized and self._link.options.has_guards():
            for task_class in set(map(type, self._app.tasks.values())) - self._guarded_classes:
                self._guarded_classes.add(task_class)
                self._link.patch_method(task_class, "before_start", _wrap_before_start)

    def _wrap_update_state(
        self,
        update_state: Callable[..., Any],
        task: Any,
        task_id: str | None = None,
        state: str | None = None,
        meta: object = None,
        **options: Any,
    ) -> Any:
        if state == states.FAILURE and (run := self._get_run(task.request)):
            with self._link.report_errors():
                if task_id in (None, task.request.id):
                    run.fail(_get_reported_error(meta))
        return update_state(task, task_id, state, meta, **options)

    def _on_prerun(self, task: Any, args: Sequence[Any] = (), **_: Any) -> None:
        request = task.request
        if request.delivery_info is None:
            self._strategies.begin_batch(task, args)
            return
        if not request.is_eager:
            fields = request.delivery_info.pop(ATTEMPT_KEY, None)
            attempt = fields and Attempt(*fields)
        elif task.app is self._app:
            attempt = self._worker.resolve_eager_attempt(task.name, request)
        else:
            return
        if not attempt:
            return
        run = self._link.runs.create_run(attempt)
        run.task_id = request.id
        if run.descendant is not None:
            run.descendant.is_retried_on_loss = is_retried_on_worker_loss(task)
        if run.acquire_guards():
            setattr(request, self._run_attribute, run.begin())
        else:
            request._cronwatch_rejected_by_guard = True

    def _on_failure(self, sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
        if run := self._get_run(sender.request):
            _count_attempts(run, sender, sender.request)
            run.end("failed", _omit_task_arguments(sys.exception() or exception))
        else:
            self._worker.record_child_failure(task_id, exception)

    def _on_retry(
        self, sender: Any, request: Any, reason: Any = None, einfo: Any = None, **_: Any
    ) -> None:
        if run := self._get_run(request):
            _count_attempts(run, sender, request)
            _end_retried_run(run, sys.exception() or reason)
        elif einfo is None:
            self._worker.record_cancellation(request.id)

    def _on_postrun(self, task: Any, state: str | None, retval: Any, **_: Any) -> None:
        if cronwatch.current() is None:
            return
        request = task.request
        if (run := self._get_run(request)) is None:
            self._strategies.end_batch(task, state == states.SUCCESS, retval)
            return
        match state:
            case states.SUCCESS if hasattr(request, "_cronwatch_republished"):
                _count_attempts(run, task, request)
                _end_retried_run(run, retval)
            case states.SUCCESS:
                run.result = retval
                run.end("ok")
            case states.IGNORED:
                run.end("skipped")
            case states.REJECTED if retval.requeue:
                reason = "the task rejected its message with requeue=True"
                run.end("returned", reason, final=not task.acks_late)
            case None:
                _end_interrupted_run(run, sys.exception())
            case _:
                run.end("failed", retval)


def get_sent_task_name(function: Any, args: Sequence[Any]) -> str | None:
    """Return the task's name if `function` is the `delay` or `apply_async` of a task."""
    sender = getattr(function, "__self__", None)
    is_send = getattr(function, "__name__", "") in ("delay", "apply_async")
    return str(sender.name) if is_send and isinstance(sender, Task | Signature) else None


def _wrap_before_start(before_start: Any, task: Any, *args: Any, **kwargs: Any) -> Any:
    if hasattr(task.request, "_cronwatch_rejected_by_guard"):
        raise Ignore
    return before_start(task, *args, **kwargs)


def _count_attempts(run: cronwatch.ActiveRun, task: Any, request: Any) -> None:
    max_retries = get_max_retries(task)
    run.attempt_number = (request.retries or 0) + 1
    run.max_attempts = max_retries + 1 if isinstance(max_retries, int) else None
    if run.descendant is not None:
        run.descendant.retry_at = getattr(request, "_cronwatch_retry_at", None)


def _end_retried_run(run: cronwatch.ActiveRun, retry: object) -> None:
    if isinstance(retry, Retry) and retry.exc is not None:
        error = retry.exc
        was_raised = not isinstance(error, BaseException) or error.__traceback__ is not None
        if not was_raised:  # the last attempt raises it from this line, and is the same error
            error.__traceback__ = retry.__traceback__
        run.end("failed", error, final=False)
        if not was_raised:
            error.__traceback__ = None
    else:
        run.end("returned", "the task requested a retry", final=False)


def _end_interrupted_run(run: cronwatch.ActiveRun, error: BaseException | None) -> None:
    if isinstance(error, SystemExit) and error.code in _SIGNAL_EXIT_CODES:
        run.detach()  # the main process sent the signal, and records the cause
    elif type(error).__name__ == "GreenletExit":
        run.end("returned", "it was terminated")
    elif isinstance(error, Retry):  # with `task_eager_propagates`
        _end_retried_run(run, error)
    else:
        run.end("failed", _omit_task_arguments(error) if error else "it was interrupted")


def _get_reported_error(meta: object) -> BaseException | str:
    """Of a dict, use only Celery's keys for an exception, since others may hold arguments."""
    if error := meta if isinstance(meta, BaseException) else sys.exception():
        return _omit_task_arguments(error)
    if isinstance(meta, dict) and "exc_type" in meta:
        return f"{meta['exc_type']}: {meta.get('exc_message', '')}"
    return "the task set its state to FAILURE"


def _omit_task_arguments(error: BaseException) -> BaseException | str:
    """The message of `MaxRetriesExceededError` lists the arguments, which may hold secrets."""
    if isinstance(error, MaxRetriesExceededError):
        return "MaxRetriesExceededError: it requested a retry, and none was left"
    return error
