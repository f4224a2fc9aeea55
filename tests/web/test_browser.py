"""The pages in a real browser."""

import re
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.support.client import HOSTILE, run_successfully, run_with_error
from tests.support.servers import find_free_port, is_listening
from tests.support.waiting import wait_until


@pytest.fixture
def populated_client(realtime_client):
    for index in range(60):
        run_successfully(
            realtime_client.job(
                f"job-{index:02}", schedule="0 9 * * *", tags=["even"] if index % 2 == 0 else []
            )
        )
    with (
        suppress(KeyError),
        realtime_client.job(HOSTILE, schedule="@daily", description=HOSTILE).run() as run,
    ):
        run.log(HOSTILE)
        run.metric(HOSTILE, 3)
        raise KeyError("<img src=x onerror=alert(1)>")
    realtime_client.check()
    return realtime_client


@pytest.fixture
def sign_in_url(subprocesses, populated_client):
    server = subprocesses.start_command("cronwatch", "serve", "--port", "0").wait_for_output(
        "token="
    )
    return re.search(r"http://127\.0\.0\.1:\S+", server.output)[0]


def test_board_links_to_job_page_with_error_and_commands(open_page, sign_in_url, populated_client):
    page = open_page(sign_in_url, timezone_id="Asia/Tokyo")
    assert "token" not in page.url
    expect(page.locator("h1")).to_have_text("1 of 61 jobs needs attention")
    page.locator("tbody a").first.click()
    expect(page.locator("h1")).to_contain_text("<script>alert(1)</script> [red]a[/red]")
    expect(page.locator("details[open] pre").first).to_contain_text(
        "KeyError: '<img src=x onerror=alert(1)>'"
    )
    expect(page.locator("figure")).to_have_count(2)
    expect(page.locator(".list time").first).to_contain_text("09:00:00")
    page.get_by_role("button", name="Excuse").first.click()
    expect(page.locator(".list .tag")).to_have_text("excused")
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="Silence", exact=True).click()
    expect(page.get_by_text("No alerts until")).to_be_visible()
    page.get_by_role("button", name="Unsilence").click()
    page.get_by_role("button", name="Forget").click()
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    assert len(populated_client.jobs()) == 60


def test_pagination_and_filters_work_by_keyboard_on_narrow_viewport(open_page, sign_in_url):
    page = open_page(sign_in_url, viewport={"width": 360, "height": 700}, color_scheme="dark")
    fits_viewport = lambda: page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert fits_viewport()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 22)"
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(11)
    page.get_by_role("searchbox").focus()
    for keys in ("JOB-1", "\t", "even", "\n"):
        page.keyboard.press("Tab") if keys == "\t" else page.keyboard.type(keys)
    expect(page.locator("tbody tr")).to_have_count(5)
    page.locator("tbody a").first.press("Enter")
    page.locator("summary").press("Enter")
    expect(page.locator(".run-details")).to_be_visible()
    assert fits_viewport()


def test_page_refreshes_and_shows_banner_when_server_is_down(
    open_page, sign_in_url, populated_client, subprocesses
):
    page = open_page(sign_in_url)
    run_with_error(populated_client.job("job-07"))
    populated_client.flush()
    page.clock.run_for(10_001)
    expect(page.locator("h1")).to_have_text("2 of 61 jobs need attention")
    subprocesses.started[0].kill()
    page.clock.run_for(10_001)
    expect(page.get_by_text("This page is out of date")).to_be_visible()


SITE_SETUP = """
    import sys, cronwatch, cronwatch.web
    cw, port = cronwatch.Cronwatch(app="shop"), int(sys.argv[1])
"""
FRAMEWORK_PROGRAMS = {
    "flask": """
        import flask
        from werkzeug.middleware.dispatcher import DispatcherMiddleware
        app = flask.Flask("site")
        app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/ops/cron": cronwatch.web.wsgi(cw, token="secret")})
        app.run(port=port)
    """,
    "fastapi": """
        import fastapi, uvicorn
        app = fastapi.FastAPI()
        app.mount("/ops/cron", cronwatch.web.asgi(cw, token="secret"))
        uvicorn.run(app, port=port)
    """,
}


@pytest.mark.parametrize("framework", FRAMEWORK_PROGRAMS)
def test_dashboard_works_under_url_prefix(open_page, subprocesses, populated_client, framework):
    subprocesses.start(SITE_SETUP, FRAMEWORK_PROGRAMS[framework], args=[port := find_free_port()])
    wait_until(lambda: is_listening(port))
    page = open_page(f"http://127.0.0.1:{port}/ops/cron")
    for token in ("wrong", "secret"):
        page.get_by_label("token").fill(token)
        page.get_by_role("button", name="Sign in").click()
    page.locator("tbody a").first.click()
    page.get_by_role("button", name="Silence").click()
    expect(page.get_by_text("No alerts until")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(245, 246, 248)"
