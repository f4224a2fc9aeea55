"""The middleware that stamps outgoing messages and records each attempt as a run."""

import sys
from typing import Any

from dramatiq import Middleware, RateLimitExceeded, Retry
from dramatiq.middleware import Retries, Shutdown, SkipMessage

from cronwatch import ActiveRun, CronwatchError, current
from cronwatch.adapter import EXPIRY_REASON, Attempt, Link, create_stamp
from cronwatch_dramatiq import sends
from cronwatch_dramatiq.compat import resolve_declared_actor
from cronwatch_dramatiq.crontab import CrontabHooks
from cronwatch_dramatiq.periodiq import PeriodiqHooks

# The actor option that holds job options, and the message option that holds the stamp.
_OPTION = "cronwatch"
_RETRY_REASONS = {
    Retry: "the actor requested a retry",
    RateLimitExceeded: "it exceeded a rate limit, and will be retried",
    Shutdown: "its worker shut down, and it will be retried",
}


class CronwatchMiddleware(Middleware):
    """Dramatiq logs an exception in a hook and continues, so most hooks do not catch any."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._runs: dict[int, ActiveRun] = {}  # by id(message)
        self._hooks_by_module: dict[str, CrontabHooks | PeriodiqHooks] = {}

    @property
    def actor_options(self) -> set[str]:
        return {_OPTION}

    def after_declare_actor(self, broker: Any, actor: Any) -> None:
        link, actor = self._link, resolve_declared_actor(broker, actor)
        # Neither scheduler has a startup hook, but each is imported before an actor uses it.
        for name, hooks_class in (("periodiq", PeriodiqHooks), ("dramatiq_crontab", CrontabHooks)):
            if name not in self._hooks_by_module and name in sys.modules:
                with link.report_errors():
                    self._hooks_by_module[name] = hooks_class(link, broker, sys.modules[name])
        if actor.options.get(_OPTION) is not None:
            try:
                link.options.set_task_options(actor.actor_name, actor.options[_OPTION])
            except ValueError as error:
                message = f"actor {actor.actor_name!r} has an invalid {_OPTION}= option: {error}"
                link.report_error(CronwatchError(message))

    def after_worker_boot(self, broker: Any, worker: Any) -> None:
        with self._link.report_errors():
            self._link.tasks.register_entries(
                entry for hooks in self._hooks_by_module.values() for entry in hooks.list_entries()
            )
            self._link.worker_started(lambda: map(sends.format_queue_name, worker.consumers.copy()))

    def after_worker_shutdown(self, broker: Any, worker: Any) -> None:
        self._link.worker_stopping()

    def before_enqueue(self, broker: Any, message: Any, delay: int | None) -> None:
        if stamp := create_stamp(message.actor_name, message.queue_name):
            message.options[_OPTION] = stamp
        elif run := current():
            sends.add_header(run, message, self._link.now() + delay / 1_000 if delay else None)

    def after_enqueue(self, broker: Any, message: Any, delay: int | None) -> None:
        sends.confirm_send(message)

    def before_process_message(self, broker: Any, message: Any) -> None:
        if attempt := self._resolve_attempt(message):
            run = self._link.runs.create_run(attempt)
            run.task_id = message.message_id
            if not run.acquire_guards():
                raise SkipMessage
            sends.pipe_target.set(message.options.get("pipe_target"))
            self._runs[id(message)] = run.begin()

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        if (run := self._runs.pop(id(message), None)) is None:
            return
        # Without `Retries`, a message that raised is neither failed nor enqueued again.
        is_final = message.failed or bool(run.descendant and run.descendant.retry_at is None)
        if exception is None and message.failed:
            run.end("returned", "a middleware dropped it")
        elif exception is None:
            run.result = result
            run.end("ok")
        elif not is_final and (reason := _get_retry_reason(exception)):
            run.end("returned", reason, final=False)
        else:
            with self._link.report_errors():
                _count_attempts(run, broker, message, exception)
            run.end("failed", exception, final=is_final)

    def after_skip_message(self, broker: Any, message: Any) -> None:
        if run := self._runs.pop(id(message), None):
            reason = "it was skipped, by the actor or for being later than periodiq's skip_delay"
            run.end("returned", EXPIRY_REASON if message.failed else reason)

    def before_nack(self, broker: Any, message: Any) -> None:
        name = message.actor_name
        if name not in broker.actors and (attempt := self._resolve_attempt(message)):
            reason = f"the worker has no actor named {name!r}"
            self._link.runs.end_run(attempt, "failed", reason, task_id=message.message_id)

    def _resolve_attempt(self, message: Any) -> Attempt | None:
        name, options = message.actor_name, message.options
        attempt = self._link.tasks.resolve_attempt(name, options.get(_OPTION))
        if (header := options.get(sends.HEADER_OPTION)) is None:
            return attempt
        return self._link.runs.resolve_descendant(
            attempt, header, name, message.message_id, options.get("retries", 0)
        )


def _count_attempts(run: ActiveRun, broker: Any, message: Any, exception: BaseException) -> None:
    """`Retries` has already counted this attempt, unless the actor `throws` the exception."""
    retries = next((each for each in broker.middleware if isinstance(each, Retries)), None)
    if retries is None:
        return
    actor_options = broker.get_actor(message.actor_name).options
    throws = message.options.get("throws") or actor_options.get("throws") or ()
    run.attempt_number = message.options.get("retries", 0) + isinstance(exception, throws)
    max_retries = (actor_options | message.options).get("max_retries", retries.max_retries)
    if max_retries is not None and actor_options.get("retry_when", retries.retry_when) is None:
        run.max_attempts = max_retries + 1


def _get_retry_reason(exception: BaseException) -> str | None:
    """Return None if `exception` is a failure, and not a request to retry."""
    for exception_class, reason in _RETRY_REASONS.items():
        if isinstance(exception, exception_class):
            return reason
    return None
