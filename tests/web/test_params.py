"""Parsing and validation of request parameters."""

import json

import pytest
from werkzeug.test import Client

from cronwatch.web import wsgi

BEARER = {"Authorization": "Bearer secret"}


@pytest.fixture
def http(cw):
    cw.job("report", schedule="@hourly", once=True)
    return Client(wsgi(cw, token="secret"))


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "reason"),
    [
        ("GET", "/api/jobs?limit=-1", None, 400, "limit is invalid: Expected `int` >= 1"),
        ("GET", "/api/runs?name=report&limit=1001", None, 400, "limit is invalid"),
        ("GET", "/api/slots?name=report&limit=0", None, 400, "limit is invalid"),
        ("GET", "/api/upcoming?name=report&count=1001", None, 400, "count is invalid"),
        ("GET", "/api/jobs?offset=99999999999999999999", None, 400, "offset is invalid"),
        ("GET", "/api/jobs?offset=" + "9" * 5_000, None, 400, "offset is invalid"),
        ("GET", "/api/jobs?q=" + "x" * 1_001, None, 400, "q is invalid"),
        ("GET", "/?page=two", None, 400, "page is invalid"),
        ("GET", "/?status=%00", None, 400, "no status"),
        ("GET", "/api/job", None, 400, "name is missing"),
        ("GET", "/job?name=reprot", None, 404, "did you mean"),
        ("GET", "/static/../app.py", None, 404, "not found"),
        ("GET", "/api/forget?name=report", None, 405, "not allowed"),
        ("POST", "/api/forget", "{}", 400, "name is missing"),
        ("POST", "/api/silence", "[]", 400, "JSON object"),
        ("POST", "/api/silence", "{", 400, "JSON object"),
        ("POST", "/api/silence", b'{"name": "\xff"}', 400, "JSON object"),
        ("POST", "/api/silence", '{"duration": ""}', 400, "duration is missing"),
        ("POST", "/api/silence", '{"job": "report", "duration": "1h"}', 400, "no field 'job'"),
        ("POST", "/api/silence?job=report", '{"duration": "1h"}', 400, "no field 'job'"),
        ("POST", "/api/silence", '{"name": "", "duration": "1h"}', 400, "name is empty"),
        ("POST", "/api/silence", '{"name": 1, "duration": "1h"}', 400, "name is invalid"),
        ("POST", "/api/silence", json.dumps({"tag": "x" * 1_001}), 400, "tag is invalid"),
        ("POST", "/api/silence?tag=" + "x" * 1_001, "{}", 400, "tag is invalid"),
        ("POST", "/api/silence", '{"duration": 1e999}', 400, "duration"),
        ("POST", "/api/silence", '{"duration": ["1h"]}', 400, "duration"),
        ("POST", "/api/silence", '{"duration": "1h", "start": 5}', 400, "start"),
        ("POST", "/api/silence", '{"duration": "1h", "start": "9999-12-31T23:59Z"}', 400, "start"),
        ("POST", "/api/excuse", '{"name": "report", "slot": "0001-01-01T00:00Z"}', 400, "slot"),
        ("POST", "/api/excuse", '{"name": "report", "cancel": "maybe"}', 400, "cancel is invalid"),
        ("POST", "/api/silence", " " * 70_000, 413, "64 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_parameter_is_rejected_with_reason(http, method, path, body, status, reason):
    response = http.open(
        path, method=method, data=body, content_type="application/json", headers=BEARER
    )
    assert response.status_code == status
    assert reason in response.text


@pytest.mark.parametrize("depth", [2, 1_000, 30_000])
@pytest.mark.parametrize(
    ("template", "reason"),
    [("%s", "JSON object"), ('{"duration": %s}', "duration"), ('{"job": %s}', "no field 'job'")],
)
def test_nested_json_is_rejected_at_any_depth(http, depth, template, reason):
    body = template % ("[" * depth + "]" * depth)
    response = http.post("/api/silence", data=body, content_type="application/json", headers=BEARER)
    assert response.status_code == 400
    assert reason in response.json["error"]


@pytest.mark.parametrize(
    "request_options",
    [
        {"json": {"name": None, "tag": None, "duration": 60, "start": None}},
        {"json": {"duration": "1h", "slot": "ignored", "cancel": True, "action": "ignored"}},
        {"data": {"app": "", "duration": " 1H ", "start": "", "timezone": ""}},
        {"query_string": {"name": "report", "duration": "1h"}},
        {"data": '{"duration": "1h"}'.encode("utf-8-sig"), "content_type": "application/json"},
        {"data": '{"duration": "1h"}'.encode("utf-16"), "content_type": "application/json"},
    ],
)
def test_commands_accept_null_empty_and_ignored_fields(http, cw, request_options):
    assert http.post("/api/silence", headers=BEARER, **request_options).json == {"ok": True}
    assert cw.jobs()[0].silenced_until
    assert http.post("/api/unsilence", headers=BEARER, **request_options).json == {"ok": True}
    assert not cw.jobs()[0].silenced_until


@pytest.mark.parametrize(
    ("cancel", "expected_state"),
    [
        *((value, "cancelled") for value in (" True ", "1", 1, True)),
        *((value, "excused") for value in ("FALSE", "", 0, None)),
    ],
)
def test_boolean_ignores_case_and_padding(http, cancel, expected_state):
    http.post("/api/excuse", json={"name": "report", "cancel": cancel}, headers=BEARER)
    detail = http.get("/api/jobs/report", headers=BEARER).json
    assert detail["coming"][0]["state"] == expected_state


@pytest.mark.parametrize(("count", "expected_count"), [(" 3 ", 3), ("03", 3), ("", 10)])
def test_integer_ignores_padding_and_leading_zeros(http, count, expected_count):
    query = {"name": "report", "count": count, "unknown": "ignored"}
    assert len(http.get("/api/upcoming", query_string=query, headers=BEARER).json) == expected_count


def test_new_request_type_gets_form_and_json_routes(subprocesses):
    output = subprocesses.run("""
        from werkzeug.test import Client
        from cronwatch import Cronwatch, web
        from cronwatch.services import commands

        class EchoRequest(commands.UnsilenceRequest, kw_only=True):
            repeat_count: int = 1

            def describe_result(self, event):
                return {"repeat_count": self.repeat_count}

        commands.REQUEST_TYPES["echo"] = EchoRequest
        cw = Cronwatch(app="shop")
        cw.job("report")
        http, headers = Client(web.wsgi(cw, token="secret")), {"Authorization": "Bearer secret"}
        body = {"name": "report", "repeat_count": " 2 "}
        print(http.post("/api/echo", json=body, headers=headers).text)
        print(http.post("/echo", data=body, headers=headers).location)
    """)
    assert output.split() == ['{"ok":true,"repeat_count":2}', "job?app=shop&name=report"]
