"""The table of kinds, and stored values that only a newer release defines."""

import pytest

from cronwatch.channels.grouping import build_summary
from cronwatch.model import Alert
from cronwatch.rules.kinds import JOB_STATUSES
from cronwatch.services.queries import JobFilter
from tests.support.client import execute_sql, run_successfully, run_with_error


@pytest.fixture
def database_url(state_directory):
    return f"sqlite:///{state_directory}/cronwatch.db"


def test_ranks_are_unique():
    assert len({status.rank for status in JOB_STATUSES.values()}) == len(JOB_STATUSES)


def test_unknown_ranks_are_counted_as_unknown(cw, database_url):
    for name in "abc":
        run_successfully(cw.job(name))
    cw.flush()
    execute_sql(
        database_url,
        "UPDATE cronwatch_jobs SET rank = -1 WHERE name = 'a'",
        "UPDATE cronwatch_jobs SET rank = 99 WHERE name = 'b'",
    )
    assert cw._runtime.queries.count_by_status(JobFilter()) == {"unknown": 2, "ok": 1}


def test_job_with_open_incident_of_unknown_kind_is_not_ok(cw, clock, database_url):
    job = cw.job("job")
    run_with_error(job)
    assert cw.check_new_alert_kinds() == ["failed"]
    execute_sql(
        database_url, """UPDATE cronwatch_jobs SET state = replace(state, '"failed"', '"newer"')"""
    )
    clock.advance(seconds=1)
    run_successfully(job)
    assert cw.get_job_status("job").status == "failing"
    clock.advance(days=1)
    assert cw.check_new_alert_kinds() == ["newer reminder"]


def test_alerts_of_unknown_kind_can_be_grouped(clock):
    alerts = [Alert("newer", name, "title", "text", clock(), "shop") for name in "abc"]
    assert build_summary(alerts).title == "3 jobs raised newer (shop)"
