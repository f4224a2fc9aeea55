from datetime import UTC, datetime, timedelta

from celery import signals
from celery.beat import Service


class SimulatedBeat:
    def __init__(self, app, time_traveller, scheduler_class="celery.beat:Scheduler", **options):
        self.time_traveller = time_traveller
        self.service = Service(app, scheduler_cls=scheduler_class, **options)
        signals.beat_init.send(sender=self.service)
        if hasattr(self.service.scheduler, "lock_key"):
            self.service.scheduler.lock_key = None

    def run_until(self, end, cw):
        while datetime.now(UTC) < end:
            delay = self.service.scheduler.tick()
            if delay > 0:
                self.time_traveller.move_to(
                    min(end, datetime.now(UTC) + timedelta(seconds=delay + 0.02))
                )
            else:
                cw.flush()
                self.time_traveller.shift(0.001)
