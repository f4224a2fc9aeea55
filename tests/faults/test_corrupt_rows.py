"""A JSON value that cannot be decoded is quarantined by name, and blocks nothing else."""

import json
from contextlib import suppress

import pytest
from werkzeug.test import Client as HttpClient

from cronwatch import web
from cronwatch.channels.base import Channel
from cronwatch.events import ComparisonsCached
from cronwatch.schedules.schedule import Interval
from cronwatch_apscheduler import Watch
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.health import list_doctor_problems
from tests.support.simulated_scheduler import SimulatedScheduler, nothing

# SQL expressions for the new value of a column.
DAMAGE = {
    "truncated": "substr(state, 1, 20)",
    "wrong type": "'[1]'",
    "invalid UTF-8": """CAST(CAST(substr(state, 1, 30) AS BLOB) || x'ff' AS TEXT)""",
    "blob": "x'00ff'",
    "deeply nested": """'{"x":' || replace(hex(zeroblob(500000)), '0', '[')""",
    "id of another row": "(SELECT state FROM cronwatch_jobs WHERE name = 'healthy')",
}
UNKNOWN_ZONE = "replace(state, 'Europe/Berlin', 'Europe/Atlantis')"


@pytest.fixture
def url(state_directory):
    return f"sqlite:///{state_directory}/cronwatch.db"


def damage_job(url, expression=DAMAGE["truncated"]):
    execute_sql(url, f"UPDATE cronwatch_jobs SET state = {expression} WHERE name = 'damaged'")


def get_quarantine(url):
    return dict(execute_sql(url, "SELECT item, data FROM cronwatch_quarantine"))


def assert_is_readable(cw, cli, status):
    assert cw.get_job_status("damaged").status == status
    assert len(cw.runs("damaged")) == 1
    assert isinstance(cw.slots("damaged") + cw.upcoming("damaged"), list)
    assert cli("show", "damaged", "--json").json["job"]["status"] == status
    for arguments in (["list"], ["show", "damaged"], ["runs", "damaged"], ["upcoming"]):
        assert cli(*arguments).code == 0
    assert cli("doctor", "--json").json
    http = HttpClient(web.wsgi(cw, behind_login=True))
    for path in ("/", "/job?name=damaged", "/api/jobs", "/api/jobs/damaged", "/metrics"):
        response = http.get(path)
        assert (response.status_code, status in response.text) == (200, True), path


def test_corrupt_job_blocks_no_alert(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    damaged = cw.job("damaged", schedule="@hourly", tags=["billing"])
    cw.job("dead", schedule="@hourly")
    cw.check()
    damage_job(store_url)
    [(text,)] = execute_sql(store_url, "SELECT state FROM cronwatch_jobs WHERE name = 'damaged'")
    clock.advance(hours=2)
    run_with_error(damaged)
    cw.check()
    assert {(alert.kind, alert.job, alert.tags) for alert in cw.alerts} == {
        ("quarantined", None, ()),
        ("failed", "damaged", ("billing",)),
        ("missed", "dead", ()),
    }
    assert get_quarantine(store_url) == {"the state of job 'damaged'": text}
    assert "quarantined the state of job 'damaged'" in cw.take_errors()[0]


@pytest.mark.parametrize("damage", DAMAGE)
def test_job_that_no_write_loads_is_readable_and_is_found(cw, clock, url, cli, damage):
    for name in ("damaged", "healthy"):
        run_successfully(cw.job(name))
    cw.check()
    damage_job(url, DAMAGE[damage])
    assert_is_readable(cw, cli, "corrupt")
    clock.advance(hours=2)
    assert cw.check_new_alert_kinds() == ["quarantined"]
    assert [job["name"] for job in cli("list", "--status", "attention", "--json").json] == [
        "damaged"
    ]
    assert cw.get_job_status("healthy").status == "ok"
    assert len(cw.take_errors()) == 1


def test_lost_schedule_raises_reminders_until_it_is_declared(cw, clock, url):
    cw.job("damaged", schedule="@hourly")
    cw.check()
    damage_job(url)
    for hours, expected in ((2, "quarantined"), (1, "corrupt"), (24, "corrupt reminder")):
        clock.advance(hours=hours)
        run_successfully(cw.job("damaged"))
        assert cw.check_new_alert_kinds() == [expected]
        assert cw.get_job_status("damaged").status == "corrupt"
    cw.job("damaged", schedule="@hourly", grace="5m")
    assert cw.check_new_alert_kinds() == ["recovered"]
    clock.advance(hours=2)
    assert cw.check_new_alert_kinds() == ["missed"]
    assert len(cw.take_errors()) == 1


def test_open_incident_of_corrupt_job_still_recovers(cw, clock, url):
    run_with_error(cw.job("damaged", schedule="@daily"))
    assert cw.check_new_alert_kinds() == ["failed"]
    damage_job(url)
    clock.advance(seconds=5)
    run_successfully(cw.job("damaged", schedule="@daily", grace="5m"))
    assert sorted(cw.check_new_alert_kinds()) == ["quarantined", "recovered"]
    assert [alert.about for alert in cw.alerts if alert.about] == [("failed",)]
    assert len(cw.take_errors()) == 1


@pytest.mark.parametrize("expression", [DAMAGE["truncated"], UNKNOWN_ZONE])
@pytest.mark.parametrize("interface", ["client", "cli", "api"])
def test_job_can_be_forgotten(cw, url, cli, interface, expression):
    cw.job("damaged", schedule="@daily", timezone="Europe/Berlin")
    cw.check()
    damage_job(url, expression)
    if interface == "client":
        cw.forget("damaged")
    elif interface == "cli":
        assert cli("forget", "damaged", "--yes").code == 0
    else:
        http = HttpClient(web.wsgi(cw, behind_login=True))
        assert http.post("/api/forget", json={"name": "damaged"}).status_code == 200
    assert cw.get_job_names() == []
    assert all("quarantined" in error for error in cw.take_errors())


@pytest.fixture
def scheduled_client(make_client, time_traveller):
    cw, scheduler = make_client(), SimulatedScheduler(time_traveller)
    scheduler.add_job(nothing, "cron", minute=30, id="damaged")
    Watch(cw).attach(scheduler)
    scheduler.start()
    cw.wait_for_listing()
    cw.scheduler = scheduler
    yield cw
    scheduler.shutdown()


def test_next_run_restores_the_schedule_of_a_deleted_row(scheduled_client, time_traveller, url):
    cw = scheduled_client
    schedule = cw.get_job_status("damaged").schedule
    execute_sql(url, "DELETE FROM cronwatch_jobs WHERE name = 'damaged'")
    cw.scheduler.run_until("2027-06-01T00:31")
    assert cw.get_job_status("damaged").schedule == schedule
    time_traveller.shift(4_500)
    assert cw.check_new_alert_kinds() == ["missed"]


def test_deleted_channel_row_is_registered_again(cw, clock, url):
    job = cw.job("export")
    cw.check()
    execute_sql(url, "DELETE FROM cronwatch_channels")
    run_with_error(job)
    cw.check()
    clock.advance(30)
    assert cw.check_new_alert_kinds() == ["failed"]


def test_entry_restores_schedule_at_once(scheduled_client, time_traveller, url):
    cw = scheduled_client
    schedule = cw.get_job_status("damaged").schedule
    execute_sql(url, "UPDATE cronwatch_jobs SET state = '{', deadline = 1")  # also the source
    assert cw.check_new_alert_kinds() == ["quarantined"] * 2
    assert (cw.jobs()[0].schedule, cw.jobs()[0].incidents) == (schedule, ())
    time_traveller.shift(3_000)
    assert cw.check_new_alert_kinds() == ["missed"]
    assert len(cw.take_errors()) == 2


def test_corrupt_entry_does_not_unschedule_its_job(scheduled_client, time_traveller, url):
    cw = scheduled_client
    execute_sql(
        url,
        "UPDATE cronwatch_entries SET entry = '['",
        """UPDATE cronwatch_jobs SET state = json_set(state, '$.gone_at', 1, '$.absent_since', 1)
        WHERE name = 'damaged'""",
    )
    time_traveller.shift(3_000)
    assert sorted(cw.check_new_alert_kinds()) == ["missed", "quarantined"]
    assert get_quarantine(url) == {"a scheduler's entry for job 'damaged'": "["}
    assert len(cw.take_errors()) == 1


def test_run_with_corrupt_details_can_fail(cw, url, cli):
    with suppress(RuntimeError), cw.job("damaged").run():
        cw.flush()
        execute_sql(url, "UPDATE cronwatch_runs SET detail = '{\"output'")
        assert_is_readable(cw, cli, "running")
        raise RuntimeError("no luck")
    assert cw.check_new_alert_kinds() == ["failed", "quarantined"]
    [run] = cw.runs("damaged")
    assert get_quarantine(url) == {f"the details of run {run.id} of job 'damaged'": '{"output'}
    assert len(cw.take_errors()) == 1


class SwitchableChannel(Channel):
    name = "switchable"

    def __init__(self):
        self.is_down, self.alerts = True, []

    def send(self, message):
        if self.is_down:
            raise OSError("down")
        self.alerts.append(message.alert)


def test_corrupt_alert_does_not_block_its_channel(make_client, clock, store_url):
    channel = SwitchableChannel()
    cw = make_client(store_url, clock=clock, alerts=[channel])
    for name in ("damaged", "healthy"):
        run_with_error(cw.job(name))
    cw.check()
    execute_sql(store_url, "UPDATE cronwatch_alerts SET alert = '7' WHERE id = 1")
    channel.is_down = False
    clock.advance(minutes=5)
    cw.check()
    assert [alert.title for alert in channel.alerts] == [
        "damaged failed (shop)",
        "healthy failed (shop)",
        "Quarantined alert 1 of job 'damaged' (shop)",
    ]
    assert HttpClient(web.wsgi(cw, behind_login=True)).get("/api/jobs/damaged").status_code == 200
    new_client = make_client(store_url, clock=clock)
    new_client.check()
    assert [alert.job for alert in new_client.alerts] == ["damaged", "healthy"]
    assert "quarantined alert 1" in cw.take_errors()[-1]


@pytest.mark.parametrize(("table", "column"), [("apps", "silences"), ("channels", "routes")])
def test_corrupt_silences_and_routes_suppress_nothing(cw, url, cli, table, column):
    run_successfully(job := cw.job("damaged"))
    cw.silence("damaged" if column == "silences" else "other", "1d")
    execute_sql(url, f"UPDATE cronwatch_{table} SET {column} = '[{{'")
    assert cli("show", "damaged").code == cli("list").code == 0
    run_with_error(job)
    assert sorted(cw.check_new_alert_kinds()) == ["failed", "quarantined"]
    assert list(get_quarantine(url).values()) == ["[{"]
    assert column in cw.take_errors()[0]


def test_silence_in_unknown_zone_suppresses_nothing(cw, clock, url):
    cw.silence(None, "2h", start="0 * * * *", timezone="Europe/Berlin")
    execute_sql(url, "UPDATE cronwatch_apps SET silences = replace(silences, 'Berlin', 'Atlantis')")
    clock.advance(hours=2)
    run_with_error(cw.job("job"))
    assert cw.check_new_alert_kinds() == ["failed", "quarantined"]
    assert "Europe/Atlantis" in cw.take_errors()[0]


def test_corrupt_comparison_is_computed_again(cw, clock, url):
    event = ComparisonsCached(clock().timestamp(), {"key": Interval(60)})
    cw._recorder.record(event)
    cw.flush()
    execute_sql(url, "UPDATE cronwatch_comparisons SET times = '{}'")
    assert cw._runtime.get_comparisons(["key"]) == {}
    cw._recorder.record(event)
    cw.flush()
    assert cw._runtime.get_comparisons(["key"]) == event.matches
    assert "schedule comparison key" in cw.take_errors()[0]


def test_corrupt_receipt_starts_a_new_thread(make_client, clock, url, telegram):
    cw = make_client(clock=clock, alerts=[telegram.create_channel()])
    run_with_error(job := cw.job("job"))
    cw.check()
    execute_sql(url, "UPDATE cronwatch_deliveries SET receipt = receipt || 'x'")
    clock.advance(minutes=5)
    run_successfully(job)
    cw.check()
    assert "recovered" in telegram.accepted[1].json["text"]
    assert "reply_parameters" not in telegram.accepted[1].json
    assert "a receipt of channel telegram" in cw.take_errors()[0]


@pytest.mark.parametrize(
    "expression",
    [UNKNOWN_ZONE, "json_set(state, '$.last_good_at', 1e300, '$.last_good_start', 1e300)"],
)
def test_job_that_cannot_be_evaluated_is_reported_and_kept(
    make_client, time_traveller, url, cli, expression
):
    cw = make_client()
    run_successfully(cw.job("damaged", schedule="30 * * * *", timezone="Europe/Berlin"))
    cw.job("dead", schedule="30 * * * *")
    cw.check()
    query = "SELECT json_remove(state, '$.incidents') FROM cronwatch_jobs WHERE name = 'damaged'"
    damage_job(url, expression)
    stored = execute_sql(url, query)
    assert_is_readable(cw, cli, "unchecked")
    for hours, expected in ((2, ["missed", "quarantined"]), (1, [])):
        time_traveller.shift(hours * 3_600)
        assert sorted(cw.check_new_alert_kinds()) == expected
    assert cw._runtime.backend.session.checker.get_next_deadline() > cw._recorder.now()
    assert json.loads(execute_sql(url, query)[0][0]) == json.loads(stored[0][0])
    assert any("job 'damaged'" in text for text in list_doctor_problems(cli))
    time_traveller.shift(24 * 3_600)
    assert sorted(cw.check_new_alert_kinds()) == ["missed reminder", "quarantined"]
    assert "cannot evaluate it" in cw.take_errors()[0]


def test_job_in_unknown_zone_alerts_and_is_checked_by_another_host(
    cw, clock, url, make_remote_client
):
    job = cw.job("damaged", schedule="@hourly", timezone="Europe/Berlin")
    cw.check()
    damage_job(url, UNKNOWN_ZONE)
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["quarantined", "failed"]
    clock.advance(hours=2)
    assert cw.check_new_alert_kinds() == []
    damage_job(url, "replace(state, 'Europe/Atlantis', 'Europe/Berlin')")  # as that host reads it
    assert make_remote_client(url, clock=clock).check_new_job_alerts() == [("missed", "damaged")]
    assert cw.get_job_status("damaged").status == "failed"
    assert len(cw.take_errors()) == 1


def test_declaration_replaces_schedule_in_unknown_zone(cw, url):
    cw.job("damaged", schedule="@hourly", timezone="Europe/Berlin")
    cw.check()
    damage_job(url, UNKNOWN_ZONE)
    cw.job("damaged", schedule="@daily")
    assert cw.check_new_alert_kinds() == ["quarantined"]
    assert (cw.jobs()[0].status, len(cw.upcoming("damaged", 2))) == ("new", 2)
    assert len(cw.take_errors()) == 1
