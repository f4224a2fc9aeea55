"""A real beat that sends an entry once for each tenant, and a real worker."""

from tests.support.waiting import wait_until

TENANT_SCHEDULER = """
    from celery.beat import Scheduler

    class TenantScheduler(Scheduler):
        def apply_entry(self, entry, producer=None):
            for tenant in ("acme", "globex", "initech"):
                entry.args = (tenant,)
                self.apply_async(entry, producer=producer, advance=False)

    @app.task(name="sync")
    def sync(tenant):
        if tenant == "globex":
            raise OSError("no route")

    app.conf.beat_schedule = {"sync": {"task": "sync", "schedule": 0.5}}
"""


def test_failure_of_one_tenant_fails_each_slot_and_alerts_once(project, realtime_client):
    project.write_app(TENANT_SCHEDULER)
    worker = project.start_worker("--pool", "solo")
    beat = project.start_beat("-S", "proj:TenantScheduler")
    wait_until(lambda: len(realtime_client.get_successful_runs("sync")) >= 8)
    slots = [slot for slot in realtime_client.slots("sync") if slot.started_at]
    assert {slot.outcome for slot in slots[1:]} == {"failed"}
    assert realtime_client.get_job_status("sync").status == "failed"
    assert "recovered" not in worker.output + beat.output
    assert "recovered" not in realtime_client.check_new_alert_kinds()
