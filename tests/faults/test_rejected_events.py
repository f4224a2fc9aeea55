"""An event that cannot be stored is quarantined, and blocks nothing else."""

from cronwatch.rules import runs
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.health import list_doctor_problems

REJECT_POISON = {
    "sqlite": "CREATE TRIGGER reject BEFORE INSERT ON cronwatch_runs WHEN NEW.detail LIKE '%poison%' "
    "BEGIN SELECT RAISE(ABORT, 'rejected'); END",
    "postgresql": "ALTER TABLE cronwatch_runs ADD CHECK (position('poison' in detail) = 0)",
    "mysql": "ALTER TABLE cronwatch_runs ADD COLUMN guard TINYINT AS (1000 * locate('poison', detail)) STORED",
}


def test_event_that_the_store_rejects_keeps_its_outcome(
    make_client, time_traveller, store_url, cli
):
    cw = make_client(store_url)
    cw.flush()
    dialect = store_url.partition(":")[0]
    execute_sql(store_url, REJECT_POISON[dialect])
    if dialect == "sqlite":
        execute_sql(
            store_url, REJECT_POISON[dialect].replace("reject BEFORE INSERT", "other BEFORE UPDATE")
        )
    with cw._runtime.start().coordinator.shipper._lock:  # one batch
        for _ in range(5):
            run_successfully(cw.job("healthy"))
        run_with_error(cw.job("damaged"), "poison")
        run_with_error(cw.job("failing"))
    cw.check()
    assert [(alert.kind, alert.job) for alert in cw.alerts] == [
        ("quarantined", None),
        ("failed", "damaged"),
        ("failed", "failing"),
    ]
    assert cw.alerts[0].title == "Quarantined an event of job 'damaged' (shop)"
    assert (cw.get_run_statuses("healthy"), cw.get_run_statuses("damaged")) == (
        ["ok"] * 5,
        ["failed"],
    )
    assert "poison" in execute_sql(store_url, "SELECT data FROM cronwatch_quarantine")[0][0]
    assert "job 'damaged'" in list_doctor_problems(cli, "--store", store_url)[0]
    assert "quarantined an event of job 'damaged'" in cw.take_errors()[0]


def test_event_that_breaks_a_rule_raises_one_notice_a_day(cw, clock, monkeypatch):
    def start_run(job, *arguments, original=runs.start_run):
        return 1 / 0 if job.name == "damaged" else original(job, *arguments)

    monkeypatch.setattr(runs, "start_run", start_run)
    for hours, expected_kinds in ((0, ["quarantined"]), (1, []), (24, ["quarantined"])):
        clock.advance(hours=hours)
        run_successfully(cw.job("damaged"))
        run_successfully(cw.job("healthy"))
        assert cw.check_new_alert_kinds() == expected_kinds
    assert cw.get_run_statuses("healthy") == ["ok"] * 3
    assert "ZeroDivisionError" in cw.take_errors()[0]
