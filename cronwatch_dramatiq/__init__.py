"""Dramatiq adapter, for periodiq and dramatiq-crontab.

Call `Watch(cw).attach(broker)` in the module that creates the broker.
"""

from collections.abc import Sequence
from typing import Any

lazy import dramatiq
lazy from dramatiq.brokers.stub import StubBroker

from cronwatch.adapter import BaseWatch, Link, exclude_task, ignore_logger, require_package
lazy from cronwatch_dramatiq.middleware import CronwatchMiddleware
lazy from cronwatch_dramatiq.sends import track_group_callbacks

__all__ = ["Watch"]

require_package("dramatiq")

_CHECK_ACTOR = "cronwatch_check"

exclude_task(_CHECK_ACTOR)


class Watch(BaseWatch):
    integration = "dramatiq"

    def validate_target(self, target: Any) -> Any:
        if not isinstance(target, dramatiq.Broker):
            raise TypeError(
                f"attach() target must be a Dramatiq broker, not {type(target).__name__}"
            )
        return target

    def install_hooks(self, target: Any, link: Link) -> None:
        ignore_logger("dramatiq")
        link.register_queue(
            is_task=target.actors.__contains__,
            recognize_send=_get_sent_actor_name,
            list_tasks=target.actors.copy,
        )
        # The first middleware runs outside TimeLimit, and its `after_*` hooks run after Retries
        # has set `message.failed`.
        middleware = CronwatchMiddleware(link)
        first_class = type(target.middleware[0]) if target.middleware else None
        target.add_middleware(middleware, before=first_class)
        link.on_detach(lambda: target.middleware.remove(middleware))
        track_group_callbacks(link, target)

        def run_check() -> None:
            link.check()

        # Creating an actor declares its queue, `default`, which the broker's workers then consume.
        # It is therefore created on a stub, and declared only if `check=False` requests it.
        actor = dramatiq.actor(actor_name=_CHECK_ACTOR, broker=StubBroker(middleware=[]))(run_check)
        actor = target.actors.setdefault(_CHECK_ACTOR, actor)
        actor.fn, actor.broker = run_check, target
        actor.options["max_retries"] = 0
        if not link.options.check:
            target.declare_actor(actor)


def _get_sent_actor_name(function: Any, args: Sequence[Any]) -> str | None:
    is_send = getattr(function, "__name__", "") in ("send", "send_with_options")
    return getattr(getattr(function, "__self__", None), "actor_name", None) if is_send else None
