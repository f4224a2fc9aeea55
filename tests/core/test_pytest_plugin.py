"""The pytest plugin, in pytest runs of a small project."""

import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.subprocesses import ROOT

APP = """
    import os
    from cronwatch import Cronwatch

    alerts = []
    url = os.environ["SERVICE_URL"]
    cw = Cronwatch(
        os.environ.get("STORE_ARGUMENT"), app="shop", alerts=[url, alerts.append], heartbeat_url=url
    )

    def run_failing_job():
        with cw.job("export").run() as run:
            run.end("failed", "no rows")
        cw.check()
"""
APP_TEST = """
    import shop

    def test_function_channel_receives_alert():
        shop.run_failing_job()
        assert [alert.kind for alert in shop.alerts] == ["failed"]
"""


@pytest.fixture
def run_pytest(subprocesses, service, tmp_path):
    """Load only the entry point of pyproject.toml, whatever the environment has installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugin = project["entry-points"]["pytest11"]["cronwatch"]
    subprocesses.write_file("shop.py", APP)
    (tmp_path / "temporary").mkdir()

    def run_tests(source, *arguments, **env):
        path = subprocesses.write_file("test_shop.py", source)
        env |= {"SERVICE_URL": service.url, "TMPDIR": str(tmp_path / "temporary")}
        command = ["-m", "pytest", "--disable-plugin-autoload", "-p", plugin, *arguments, path]
        return subprocesses.start_command(sys.executable, *command, **env).finish()

    return run_tests


def test_conftest_clients_workers_and_subprocesses_are_isolated(
    run_pytest, subprocesses, service, state_directory, tmp_path
):
    subprocesses.write_file("conftest.py", "import shop\nfrom cronwatch.testing import rehearsal")
    more_tests = """
    import subprocess, sys
    from cronwatch import Cronwatch

    def test_subprocesses_share_the_store():
        subprocess.run([sys.executable, "-c", "import shop; shop.run_failing_job()"], check=True)
        assert len(shop.cw.runs("export")) == 2
        assert b"export" in subprocess.check_output([sys.executable, "-m", "cronwatch", "list"])

    def test_rehearsal_shares_its_store(rehearsal):
        with Cronwatch() as client:
            client.job("report", schedule="@hourly")
        rehearsal.advance("2h")
        assert rehearsal.channel.kinds == ["missed"]
    """
    server_url = service.url.replace("http", "postgresql", 1)
    output = run_pytest(APP_TEST + more_tests, "-p", "xdist", "-n1", CRONWATCH_STORE=server_url)
    assert "3 passed" in output
    assert (service.requests, state_directory.exists()) == ([], False)
    assert list((tmp_path / "temporary").glob("cronwatch-*")) == []


def test_sqlite_argument_is_kept_and_exported_store_is_replaced(run_pytest, service, tmp_path):
    exported_store_test = """
    def test_default_client():
        with shop.Cronwatch(app="shop") as client:
            assert client.jobs() == []
    """
    run_pytest(
        APP_TEST + exported_store_test,
        STORE_ARGUMENT="sqlite:///explicit.db",
        CRONWATCH_STORE="sqlite:///exported.db",
    )
    assert [path.name for path in tmp_path.glob("*.db")] == ["explicit.db"]
    assert service.requests == []


def test_store_that_the_app_loads_into_the_environment_is_replaced(run_pytest, tmp_path):
    load_environment = """
    import os
    os.environ["CRONWATCH_STORE"] = "sqlite:///production.db"
    """
    temporary_store_test = """
    def test_temporary_store_is_kept(monkeypatch, tmp_path):
        monkeypatch.setenv("CRONWATCH_STORE", f"sqlite:///{tmp_path}/own.db")
        with shop.Cronwatch(app="shop") as client:
            client.check()
        assert (tmp_path / "own.db").exists()
    """
    assert "2 passed" in run_pytest(load_environment + APP_TEST + temporary_store_test)
    assert list(tmp_path.glob("*.db")) == []


def test_option_turns_isolation_off(run_pytest, service, state_directory):
    run_pytest(APP_TEST, "--no-cronwatch-isolation")
    assert len(service.requests) == 2  # the alert and the heartbeat
    assert Path(state_directory, "cronwatch.db").exists()


def test_plugin_does_not_import_cronwatch(run_pytest):
    source = """
        import sys
        def test_modules():
            assert "pytest_cronwatch" in sys.modules and "cronwatch" not in sys.modules
    """
    assert "1 passed" in run_pytest(source)
