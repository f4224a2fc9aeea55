"""Tests against a Postgres server with the pg_cron extension."""

import re
import sys

import pytest

from cronwatch.schedules.formatting import describe_schedule
from cronwatch.sources.pg_cron import Watch
from cronwatch.sources.pg_cron_schedules import parse_job_schedule
from tests.support.client import execute_sql, read_stored_bytes
from tests.support.clock import parse_time
from tests.support.servers import Postgres, skip_missing_program
from tests.support.subprocesses import ROOT
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    server = Postgres(
        "shared_preload_libraries=pg_cron",
        "cron.use_background_workers=on",
    )
    if not any(server.bin_directory.parent.glob("lib/pg_cron.*")):
        server.__exit__()
        skip_missing_program("pg_cron", "postgresql-NN-cron")
    with server:
        execute_sql(server.url(), "CREATE EXTENSION pg_cron")
        yield server


def schedule_job(server, name, times, command):
    execute_sql(server.url(), f"SELECT cron.schedule('{name}', '{times}', $q${command}$q$)")


def run_boot_jobs(server, finished_count):
    """Faster than waiting a minute, in pg_cron releases that cannot schedule by seconds."""
    server.stop()
    server.start()
    count_query = "SELECT count(*) FROM cron.job_run_details WHERE end_time IS NOT NULL"
    wait_until(lambda: execute_sql(server.url(), count_query) == [(finished_count,)])


def test_jobs_and_runs_are_recorded_across_restarts(
    server, realtime_client, make_client, state_directory
):
    schedule_job(server, "good", "@reboot", "SELECT length('s3cr3t')")
    schedule_job(server, "broken", "@reboot", "SELECT 1 / 0")
    schedule_job(server, "monthly", "30 2 1 1 *", "VACUUM")
    for finished_count in (2, 4):
        run_boot_jobs(server, finished_count)
    Watch(realtime_client).attach(server.url())
    assert [(alert.job, alert.cause) for alert in realtime_client.check()] == [
        ("broken", "ERROR: division by zero")
    ]
    assert (
        realtime_client.get_run_statuses("good"),
        realtime_client.get_job_status("monthly").schedule,
    ) == (
        ["ok"],
        "02:30 on the 1st in January, GMT",
    )
    assert b"s3cr3t" not in read_stored_bytes(state_directory)
    realtime_client.close()

    for finished_count in (6, 8):
        run_boot_jobs(server, finished_count)
    execute_sql(
        server.url(),
        "SELECT cron.alter_job(1, active := false)",
        "SELECT cron.unschedule('monthly')",
    )
    Watch(restarted_client := make_client()).attach(server.url())
    assert (restarted_client.check_new_job_alerts(), restarted_client.get_run_statuses("good")) == (
        [("unscheduled", "monthly")],
        ["ok"] * 3,
    )
    assert [job.status for job in restarted_client.jobs()] == ["failed", "paused", "unscheduled"]
    restarted_client.close()


def test_unfinished_run_is_read_again_until_it_ends(server, realtime_client):
    schedule_job(server, "slow", "@reboot", "SELECT pg_sleep(600)")
    run_boot_jobs(server, 0)
    Watch(realtime_client).attach(server.url())
    wait_until(
        lambda: (
            (realtime_client.check(), realtime_client.get_run_statuses("slow"))[1] == ["running"]
        )
    )
    execute_sql(server.url(), "SELECT pg_cancel_backend(job_pid) FROM cron.job_run_details")
    realtime_client.wait_for_outcomes({"slow": (["failed"], ["failed"])})
    realtime_client.close()


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("30 Seconds", {}, "every 30s"),
        ("0 2 $ * *", {"cron.timezone": "Asia/Tokyo"}, "02:00 on the last day, Asia/Tokyo"),
        ("0 2 13 * 5", {"cron.match_dom_and_dow": "on"}, "02:00 on the 13th if it is Friday, GMT"),
    ],
)
def test_schedule_syntax_of_newer_releases(text, settings, expected):
    assert describe_schedule(parse_job_schedule(text, settings)) == expected


@pytest.mark.parametrize("text", ["30 2 * * *", "30 2 */1 * *"])
def test_clock_changes_follow_the_wall_clock(text):
    schedule = parse_job_schedule(text, {"cron.timezone": "Europe/Berlin"})
    for after, expected in [
        ("2027-03-27T12:00", "2027-03-29T00:30"),
        ("2027-10-31T00:45", "2027-10-31T01:30"),
    ]:
        slot = schedule.get_next_slot(parse_time(after).timestamp())
        assert slot == parse_time(expected).timestamp()


@pytest.mark.parametrize(
    "zone", ["UTC+03:00", "utc-8", "GMT+24", "GMT-25", "<+0530>-5:30", "EST5", "Etc/GMT+3", "GMT0"]
)
def test_offset_has_the_sign_that_postgres_gives_it(postgres, zone):
    schedule = parse_job_schedule("30 2 * * *", {"cron.timezone": zone})
    slot = schedule.get_next_slot(parse_time("2027-06-01T00:00").timestamp())
    query = f"SELECT to_char(to_timestamp({slot}) AT TIME ZONE $z${zone}$z$, 'HH24MI')"
    assert execute_sql(postgres.url(), query) == [("0230",)]


def test_pruned_history_replays_nothing_and_restarted_ids_lose_nothing(server, realtime_client):
    def insert_run(status, started="clock_timestamp()"):
        execute_sql(
            server.url(),
            "INSERT INTO cron.job_run_details (jobid, status, start_time, end_time) "
            f"VALUES (1, '{status}', {started}, {started})",
        )

    cw = realtime_client
    schedule_job(server, "export", "0 0 1 1 *", "VACUUM")
    insert_run("failed", "now() - interval '1 day'")
    insert_run("succeeded")
    Watch(cw).attach(server.url())
    cw.check()
    execute_sql(server.url(), "DELETE FROM cron.job_run_details WHERE status = 'succeeded'")
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("export")) == ([], ["ok"])

    insert_run("succeeded")
    cw.check()
    execute_sql(server.url(), "TRUNCATE cron.job_run_details", "SELECT setval('cron.runid_seq', 1)")
    insert_run("failed")
    assert cw.check_new_alert_kinds() == ["failed"]
    assert cw.get_run_statuses("export") == ["ok", "ok", "failed"]
    cw.close()


def test_role_without_visible_rows_is_reported_and_unschedules_nothing(server, realtime_client):
    schedule_job(server, "nightly", "0 2 * * *", "VACUUM")
    execute_sql(
        server.url(),
        "CREATE ROLE monitor LOGIN BYPASSRLS",
        "GRANT USAGE ON SCHEMA cron TO monitor",
        "GRANT pg_read_all_settings TO monitor",
    )
    watch = Watch(realtime_client).attach(server.url().replace("tester", "monitor"))
    realtime_client.check()
    execute_sql(server.url(), "ALTER ROLE monitor NOBYPASSRLS")
    watch.sync()
    assert (
        realtime_client.check_new_alert_kinds(),
        realtime_client.get_job_status("nightly").schedule,
    ) == ([], "02:00 daily, GMT")
    [error] = realtime_client.take_errors()
    assert "row security" in error
    realtime_client.close()


def test_documented_example_alerts_on_a_failed_job(server, subprocesses, make_client):
    [example] = [
        code
        for page in ROOT.glob("docs/**/*.md")
        for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
        if "from cronwatch.sources.pg_cron import" in code
    ]
    [function_name] = re.findall(r"^def (\w+)", example, re.M)
    [app] = re.findall(r'app="(.*?)"', example)
    schedule_job(server, "broken", "@reboot", "SELECT 1 / 0")
    run_boot_jobs(server, 1)
    source = f"{example}\nimport sys\n{function_name}(sys.argv[1])\nsys.stdin.read()\n"
    script = subprocesses.write_file("example.py", source)
    program = subprocesses.start_command(sys.executable, script, server.url())
    program.wait_for_output(f"broken failed ({app})")
    assert "cronwatch:" not in program.finish()
    [run] = make_client(app=app).runs("broken")
    assert (run.status, "division by zero" in run.error) == ("failed", True)


def test_corrupt_cursor_is_quarantined(server, make_client, state_directory):
    schedule_job(server, "good", "@reboot", "SELECT 1")
    run_boot_jobs(server, 1)
    with make_client() as cw:
        Watch(cw).attach(server.url())
        cw.check()
    url = f"sqlite:///{state_directory}/cronwatch.db"
    execute_sql(url, "UPDATE cronwatch_bookmarks SET place = '{'")
    Watch(cw := make_client()).attach(server.url())
    assert cw.check_new_alert_kinds() == ["quarantined"]
    assert cw.get_run_statuses("good") == ["ok"]
    assert execute_sql(url, "SELECT place FROM cronwatch_bookmarks") != [("{",)]
    assert "quarantined the cursor of pg_cron" in cw.take_errors()[0]
