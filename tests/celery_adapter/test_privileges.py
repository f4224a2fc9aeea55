"""`celery worker --uid` imports the app as root, and then drops its privileges."""

import os
import pwd
import shutil
import stat
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support.subprocesses import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can drop privileges")

RECORDS_AS_ROOT = """
    import cronwatch.recording.journal_writer
    cronwatch.recording.journal_writer.SEGMENT_BYTES = 1_000
    with cw.job("start-up").run():
        pass
"""


@pytest.fixture(scope="module")
def public_directory():
    """Unlike `tmp_path`, this is accessible to every user."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture(scope="module")
def environment(public_directory):
    """Has a copy of the standard library, which may be installed in root's home directory."""
    library = shutil.copytree(
        sysconfig.get_path("stdlib"),
        public_directory / "library",
        ignore=shutil.ignore_patterns(
            "site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc"
        ),
    )
    paths = (library, library / "lib-dynload", ROOT)
    return {"TMPDIR": str(public_directory), "PYTHONPATH": os.pathsep.join(map(str, paths))}


def test_worker_records_after_it_drops_privileges(
    project, postgres, make_remote_client, state_directory, public_directory, environment
):
    store = postgres.create_database()
    observer = make_remote_client(store)
    project.write_app(RECORDS_AS_ROOT)
    worker = project.start_worker(
        "--uid=nobody",
        "--max-tasks-per-child=5",
        CRONWATCH_STORE=store,
        **environment,
    )
    for _ in range(12):
        project.send_task("work", job="job")
    wait_until(lambda: "job" in observer.get_job_names())
    observer.wait_for_outcomes({"start-up": (["ok"], []), "job": (["ok"] * 12, [])})
    assert "cronwatch:" not in worker.output
    [private_directory] = public_directory.glob("cronwatch-*")
    assert private_directory.stat().st_uid == pwd.getpwnam("nobody").pw_uid
    assert {stat.S_IMODE(path.stat().st_mode) for path in (private_directory, state_directory)} == {
        0o700
    }
    worker.process.terminate()
    worker.finish()
    assert observer.check_new_alert_kinds() == []


def test_sqlite_store_of_root_is_reported(project, environment):
    project.write_app(RECORDS_AS_ROOT, "cw.flush()")
    worker = project.start_worker("--uid=nobody", **environment)
    project.send_task("work", job="job")
    worker.wait_for_output("cronwatch: the store sqlite")
