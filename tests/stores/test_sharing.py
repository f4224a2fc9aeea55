"""Many processes and hosts on one store."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine

from cronwatch import StoreError
from cronwatch.alembic import include_name
from cronwatch.rules.conditions import missed
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.servers import PgBouncer
from tests.support.waiting import wait_until

CLIENT = """
    import os, sys
    from cronwatch import Cronwatch
    cw = Cronwatch(os.environ["STORE"], app="shop", on_error=lambda error: (print(error), os._exit(1)))
"""


def test_concurrent_processes_create_the_schema(subprocesses, make_client, store_url):
    source = (
        "import cronwatch.store.database; print('ready'); input()\nwith cw.job('job').run(): pass"
    )
    programs = [subprocesses.start(CLIENT, source, STORE=store_url) for _ in range(4)]
    for program in programs:
        program.wait_for_output("ready")
    for program in programs:
        program.send_line()
    for program in programs:
        program.finish()
    assert make_client(store_url).get_run_statuses("job") == ["ok"] * 4


def test_later_schema_version_is_refused_and_not_modified(make_client, store_url):
    make_client(store_url).close()
    run_successfully((first := make_client(store_url)).job("job"))
    first.close()
    execute_sql(store_url, "UPDATE cronwatch_meta SET value = '99' WHERE name = 'schema_version'")
    cw = make_client(store_url)
    run_successfully(cw.job("job"))
    with pytest.raises(StoreError, match=r"version 99.*upgrade cronwatch-monitor"):
        cw.jobs()
    assert len(cw.take_errors()) == 1
    assert execute_sql(store_url, "SELECT count(*) FROM cronwatch_runs") == [(1,)]


def test_each_alert_is_raised_once_and_sent_once(make_remote_client, clock, store_url):
    received_alerts = []
    hosts = [
        make_remote_client(store_url, clock=clock, alerts=[received_alerts.append])
        for _ in range(4)
    ]
    for number in range(60):
        hosts[0].job(f"job {number}", schedule="@hourly")
    for host in hosts:
        host.flush()
    clock.set("2027-06-01T01:11")
    with ThreadPoolExecutor(4) as pool:
        raised = [
            alert for alerts in pool.map(lambda host: host.check(), hosts) for alert in alerts
        ]
    wait_until(lambda: len(received_alerts) >= 60)
    for host in hosts:
        host.close()
    assert (
        sorted(alert.job for alert in raised)
        == sorted(alert.job for alert in received_alerts)
        == hosts[0].get_job_names()
    )


def test_evaluation_error_in_one_job_does_not_affect_others(cw, clock, monkeypatch):
    evaluate_missed = missed.evaluate_missed
    monkeypatch.setattr(
        missed,
        "evaluate_missed",
        lambda job, *arguments: 1 / 0 if job.name == "b" else evaluate_missed(job, *arguments),
    )
    for name in "abc":
        cw.job(name, schedule="@hourly")
    clock.set("2027-06-01T01:11")
    assert cw.check_new_job_alerts().count(("quarantined", None)) == 1
    assert [job.status for job in cw.jobs()] == ["missed", "unchecked", "missed"]
    [error] = cw.take_errors()
    assert "job 'b'" in error
    assert "division by zero" in error


def test_store_works_behind_a_transaction_pooler(make_remote_client, postgres):
    with PgBouncer(postgres) as pooler:
        url = postgres.create_database().replace(str(postgres.port), str(pooler.port))
        hosts = [make_remote_client(url) for _ in range(2)]
        for _ in range(8):  # exceeds psycopg's default prepare_threshold
            for cw in hosts:
                cw.job("job", overlap=False)(lambda: None)()
                cw.check()
        assert hosts[0].get_run_statuses("job") == ["ok"] * 16
        for cw in hosts:
            cw.close()


def test_include_name_excludes_store_tables_from_autogenerate(cw, state_directory):
    cw.flush()
    engine = create_engine(f"sqlite:///{state_directory}/cronwatch.db")
    with engine.connect() as connection:
        changes = [
            compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())
            for options in ({}, {"include_name": include_name})
        ]
    engine.dispose()
    assert list(map(bool, changes)) == [True, False]


def test_retention_keeps_open_runs_and_the_latest_ten(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock, retention="30d")
    busy, quiet = cw.job("busy", timeout="100d"), cw.job("quiet")
    open_run = busy.start()
    for _ in range(2_300):
        clock.advance(seconds=1)
        run_successfully(busy)
    run_with_error(quiet)
    run_successfully(quiet)
    run_with_error(cw.job("broken"))
    cw.check()
    clock.advance(days=31)
    for _ in range(3):
        run_successfully(busy)
    cw.check()
    assert (len(cw.runs("busy")), cw.runs("busy")[-1].id, len(cw.runs("quiet"))) == (
        11,
        open_run.id,
        2,
    )
    assert execute_sql(store_url, "SELECT count(*) FROM cronwatch_incidents") == [(1,)]
    assert execute_sql(store_url, "SELECT count(*) FROM cronwatch_alerts") == [
        (2,)
    ]  # the open incident's alert and its reminder


@pytest.mark.parametrize("finisher_ships_first", [False, True])
def test_run_starts_in_one_process_and_finishes_in_another(
    make_remote_client, clock, store_url, finisher_ships_first
):
    first, second = (make_remote_client(store_url, clock=clock) for _ in range(2))
    run = first.job("job").start()
    run.log("started")
    run.metric("sent", 40)
    if not finisher_ships_first:
        first.close()
    clock.advance(minutes=30)
    assert second.check_new_alert_kinds() == []
    resumed = second.job("job").resume(run.id)
    resumed.log("ended")
    resumed.fail(ValueError("bounced"))
    second.flush()
    [stored] = first.runs("job")
    assert (stored.status, stored.output, stored.metrics) == (
        "failed",
        "started\nended",
        {"sent": 40},
    )
    assert (stored.finished_at - stored.started_at).seconds == 1_800
    with pytest.raises(ValueError, match="not the id of a run"):
        second.job("job").resume("42")


def test_detached_run_is_subject_to_its_timeout_but_no_lease(cw, clock):
    run = cw.job("job").start()
    clock.advance(minutes=61)
    assert cw.check_new_alert_kinds() == ["stuck"]
    run.finish()
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_concurrent_processes_create_the_app_row(make_remote_client, store_url):
    for number in range(5):
        clients = [make_remote_client(store_url, app=f"app-{number}") for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda cw: cw.flush(60), clients)) == [True] * 4
        for cw in clients:
            cw.close()
