"""Which errors are repeats: during flapping, and on an open incident."""

import pytest

from cronwatch.events import Finished
from cronwatch.rules.fingerprints import compute_fingerprint
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.services import PagerDutyService

LIBRARY = "/venv/lib/python3.15/site-packages"


def format_traceback(*frames):
    lines = (f'  File "{path}", line {line}, in call\n    call()\n' for path, line in frames)
    return "Traceback (most recent call last):\n" + "".join(lines)


def record_run(cw, clock, error=None, *, final=True, seconds=300):
    """Record an event as release 0.1.0 journals it, and return the new alert kinds."""
    clock.advance(seconds=seconds)
    at = clock().timestamp()
    identity = ("job", cw._recorder.generate_run_id(), at, None, None, False, False)
    traceback = error and format_traceback(("/app/jobs.py", 7)) + error
    status = "failed" if error else "ok"
    cw._recorder.record(Finished(at, *identity, status, traceback, error, final=final))
    return cw.check_new_alert_kinds()


def start_flapping(cw, clock, *, final=True):
    for index in range(4):
        alert_kinds = record_run(cw, clock, f"OSError: row {index}", final=final)
        alert_kinds += record_run(cw, clock)
    assert alert_kinds == ["flapping"]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ([("/v1/jobs.py", 7)], [("/v2/jobs.py", 7)], True),
        ([("/app/jobs.py", 7)], [("/app/jobs.py", 8)], False),
        ([("/app/jobs.py", 7), (f"{LIBRARY}/httpx/a.py", 1)], [("/app/jobs.py", 7)], True),
        ([("/app/jobs.py", 7), ("/usr/lib/python3.15/ssl.py", 1)], [("/app/jobs.py", 7)], True),
        ([("/app/jobs.py", 7), ("/app/db.py", 1)], [("/app/jobs.py", 7), ("/app/db.py", 2)], False),
        *(
            (
                [(f"{LIBRARY}/celery/a.py", 1), (f"{LIBRARY}/shop/jobs.py", 7)],
                [(f"{LIBRARY}/shop/jobs.py", line), (f"{LIBRARY}/httpx/a.py", 1)],
                line == 7,
            )
            for line in (7, 8)
        ),
    ],
)
def test_fingerprint_uses_innermost_app_frame(first, second, is_same):
    fingerprints = {
        compute_fingerprint("OSError: alice", format_traceback(*first)),
        compute_fingerprint("OSError: bob", format_traceback(*second)),
    }
    assert (len(fingerprints) == 1) == is_same


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("it exited with code 1", "it exited with code 2", False),
        ("ERROR:  deadlock detected", "ERROR:  division by zero", False),
        ("ERROR:  duplicate key\nDETAIL: alice", "ERROR:  duplicate key\nDETAIL: bob", True),
        ('ERROR:  invalid integer: "a b"', 'ERROR:  invalid integer: "c"', True),
        ("can't read /tmp/a after 3.5s, id 9f3c", "can't read /tmp/b after 12s, id e01a", True),
        ("can't read, won't retry", "can't write, won't retry", False),
    ],
)
def test_fingerprint_of_plain_text_ignores_variable_parts(first, second, is_same):
    assert (compute_fingerprint(first, first) == compute_fingerprint(second, second)) == is_same


def test_flapping_suppresses_only_an_error_sent_in_the_last_12_hours(cw, clock):
    start_flapping(cw, clock)
    assert record_run(cw, clock, "KeyError: 1") + record_run(cw, clock) == ["failed", "recovered"]
    assert "still flapping" in cw.alerts[-1].text
    assert record_run(cw, clock, "KeyError: 2") + record_run(cw, clock) == []
    assert record_run(cw, clock, "OSError: 3") == []
    assert record_run(cw, clock, "TypeError: 4") + record_run(cw, clock) == ["failed", "recovered"]
    assert record_run(cw, clock, "OSError: 5", seconds=12 * 3_600) == ["failed"]
    assert record_run(cw, clock, seconds=3_600) == ["recovered"]


def test_retried_attempts_do_not_suppress_final_failure_with_same_error(cw, clock):
    start_flapping(cw, clock, final=False)
    for expected in (["failed"], []):
        assert record_run(cw, clock, "OSError: retried", final=False) == []
        assert record_run(cw, clock, "OSError: final") == expected
        record_run(cw, clock)


def test_retries_by_the_app_do_not_suppress_failure_with_same_error(cw, clock):
    cw.job("job", schedule="@hourly")
    clock.set("2027-06-01T00:00:15")
    for _ in range(5):
        alert_kinds = record_run(cw, clock, "OSError: retried", seconds=3_595)
        alert_kinds += record_run(cw, clock, seconds=5)
    assert alert_kinds + record_run(cw, clock, "OSError: final", seconds=3_595) == []
    clock.advance(minutes=11)
    assert (cw.check_new_alert_kinds(), cw.alerts[-1].cause) == (["failed"], "OSError: final")


def test_fourth_miss_raises_flapping_instead_of_missed(cw, clock):
    job = cw.job("job", schedule="@hourly")
    for hour in range(1, 9, 2):
        clock.set(f"2027-06-01T{hour:02}:00")
        run_successfully(job)
        clock.advance(minutes=71)
        cw.check()
    assert cw.check_new_alert_kinds() == ["missed", "recovered"] * 3 + ["flapping"]


def test_open_incident_sends_three_errors_a_day_and_summarizes_the_rest(cw, clock):
    errors = ["AError: 1", "AError: 2", "BError: 3", "AError: 4", "CError: 5", "DError", "EError"]
    for error in errors:
        record_run(cw, clock, error, seconds=0)
    assert [alert.cause for alert in cw.alerts] == ["AError: 1", "BError: 3", "CError: 5"]
    assert len({alert.id for alert in cw.alerts}) == 3
    assert [incident.cause for incident in cw.get_job_status("job").incidents] == ["EError"]
    clock.advance(days=1, seconds=1)
    assert (cw.check_new_alert_kinds(), cw.alerts[-1].cause) == (["failed reminder"], "EError")
    assert "of their own: 2\n- DError\n- EError" in cw.alerts[-1].text
    assert record_run(cw, clock, "FError") + record_run(cw, clock, "AError: 6") == ["failed"]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_silence_defers_different_error(cw, clock, is_cancelled):
    record_run(cw, clock, "OSError")
    cw.silence("job", "1h")
    assert record_run(cw, clock, "KeyError") == []
    cw.unsilence("job") if is_cancelled else clock.advance(hours=1)
    assert (cw.check_new_alert_kinds(), cw.alerts[-1].cause) == (["failed reminder"], "KeyError")


def test_different_error_replies_to_first_alert_and_updates_history(make_client, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    cw = make_client(url, clock=clock)
    record_run(cw, clock, "OSError: 1")
    execute_sql(url, "UPDATE cronwatch_jobs SET extension = NULL")  # as opened by release 0.1.0
    assert record_run(cw, clock, "OSError: 2") + record_run(cw, clock, "KeyError") == ["failed"]
    [(incident_id, cause)] = execute_sql(url, "SELECT id, cause FROM cronwatch_incidents")
    links = execute_sql(url, "SELECT incident, follows FROM cronwatch_alerts ORDER BY id")
    assert (cause, links) == ("KeyError", [(incident_id, None), (None, incident_id)])


def test_pagerduty_keeps_flapping_open_and_opens_new_alert_for_new_error(make_client, clock):
    def list_open_classes():
        cw.check()
        events = {request.json["dedup_key"]: request.json for request in service.accepted}
        return sorted(event["payload"]["class"] for event in events.values() if "payload" in event)

    with PagerDutyService() as service:
        cw = make_client(clock=clock, alerts=[service.create_channel()])
        job = cw.job("job")
        for run_job in [run_with_error, run_successfully] * 4:
            run_job(job)
        record_run(cw, clock, "KeyError")
        assert list_open_classes() == ["failed", "flapping"]
        run_successfully(job)
        assert list_open_classes() == ["flapping"]
        for _ in range(9):
            run_successfully(job)
        assert list_open_classes() == []
