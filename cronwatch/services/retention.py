"""Deletes data that is older than the retention period, and then scans for corrupt rows."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from cronwatch.rules.failing_keys import expire_keys
from cronwatch.schedules.zones import DAY
from cronwatch.services.integrity import ScanStep, plan_scan
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import apps, keys, retention

_MAX_INTERVAL = 3_600.0
# A longer interval without a write may be a clock jump. A shorter one is trusted, as is one that
# just exceeds the retention, since that is how a test with a fake clock makes rows expire.
_MAX_TRUSTED_JUMP, _MAX_JUMP_PAST_RETENTION = 100 * DAY, 60 * DAY
_JUMP_DELAY = DAY


def is_cleanup_postponed(unit: UnitOfWork, retention_seconds: float) -> bool:
    """Return whether the app's clock has jumped so recently that it may still be wrong."""
    clock = unit.transaction.clock
    if clock is None or clock.jump_seconds <= _MAX_TRUSTED_JUMP:
        return False
    is_trusted = 0 < clock.jump_seconds - retention_seconds <= _MAX_JUMP_PAST_RETENTION
    return not is_trusted and unit.now < clock.jump_from + clock.jump_seconds + _JUMP_DELAY


class RetentionTask:
    """`on_start` is called in the one process that starts each cleanup."""

    def __init__(
        self,
        begin: Callable[[], AbstractContextManager[UnitOfWork]],
        retention_seconds: float,
        now: Callable[[], float],
        on_start: Callable[[], None],
    ) -> None:
        self._begin = begin
        self._retention_seconds = retention_seconds
        self._now = now
        self._on_start = on_start
        self._interval = min(_MAX_INTERVAL, retention_seconds)
        self._cleaned_at = float("-inf")
        self._steps: list[retention.CleanupStep] = []
        self._scan_steps: list[ScanStep] = []

    def run(self, max_seconds: float) -> bool:
        """Delete for about `max_seconds`, between checks. Return whether more remains."""
        stop_at = time.monotonic() + max_seconds
        if not self._steps and abs(self._now() - self._cleaned_at) > self._interval:
            self._plan_cleanup()
        while self._steps and time.monotonic() < stop_at:
            step = self._steps.pop(0)  # if it raises, the next cleanup covers its rows
            with self._begin() as unit:
                if unit.now < self._cleaned_at - self._interval:  # planned under a wrong clock
                    self._steps.clear()
                elif not step(unit.transaction):
                    self._steps.insert(0, step)
        while self._scan_steps and time.monotonic() < stop_at:
            scan = self._scan_steps.pop()
            with self._begin() as unit:
                scan(unit)
        return bool(self._steps or self._scan_steps)

    def _plan_cleanup(self) -> None:
        with self._begin() as unit:
            transaction, now = unit.transaction, unit.now
            self._cleaned_at = apps.get_cleaned_at(transaction)
            if abs(now - self._cleaned_at) <= self._interval:
                return
            self._scan_steps = plan_scan(unit)
            apps.set_cleaned_at(transaction, now)
            self._cleaned_at = now
            if is_cleanup_postponed(unit, self._retention_seconds):
                return
            before = now - self._retention_seconds
            # Before the cleanup deletes their rows.
            for job in unit.load_jobs(keys.list_failing_job_ids(transaction)):
                with unit.isolate_job(job):
                    expire_keys(job, before, unit.context)
            self._steps = retention.plan_cleanup(transaction, now, before)
        self._on_start()
