"""Commands that change what is monitored, for the client, the command line and the dashboard.

A command is one `CommandRequest` subclass: its parameters, their validation, and the effect of its
event. Listing it in `REQUEST_TYPES` gives it a JSON route and a form route.
"""

import time
from functools import partial
from typing import Any, Self

from cronwatch.events import Command
from cronwatch.services.commands.base import CommandRequest
from cronwatch.services.commands.excuse import ExcuseRequest, UnexcuseRequest
from cronwatch.services.commands.forget import ForgetRequest
from cronwatch.services.commands.silence import SilenceRequest, UnsilenceRequest
from cronwatch.services.queries import Queries
from cronwatch.services.unit_of_work import BeginUnit, UnitOfWork, begin_unit
from cronwatch.store.database import Database
from cronwatch.store.url import StoreUrl

__all__ = [
    "REQUEST_TYPES",
    "CommandService",
    "ExcuseRequest",
    "ForgetRequest",
    "SilenceRequest",
    "UnexcuseRequest",
    "UnsilenceRequest",
    "apply_command",
]

REQUEST_TYPES: dict[str, type[CommandRequest[Any]]] = {
    "silence": SilenceRequest,
    "unsilence": UnsilenceRequest,
    "excuse": ExcuseRequest,
    "unexcuse": UnexcuseRequest,
    "forget": ForgetRequest,
}
_HANDLERS = {request.event_type: request.apply for request in REQUEST_TYPES.values()}


def apply_command(unit: UnitOfWork, command: Command) -> None:
    _HANDLERS[type(command)](unit, command)


class CommandService:
    """Executes requests directly on a store, for any of its apps."""

    def __init__(self, queries: Queries, begin: BeginUnit) -> None:
        self.queries = queries
        self._begin = begin

    @classmethod
    def open(cls, store_url: StoreUrl) -> Self:
        """For a caller without a client. It never creates a store."""
        database = Database(store_url, time.time, may_create=False)
        return cls(Queries(database, time.time), partial(begin_unit, database, now=time.time))

    def execute[E: Command](self, app: str | None, request: CommandRequest[E]) -> E:
        """With `app=None`, use the app that has the request's job, or the store's only app."""
        command = request.build_event(self.queries.now(), partial(self.queries.get_job, app))
        if request.name is not None:
            app = self.queries.get_job(app, request.name).app
        elif len(app_names := self.queries.resolve_apps(app)) == 1:
            app = app_names[0]
        else:
            raise ValueError(f"app is required: the store has {', '.join(app_names) or 'none'}")
        with self._begin(app) as unit:
            apply_command(unit, command)
        return command
