"""The routing and text of alerts on a scheduler and its entries."""

import re
from collections import defaultdict

import pytest
from apscheduler.schedulers.background import BackgroundScheduler

from cronwatch.channels import Route
from cronwatch.channels.grouping import build_summary
from cronwatch.testing import RecordingChannel
from cronwatch_apscheduler import Watch
from tests.support.client import get_alert_kind
from tests.support.simulated_scheduler import nothing

DIGEST = "3f2a9c1b" * 5
ROUTES = {
    "tag": {"tags": ["money"]},
    "glob": {"jobs": ["report-*"]},
    "tag and name": {"tags": ["money"], "jobs": ["invoices"]},
    "other tag": {"tags": ["search"]},
    "tag and name of different jobs": {"tags": ["money"], "jobs": ["report-*"]},
    "other kind": {"tags": ["money"], "kinds": ["failed"]},
}


def sync_entries(cw, entries, **options):
    """List the entries, each with its trigger's arguments, of a scheduler that never starts."""
    scheduler = BackgroundScheduler(timezone="UTC")
    for name, trigger in entries.items():
        scheduler.add_job(nothing, id=name, **trigger)
    watch = Watch(cw, **options).attach(scheduler)
    watch.sync()
    watch.detach()


def build_routes(received):
    return [
        Route(NamedChannel(name, received[name]), **filters) for name, filters in ROUTES.items()
    ]


class NamedChannel(RecordingChannel):
    def __init__(self, name, alerts):
        self.name, self.alerts = name, alerts


def list_scheduler_alerts(received):
    kinds = {
        name: [get_alert_kind(alert) for alert in alerts if alert.job is None]
        for name, alerts in received.items()
    }
    return {name: values for name, values in kinds.items() if values}


@pytest.mark.parametrize("is_registered_late", [False, True])
def test_scheduler_down_follows_the_routes_of_its_jobs(make_client, clock, is_registered_late):
    received = defaultdict(list)
    cw = make_client(clock=clock, alerts=[] if is_registered_late else build_routes(received))
    yearly = {"trigger": "cron", "month": 1}
    entries = dict.fromkeys(["report-1", "invoices"], yearly)
    sync_entries(cw, entries, jobs={"invoices": {"tags": ["money"]}})
    cw.job("index", tags=["search"])
    clock.advance("11m")
    cw.check()
    if is_registered_late:
        cw.close()
        cw = make_client(clock=clock, alerts=build_routes(received))
        cw.check()
    clock.advance("25h")
    cw.check()
    for name in entries:
        cw.forget(name)
    clock.advance("25h")
    cw.check()
    expected = ["scheduler_down", "scheduler_down reminder", "recovered"]
    assert list_scheduler_alerts(received) == dict.fromkeys(list(ROUTES)[:3], expected)
    assert received["tag"][-1].title.endswith(" has no jobs left (shop)")


def test_outage_uses_the_majority_zone_of_its_jobs(cw, clock):
    zones = {"a": "Europe/Berlin", "b": "Europe/Berlin", "c": "America/New_York"}
    entries = {name: {"trigger": "cron", "minute": 0, "timezone": zones[name]} for name in zones}
    sync_entries(cw, entries)
    clock.advance("2h")
    alerts = cw.check()
    assert sorted(alert.kind for alert in alerts) == [*["missed"] * 3, "scheduler_down"]
    assert len({alert.cause for alert in alerts}) == 1
    clock.advance("25h")
    text = "\n".join(alert.text for alert in [*alerts, build_summary(alerts), *cw.check()])
    assert set(re.findall(r"\d:\d\d ([A-Z]+)", text)) == {"CEST"}


def test_alerts_name_the_function_of_a_hashed_id_and_its_removal(cw, clock):
    hourly, yearly = {"trigger": "cron", "minute": 0}, {"trigger": "cron", "month": 1}
    sync_entries(cw, {DIGEST: hourly, "kept": yearly})
    function = "tests.support.simulated_scheduler.nothing"
    assert [job.description for job in cw.jobs()] == [function, ""]
    clock.advance("2h")
    [missed] = [alert for alert in cw.check() if alert.job]
    label = f"{function} [3f2a9c1b]"
    assert (missed.job, missed.title) == (DIGEST, f"{label} did not run (shop)")
    assert missed.text.endswith(f"\nJob: {DIGEST}")
    assert build_summary([missed]).text.endswith(label)

    sync_entries(cw, {"kept": yearly})
    cw.check()
    removal = cw.wait_for_alert("recovered", DIGEST)
    assert removal.title == f"{label} was removed (shop)"
    assert build_summary([removal]).title == "1 job got removed (shop)"
