import dataclasses
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from cronwatch import JobStatus
from tests.support.client import HOSTILE, run_successfully, run_with_error
from tests.support.servers import find_free_port
from tests.support.telegram import TOKEN, build_error_response


@pytest.fixture
def populated_client(realtime_client):
    run_successfully(
        realtime_client.job(
            "nightly-report", schedule="30 2 * * *", timezone="Europe/Berlin", tags=["money"]
        )
    )
    run_with_error(realtime_client.job("sync"), "no route")
    realtime_client.check()
    return realtime_client


def test_list_sorts_jobs_of_every_app_by_severity(cli, make_client, store_url):
    for app, run_job in (("shop", run_successfully), ("blog", run_with_error)):
        cw = make_client(store_url, app=app)
        run_job(cw.job("report", schedule="@daily"))
        cw.check()
    jobs = cli("list", "--json", "--store", store_url).json
    assert [(job["app"], job["name"], job["status"]) for job in jobs] == [
        ("blog", "report", "failed"),
        ("shop", "report", "ok"),
    ]
    assert list(jobs[0]) == [field.name for field in dataclasses.fields(JobStatus)]
    assert (
        cli("--store", store_url, "--app", "shop", "list")
        .out.splitlines()[1]
        .startswith("ok      report  00:00 daily, UTC")
    )
    assert "app is required" in cli("show", "report", "--store", store_url).err
    assert cli("doctor", "--store", store_url).code == 0
    assert cli("show", "report", "--app", "blog", "--store", store_url).code == 0


def test_show_runs_and_upcoming(cli, populated_client):
    assert "raise RuntimeError(message)\n    RuntimeError: no route" in cli("show", "sync").out
    assert cli("show", "sync", "--json").json["incidents"][0]["deliveries"][0]["state"] == "sent"
    assert [run["status"] for run in cli("runs", "sync", "--json").json] == ["failed"]
    assert (
        cli("upcoming", "-n", 3, "--json").json
        == cli("upcoming", "nightly-report", "-n", 3, "--json").json
    )
    assert len(cli("upcoming").out.splitlines()) == 11
    assert [
        job["name"] for job in cli("list", "--tag", "money", "--status", "OK", "--json").json
    ] == ["nightly-report"]


def test_check_exit_code_reports_open_incidents(cli, populated_client, telegram):
    url = f"telegram://{TOKEN}@1?api_url={telegram.url}"
    assert cli("check", "--quiet", "--alerts", url)[:2] == (1, "")
    assert "sync failed" in telegram.texts[0]
    assert cli("check", "--json").json["open"][0]["kind"] == "failed"
    run_successfully(populated_client.job("sync"))
    assert cli("check")[:2] == (0, "No open incidents.\n")


def test_silence_excuse_and_forget(cli, populated_client):
    for selector in (("sync",), ("--tag", "money"), ()):
        assert cli("silence", *selector, "2H").code == 0
        assert any(job.silenced_until for job in populated_client.jobs())
        assert cli("unsilence", *selector).code == 0
        assert not any(job.silenced_until for job in populated_client.jobs())
    assert (
        "for 1h from 02:00 on Sunday" in cli("silence", "--for", "1h", "--start", "0 2 * * sun").out
    )
    first, second = populated_client.upcoming("nightly-report", 2)
    cli("excuse", "nightly-report")
    assert populated_client.get_job_status("nightly-report").next_due == second
    cli("excuse", "nightly-report", first.isoformat(), "--undo")
    assert populated_client.get_job_status("nightly-report").next_due == first
    cli("forget", "sync", "--yes")
    assert populated_client.get_job_names() == ["nightly-report"]


def test_test_alert_and_doctor_report_failing_channel(cli, make_client, telegram, monkeypatch):
    monkeypatch.setenv("CRONWATCH_ALERTS", f"telegram://{TOKEN}@1?api_url={telegram.url}")
    assert cli("test-alert").code == 0
    assert "A test from cronwatch" in telegram.texts[0]
    telegram.queued_responses = [build_error_response(403, f"Forbidden for {TOKEN}")] * 2
    failed = cli("test-alert")
    cw = make_client(alerts=None)
    run_with_error(cw.job("job"))
    cw.check()
    doctor = cli("doctor")
    assert (failed.code, doctor.code, len(cw.take_errors())) == (1, 1, 1)
    assert "Forbidden for [redacted]" in failed.out
    assert "Forbidden for [redacted]" in doctor.out


def test_doctor_reports_level_of_each_topic(cli, realtime_client, tmp_path, monkeypatch):
    realtime_client.job("bare")
    realtime_client.job("nightly", schedule="*/30 2 * * *", timezone="Europe/Berlin")
    realtime_client.flush()
    (tmp_path / "cronwatch_sdk-1.dist-info").mkdir()
    (tmp_path / "cronwatch_sdk-1.dist-info/METADATA").write_text("Name: cronwatch-sdk\n")
    monkeypatch.syspath_prepend(tmp_path)
    levels = {finding["topic"]: finding["level"] for finding in cli("doctor", "--json").json}
    assert levels == {
        "store": "ok",
        "journal": "ok",
        "channel": "ok",
        "check": "problem",
        "package": "problem",
    } | dict.fromkeys(("sharing", "checkers", "no schedule", "clock change"), "note")


def test_client_option_loads_client_from_module(subprocesses, populated_client):
    subprocesses.write_file(
        "monitoring.py", "import cronwatch; cw = cronwatch.Cronwatch(app='shop')"
    )
    assert (
        "nightly-report"
        in subprocesses.start_command("cronwatch", "list", "--client", "monitoring:cw").finish()
    )
    assert subprocesses.start_command("cronwatch", "--version").finish().startswith("cronwatch 0.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("show", "nightly-reprot"), "did you mean 'nightly-report'"),
        (("runs", "sync", "-n", "0"), "--limit"),
        (("list", "--status", "broken"), "no status 'broken'"),
        (("list", "--app", "shpo"), "the store has shop"),
        (("list", "--store", "sqlite:///typo/runs.db"), "there is no store at"),
        (("check", "--store", "sqlite:///typo.db"), "there is no store at"),
        (("list", "--store", "postgres://a:hunter2@127.0.0.1:{port}/b"), "cannot be used"),
        (("list", "--client", "nowhere:cw"), "cannot be loaded"),
        (("silence", "sync"), "not a usable duration"),
        (("silence", "sync", "1h", "--start", "tomorrow"), "with its UTC offset"),
        (("excuse", "sync"), "no upcoming slot"),
        (("test-alert",), "there is no channel"),
        (("lsit",), "No such command"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_2(
    cli, populated_client, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    code, out, err = cli(*(argument.format(port=find_free_port()) for argument in arguments))
    assert (code, out, err.count("\n"), "hunter2" in err) == (2, "", 1, False)
    assert message in err
    assert list(tmp_path.glob("typo*")) == []


def test_terminal_output_escapes_markup_and_control_characters(realtime_client):
    run_with_error(realtime_client.job(HOSTILE), HOSTILE)
    realtime_client.check()
    for command in (["list"], ["show", HOSTILE]):
        master_fd, slave_fd = pty.openpty()
        env = os.environ | {"COLUMNS": "300", "TERM": "xterm"}
        process = subprocess.Popen(
            [sys.executable, "-m", "cronwatch", *command], stdout=slave_fd, env=env
        )
        os.close(slave_fd)
        output = b""
        with suppress(OSError), open(master_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                output += chunk
        assert process.wait() == 0
        assert rb"[red]a[/red] \x1b[31m" in output
        assert b"\x1b[31m?" not in output
