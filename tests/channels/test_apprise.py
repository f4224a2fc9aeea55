from dataclasses import replace
from datetime import UTC, datetime

import pytest
from apprise.plugins.custom_json import NotifyJSON

from cronwatch.channels import Apprise
from cronwatch.channels.base import Message
from cronwatch.model import Alert


def test_script_delivers_at_exit(subprocesses, service):
    source = """
        import os
        from cronwatch import Cronwatch

        with Cronwatch(app="shop", alerts=[os.environ["URL"]]).job("export").run():
            raise RuntimeError("no rows")
    """
    subprocesses.start(source, URL=service.url.replace("http", "json")).finish(code=1)
    assert [request.json["title"] for request in service.accepted] == ["export failed (shop)"]


@pytest.mark.parametrize(
    ("limit", "query", "is_split", "has_link"),
    [(1_024, "", False, True), (160, "", False, False), (1_024, "?overflow=split", True, True)],
)
def test_message_fits_service_limit(service, monkeypatch, limit, query, is_split, has_link):
    monkeypatch.setattr(NotifyJSON, "body_maxlen", limit)
    url = f"{service.url.replace('http', 'json')}/{query}"
    alert = Alert("failed", None, "90 jobs failed", "billing.sync, " * 90, datetime.now(UTC))
    Apprise(url).send(Message(replace(alert, url="https://ops.example.com")))
    bodies = [request.json["message"] for request in service.accepted]
    assert max(map(len, bodies)) <= limit
    assert (len(bodies) > 1, "https://ops.example.com" in bodies[-1]) == (is_split, has_link)
