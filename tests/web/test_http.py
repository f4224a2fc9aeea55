"""The JSON API, the metrics and authentication."""

import logging
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.test import Client

from cronwatch.web import wsgi
from cronwatch.web.auth import Authenticator
from tests.support.client import HOSTILE, run_successfully, run_with_error, run_with_key
from tests.support.servers import find_free_port

TOKEN = "made-up-dashboard-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def http(cw):
    run_successfully(cw.job("report", schedule="@hourly", tags=["money"], once=False))
    run_with_error(cw.job(HOSTILE))
    cw.check()
    return Client(wsgi(cw, token=TOKEN))


def test_job_page_shows_keys_as_text_and_logged_errors(cw, http):
    job = cw.job("sync")
    run_with_key(job, HOSTILE, "timeout")
    with job.run():
        logging.getLogger("shop").error("row rejected")
    cw.check()
    page = http.get("/job?name=sync", headers=BEARER).text
    assert "Failing keys: ../&lt;script&gt;" in page
    assert "<script>alert" not in page
    assert "logged 1 error<" in page


def test_get_routes_work_on_every_store(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock)
    job = cw.job("Über 100%", schedule="@hourly", tags=["a_b"])
    cw.job("Über 1000", tags=["axb"])
    for hour, run_job in ((1, run_successfully), (2, run_with_error), (5, run_successfully)):
        clock.set(f"2027-06-01T0{hour}:00:01")
        run_job(job)
    cw.check()
    get_route = lambda path, **query: Client(wsgi(cw, token=TOKEN)).get(
        path, query_string=query, headers=BEARER
    )
    for path in (
        "/",
        "/job",
        "/metrics",
        *(f"/api/{route}" for route in ("job", "runs", "slots", "upcoming", "health")),
    ):
        assert get_route(path, name="Über 100%").status_code == 200
    for query in ({"q": "über 100%"}, {"tag": "a_b"}, {"status": "ok"}):
        assert [job["name"] for job in get_route("/api/jobs", **query).json["jobs"]] == [
            "Über 100%"
        ]
    marks = get_route("/api/timelines").json[0]["timeline"]["marks"]
    assert marks == {"79": "ok", "83": "failed", "87": "missed", "91": "missed", "95": "ok"}


@pytest.mark.parametrize(
    "path", ["/", "/job?name=report", "/api/jobs", "/metrics", "/nowhere", "/?token=wrong"]
)
@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer ü"}]
)
def test_request_without_valid_token_is_unauthorized(http, path, headers):
    response = http.get(path, headers=headers)
    assert (response.status_code, "report" in response.text) == (401, False)


def test_serving_without_token_requires_behind_login(cw):
    with pytest.raises(ValueError, match="requires a token"):
        wsgi(cw, token=" ")
    http = Client(wsgi(cw, behind_login=True))
    assert http.get("/").status_code == 200
    assert http.post("/silence", data={"duration": "1h"}).status_code == 403


def test_session_cookie_authenticates_and_post_requires_csrf_token(http, cw):
    response = http.get(f"/?token={TOKEN}&status=ok")
    assert (response.location, TOKEN in response.headers["Set-Cookie"]) == ("./?status=ok", False)
    page = http.get("/job?name=report")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    form = {"name": "report", "csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1]}
    for forged_request in (
        {"data": form | {"csrf": ""}},
        {"data": form, "headers": {"Sec-Fetch-Site": "same-site"}},
        {"json": form},
    ):
        assert http.post("/api/forget", **forged_request).status_code == 403
    assert "report" in cw.get_job_names()
    assert http.post("/forget", data=form).status_code == 303
    assert "report" not in cw.get_job_names()


def test_json_commands_and_pagination(http, cw):
    post_command = lambda command, **body: (
        http.post(f"/api/{command}", json=body, headers=BEARER).json
    )
    assert (
        post_command("excuse", name="report")
        == post_command("unexcuse", name="report")
        == {"ok": True, "slot": "2027-06-01T01:00:00Z"}
    )
    post_command("silence", tag="money", duration=60)
    assert cw.get_job_status("report").silenced_until
    post_command("unsilence", tag="money")
    assert not cw.get_job_status("report").silenced_until
    first_page = http.get("/api/jobs?limit=1", headers=BEARER).json
    assert (first_page["jobs"][0]["name"], first_page["total"], first_page["next_offset"]) == (
        HOSTILE,
        2,
        1,
    )


def test_metrics_use_prometheus_format_and_no_reserved_labels(http):
    response = http.get("/metrics", headers=BEARER)
    assert response.content_type.startswith("text/plain; version=0.0.4")
    samples = [
        sample
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    ]
    assert {
        sample.labels["name"]: sample.value
        for sample in samples
        if sample.name == "cronwatch_job_open_incidents"
    } == {HOSTILE: 1, "report": 0}
    assert not any({"job", "instance"} & sample.labels.keys() for sample in samples)


def test_stopped_checks_fail_health_and_mark_board_stale(http, clock):
    assert (http.get("/health").status_code, http.get("/health").json) == (200, {"status": "ok"})
    clock.advance(minutes=12)
    assert (http.get("/health").status_code, http.get("/health").json) == (
        503,
        {"status": "checks have stopped"},
    )
    board = http.get("/?q=report", headers=BEARER).text
    assert ("This is stale" in board, "Nothing needs attention" in board) == (True, False)


@pytest.mark.parametrize(("age", "expected_status"), [(3_599, 303), (3_601, 401)])
def test_sign_in_link_expires_after_one_hour(http, time_traveller, age, expected_status):
    link_token = Authenticator(TOKEN).create_link_token()
    time_traveller.shift(age)
    assert TOKEN not in link_token
    assert http.get(f"/?token={link_token}").status_code == expected_status


@pytest.mark.parametrize(("age_days", "expected_status"), [(29, 200), (31, 401)])
def test_session_cookie_expires_after_30_days(http, time_traveller, age_days, expected_status):
    cookie = http.get(f"/?token={TOKEN}").headers["Set-Cookie"].partition(";")[0]
    time_traveller.shift(age_days * 86_400)
    response = Client(http.application, use_cookies=False).get("/", headers={"Cookie": cookie})
    assert response.status_code == expected_status


def test_signed_credential_is_bound_to_its_token_and_purpose(http):
    name, session = http.get(f"/?token={TOKEN}").headers["Set-Cookie"].split(";")[0].split("=")
    http = Client(http.application, use_cookies=False)
    for credential in (session, Authenticator("another-token").create_link_token()):
        assert http.get(f"/?token={credential}").status_code == 401
    link_token = Authenticator(TOKEN).create_link_token()
    assert http.get("/", headers={"Cookie": f"{name}={link_token}"}).status_code == 401


@pytest.mark.parametrize("module", ["werkzeug", "itsdangerous"])
def test_missing_dependency_error_names_the_extra(subprocesses, module):
    output = subprocesses.start(f"""
        import sys
        sys.modules["{module}"] = None
        from cronwatch import Cronwatch, cli, web
        try:
            web.asgi(Cronwatch(app="shop"), token="secret")
        except ModuleNotFoundError as error:
            print(error)
        cli.main(["serve", "--port", "0"])
    """).finish(2)
    assert output.count(f"requires {module}: install cronwatch-monitor[web]") == 2


def test_unreachable_store_returns_503_without_password(make_client):
    cw = make_client(f"postgres://a:hunter2@127.0.0.1:{find_free_port()}/runs")
    http = Client(wsgi(cw, token=TOKEN))
    responses = [http.get(path, headers=BEARER) for path in ("/", "/api/jobs", "/health")]
    assert [
        (response.status_code, "store" in response.text, "hunter2" in response.text)
        for response in responses
    ] == [(503, True, False)] * 3
    assert len(cw.take_errors()) == 1


def test_job_page_shows_runbook_and_task(cw, http):
    with cw.job("export", runbook_url='https://wiki/"a"').run() as run:
        run.task_id, run.attempt_number, run.max_attempts = "<id>", 2, 4
        run.end("failed", "error", final=False)
    cw.flush()
    page = http.get("/job", query_string={"name": "export"}, headers=BEARER).text
    assert 'href="https://wiki/&#34;a&#34;"' in page
    assert "<code>&lt;id&gt;</code>, attempt 2 of 4." in page
