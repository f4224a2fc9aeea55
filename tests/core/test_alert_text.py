"""What an alert tells its reader, and the options that affect it."""

import contextlib
import json
import threading

import pytest

from cronwatch.channels import Slack
from cronwatch.channels.grouping import build_summary
from cronwatch.options import parse_options
from cronwatch.recording.run import ActiveRun
from cronwatch.recording.run_options import RunOptions
from cronwatch.rules.batching import get_batch_delay
from cronwatch.rules.state import JobState
from cronwatch.services.queries.job_detail import build_job_detail
from tests.support.client import run_successfully, run_with_error
from tests.support.waiting import wait_until

RUNBOOK_URL = "https://wiki.example.com/export?a=1&b=2#steps"


def list_functions(text):
    return [line.rpartition(" in ")[2] for line in text.splitlines() if 'File "' in line]


def test_text_repeats_a_name_only_if_the_title_may_be_truncated(cw):
    long_name = "x" * 200
    for name in ("export", long_name):
        run_with_error(cw.job(name))
    short_alert, long_alert = cw.check()
    assert short_alert.title == "export failed (shop)"
    assert short_alert.text.endswith("Last good run: none yet")
    assert long_alert.text.endswith(f"\nJob: {long_name}\nApp: shop")


def test_runbook_url_is_in_alerts_reminders_and_summaries(cw, clock, cli):
    jobs = [cw.job(name, runbook_url=f" {RUNBOOK_URL}\r\n") for name in "abc"]
    for job in jobs:
        run_with_error(job)
    alerts = cw.check()
    clock.advance("25h")
    for alert in (alerts[0], build_summary(alerts), cw.check()[0]):
        assert alert.text.endswith(f"\nRunbook: {RUNBOOK_URL}")
        assert alert.runbook_url == RUNBOOK_URL
    run_successfully(jobs[0])
    assert "Runbook" not in cw.check()[0].text
    assert RUNBOOK_URL in cli("show", "a")[1]


@pytest.mark.parametrize(
    "url",
    [
        "wiki/export",
        "javascript:alert(1)",
        "https://",
        "https://wiki/a b",
        "https://wiki/\x1b",
        "https://user:s3cr3t@wiki/",
        "https://wiki/" + "a" * 1_000,
        5,
    ],
    ids=lambda url: repr(url)[:30],
)
def test_invalid_runbook_url_is_rejected(url):
    with pytest.raises(ValueError, match="runbook_url must be") as caught:
        parse_options({"runbook_url": url})
    assert "s3cr3t" not in str(caught.value)


def test_slack_links_the_runbook(make_client, service):
    cw = make_client(alerts=[Slack(service.url)])
    run_with_error(cw.job("export", runbook_url="https://wiki/a|b"))
    cw.check()
    assert b"<https://wiki/a%7Cb|Runbook>" in service.requests[0].body


def test_traceback_and_its_chain_begin_at_the_app(cw):
    @cw.job("inner")
    def parse_row():
        json.loads("")

    @cw.job("outer")
    def export_rows():
        try:
            parse_row()
        except ValueError as error:
            raise ExceptionGroup("export", [error]) from None

    with contextlib.suppress(ExceptionGroup):
        export_rows()
    inner, outer = cw.check()
    assert list_functions(inner.detail)[:2] == ["parse_row", "loads"]
    assert list_functions(outer.detail)[:2] == ["export_rows", "export_rows"]


def test_stack_of_stuck_run_begins_at_the_job(cw, clock):
    has_started, may_return = threading.Event(), threading.Event()

    @cw.job("export", timeout="1m")
    def export_rows():
        has_started.set()
        may_return.wait()

    thread = threading.Thread(target=lambda: export_rows())
    thread.start()
    try:
        has_started.wait()
        clock.advance("2m")
        wait_until(lambda: cw.flush() and cw.runs("export")[0].error)
        cw.check()
        assert list_functions(cw.wait_for_alert("stuck").detail)[0] == "export_rows"
    finally:
        may_return.set()
        thread.join()


def test_events_of_successful_run_have_no_task_field(cw, monkeypatch):
    job, lines = cw.job("export"), []
    with monkeypatch.context() as patch:
        patch.setattr(cw._recorder.journal, "append", lines.append)
        with job.run() as run:
            run.task_id = "task-1"
            run.log("working")
    # The lengths that release 0.1.0 writes.
    assert [len(json.loads(line)) for line in lines] == [9, 16, 18]


@pytest.mark.parametrize("value", [False, " False "])
def test_max_duration_false_closes_and_prevents_slow(cw, clock, value):
    def run_for(job, duration):
        with job.run():
            clock.advance(duration)

    job = cw.job("export")
    for duration in [*["1s"] * 5, "1m"]:
        run_for(job, duration)
    assert cw.check_new_alert_kinds() == ["slow"]
    job = cw.job("export", max_duration=value)
    assert cw.check_new_alert_kinds() == ["recovered"]
    assert "max_duration=False" in cw.alerts[-1].text
    run_for(job, "50m")
    assert cw.check_new_alert_kinds() == []
    assert get_batch_delay(JobState(1, "", "", parse_options({"max_duration": value}).options))


@pytest.mark.parametrize("value", [True, 0, "never"])
def test_invalid_max_duration_mentions_false(value):
    with pytest.raises(ValueError, match="False turns off"):
        parse_options({"max_duration": value})


@pytest.mark.parametrize("schedule", ["@hourly", None])
def test_success_rate_counts_slots(cw, clock, schedule):
    job = cw.job("export", schedule=schedule)
    slots = [["retried", "retried", "ok"], ["retried", "failed"], ["ok"], ["ok"], ["retried"]]
    for hour, attempts in enumerate(slots, 1):
        clock.set(f"2027-06-01T0{hour}:00")
        due = clock().timestamp() if schedule else None
        for outcome in attempts:
            clock.advance("1s")
            run = ActiveRun(cw._recorder, job.name, RunOptions(), due).begin()
            if outcome == "ok":
                run.end("ok")
            else:
                run.end("failed", "error", final=outcome == "failed")
    detail = load_detail(cw)
    assert (detail.success_rate, detail.rated_count) == (0.75, 4)


def test_success_rate_counts_a_retry_in_app_code_with_its_slot(cw, clock):
    job = cw.job("export", schedule="@hourly")
    clock.set("2027-06-01T01:00")
    for run_job in (run_with_error, run_with_error, run_successfully):
        clock.advance("1s")
        run_job(job)
    assert load_detail(cw).success_rate == 1


def load_detail(cw):
    cw.flush()
    queries = cw._runtime.queries
    return build_job_detail(queries, queries.get_job("shop", "export"))


def test_exception_group_is_described_by_its_first_error(cw, cli):
    def raise_errors():
        try:
            raise KeyError("price\\list")
        except KeyError as error:
            raise ExceptionGroup("in a TaskGroup", [ValueError("a\nb"), error]) from None

    def raise_error():
        raise ValueError("status 401\nFor more information, see the manual")

    for function, error_type in ((raise_errors, ExceptionGroup), (raise_error, ValueError)):
        with pytest.raises(error_type):
            cw.job(function.__name__)(function)()
    assert cw.check()[0].cause.split() == ["ValueError:", "a", "b", "(1", "of", "2", "errors)"]
    assert "KeyError: " in cli("runs", "raise_errors").out
    assert "ValueError: status 401" in cli("runs", "raise_error").out
