"""Every interface uses the same write path, so each logs an alert that no channel accepts."""

from contextlib import suppress

import pytest
from werkzeug.test import Client

from cronwatch import Cronwatch
from cronwatch.web import wsgi


@pytest.mark.parametrize("interface", ["client", "cli", "form", "json"])
def test_unsilence_logs_suppressed_alert_of_app_without_channel(cli, caplog, interface):
    with Cronwatch(app="shop") as cw:
        job = cw.job("report")
        cw.silence("report", "1h")
        with suppress(RuntimeError), job.run():
            raise RuntimeError("disk full")
        cw.check()
        assert caplog.messages == []

        http = Client(wsgi(cw, token="secret"))
        body, headers = {"name": "report"}, {"Authorization": "Bearer secret"}
        match interface:
            case "client":
                cw.unsilence("report")
            case "cli":
                assert cli("unsilence", "report").code == 0
            case "form":
                assert http.post("/unsilence", data=body, headers=headers).status_code == 303
            case "json":
                assert http.post("/api/unsilence", json=body, headers=headers).status_code == 200
        cw.check()

    assert ["disk full" in message for message in caplog.messages] == [True]
