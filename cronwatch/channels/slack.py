"""The Slack channel, which posts to an incoming webhook."""

import html

from cronwatch.channels.base import Message
from cronwatch.channels.http import UrlChannel, check_response

_HEADER_LIMIT, _SECTION_LIMIT, _DETAIL_LIMIT, _URL_LIMIT = 150, 3_000, 1_000, 2_900


class Slack(UrlChannel):
    groups_alerts = True

    def send(self, message: Message) -> None:
        alert = message.alert
        blocks: list[dict[str, object]] = [
            {"type": "header", "text": _build_plain_text(alert.title, _HEADER_LIMIT)},
            {"type": "section", "text": _build_plain_text(alert.text, _SECTION_LIMIT)},
        ]
        if alert.detail:
            blocks.append(
                {
                    "type": "section",
                    "text": _build_plain_text(alert.detail[-_DETAIL_LIMIT:], _SECTION_LIMIT),
                }
            )
        for label, url in (("Open", alert.url), ("Runbook", alert.runbook_url)):
            if url:
                target = _escape_and_truncate(url.replace("|", "%7C"), _URL_LIMIT)
                link = {"type": "mrkdwn", "text": f"<{target}|{label}>", "verbatim": True}
                blocks.append({"type": "section", "text": link})
        body = {
            "text": _escape_and_truncate(alert.title, _SECTION_LIMIT),
            "mrkdwn": False,
            "blocks": blocks,
        }
        check_response(self._http_client.request("POST", self._url, json=body), "Slack")


def _build_plain_text(text: str, limit: int) -> dict[str, object]:
    return {"type": "plain_text", "text": _escape_and_truncate(text, limit) or "-", "emoji": False}


def _escape_and_truncate(text: str, limit: int) -> str:
    """Escaping & < > also disables mentions. Entities count toward `limit`, and are not split."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= limit:
        return escaped
    head, ampersand, tail = escaped[: limit - 1].rpartition("&")
    return (head if ampersand and ";" not in tail else head + ampersand + tail) + "…"
