"""Detects that this process did not run for a while, as in a suspended machine or container."""

import time
from collections.abc import Callable

from cronwatch.rules.state import LEASE_SECONDS

_MIN_PAUSE_SECONDS = LEASE_SECONDS / 2


class PauseDetector:
    """`poll` must be called about every second."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._polled_at = (now(), time.monotonic())
        self._resumed_at: float | None = None
        # The monotonic clock stops while a machine is suspended, so a checker watches both.
        self.uses_wall_clock = False

    def poll(self) -> None:
        (previous_time, previous_monotonic), now = self._polled_at, self._now()
        self._polled_at = (now, time.monotonic())
        wall_seconds = now - previous_time if self.uses_wall_clock else 0
        if max(self._polled_at[1] - previous_monotonic, wall_seconds) > _MIN_PAUSE_SECONDS:
            self._resumed_at = now

    def take_recent_pause(self) -> bool:
        """Return whether a pause ended within the last lease. Each pause is returned once."""
        self.poll()
        resumed_at, self._resumed_at = self._resumed_at, None
        return resumed_at is not None and self._now() < resumed_at + LEASE_SECONDS
