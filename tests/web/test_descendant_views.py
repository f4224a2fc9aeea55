"""Child tasks in the client, the command line, the JSON API and the job's page."""

import re
import threading
from dataclasses import astuple
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import Engine, event
from werkzeug.test import Client

from cronwatch.web import wsgi
from tests.support.client import HOSTILE, run_successfully
from tests.support.clock import FakeClock
from tests.support.descendants import Root, register_queue, submit_events

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"


def dispatch_slot(cw, clock, count, status="ok"):
    """Return the root of the next hourly slot, which has sent `count` messages."""
    clock.advance(3_600 - clock().timestamp() % 3_600)
    register_queue(cw, clock)
    root = Root(clock)
    submit_events(cw, *map(root.send, range(count)), root.finish(count, status))
    return root


def submit_failed_root(cw, clock):
    root = Root(clock, step=1)
    register_queue(cw, clock)
    submit_events(cw, *map(root.send, range(14)), root.send(14, HOSTILE), root.finish(15))
    submit_events(cw, root.fail(14, f"KeyError: {MARKUP}", task=HOSTILE))
    submit_events(cw, *map(root.fail, range(11)), root.end(11), root.end(12, "unobserved"))
    clock.advance("2m")
    cw.check()


def get_json(cw, route):
    client = Client(wsgi(cw, token="secret"))
    return client.get(
        f"/api/{route}?name=dispatch", headers={"Authorization": "Bearer secret"}
    ).json


def get_outcomes(cw):
    """Return the latest slot's outcome in each view, and the success rate."""
    cw.check()
    detail = get_json(cw, "job")
    marks = detail["timeline"]["marks"]
    return (
        detail["runs"][0]["overall_status"],
        detail["slots"][0]["outcome"],
        marks[max(marks, key=int)],
        detail["job"]["status"],
        detail["success_rate"],
    )


def test_no_view_shows_success_until_all_children_succeed(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    cw.job("dispatch", schedule="@hourly", timeout="10m")
    cw.check()
    root = dispatch_slot(cw, clock, 1)
    assert get_outcomes(cw) == ("running", "pending", "running", "running", None)
    submit_events(cw, root.end(0))
    assert get_outcomes(cw) == ("ok", "ran", "ok", "ok", 1)
    root = dispatch_slot(cw, clock, 2)
    submit_events(cw, root.end(0), root.fail(1))
    assert get_outcomes(cw) == ("failed", "failed", "failed", "failed", 1 / 2)
    dispatch_slot(cw, clock, 1)
    assert get_outcomes(cw) == ("running", "pending", "running", "failed", 1 / 2)
    clock.advance("11m")
    assert get_outcomes(cw)[:3] == ("running", "pending", "running")
    assert get_json(cw, "job")["success_rate"] == 1 / 3
    runs = cw.runs("dispatch")
    assert [(run.status, run.children.is_stuck, len(run.children.failures)) for run in runs] == [
        ("ok", True, 0),
        ("ok", False, 1),
        ("ok", False, 0),
    ]


def test_children_decide_the_outcome_of_a_skipped_run(cw, clock):
    cw.job("dispatch", schedule="@hourly")
    cw.check()
    root = dispatch_slot(cw, clock, 1, "skipped")
    assert get_outcomes(cw) == ("running", "pending", "running", "running", None)
    submit_events(cw, root.fail(0))
    assert get_outcomes(cw) == ("failed", "failed", "failed", "failed", 0)


def test_client_and_api_give_counts_elapsed_time_and_failures(cw, clock):
    run_successfully(cw.job("dispatch"))
    submit_failed_root(cw, clock)
    children, no_children = (run.children for run in cw.runs("dispatch"))
    assert astuple(no_children) == (0, 0, 0, 0, 0, {}, None, True, False, ())
    assert astuple(children)[:5] == (15, 1, 12, 1, 1)
    assert astuple(children.counts_by_task["shop.send"]) == (14, 1, 11, 1, 1)
    assert (children.elapsed, children.has_ended) == (150, False)
    assert [failure.id for failure in children.failures] == ["14", *map(str, range(11))]
    failures = get_json(cw, "runs")[0]["children"]["failures"]
    assert (len(failures), failures[0]["task"], failures[0]["output"]) == (12, HOSTILE, "sending")
    assert failures[0]["error"].endswith(f"in send\nKeyError: {MARKUP}")
    assert get_json(cw, "job")["runs"][0]["children"]["failures"] == failures[:10]


def count_read_statements(cw):
    thread_ids = []
    listener = lambda *_: thread_ids.append(threading.get_ident())
    event.listen(Engine, "before_cursor_execute", listener)
    try:
        for route in ("runs", "slots", "timelines"):
            get_json(cw, route)
    finally:
        event.remove(Engine, "before_cursor_execute", listener)
    return thread_ids.count(threading.get_ident())


def test_statement_count_does_not_grow_with_runs(cw, clock):
    cw.job("dispatch", schedule="@hourly")
    cw.check()
    submit_events(cw, dispatch_slot(cw, clock, 1).fail(0))
    count_read_statements(cw)  # opens the connection
    statement_count = count_read_statements(cw)
    for _ in range(8):
        submit_events(cw, dispatch_slot(cw, clock, 1).fail(0))
    assert count_read_statements(cw) == statement_count > 0


@pytest.fixture
def failed_root(make_client):
    clock = FakeClock(datetime.now(UTC) - timedelta(seconds=200))
    cw = make_client(clock=clock)
    cw.job("dispatch")
    cw.check()
    submit_failed_root(cw, clock)


def test_commands_print_children_as_text(cli, failed_root):
    summary = "15 child tasks: 12 failed, 1 pending, 1 unobserved, 1 succeeded; 3m"
    row = cli("runs", "dispatch").out.splitlines()[1]
    assert re.match(rf"failed .*{summary}.* so far .*KeyError: <img", row)
    output = cli("show", "dispatch").out
    assert re.search(r"^shop.send +14 +1 +11 +1 +1$", output, re.MULTILINE)
    assert "    sending\n    Traceback:" in output
    assert "2 more failed" in output
    assert "\x1b" not in row + output
    assert cli("runs", "dispatch", "--json").json[0]["children"]["failed"] == 12


def test_page_shows_children_as_text(open_page, subprocesses, failed_root):
    server = subprocesses.start_command("cronwatch", "serve", "--port", "0")
    page = open_page(re.search(r"http://127\.\S+", server.wait_for_output("token=").output)[0])
    page.locator("tbody a").click()
    expect(page.locator("summary.run-row .status")).to_have_text("failed")
    expect(page.locator(".descendant-summary")).to_contain_text("15 child tasks: 12 failed")
    expect(page.locator(".descendant-counts tbody th").first).to_contain_text("<script>")
    counts = page.get_by_role("row", name="shop.send").locator("td")
    expect(counts).to_have_text(["14", "1", "11", "1", "1"])
    expect(page.get_by_text("The first 10 of 12 failed child tasks")).to_be_visible()
    first, second = page.locator(".descendant").all()[:2]
    expect(first.locator("pre")).to_contain_text(["KeyError: <img src=x", "sending"])
    expect(second.locator("pre").first).to_be_hidden()
    second.locator("summary").click()
    expect(second.locator("pre").first).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator(".runs").evaluate("card => card.scrollWidth <= card.clientWidth")
