import os
import signal
import subprocess
import sys

import pytest

from cronwatch.cli.exit_codes import parse_exit_codes
from cronwatch.options import NO_MAX_DURATION
from cronwatch.system.hostname import get_hostname
from tests.support.servers import find_free_port
from tests.support.waiting import wait_until

EXEC = [sys.executable, "-m", "cronwatch", "exec", "job"]


@pytest.fixture
def host_client(make_client):
    return make_client(app=get_hostname())


def run_exec(script, *options, **subprocess_options):
    return subprocess.run(
        [*EXEC, *options, "--", "sh", "-c", script],
        capture_output=True,
        timeout=60,
        **subprocess_options,
    )


def test_input_output_and_exit_code_pass_through(host_client):
    result = run_exec(r"cat; printf 'token=s3cr3t \377' >&2; exit 3", input=b"one\r\n\0two")
    assert (result.returncode, result.stdout) == (3, b"one\r\n\0two")
    assert result.stderr.startswith(b"token=s3cr3t \xff")
    [stored_run] = host_client.runs("job")
    assert (stored_run.status, stored_run.error) == ("failed", "it exited with code 3")
    assert "token=[redacted]" in stored_run.output


def test_secret_across_chunks_of_a_long_line_is_masked(host_client):
    script = (
        "exec >&2; printf '%200000s found %200000s\\n' . .; printf '%70000s' token=Z; sleep 0.2;"
        "echo ZZZ; echo '-----BEGIN PRIVATE KEY-----'; yes ZZZZZZZZZZZZZZZZ | head -50"
    )
    run_exec(script, "--expect", "found")
    [stored_run] = host_client.runs("job")
    assert stored_run.status == "ok"
    assert "token=[redacted]\n" in stored_run.output
    assert "Z" not in stored_run.output


def test_runbook_url_and_disabled_max_duration(host_client):
    run_exec("exit 1", "--runbook-url", "https://wiki/job", "--max-duration", "false")
    [job] = host_client._runtime.queries.find_jobs(host_client.app, "job")
    assert job.options.runbook_url == "https://wiki/job"
    assert job.options.max_duration == NO_MAX_DURATION


def test_schedule_uses_local_zone_and_warns_without_checker(host_client):
    env = os.environ | {"TZ": "Asia/Tokyo"}
    assert b"no process checks" in run_exec("true", "--schedule", "0 2 * * *", env=env).stderr
    host_client.check()
    assert run_exec("true").stderr == b""
    assert (host_client.get_job_status("job").schedule, host_client.get_run_statuses("job")) == (
        "02:00 daily, Asia/Tokyo",
        ["ok"] * 2,
    )


@pytest.mark.parametrize(("trap", "code"), [("trap 'exit 7' TERM;", 7), ("", -signal.SIGTERM)])
def test_signals_pass_through(subprocesses, host_client, trap, code):
    process = subprocesses.start_command(
        *EXEC, "--", "sh", "-c", f"{trap} echo ready; while sleep 0.05; do :; done"
    )
    process.wait_for_output("ready").process.terminate()
    process.finish(code)
    assert host_client.get_run_statuses("job") == ["failed"]


def test_command_runs_with_unreachable_store():
    result = run_exec("echo ran", "--store", f"postgres://127.0.0.1:{find_free_port()}/runs")
    assert (result.returncode, result.stdout) == (0, b"ran\n")


def test_missing_program_exits_with_127(subprocesses, host_client):
    assert "No such file" in subprocesses.start_command(*EXEC, "--", "no-such-program").finish(127)
    assert host_client.get_run_statuses("job") == ["failed"]


def test_background_descendant_can_write_after_exit(subprocesses, host_client, tmp_path):
    process = subprocesses.start_command(
        *EXEC, "--", "sh", "-c", "(until [ -e go ]; do sleep 0.05; done; echo later) &"
    )
    process.finish()
    (tmp_path / "go").touch()
    wait_until(lambda: "later" in process.output)


def test_broken_pipe_terminates_command(host_client):
    command = f"{' '.join(EXEC)} -- yes | head -1"
    assert subprocess.run(command, shell=True, capture_output=True, timeout=60).stdout == b"y\n"


def test_gigabyte_of_output_streams_in_constant_memory(host_client):
    peak_rss = []
    for size in ("1M", "1G"):
        process = subprocess.Popen(
            [*EXEC, "--", "sh", "-c", f"yes 'a line of output' | head -c {size}"],
            stdout=subprocess.DEVNULL,
        )
        peak_rss.append(os.wait4(process.pid, 0)[2].ru_maxrss)
        process.returncode = 0
    assert peak_rss[1] < peak_rss[0] + 20_000
    assert host_client.get_run_statuses("job") == ["ok", "ok"]


def test_command_starts_before_slow_imports(subprocesses):
    output = subprocesses.run("""
        import subprocess, sys
        from cronwatch.cli import main
        def print_slow_imports():
            print({"sqlalchemy", "httpx", "rich", "werkzeug"} & set(sys.modules))
        print_slow_imports()
        class PopenSpy(subprocess.Popen):
            def __init__(self, *args, **options):
                print_slow_imports()
                super().__init__(*args, **options)
        subprocess.Popen = PopenSpy
        main(["exec", "job", "--", "true"])
    """)
    assert output.splitlines()[:2] == ["set()", "set()"]


@pytest.mark.parametrize("line_count", [10, 1_000_000])
def test_output_write_error_fails_run(host_client, line_count):
    with open("/dev/full", "wb") as full_device:
        result = subprocess.run(
            [*EXEC, "--expect", "1", "--", "seq", str(line_count)],
            stdout=full_device,
            stderr=subprocess.PIPE,
        )
    reason = "its output could not be written: No space left on device"
    assert (result.returncode, reason in result.stderr.decode()) == (1, True)
    assert [(run.status, run.error) for run in host_client.runs("job")] == [("failed", reason)]


@pytest.mark.parametrize(("exit_code", "expected_code"), [(0, 1), (3, 3)])
def test_command_completes_after_log_write_error(host_client, tmp_path, exit_code, expected_code):
    command = [*EXEC, "--", "sh", "-c", f"seq 200000 && touch done; exit {exit_code}"]
    with open("/dev/full", "wb") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=full_device, cwd=tmp_path)
    assert (result.returncode, (tmp_path / "done").exists()) == (expected_code, True)
    assert host_client.get_run_statuses("job") == ["failed"]


@pytest.mark.parametrize("options", [[], ["--expect", "1"]])
def test_lost_data_stops_the_next_step(host_client, tmp_path, options):
    command = [*EXEC, *options, "--", "sh", "-c", "seq 1000000 && touch done"]
    with open("/dev/full", "wb") as full_device:
        result = subprocess.run(command, stdout=full_device, cwd=tmp_path)
    assert (result.returncode != 0, (tmp_path / "done").exists()) == (True, False)
    assert host_client.get_run_statuses("job") == ["failed"]


def test_durations_accept_plain_seconds(host_client):
    result = run_exec("true", "--timeout", "3600", "--grace", " 90 ", "--max-duration", "1.5")
    [state] = host_client._runtime.queries.find_jobs(host_client.app, "job")
    options = state.options
    assert (options.timeout, options.grace, options.max_duration) == (3600, 90, 1.5)
    assert b"ignored" not in result.stderr


def test_stdout_and_stderr_to_same_file_preserve_order(subprocesses):
    script = "for n in 1 2 3; do echo o$n; echo e$n >&2; done"
    assert subprocesses.start_command(*EXEC, "--", "sh", "-c", script).finish().split() == [
        f"{stream}{number}" for number in (1, 2, 3) for stream in "oe"
    ]


def test_script_without_shebang_runs_in_shell(subprocesses):
    script = subprocesses.write_file("script", "echo ran $1")
    script.chmod(0o700)
    assert subprocesses.start_command(*EXEC, "--", script, "twice").finish() == "ran twice\n"


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_locale_is_inherited_unchanged(state_directory, locale):
    env = {"CRONWATCH_DIR": str(state_directory), "PATH": os.environ["PATH"], **locale}
    assert run_exec("printf %s $LC_CTYPE", env=env).stdout.decode() == locale.get("LC_CTYPE", "")


def test_command_is_recorded_despite_invalid_channel_url(host_client):
    result = run_exec("echo ran", env=os.environ | {"CRONWATCH_ALERTS": "telegram:/oops"})
    assert (result.returncode, result.stdout, host_client.get_run_statuses("job")) == (
        0,
        b"ran\n",
        ["ok"],
    )
    assert b"CRONWATCH_ALERTS is ignored" in result.stderr


def test_redirected_stdout_is_seen_by_expect_and_written_nowhere(host_client, state_directory):
    script = "echo row-one; seq 50000; echo complete; seq 50000; echo warning >&2; echo row-two"
    for expected_text in ("complete", "absent"):
        result = run_exec(script, "--expect", expected_text)
        assert result.stdout.endswith(b"row-two\n")
    assert [(run.status, run.output) for run in host_client.runs("job")] == [
        ("failed", "warning"),
        ("ok", "warning"),
    ]
    written = b"".join(path.read_bytes() for path in state_directory.rglob("*") if path.is_file())
    assert b"warning" in written
    assert b"row-" not in written


@pytest.mark.parametrize(
    "suffix",
    ["-- echo row >log 2>&1", "-- echo row >/dev/null", "--capture-stdout -- echo row >log"],
)
def test_stdout_is_stored_if_it_is_a_log(host_client, tmp_path, suffix):
    subprocess.run(f"{' '.join(EXEC)} {suffix}", shell=True, cwd=tmp_path, timeout=60)
    assert host_client.runs("job")[0].output == "row"


@pytest.mark.parametrize(("code", "status"), [(24, "ok"), (75, "skipped"), (2, "failed")])
def test_listed_exit_codes_set_status_and_pass_through(host_client, code, status):
    result = run_exec(f"exit {code}", "--success-codes", "23, 24", "--skip-codes", "75")
    assert (result.returncode, host_client.get_run_statuses("job")) == (code, [status])


@pytest.mark.parametrize(
    "text", ["1,23,24", " 1, 23 ,24,\r\n", "1 23\t24", "1,23 - 24", "[1, 23..24]"]
)
def test_exit_code_list_formats(text):
    assert parse_exit_codes(text) == {1, 23, 24}


@pytest.mark.parametrize("text", ["", "256", "-1", "24-23", "1.5", "one", "1-2-3"])
def test_invalid_exit_code_list_is_rejected(text):
    with pytest.raises(ValueError, match="from 0 to 255"):
        parse_exit_codes(text)
