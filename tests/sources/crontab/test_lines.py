import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

import cronwatch
from tests.support.crontab import list_entry_lines, run_line


def test_python_settings_and_home_affect_only_the_job(declare, host_client, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for module in ("cronwatch", "click", "calendar"):
        (project / f"{module}.py").write_text("raise SystemExit(9)")
    names = ("HOME", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONPLATLIBDIR")
    variables = dict.fromkeys(names, str(project)) | {"PYTHONINSPECT": "1", "PYTHONVERBOSE": "1"}
    variables["PYTHONEXECUTABLE"] = "/usr/bin/python3"
    original = "0 3 * * * env | sort"
    settings = "".join(f"{name}={value}\n" for name, value in variables.items())
    line, check = list_entry_lines(declare(settings + original).out)
    assert run_line(check, cwd=project, **variables).returncode == 0
    result, expected = (run_line(each, cwd=project, **variables) for each in (line, original))
    assert (result.returncode, result.stdout, result.stderr) == (0, expected.stdout, "")
    assert [run.status for run in host_client.runs("sort")] == ["ok"]
    assert not (project / ".local").exists()


def test_installation_in_user_site_is_found_in_isolated_mode(declare, tmp_path, monkeypatch):
    """The base interpreter has none of the dependencies, which stand in for the user's packages."""
    monkeypatch.setattr(sys, "executable", sys._base_executable)
    monkeypatch.setattr(site, "USER_SITE", str(Path(pytest.__file__).parents[1]))
    monkeypatch.syspath_prepend(Path(cronwatch.__file__).parents[1])
    output = declare("0 3 * * * echo ran").out
    assert run_line(list_entry_lines(output)[0], HOME=str(tmp_path)).stdout == "ran\n"
    assert declare(output).out == output


def test_other_user_keeps_own_state_directory(declare, monkeypatch, tmp_path):
    monkeypatch.delenv("CRONWATCH_DIR")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    output = declare("HOME=/\n@daily billing /srv/report", "--system").out
    assert "--state-dir '~billing/.local/state/cronwatch' " in output


def test_line_over_length_limit_is_unchanged_and_not_declared(declare, host_client):
    short_line = list_entry_lines(declare("0 3 * * * /bin/aa é", "--user").out)[0]
    padding = "x" * (998 - len(short_line.split(None, 5)[5].encode()))
    long_line = f"0  4 * * *\t/bin/bb é{padding}x"
    code, output, errors = declare(f"0 3 * * * /bin/cc é{padding}\n{long_line}", file_name="other")
    fitting_line, unchanged_line, _ = list_entry_lines(output)
    assert (len(fitting_line.split(None, 5)[5].encode()), unchanged_line) == (998, long_line)
    assert (code, "line 2: unchanged and not monitored" in errors) == (1, True)
    assert host_client.get_job_names() == ["aa", "cc"]


@pytest.mark.parametrize(
    "command", [r"printf '\%s|' 'a  b' 'c'", r"""echo '$0' "$0" \' `echo a`"""]
)
def test_quoted_command_has_same_output(declare, command):
    original = f"0 3 * * * {command}"
    assert run_line(list_entry_lines(declare(original).out)[0]).stdout == run_line(original).stdout


def test_command_is_printed_unchanged_in_ascii_locale():
    result = subprocess.run(
        [sys.executable, "-X", "utf8=0", "-m", "cronwatch", "crontab", "-", "--app", "web1"],
        input="@daily echo café".encode(),
        env=os.environ | {"LC_ALL": "C"},
        capture_output=True,
    )
    assert " -c 'echo café'\n" in result.stdout.decode()


def test_mail_option_stays_outside_of_command(declare):
    output = declare("30 2 * * * -n\techo ran").out
    line = list_entry_lines(output)[0]
    assert (line.startswith("30 2 * * * -n exec /"), run_line(line).stdout) == (True, "ran\n")
    assert declare(output).out == output


def test_only_unescaped_percent_sign_warns_of_busybox(declare):
    _, output, errors = declare("0 1 * * * echo 5\\%\n0 2 * * * echo $(date +%F)", "--app", "a 5%")
    assert [line[:17] for line in errors.splitlines() if "BusyBox" in line] == ["cronwatch: line 2"]
    command = list_entry_lines(output)[0].split(None, 5)[5]
    result = subprocess.run(["/bin/sh", "-c", command], capture_output=True, text=True)
    assert (result.stdout, "'a 5%'" in result.stderr) == ("5%\n", True)


def test_line_printed_by_first_release_is_wrapped_anew(declare):
    prefix = "0 3 * * * /opt/bin/cronwatch exec echo-1a2b3c --app web1"
    quoted = """'echo '"'"'a  b'"'"''"""
    line = list_entry_lines(declare(f"{prefix} -- /bin/sh -c {quoted}").out)[0]
    assert (" -I " in line, " exec echo-1a2b3c " in line) == (True, True)
    assert run_line(line).stdout == "a  b\n"
    edited_line = f"{prefix} --grace 1h -- /bin/sh -c {quoted}"
    assert list_entry_lines(declare(edited_line).out)[0] == edited_line


@pytest.mark.parametrize("command", ["echo a\\ ", "echo a\\\t ", "echo a\\ %input", "cat%a  "])
def test_significant_trailing_whitespace_is_preserved(declare, command):
    original = f"0 3 * * * {command}"
    output = declare(original, "--user").out
    assert run_line(list_entry_lines(output)[0]).stdout == run_line(original).stdout
    assert declare(output).out == output
