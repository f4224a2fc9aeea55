"""Two schedulers that fire the same entries."""

import pytest

from cronwatch_apscheduler import Watch
from tests.support.simulated_scheduler import SimulatedScheduler

TRIGGERS = {
    "cron": {"trigger": "cron", "minute": "*"},
    "jitter": {"trigger": "cron", "minute": "*", "jitter": 20},
    "interval": {"trigger": "interval", "minutes": 1},
}


@pytest.fixture(params=TRIGGERS.values(), ids=TRIGGERS)
def replicas(request, realtime_client, time_traveller):
    class Replicas(list):
        calls = []  # noqa: RUF012

        def add_replica(self, **options):
            self.append(
                SimulatedScheduler(time_traveller, job_defaults={"misfire_grace_time": None})
            )
            self[-1].add_job(self.calls.append, args=[len(self)], id="job", **request.param)
            Watch(realtime_client, defaults=options).attach(self[-1])
            self[-1].start()
            realtime_client.flush()
            time_traveller.shift(17)

        def run_minutes(self, minutes):
            for _ in range(minutes * 6):
                time_traveller.shift(10)
                for scheduler in self:
                    scheduler._process_jobs()
            return realtime_client.check_new_alert_kinds()

    return Replicas()


def test_duplicate_alert_waits_out_a_rolling_deploy(replicas, realtime_client):
    replicas.add_replica()
    assert replicas.run_minutes(10) == []
    replicas.add_replica()
    assert replicas.run_minutes(4) == []
    assert replicas.run_minutes(4) == ["duplicate"]
    assert "once=True" in realtime_client.alerts[0].text
    replicas.pop().shutdown()
    assert replicas.run_minutes(1) == []
    assert replicas.run_minutes(4) == ["recovered"]


def test_once_runs_each_slot_on_one_replica(replicas, realtime_client):
    replicas.add_replica(once=True)
    replicas.add_replica(once=True)
    assert replicas.run_minutes(20) == []
    assert len(replicas.calls) == len(realtime_client.runs("job")) <= 21
    assert all(slot.sent_at for slot in realtime_client.slots("job", 5))
    replicas.pop(0).shutdown()
    assert replicas.run_minutes(20) == []
