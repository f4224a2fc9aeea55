"""A job that copies the SQLite store's files makes POSIX drop its process's locks on them."""

import fcntl
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.client import execute_sql, run_successfully

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")

APP = """
    import os, shutil, cronwatch

    cw = cronwatch.Cronwatch(app="shop")

    def run_job(name):
        with cw.job(name).run():
            pass
        assert cw.flush()

    def back_up():
        with cw.job("backup").run():
            shutil.make_archive("backup", "tar", os.environ["CRONWATCH_DIR"])

    run_job("before")
"""
INTERLEAVED_ACTIONS = {
    "nothing": "",
    "another client closes": """
        other = cronwatch.Cronwatch(app="other")
        other.jobs()
        other.close()
    """,
    "a child is forked": """
        if not os.fork():
            os._exit(0)
        os.wait()
    """,
}
WAIT = 'print("copied"); input()'


def count_runs(directory):
    return execute_sql(
        f"sqlite:///{directory}/cronwatch.db", "SELECT count(*) FROM cronwatch_runs"
    )[0][0]


@pytest.mark.parametrize("action", INTERLEAVED_ACTIONS)
def test_no_run_is_lost_when_another_process_opens_and_closes_the_store(
    subprocesses, state_directory, action
):
    app = subprocesses.start(
        APP, INTERLEAVED_ACTIONS[action], "back_up()", WAIT, 'run_job("after")', WAIT
    )
    app.wait_for_output("copied")
    assert count_runs(state_directory) >= 1
    app.send_line()
    app.wait_for_output("copied", 2)
    assert count_runs(state_directory) == 3


def test_no_process_may_truncate_the_index_that_the_app_has_mapped(subprocesses, state_directory):
    """SQLite does so if it gets this lock, and the app would then die of SIGBUS."""
    subprocesses.start(APP, "back_up()", WAIT).wait_for_output("copied")
    with open(state_directory / "cronwatch.db-shm", "r+b") as index, pytest.raises(BlockingIOError):
        fcntl.lockf(index, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 128)


def test_copy_during_a_transaction_admits_no_second_writer(
    subprocesses, realtime_client, monkeypatch, state_directory
):
    backup_in_transaction = f"""
        with cw._runtime.backend.database.write("shop"):
            back_up()
            {WAIT}
    """
    app = subprocesses.start(APP, backup_in_transaction).wait_for_output("copied")
    with monkeypatch.context() as patch:
        patch.setattr("cronwatch.store.database._SQLITE_LOCK_TIMEOUT", 0.1)
        run_successfully(realtime_client.job("concurrent"))
        assert not realtime_client.flush()
    app.send_line()
    app.finish()
    assert realtime_client.flush()
    assert realtime_client.get_job_names() == ["backup", "before", "concurrent"]
    assert "database is locked" in realtime_client.take_errors()[0]


def test_last_process_checkpoints_into_one_file(subprocesses, state_directory):
    subprocesses.run(APP, INTERLEAVED_ACTIONS["another client closes"], "back_up(); cw.close()")
    assert [path.name for path in state_directory.glob("cronwatch.db*")] == ["cronwatch.db"]
    with closing(sqlite3.connect(state_directory / "cronwatch.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert count_runs(state_directory) == 2
