"""`exec` runs its command once and keeps its exit code, whatever is wrong with the monitoring."""

import shlex
import signal
import subprocess
import sys

import pytest

from cronwatch.cli import child_process
from cronwatch.cli.exec import execute_job
from cronwatch.cli.exec_arguments import parse_arguments
from cronwatch.cli.exec_monitor import ExecMonitor
from cronwatch.client import Cronwatch
from cronwatch.recording.run import ActiveRun

PASSWORD = "Zq8xW3vK9mT2"


@pytest.fixture
def run_job(cli, tmp_path, monkeypatch):
    """Run `exec` in this process, verify that its command ran once, and return stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.setenv("CRONWATCH_APP_ID", "shop")

    def run_with_arguments(arguments):
        script = "seq 30000 && echo ran >> count; exit 3"
        exit_code, _, errors = cli(*shlex.split(arguments), "--", "sh", "-c", script)
        assert (exit_code, (tmp_path / "count").read_text()) == (3, "ran\n")
        assert PASSWORD not in errors
        return errors

    return run_with_arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("exec job --grace soon", "--grace is ignored"),
        ("exec job --grace 10 minutes", "quote a value"),
        ("exec job --schedule 0 2 * * *", "--schedule is ignored"),
        ("exec job --schedule '0 2 * * *' --timezone Mars", "--schedule is ignored"),
        ("exec job --failures-before-alert x", "--failures-before-alert is ignored"),
        ("exec job --success-codes 3x", "--success-codes is ignored"),
        ("exec job --capture-stdout=no", "takes no value"),
        ("exec job --timeout", "--timeout has no value"),
        ("exec job --timout 5m", "did you mean --timeout?"),
        (f"exec job -p{PASSWORD}", "unknown option -p "),
        ("exec --verbose job", "unknown option --verbose"),
        ("--verbose exec job", "unknown option --verbose"),
        (f"exec job --alerts bad:/{PASSWORD}", "--alerts is ignored"),
    ],
)
def test_run_is_recorded_without_invalid_option(run_job, realtime_client, arguments, message):
    assert message in run_job(f"{arguments} --tag nightly")
    [job] = realtime_client.jobs()
    assert (job.name, job.tags, job.schedule) == ("job", ("nightly",), None)
    assert realtime_client.get_run_statuses("job") == ["failed"]


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        ("exec job", {"CRONWATCH_STORE": f"postgres:/me:{PASSWORD}@db"}),
        ("exec job", {"CRONWATCH_ENABLED": "maybe"}),
        ("exec job --store mysql://127.0.0.1/runs", {}),
        (f"exec job --stroe postgres://me:{PASSWORD}@127.0.0.1/runs", {}),
        ("exec job --app --grace 5m", {}),
        ("exec job --app my shop", {}),
        ("exec --grace 10 minutes job", {}),
        ("exec", {}),
        ("exec job --client missing_module:cw", {}),
        ("--client exiting_module:cw exec job", {}),
    ],
)
def test_run_is_not_recorded_in_uncertain_destination(
    run_job, monkeypatch, tmp_path, realtime_client, arguments, variables
):
    (tmp_path / "exiting_module.py").write_text(f"raise SystemExit('password={PASSWORD}')")
    with monkeypatch.context() as patch:
        patch.setattr("cronwatch.store.url.find_spec", lambda name: None)  # no driver is installed
        for name, value in variables.items():
            patch.setenv(name, value)
        assert "the run is not recorded" in run_job(arguments)
    assert realtime_client.jobs() == []


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Cronwatch, "job"),
        (signal, "signal"),
        (ActiveRun, "log"),
        (child_process, "_copy_ready_streams"),
        (ExecMonitor, "end_run"),
        (Cronwatch, "__exit__"),
    ],
)
def test_internal_error_is_reported_once(run_job, monkeypatch, owner, name):
    def raise_error(*arguments, **options):
        raise OSError(f"injected token={PASSWORD}")

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, raise_error)
        assert run_job("exec job --capture-stdout").count("injected") == 1


@pytest.mark.parametrize(
    "template",
    [
        "CRONWATCH_DIR=/dev/null/state TMPDIR=$PWD {}",
        "CRONWATCH_STORE=invalid {} 2>/dev/full",
        "{} <&- >&- 2>&-",
        "trap '' CHLD; exec {}",
    ],
)
def test_command_runs_in_broken_process_environment(tmp_path, template):
    command = f"{sys.executable} -m cronwatch exec job -- sh -c 'echo ran | tee -a count; exit 3'"
    result = subprocess.run(["bash", "-c", template.format(command)], cwd=tmp_path, timeout=60)
    assert (result.returncode, (tmp_path / "count").read_text()) == (3, "ran\n")


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("job echo hello", "echo hello"),
        ("job --grace 5m env -- echo hello", "env echo hello"),
        ("job missing-launcher host -- rm file", "missing-launcher host rm file"),
        ("job -- git log --help -- file", "git log --help -- file"),
        ("job ls -l", ""),
        ("job env -i -- ls", ""),
    ],
)
def test_command_is_complete_or_refused(arguments, command):
    assert parse_arguments(arguments.split(), execute_job.params).command == command.split()
