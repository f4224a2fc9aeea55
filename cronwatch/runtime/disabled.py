"""The runtime of a client with `enabled=False`."""

from collections.abc import Collection
from functools import partial
from typing import NoReturn

from cronwatch.errors import CronwatchError
from cronwatch.events import StoredJob
from cronwatch.model import Alert
from cronwatch.recording.disabled import disable_recorder
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.schedules.schedule import Times
lazy from cronwatch.services.commands import CommandService
lazy from cronwatch.services.queries import Queries
lazy from cronwatch.services.unit_of_work import begin_unit
lazy from cronwatch.store.database import Database


class DisabledRuntime(Runtime):
    """Starts no thread and creates no file. The dashboard reads an empty store in memory."""

    def _reset(self) -> None:
        super()._reset()
        disable_recorder(self.recorder)
        self._command_service: CommandService | None = None

    def start(self) -> NoReturn:
        raise CronwatchError("the client is disabled by enabled=False or CRONWATCH_ENABLED")

    def start_checking(self) -> None:
        pass

    def _ensure_shipper_started(self, is_urgent: bool) -> None:
        pass

    def get_comparisons(self, fingerprints: Collection[str]) -> dict[str, Times | None]:
        return {}

    def list_stored_jobs(self) -> list[StoredJob]:
        return []

    def flush(self, timeout: float) -> bool:
        return True

    def check(self) -> list[Alert]:
        return []

    @property
    def queries(self) -> Queries:
        return self.get_command_service().queries

    def get_command_service(self) -> CommandService:
        if self._command_service is None:
            now = self.recorder.now
            database = Database(self.config.store_url, now)
            self._command_service = CommandService(
                Queries(database, now), partial(begin_unit, database, now=now)
            )
        return self._command_service
