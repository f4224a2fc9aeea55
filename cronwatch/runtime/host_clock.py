"""This host's view of the app's clock."""

from collections.abc import Callable
from pathlib import Path

from cronwatch.events import Event, ProcessInfo
from cronwatch.services.clock_repair import synchronize_unit
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.text import compute_digest


class HostClock:
    def __init__(self, now: Callable[[], float], process: ProcessInfo, journal_root: Path) -> None:
        self._now = now
        self._app = process.app
        self._host_id = compute_digest(process.host, str(journal_root))
        self.offset = 0.0

    def get_app_time(self) -> float:
        """Return this host's time, plus the offset that it had at this process's latest write."""
        return self._now() + self.offset

    def begin_write(self, unit: UnitOfWork, events: list[tuple[ProcessInfo, Event]]) -> None:
        offset = synchronize_unit(unit, self._host_id, events)
        if unit.transaction.app == self._app:
            self.offset = offset
