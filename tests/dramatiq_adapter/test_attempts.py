"""Every outcome of an attempt, on real workers."""

import signal

import pytest

from tests.support.client import read_stored_bytes
from tests.support.waiting import wait_until

ACTORS = """
    def run_step(behavior):
        # Returns whether the actor must keep running.
        cronwatch.current().log(behavior)
        is_first_attempt = not CurrentMessage.get_current_message().options.get("retries")
        if behavior == "always fails" or (behavior == "fails once" and is_first_attempt):
            raise ValueError("invalid input")
        if behavior == "always retries" or (behavior == "retries once" and is_first_attempt):
            raise dramatiq.Retry(delay=1)
        if behavior == "is rate limited" and is_first_attempt:
            raise dramatiq.RateLimitExceeded("busy")
        if behavior == "throws":
            raise KeyError("expected")
        if behavior == "skips":
            raise SkipMessage()
        return behavior == "hangs"

    options = {"max_retries": 1, "min_backoff": 1, "max_backoff": 10, "throws": KeyError, "notify_shutdown": True}
    if os.environ.get("ASYNC"):
        broker.add_middleware(AsyncIO())
        @dramatiq.actor(**options)
        async def apply_behavior(behavior, secret=None):
            while run_step(behavior):
                await asyncio.sleep(0.01)
    else:
        @dramatiq.actor(**options)
        def apply_behavior(behavior, secret=None):
            if behavior == "exits":
                sys.exit(3)
            while run_step(behavior):
                time.sleep(0.01)

    @dramatiq.actor(periodic=cron("0 0 1 1 *"))
    def yearly():
        pass
"""
RETURNED, FAILED = (["returned"], []), (["failed"], ["failed"])
WORKERS = {"sync": {}, "async": {"ASYNC": "1"}, "gevent": {"command": "dramatiq-gevent"}}


@pytest.mark.parametrize("worker_type", WORKERS)
def test_attempt_outcomes(project, realtime_client, worker_type, state_directory):
    realtime_client.flush()
    project.write_app(ACTORS)
    expected = {
        "returns": (["ok"], []),
        "fails once": (["failed", "ok"], ["failed", "recovered"]),
        "always fails": (["failed"] * 2, ["failed"]),
        "retries once": (["returned", "ok"], []),
        "always retries": (["returned", "failed"], ["failed"]),
        "is rate limited": (["returned", "ok"], []),
        "throws": FAILED,
        "skips": RETURNED,
    } | ({} if worker_type == "async" else {"exits": (["failed"] * 2, ["failed"])})
    for behavior in expected:
        project.send_task("apply_behavior", behavior, "s3cr3t", job=behavior)
    project.send_task("apply_behavior", "hangs", job="hangs", time_limit=200, max_retries=0)
    project.send_task("apply_behavior", "returns", job="expired", max_age=1)
    project.send_task("yearly", job="late", scheduled_at="2020-01-01T00:00:00+00:00")
    project.send_task("missing", job="unknown")
    worker = project.start_worker(**WORKERS[worker_type])
    realtime_client.wait_for_outcomes(
        expected | {"hangs": FAILED, "unknown": FAILED, "expired": RETURNED, "late": RETURNED}
    )
    assert realtime_client.runs("returns")[0].output == "returns"
    assert realtime_client.get_attempt_counts("always fails") == [(1, 2), (2, 2)]
    assert realtime_client.get_attempt_counts("throws") == [(None, None)]
    failed_run = realtime_client.runs("always fails")[0]
    alert = realtime_client.wait_for_alert("failed", "always fails")
    assert (
        f"\nTask: {failed_run.task_id}, attempt " in alert.text
    )  # any attempt may be stored first
    assert "in apply_behavior" in failed_run.error.splitlines()[1]
    assert "TimeLimitExceeded" in realtime_client.runs("hangs")[0].error
    assert "cronwatch:" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


@pytest.mark.parametrize(
    ("signal_number", "outcome"),
    [(signal.SIGTERM, RETURNED), (signal.SIGKILL, (["lost"], ["lost"]))],
)
def test_worker_termination_ends_open_runs(project, realtime_client, signal_number, outcome):
    realtime_client.flush()
    project.write_app(ACTORS)
    worker = project.start_worker()
    project.send_task("apply_behavior", "hangs", job="job", min_backoff=60_000, max_backoff=60_000)
    realtime_client.wait_for_run("job", "running")
    if signal_number == signal.SIGKILL:
        worker.kill()
    else:
        worker.process.terminate()
    realtime_client.wait_for_outcomes({"job": outcome})


def test_failures_before_alert_final_counts_only_the_last_attempt(project, realtime_client):
    project.write_app(ACTORS)
    for job in ("fails once", "always fails"):
        realtime_client.job(job, failures_before_alert="final")
        project.send_task("apply_behavior", job, job=job, max_retries=2)
    realtime_client.flush()
    project.start_worker()
    realtime_client.wait_for_outcomes(
        {"fails once": (["failed", "ok"], []), "always fails": (["failed"] * 3, ["failed"])}
    )


def test_actor_option_opts_in_and_check_actor_is_not_a_job(project, realtime_client):
    project.watch_options = {"check": False}
    project.write_app("""
        @dramatiq.actor(cronwatch={"schedule": "every 100ms", "grace": 0})
        def opted_in():
            pass
    """)
    worker = project.start_worker()
    wait_until(lambda: realtime_client.get_job_names() == ["opted_in"])
    wait_until(
        lambda: project.send_task("cronwatch_check") or "opted_in did not run" in worker.output
    )
    project.send_task("work")
    project.send_task("opted_in")
    assert not realtime_client.wait_for_run("opted_in", "ok").manual
    assert realtime_client.get_job_names() == ["opted_in"]


def test_dropped_retry_makes_failure_final_under_worker_defaults(project, realtime_client):
    realtime_client.flush()
    project.watch_options = {"defaults": {"failures_before_alert": "final"}}
    project.write_app(ACTORS)
    project.start_worker()
    project.send_task(
        "apply_behavior",
        "always fails",
        job="job",
        max_age=1_000,
        min_backoff=2_200,
        max_backoff=2_200,
    )
    realtime_client.wait_for_outcomes({"job": (["failed", "returned"], ["failed"])})
    assert "invalid input; its retry was dropped: it expired" in realtime_client.alerts[0].text
