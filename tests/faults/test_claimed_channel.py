"""A process that waits for a channel which another process has claimed."""

import threading
import time

from sqlalchemy import Engine, event

from tests.support.client import run_with_error


def test_waiting_for_a_claimed_channel_does_not_flood_the_store(make_remote_client, tmp_path):
    is_sending, may_return, commits = threading.Event(), threading.Event(), []

    def send(alert):
        is_sending.set()
        may_return.wait()

    store = f"sqlite:///{tmp_path}/runs.db"
    sender, checker = (make_remote_client(store, alerts=[send]) for _ in range(2))
    run_with_error(sender.job("job"))
    assert is_sending.wait(30)
    checker.start()
    checker.flush()
    event.listen(Engine, "commit", count_commit := lambda connection: commits.append(None))
    try:
        time.sleep(1)  # the period over which the rate is measured
    finally:
        may_return.set()
        commit_count = len(commits)
        sender.close(), checker.close()
        event.remove(Engine, "commit", count_commit)
    assert commit_count < 30


def test_late_failure_does_not_undo_another_process_delivery(make_remote_client, clock, tmp_path):
    is_sending, may_fail, alerts = threading.Event(), threading.Event(), []

    def send(alert):
        if not is_sending.is_set():
            is_sending.set()
            may_fail.wait()
            raise ConnectionError("the connection was reset")
        alerts.append(alert)

    store = f"sqlite:///{tmp_path}/runs.db"
    first, second = (make_remote_client(store, clock=clock, alerts=[send]) for _ in range(2))
    run_with_error(first.job("job"))
    assert is_sending.wait(30)
    clock.advance(minutes=2)  # the claim expires
    second.check()
    may_fail.set()
    first.check()
    clock.advance(minutes=1)
    second.check()
    assert [alert.kind for alert in alerts] == ["failed"]
    assert len(first.take_errors()) == 1
