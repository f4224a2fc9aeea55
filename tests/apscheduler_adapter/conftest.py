import pytest

from cronwatch_apscheduler import Watch
from tests.support.simulated_scheduler import SimulatedScheduler


@pytest.fixture
def start_scheduler(realtime_client, time_traveller):
    """Return a function that starts a watched scheduler on the simulated clock."""

    def start(watch_options=None, **options):
        scheduler = SimulatedScheduler(time_traveller, **options)
        scheduler.watch = Watch(realtime_client, **watch_options or {}).attach(scheduler)
        scheduler.start()
        return scheduler

    return start
