"""Release 0.1.0 and the current code on one store, during and after its upgrade."""

import io
import os
import subprocess
import tarfile
from datetime import UTC, datetime

import pytest

from tests.stores.test_migrations import (
    LATEST_REVISION,
    OPEN_STORE,
    TEST_MIGRATIONS,
    read_meta,
)
from tests.support.client import run_with_error, run_with_key
from tests.support.clock import FakeClock
from tests.support.descendants import Root, register_queue, submit_events
from tests.support.subprocesses import ROOT

RELEASE_COMMIT = "df007d4"
RELEASED_CLIENT = """
    import os, sys, threading
    sys.path.insert(0, os.environ["RELEASE_DIRECTORY"])
    import cronwatch
    assert cronwatch.__file__.startswith(sys.path[0])
    cw = cronwatch.Cronwatch(
        os.environ["STORE"],
        app="shop",
        alerts=[lambda alert: print("alert", alert.kind, alert.job)],
        on_error=lambda error: (print(error), os._exit(1)),
    )
    exclusive = cw.job("exclusive", overlap=False)
"""


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    command = ["git", "-C", ROOT, "archive", RELEASE_COMMIT, "cronwatch"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        reason = f"commit {RELEASE_COMMIT} is not in the git history: {error}"
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(reason)
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(directory)
    return directory


def test_released_code_keeps_working_during_and_after_an_upgrade(
    subprocesses, make_client, store_url, release_directory
):
    env = {"STORE": store_url, "RELEASE_DIRECTORY": str(release_directory)}
    source = """
        busy, stop, run_count = cw.job("busy", overlap=False)(lambda: 1), threading.Event(), 0

        @exclusive
        def run_until_stopped():
            global run_count
            assert cw.flush(60)
            print("ready")
            threading.Thread(target=lambda: (input(), stop.set())).start()
            while not stop.wait(0.05):
                run_count += busy()
                cw.check()

        run_until_stopped()
        assert cw.flush(60)
        print(run_count)
    """
    running = subprocesses.start(RELEASED_CLIENT, source, **env).wait_for_output("ready")
    assert "schema_revision" not in read_meta(store_url)
    subprocesses.run(OPEN_STORE, TEST_MIGRATIONS, "open_store()", STORE=store_url)
    assert read_meta(store_url)["schema_revision"] == str(LATEST_REVISION + 2)

    client = make_client(store_url)
    exclusive = client.job("exclusive", overlap=False)(lambda: "ran")
    assert exclusive() is None
    run_with_error(client.job("export"))
    client.check()
    client.wait_for_alert("failed", "export")
    running.wait_for_output("alert failed export").send_line()
    run_count = int(running.finish().split()[-1])
    assert run_count > 0
    assert client.get_run_statuses("busy") == ["ok"] * run_count
    assert exclusive() == "ran"

    # As after a rollback, the released code now opens a store that is already upgraded.
    source = """
        assert exclusive(lambda: "ran")() is None
        cw.job("export", overlap=False)(lambda: None)()
        cw.check()
        cw.close()
    """
    run_with_lock = client.job("exclusive", overlap=False)(subprocesses.run)
    assert "alert recovered export" in run_with_lock(RELEASED_CLIENT, source, **env)
    client.check()
    client.wait_for_alert("recovered", "export")
    assert client.get_run_statuses("exclusive") == ["ok", "skipped", "ok", "ok", "skipped"]
    assert client.get_run_statuses("export") == ["failed", "ok"]


def test_released_code_reads_a_job_with_failing_keys(
    subprocesses, make_client, tmp_path, release_directory
):
    url = f"sqlite:///{tmp_path}/runs.db"
    client = make_client(url)
    job = client.job("sync")
    run_with_key(job, "acme", "timeout")
    client.check()
    source = """
        cw.job("sync")(lambda: None)()
        cw.check()
        assert [run.status for run in cw.runs("sync")] == ["ok", "failed"]
    """
    subprocesses.run(RELEASED_CLIENT, source, STORE=url, RELEASE_DIRECTORY=str(release_directory))
    run_with_key(job, "globex", "timeout")
    [incident] = client.get_job_status("sync").incidents
    assert incident.cause == "timeout. Failing keys: acme, globex"


def test_released_process_excuses_only_the_messages_sent_before_its_exit(
    subprocesses, make_remote_client, tmp_path, release_directory
):
    url = f"sqlite:///{tmp_path}/runs.db"
    source = """
        cw.check()
        print("ready")
        input()
        cw.job("dispatch", description="rewritten by the released code")
        cw.check()
        print([run.status for run in cw.runs("dispatch")])
        cw.close()
    """
    env = {"STORE": url, "RELEASE_DIRECTORY": str(release_directory)}
    released = subprocesses.start(RELEASED_CLIENT, source, **env).wait_for_output("ready")
    clock = FakeClock(datetime.now(UTC))
    client, during = make_remote_client(url, clock=clock), Root(clock)
    register_queue(client, clock)
    submit_events(client, *during.dispatch(1))
    released.send_line()
    assert "['ok']" in released.finish()

    clock.advance("61m")
    assert client.check_new_alert_kinds() == []
    assert during.get_counts(client) == (1, 0, 0, 0, 1)
    submit_events(client, *Root(clock).dispatch(1))
    clock.advance("61m")
    assert client.check_new_alert_kinds() == ["stuck"]
