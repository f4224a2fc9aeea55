"""Channels without an external service: the log, and a user's callback."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
lazy import asyncio

from cronwatch.channels.base import Channel, Message
from cronwatch.errors import log
from cronwatch.model import Alert
from cronwatch.system import forks
from cronwatch.text import escape_controls


class LogChannel(Channel):
    name = "log"
    uses_network = False

    def send(self, message: Message) -> None:
        self.write(message.alert)

    @staticmethod
    def write(alert: Alert) -> None:
        log.warning(
            "%s", escape_controls("\n".join(filter(None, (alert.title, alert.text, alert.url))))
        )


class CallbackChannel(Channel):
    uses_network = False

    def __init__(self, function: Callable[[Alert], object]) -> None:
        self._function = function

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CallbackChannel):
            return False
        return self._function == other._function

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def name(self) -> str:
        function: object = self._function
        while isinstance(function, partial):
            function = function.func
        named_object = function if hasattr(function, "__qualname__") else type(function)
        module = getattr(named_object, "__module__", None) or "builtins"
        module = module.replace("__mp_main__", "__main__")
        return f"{module}.{getattr(named_object, '__qualname__', '')}"

    def send(self, message: Message) -> None:
        result = self._function(message.alert)
        if inspect.isawaitable(result):
            with forks.fork_lock:
                run_coroutine = asyncio.run  # resolves the lazy import
            run_coroutine(_await_result(result))


async def _await_result(result: Awaitable[object]) -> None:
    await result
