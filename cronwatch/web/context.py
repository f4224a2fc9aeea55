"""The state that a request handler receives."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec
from werkzeug.wrappers import Request

from cronwatch.rules.state import JobState
from cronwatch.services.commands import CommandService
from cronwatch.services.queries import JobFilter, parse_job_filter
from cronwatch.web import params


class RequestContext:
    """One authenticated request. `only_app` overrides its `app` parameter."""

    def __init__(
        self,
        request: Request,
        service: CommandService,
        only_app: str | None,
        path_values: Mapping[str, str],
    ) -> None:
        self.request = request
        self.queries = service.queries
        self.only_app = only_app
        self._service = service
        self._values = params.read_values(request) | dict(path_values)

    def parse_params[P: msgspec.Struct](self, params_type: type[P]) -> P:
        return params.parse_params(self._values, params_type)

    @cached_property
    def app(self) -> str | None:
        return self.only_app or self.parse_params(params.AppParams).app

    @cached_property
    def job_filter(self) -> JobFilter:
        criteria = msgspec.structs.asdict(self.parse_params(params.FilterParams))
        return parse_job_filter(app=self.app, **criteria)

    @cached_property
    def job(self) -> JobState:
        return self.queries.get_job(self.app, self.parse_params(params.JobParams).name)

    def execute_command(self, command_name: str) -> dict[str, Any]:
        """Execute a command with this request's parameters, and return its result fields."""
        command = params.parse_command(self._values, command_name)
        return command.describe_result(self._service.execute(self.app, command))
