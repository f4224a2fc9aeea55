"""The base class of commands."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar

import msgspec

from cronwatch.events import Command
from cronwatch.rules.state import JobState
from cronwatch.services.unit_of_work import UnitOfWork

type GetJob = Callable[[str], JobState]


class CommandRequest[E: Command](msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A command's parameters. An unknown field is refused, since a mistyped `name` would
    otherwise act on the whole app."""

    event_type: ClassVar[type[Command]]

    name: str | None = None

    def build_event(self, now: float, get_job: GetJob) -> E:
        """Validate the parameters, raising a ValueError that names the invalid one."""
        raise NotImplementedError

    @staticmethod
    def apply(unit: UnitOfWork, event: E) -> None:
        """Apply the event, which may come from a journal, and more than once."""
        raise NotImplementedError

    def describe_result(self, event: E) -> dict[str, Any]:
        """The fields that the JSON API adds to its response."""
        return {}

    def require_name(self) -> str:
        if self.name is None:
            raise ValueError("name is missing")
        return self.name


def parse_datetime(value: object) -> datetime | None:
    """Return an aware datetime, given one or its ISO 8601 text, and None for anything else."""
    try:
        parsed = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(parsed, datetime) and parsed.utcoffset() is not None:
        return parsed if 1970 < parsed.year < 9000 else None
    return None
