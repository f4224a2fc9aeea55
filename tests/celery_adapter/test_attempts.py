"""Every outcome of an attempt, on real workers."""

import signal

import pytest

from tests.support.client import read_stored_bytes
from tests.support.waiting import wait_until

TASKS = """
    def kill_own_process():
        # The pool redelivers a task to another child unless it has registered its acceptance.
        while app.current_task.request.id not in str(app.control.inspect(limit=1).active()):
            pass
        os.kill(os.getpid(), signal.SIGKILL)

    @app.task(name="apply_behavior", bind=True, max_retries=2, default_retry_delay=0)
    def apply_behavior(self, behavior, secret=None):
        cronwatch.current().log(behavior)
        is_first_attempt = self.request.retries == 0
        if behavior == "raises" or (behavior == "fails once" and is_first_attempt and self.retry(exc=OSError("flaky"))):
            raise ValueError("invalid input")
        if behavior == "always fails":
            raise self.retry(exc=OSError("down"))
        if behavior == "overrides max_retries":
            raise self.retry(exc=OSError("down"), max_retries=1)
        if behavior == "always retries" or (behavior == "retries once" and is_first_attempt):
            raise self.retry()
        if behavior == "retries without raising" and is_first_attempt:
            self.retry(throw=False)
        if behavior == "ignores":
            raise Ignore()
        if behavior == "replaces":
            raise self.replace(work.s())
        if behavior in ("rejects", "requeues"):
            raise Reject("not now", requeue=behavior == "requeues")
        if behavior == "exits":
            sys.exit(3)
        if behavior == "is killed":
            kill_own_process()
        while behavior == "hangs":
            cronwatch.current().log("waiting")
            time.sleep(0.01)

    @app.task(name="late", acks_late=True, reject_on_worker_lost=True)
    def late():
        if not os.path.exists("killed"):
            open("killed", "w").close()
            kill_own_process()
"""
OUTCOMES_IN_EVERY_POOL = {
    "returns": (["ok"], []),
    "raises": (["failed"], ["failed"]),
    "fails once": (["failed", "ok"], ["failed", "recovered"]),
    "always fails": (["failed"] * 3, ["failed"]),
    "retries once": (["returned", "ok"], []),
    "retries without raising": (["returned", "ok"], []),
    "always retries": (["returned", "returned", "failed"], ["failed"]),
    "ignores": (["skipped"], []),
    "replaces": (["skipped"], []),
    "rejects": (["failed"], ["failed"]),
    "requeues": (["returned"], []),
}


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo", "gevent"])
def test_attempt_outcomes(project, realtime_client, pool, state_directory):
    realtime_client.flush()
    project.write_app(TASKS)
    worker = project.start_worker("-P", pool)
    for behavior in OUTCOMES_IN_EVERY_POOL:
        project.send_task("apply_behavior", behavior, "s3cr3t", job=behavior)
    realtime_client.wait_for_outcomes(OUTCOMES_IN_EVERY_POOL)
    assert realtime_client.runs("returns")[0].output == "returns"
    assert 'raise ValueError("invalid input")' in realtime_client.runs("raises")[0].error
    assert realtime_client.get_attempt_counts("always fails") == [(1, 3), (2, 3), (3, 3)]
    assert realtime_client.get_attempt_counts("raises") == [(None, None)]
    assert "in apply_behavior" in realtime_client.runs("raises")[0].error.splitlines()[1]
    task_id = project.send_task("apply_behavior", "overrides max_retries", job="override")
    realtime_client.wait_for_outcomes({"override": (["failed"] * 2, ["failed"])})
    assert realtime_client.get_attempt_counts("override") == [(1, 2), (2, 2)]
    alert = realtime_client.wait_for_alert("failed", "override")
    assert f"\nTask: {task_id}, attempt " in alert.text  # any attempt may be stored first
    assert "OSError: flaky" in realtime_client.runs("fails once")[-1].error
    assert "cronwatch:" not in worker.output
    assert b"s3cr3t" not in read_stored_bytes(state_directory)


def test_time_limits_and_child_termination_in_prefork_pool(project, realtime_client):
    realtime_client.start()
    realtime_client.flush()
    project.write_app(TASKS)
    project.start_worker("-c", "3")
    project.send_task("apply_behavior", "hangs", job="soft", soft_time_limit=0.5)
    project.send_task("apply_behavior", "hangs", job="hard", time_limit=0.5)
    project.send_task("apply_behavior", "exits", job="exits")
    project.send_task("apply_behavior", "is killed", job="is killed")
    project.send_task("late", job="late")
    project.send_task("missing", job="unknown")
    failed = (["failed"], ["failed"])
    expected = {"soft": failed, "hard": failed, "exits": failed, "unknown": failed}
    realtime_client.wait_for_outcomes(expected | {"is killed": (["lost"], ["lost"])})
    wait_until(lambda: realtime_client.get_run_statuses("late") == ["lost", "ok"])
    realtime_client.wait_for_outcomes({"late": (["lost", "ok"], ["lost", "recovered"])})
    assert "SoftTimeLimitExceeded" in realtime_client.runs("soft")[0].error
    assert "TimeLimitExceeded" in realtime_client.runs("hard")[0].error
    assert realtime_client.runs("is killed")[0].output == "is killed"


@pytest.mark.parametrize(
    ("pool", "signal_name"), [("prefork", "TERM"), ("prefork", "KILL"), ("gevent", "TERM")]
)
def test_revoked_and_expired_messages_are_returned(project, realtime_client, pool, signal_name):
    realtime_client.start()
    realtime_client.flush()
    project.write_app(TASKS)
    project.send_task("work", job="expired", expires=0.001)
    project.start_worker("-P", pool)
    project.revoke_task("early")
    project.send_task("work", job="revoked", task_id="early")
    task_id = project.send_task("apply_behavior", "hangs", job="terminated")
    project.send_task("apply_behavior", "hangs", job="hard", time_limit=0.5)
    realtime_client.wait_for_run("terminated", "running")
    project.revoke_task(task_id, terminate=True, signal=signal_name)
    returned = dict.fromkeys(("expired", "revoked", "terminated"), (["returned"], []))
    realtime_client.wait_for_outcomes(returned | {"hard": (["failed"], ["failed"])})
    assert "expired" in realtime_client.runs("expired")[0].error


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGQUIT])
def test_sigkill_or_cold_shutdown_marks_open_runs_lost(project, realtime_client, signal_number):
    realtime_client.start()
    project.write_app(TASKS)
    worker = project.start_worker()
    project.send_task("apply_behavior", "hangs", job="job")
    realtime_client.wait_for_run("job", "running")
    if signal_number == signal.SIGKILL:
        worker.kill()
    else:
        worker.process.send_signal(signal_number)
    realtime_client.wait_for_outcomes({"job": (["lost"], ["lost"])})


def test_warm_shutdown_and_child_recycling_record_every_run(project, realtime_client):
    project.write_app("""
        @app.task(name="count_open_databases")
        def count_open_databases():
            paths = [os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in os.listdir("/proc/self/fd")]
            cronwatch.current().metric("databases", sum("cronwatch.db" in path for path in paths))
            time.sleep(0.05)
    """)
    worker = project.start_worker("--max-tasks-per-child", "1")
    for _ in range(8):
        project.send_task("count_open_databases", job="job")
    worker.wait_for_output("succeeded", 8).process.terminate()
    worker.finish()
    assert [(run.status, run.metrics) for run in realtime_client.runs("job")] == [
        ("ok", {"databases": 0})
    ] * 8
    assert realtime_client.check_new_alert_kinds() == []


def test_failures_before_alert_final_counts_only_the_last_attempt(project, realtime_client):
    for job in ("fails once", "always fails"):
        realtime_client.job(job, failures_before_alert="final")
    realtime_client.flush()
    project.write_app(TASKS)
    project.start_worker()
    for job in ("fails once", "always fails"):
        project.send_task("apply_behavior", job, job=job)
    realtime_client.wait_for_outcomes(
        {"fails once": (["failed", "ok"], []), "always fails": (["failed"] * 3, ["failed"])}
    )
    assert "try it again" not in realtime_client.alerts[0].text


@pytest.mark.parametrize("propagate", [False, True])
def test_eager_mode(project, realtime_client, propagate):
    project.watch_options = {"jobs": {"apply_behavior": {}}}
    project.write_app(
        TASKS, f"app.conf.update(task_always_eager=True, task_eager_propagates={propagate})"
    )
    project.run_script("""
        apply_behavior.delay("returns"), work.delay(), work()
        try:
            apply_behavior.delay("raises")
        except ValueError:
            pass
        assert cronwatch.current() is None
    """)
    assert (
        realtime_client.get_job_names(),
        realtime_client.get_run_statuses("apply_behavior"),
    ) == (
        ["apply_behavior"],
        ["ok", "failed"],
    )
    assert "ValueError: invalid input" in realtime_client.runs("apply_behavior")[0].error


def test_manual_opted_in_and_unwatched_tasks(project, realtime_client):
    project.watch_options = {"jobs": {"apply_behavior": {"schedule": "@daily"}}}
    entries = "app.conf.beat_schedule = {name: {'task': 'work', 'schedule': 60} for name in 'ba'}"
    project.write_app(TASKS, entries, "@app.task(name='other')\ndef other(): pass")
    worker = project.start_worker("-P", "solo")
    wait_until(lambda: realtime_client.get_job_names() == ["apply_behavior"])
    stamps = [None, "", "[", 7, {"a": 1}, '["a"]', '["", 1]', '["a", 1e30]', '["a\\u0000", 1]']
    for stamp in stamps:
        project.send_task("work", headers={"cronwatch": stamp})
    project.send_task("other")
    project.send_task("apply_behavior", "returns", shadow="another name")
    assert not realtime_client.wait_for_run("apply_behavior", "ok").manual
    assert [(run.status, run.manual) for run in realtime_client.runs("a")] == [("ok", True)] * len(
        stamps
    )
    assert realtime_client.get_job_names() == ["a", "apply_behavior"]
    assert "cronwatch:" not in worker.output
