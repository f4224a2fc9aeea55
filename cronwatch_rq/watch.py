"""Installs the hooks. They patch RQ's classes, because RQ's commands create the instances."""

import weakref
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import rq
from rq.cron import CronScheduler
from rq.worker import BaseWorker

from cronwatch import CronwatchError
from cronwatch.adapter import (
    BaseWatch,
    Link,
    exclude_task,
    get_qualified_name,
    ignore_logger,
)
from cronwatch_rq.cron import CronHooks
from cronwatch_rq.rq_scheduler import RQSchedulerHooks
from cronwatch_rq.sends import install_send_hooks
from cronwatch_rq.tasks import is_task, list_functions
from cronwatch_rq.worker import WorkerHooks

_links: list[Link] = []
_explicit_targets: weakref.WeakSet[Any] = weakref.WeakSet()


def check() -> None:
    """Run one check. Schedule this function if the watch has `check=False`. It is not watched."""
    if not _links:
        raise CronwatchError(
            "no Watch is attached in this worker: load the module that calls attach()"
        )
    _links[-1].check()
    _links[-1].worker_stopping()


# RQ stores this import path in Redis, so it must be the public one.
check.__module__ = "cronwatch_rq"
exclude_task("cronwatch_rq.check")


class Watch(BaseWatch):
    """`attach()` watches every scheduler in the process, and `attach(scheduler)` only that one.

    Both watch every worker in the process.
    """

    integration = "rq"

    def validate_target(self, target: Any) -> Any:
        if target is None or isinstance(target, BaseWorker):
            return rq
        if isinstance(target, CronScheduler) or hasattr(target, "scheduled_jobs_key"):
            return target
        raise TypeError(
            "attach() target must be a CronScheduler, an rq-scheduler Scheduler, a worker or "
            f"None, not {type(target).__name__}"
        )

    def install_hooks(self, target: Any, link: Link) -> None:
        def is_target(scheduler: Any) -> bool:
            return scheduler is target or (target is rq and scheduler not in _explicit_targets)

        if target is not rq:
            _explicit_targets.add(target)
            link.on_detach(lambda: _explicit_targets.discard(target))
        _links.append(link)
        link.on_detach(lambda: _links.remove(link))
        ignore_logger("rq")
        link.register_queue(
            is_task=is_task,
            recognize_send=_get_sent_task_name,
            list_tasks=lambda: list_functions(link.options.jobs),
        )
        install_send_hooks(link.patch_method, link.runs)
        CronHooks(link, is_target, target)
        has_rq_scheduler = find_spec("rq_scheduler") is not None
        WorkerHooks(link, RQSchedulerHooks(link, is_target, target) if has_rq_scheduler else None)


def _get_sent_task_name(function: Any, args: Sequence[Any]) -> str | None:
    name = getattr(function, "__name__", "")
    if isinstance(getattr(function, "__self__", None), rq.Queue) and name == "enqueue" and args:
        return args[0] if isinstance(args[0], str) else get_qualified_name(args[0])
    # `delay`, from RQ's @job decorator, is a closure that wraps the function.
    if getattr(getattr(function, "__wrapped__", None), "delay", None) is function:
        return get_qualified_name(function)
    return None
