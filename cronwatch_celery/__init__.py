"""Celery adapter: call `Watch(cw).attach(app)` in the module that creates the app."""

from typing import Any

lazy from celery import Celery

from cronwatch import Cronwatch
from cronwatch.adapter import BaseWatch, Link, exclude_task, ignore_logger, require_package
lazy from cronwatch_celery.beat import BeatHooks
lazy from cronwatch_celery.compat import unwrap_app_proxy
lazy from cronwatch_celery.sends import SendHooks
lazy from cronwatch_celery.task_hooks import TaskHooks, get_sent_task_name
lazy from cronwatch_celery.worker import WorkerHooks

__all__ = ["Watch"]

require_package("celery")

_CHECK_TASK = "cronwatch.check"

exclude_task(_CHECK_TASK)


class Watch(BaseWatch):
    """complete_listing: whether the `schedule` of beat's scheduler holds all of its entries, so
    that an absent entry counts as removed. By default it is inferred from the scheduler's class.
    """

    integration = "celery"

    def __init__(
        self, cw: Cronwatch, *, complete_listing: bool | None = None, **options: Any
    ) -> None:
        if not isinstance(complete_listing, bool | None):
            raise ValueError(f"complete_listing={complete_listing!r} must be True, False or None")
        super().__init__(cw, **options)
        self._complete_listing = complete_listing

    def validate_target(self, target: Any) -> Any:
        if not isinstance(target, Celery):
            raise TypeError(f"attach() target must be a Celery app, not {type(target).__name__}")
        return unwrap_app_proxy(target)

    def install_hooks(self, target: Any, link: Link) -> None:
        """Must not read `app.conf`: `on_after_configure` handlers added later would never run."""
        ignore_logger("celery", keep=("celery.task", "celery.redirected"))
        ignore_logger("kombu")
        link.register_queue(
            is_task=lambda name: name in target.tasks,
            recognize_send=get_sent_task_name,
            list_tasks=lambda: [
                name for name in list(target.tasks) if not name.startswith("celery.")
            ],
        )
        beat = BeatHooks(target, link, self._complete_listing)
        SendHooks(target, link)
        TaskHooks(target, link, WorkerHooks(target, link, beat.list_configured_entries))

        def run_check() -> None:
            link.check()

        options = {"ignore_result": True, "max_retries": 0, "autoretry_for": ()}
        if target.finalized:
            target.tasks.pop(_CHECK_TASK, None)  # registered by an earlier watch
        target.task(run_check, name=_CHECK_TASK, shared=False, **options)
