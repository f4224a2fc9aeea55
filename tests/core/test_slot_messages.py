"""A slot for which the scheduler sends several messages has the worst of their outcomes."""

import itertools

import pytest
from msgspec.structs import replace

from cronwatch.events import Finished
from cronwatch.services.queries.job_detail import build_job_detail
from tests.support import descendants
from tests.support.clock import parse_time

START = parse_time("2027-06-01T00:00").timestamp()


@pytest.fixture
def submit_runs(cw, clock):
    """Each run is its message's index, its end in seconds after the slot, and its status."""

    def submit_slot_runs(hour, *runs):
        due, process = START + hour * 3_600, cw._recorder.journal.process_info
        clock.set(f"2027-06-01T{hour:02}:05")
        for index, seconds, status in runs:
            at, final = due + seconds, status != "retried"
            identity = ("sync", f"run-{at}", at - 0.5, due, due + index / 1_000, False, False)
            event = Finished(at, *identity, status if final else "failed", "E", "E", final=final)
            cw._runtime.backend.submit("shop", [(process, event)] * 2, [])

    return submit_slot_runs


def declare_job(cw, **options):
    cw.job("sync", schedule="@hourly", **options)
    cw.flush()


def get_outcome(cw):
    queries = cw._runtime.backend.session.queries
    detail = build_job_detail(queries, queries.get_job("shop", "sync"))
    return cw.slots("sync")[0].outcome, detail.success_rate, detail.job.status


@pytest.mark.parametrize("status", ["failed", "lost"])
@pytest.mark.parametrize("failure_seconds", [10, 30])
@pytest.mark.parametrize("step", [1, -1])
def test_slot_fails_whichever_message_ends_or_arrives_last(
    cw, submit_runs, status, failure_seconds, step
):
    declare_job(cw)
    submit_runs(1, *[(0, failure_seconds, status), (1, 20, "ok")][::step])
    assert cw.check_new_alert_kinds() == [status]
    assert get_outcome(cw) == ("failed", 0, status)


@pytest.mark.parametrize(
    "runs", list(itertools.permutations([(0, 10, "retried"), (1, 20, "ok"), (0, 30, "ok")]))
)
def test_successful_retry_ends_the_failure_of_its_message(cw, submit_runs, runs):
    declare_job(cw)
    submit_runs(1, *runs)
    assert get_outcome(cw) == ("ran", 1, "ok")


def test_successful_retry_leaves_the_failure_of_another_message(cw, submit_runs):
    declare_job(cw)
    submit_runs(1, (0, 10, "retried"), (1, 20, "failed"), (0, 30, "ok"))
    assert cw.check_new_alert_kinds() == ["failed"]
    assert get_outcome(cw) == ("failed", 0, "failed")


@pytest.mark.parametrize("threshold", [1, 3])
def test_message_that_fails_in_each_slot_alerts_once(cw, submit_runs, threshold):
    declare_job(cw, failures_before_alert=threshold)
    for hour in range(1, 7):
        submit_runs(hour, (0, 10, "ok"), (1, 20, "failed"), (2, 30, "ok"))
    submit_runs(7, (0, 10, "ok"), (1, 20, "ok"))
    assert cw.check_new_alert_kinds() == ["failed"]
    submit_runs(7, (2, 30, "ok"))
    assert cw.check_new_alert_kinds() == ["recovered"]


@pytest.mark.parametrize("kind", ["failed", "stuck"])
def test_child_task_outlasts_the_success_of_another_message(cw, clock, submit_runs, kind):
    declare_job(cw, timeout="1m")
    clock.set("2027-06-01T01:00:05")
    descendants.register_queue(cw, clock)
    root, due = descendants.Root(clock, "sync"), START + 3_600
    descendants.submit_events(cw, root.send(0), replace(root.finish(1), due=due, sent=due))
    submit_runs(1, (1, 20, "ok"))
    if kind == "failed":
        descendants.submit_events(cw, root.fail(0))
    assert cw.check_new_alert_kinds() == [kind]
    submit_runs(2, (0, 10, "ok"), (1, 20, "ok"))
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_recovery_follows_a_slot_with_fewer_messages(cw, submit_runs):
    declare_job(cw)
    submit_runs(1, (0, 10, "ok"), (1, 20, "failed"))
    submit_runs(2, (0, 10, "ok"))
    submit_runs(3, (0, 10, "ok"))
    assert cw.check_new_alert_kinds() == ["failed", "recovered"]
