"""Connects handlers to Celery's signals until the watch is detached."""

from collections.abc import Callable
from typing import Any

from cronwatch.adapter import Link


def connect_signal(link: Link, signal: Any, handler: Callable[..., None]) -> None:
    """`handler` receives the signal's keyword arguments. Its exceptions go to `on_error`."""

    def call_handler(**arguments: Any) -> None:
        try:
            handler(**arguments)
        except Exception as error:
            link.report_error(error)

    signal.connect(call_handler, weak=False)
    link.on_detach(lambda: signal.disconnect(call_handler))
