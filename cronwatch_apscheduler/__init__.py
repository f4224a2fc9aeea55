"""Watches APScheduler 3: `Watch(cw).attach(scheduler)`."""

from collections.abc import Iterable
from typing import Any

lazy import apscheduler
lazy from apscheduler.schedulers.base import BaseScheduler

from cronwatch import Cronwatch
from cronwatch.adapter import BaseWatch, Link, ignore_logger, require_package
lazy from cronwatch_apscheduler.hooks import SchedulerHooks

__all__ = ["Watch"]

require_package("apscheduler")


class Watch(BaseWatch):
    """Takes the options of `BaseWatch`, and:

    exclude_stores: aliases of job stores that are never read. Their jobs are not monitored.
    """

    integration = "apscheduler"

    def __init__(
        self, cw: Cronwatch, *, exclude_stores: Iterable[str] | str | None = None, **options: Any
    ) -> None:
        super().__init__(cw, **options)
        self._excluded_stores = _parse_store_aliases(exclude_stores)

    def validate_target(self, target: Any) -> Any:
        if hasattr(apscheduler, "AsyncScheduler"):  # `compat` cannot be imported with version 4
            raise TypeError(
                "APScheduler 4 is a pre-release with a different API and is not supported: "
                "install 'apscheduler>=3.10.4,<4'"
            )
        for scheduler in (target, getattr(target, "scheduler", None)):  # Flask-APScheduler wraps it
            if isinstance(scheduler, BaseScheduler):
                return scheduler
        raise TypeError(
            "attach takes an APScheduler 3 scheduler, such as BackgroundScheduler(), "
            f"and was given {type(target).__name__}"
        )

    def install_hooks(self, target: Any, link: Link) -> None:
        ignore_logger("apscheduler")
        SchedulerHooks(target, link, self._excluded_stores).install()


def _parse_store_aliases(value: Any) -> frozenset[str]:
    if value is None:
        return frozenset()
    aliases = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(alias, str) for alias in aliases):
        raise ValueError("exclude_stores must be a list of job store aliases, such as ['renewals']")
    return frozenset(aliases)
