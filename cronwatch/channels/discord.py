"""The Discord channel, which posts to a webhook."""

import re
from urllib.parse import urlsplit

from cronwatch.channels.base import Message
from cronwatch.channels.http import UrlChannel, check_response, has_dotted_host
from cronwatch.text import truncate_text

_TITLE_LIMIT, _DESCRIPTION_LIMIT, _DETAIL_LIMIT, _URL_LIMIT = 256, 4_096, 1_000, 2_048
_URL_TEXT_LIMIT = 600  # keeps the embed within its total of 6,000 characters
_FENCE_LENGTH = len("```\n\n```")
_RED, _GREEN = 0xC0392B, 0x1E8449


class Discord(UrlChannel):
    """For a forum channel, put `?thread_id=` in the URL."""

    groups_alerts = True

    def send(self, message: Message) -> None:
        alert = message.alert
        title = re.sub(r"[\\*_~`|<>\[\]]", r"\\\g<0>", alert.title)
        embed: dict[str, object] = {
            "title": truncate_text(title, _TITLE_LIMIT),
            "description": _format_code_block(alert.text, _DESCRIPTION_LIMIT),
            "color": _GREEN if alert.kind == "recovered" else _RED,
        }
        fields = []
        if alert.detail:
            detail = _format_code_block(
                alert.detail[_FENCE_LENGTH - _DETAIL_LIMIT :], _DETAIL_LIMIT
            )
            fields.append({"name": "Detail", "value": detail})
        if alert.url and len(alert.url) <= _URL_LIMIT and has_dotted_host(alert.url):
            embed["url"] = alert.url
        elif alert.url and len(alert.url) <= _URL_TEXT_LIMIT:
            fields.append({"name": "Open", "value": alert.url})
        if fields:
            embed["fields"] = fields
        body = {"embeds": [embed], "allowed_mentions": {"parse": []}}
        # Without `wait`, Discord returns success even if it fails to save the message.
        url = f"{self._url}{'&' if urlsplit(self._url).query else '?'}wait=true"
        response = self._http_client.request("POST", url, json=body)
        # Discord does not document which URLs it rejects.
        if response.status_code == 400 and embed.pop("url", None):
            response = self._http_client.request("POST", url, json=body)
        check_response(response, "Discord", gone_status=404)


def _format_code_block(text: str, limit: int) -> str:
    escaped = text.replace("`", "`\N{ZERO WIDTH SPACE}")
    return f"```\n{truncate_text(escaped, limit - _FENCE_LENGTH)}\n```"
