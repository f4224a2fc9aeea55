"""APScheduler's real loop on a simulated clock."""

from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.base import BaseScheduler

from tests.support.clock import parse_time


def nothing(*args, **kwargs):
    pass


class SimulatedScheduler(BaseScheduler):
    """Jobs run synchronously on the caller's thread, and `time_traveller` moves the clock."""

    def __init__(self, time_traveller, **options):
        super().__init__(**{"timezone": "UTC", "executors": {"default": DebugExecutor()}} | options)
        self.time_traveller = time_traveller

    def wakeup(self):
        pass

    def shutdown(self, wait=True):
        super().shutdown(wait)

    def run_until(self, end):
        end = parse_time(end) if isinstance(end, str) else end
        while (delay := self._process_jobs()) is not None:
            wake_time = datetime.now(UTC) + timedelta(seconds=delay, milliseconds=2)
            if wake_time > end:
                break
            self.time_traveller.move_to(wake_time)
        self.time_traveller.move_to(end)


CALLS = []


def record_call():
    CALLS.append(datetime.now(UTC))
    return "done"
