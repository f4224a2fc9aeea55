"""A claim lasts as long as a replica can ask for its slot."""

import pytest

from tests.support.client import execute_sql

# Release 0.1.0 wrote the same rows without this column.
REMOVE_JOB_IDS = "UPDATE cronwatch_claims SET job_id = NULL"
SCHEDULES = ["every 7d", "@monthly", "@yearly", "every 1000d", "0 0 29 2 *"]


def declare_jobs(cw, schedules):
    return [cw.job(schedule, schedule=schedule, once=True)(lambda: "ran") for schedule in schedules]


@pytest.mark.parametrize("is_from_old_release", [False, True])
def test_late_replica_does_not_run_a_claimed_slot(
    make_client, clock, store_url, is_from_old_release
):
    clock.set("2027-06-03T00:00:10")  # the start of a window of `every 7d`
    first, second = (make_client(store_url, clock=clock) for _ in range(2))
    assert [job() for job in declare_jobs(first, SCHEDULES)] == ["ran"] * 5
    first.flush()
    if is_from_old_release:
        execute_sql(store_url, REMOVE_JOB_IDS)
    clock.advance(days=6)
    first.check()
    assert [job() for job in declare_jobs(second, SCHEDULES)] == [None] * 5


@pytest.mark.parametrize("is_from_old_release", [False, True])
def test_cancelled_slot_does_not_run_late(make_client, clock, tmp_path, is_from_old_release):
    store_url = f"sqlite:///{tmp_path}/runs.db"
    cw = make_client(store_url, clock=clock)
    [job] = declare_jobs(cw, ["@monthly"])
    assert job() == "ran"
    cw.excuse("@monthly", cancel=True)
    if is_from_old_release:
        execute_sql(store_url, REMOVE_JOB_IDS)
    clock.set("2027-07-25T00:00")
    cw.check()
    assert job() is None
    clock.set("2027-08-01T00:00")
    assert job() == "ran"


@pytest.mark.parametrize("is_from_old_release", [False, True])
def test_superseded_claims_are_deleted(make_client, clock, store_url, is_from_old_release):
    cw = make_client(store_url, clock=clock)
    [job] = declare_jobs(cw, ["@hourly"])

    def count_claims_after(days):
        clock.advance(days=days)
        cw.check()
        return execute_sql(store_url, "SELECT count(*) FROM cronwatch_claims")[0][0]

    for _ in range(5):
        assert job() == "ran"
        clock.advance(hours=1)
    cw.flush()
    if is_from_old_release:
        execute_sql(store_url, REMOVE_JOB_IDS)
    assert (count_claims_after(2), count_claims_after(2)) == (5, 1)
    cw.forget("@hourly")
    assert (count_claims_after(1), count_claims_after(31)) == (1, 0)
