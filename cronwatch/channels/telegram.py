"""The Telegram channel."""

import html
import re
from typing import Any

lazy import httpx

from cronwatch.channels.base import Channel, Message, TransientDeliveryError
from cronwatch.channels.http import HttpClient, check_response, has_dotted_host, validate_url
from cronwatch.model import Alert
from cronwatch.system import forks
from cronwatch.text import compute_digest

# Telegram does not document the unit of this limit; UTF-16 code units are the safe choice. Even
# 4,096 escaped ampersands stay under its other limit of 32,768 bytes.
_TEXT_LIMIT = 4_096
_TITLE_LIMIT = 700
_DETAIL_LIMIT = _URL_TEXT_LIMIT = 1_000
_MIN_DETAIL_LENGTH = 100
_LINK_TEXT = "Open"


class Telegram(Channel):
    """`chat_id` is a number or an @name, and `thread_id` a topic of a forum group."""

    groups_alerts = True

    def __init__(
        self,
        *,
        token: str,
        chat_id: int | str,
        thread_id: int | str | None = None,
        api_url: str = "https://api.telegram.org",
    ) -> None:
        self._token = token.strip() if isinstance(token, str) else ""
        if not re.fullmatch(r"[\w:.-]+", self._token, re.ASCII):
            raise ValueError(
                "Telegram's token must be a bot token from @BotFather, such as '123456:ABC'"
            )
        chat_text = str(chat_id).strip()
        if not re.fullmatch(r"-?\d+|@\w+", chat_text, re.ASCII):
            raise ValueError("Telegram's chat_id must be a number such as -1001234, or an '@name'")
        if thread_id is not None and not str(thread_id).strip().isdecimal():
            raise ValueError("Telegram's thread_id must be the numeric ID of a forum topic")
        self._thread_id = None if thread_id is None else int(thread_id)
        api_url = validate_url(api_url, "Telegram's api_url").rstrip("/")
        self._url = f"{api_url}/bot{self._token}/sendMessage"
        # The digest uses the bot ID, so that rotating the token keeps the channel name.
        bot_id = self._token.partition(":")[0]
        self._name = f"telegram:{compute_digest(api_url, bot_id, chat_text, self._thread_id)}"
        self._chat_id: int | str = chat_id if isinstance(chat_id, int) else chat_text
        self._http_client = HttpClient()

    @property
    def name(self) -> str:
        return self._name

    @property
    def secrets(self) -> tuple[str, ...]:
        return (self._token, self._token.partition(":")[2])

    def is_valid_receipt(self, receipt: str) -> bool:
        return re.fullmatch(r"\S+ [0-9]{1,20}", receipt) is not None

    def send(self, message: Message) -> str | None:
        forks.load_codec("utf-16-le")
        response, body = self._post_message(message)
        if new_chat_id := body.get("parameters", {}).get("migrate_to_chat_id"):
            self._chat_id = new_chat_id  # the group became a supergroup
            response, body = self._post_message(message)
        check_response(response, "Telegram")
        if not body.get("ok"):
            raise TransientDeliveryError("the response is not a Telegram result with ok=true")
        message_id = body.get("result", {}).get("message_id")
        return None if message_id is None else f"{self._chat_id} {message_id}"

    def _post_message(self, message: Message) -> tuple[httpx.Response, dict[str, Any]]:
        request: dict[str, Any] = {
            "chat_id": self._chat_id,
            "text": _render_html(message.alert),
            "parse_mode": "HTML",
            "link_preview_options": {"is_disabled": True},
        }
        if self._thread_id is not None:
            request["message_thread_id"] = self._thread_id
        reply_chat_id, _, message_id = (message.reply_to or "").partition(" ")
        if reply_chat_id == str(self._chat_id):  # a message ID is valid only within its chat
            request["reply_parameters"] = {
                "message_id": int(message_id),
                "allow_sending_without_reply": True,
            }
        response = self._http_client.request("POST", self._url, json=request)
        try:
            body = response.json()
        except ValueError:  # a proxy's error page
            body = {}
        return response, body if isinstance(body, dict) else {}


def _render_html(alert: Alert) -> str:
    title = _truncate_utf16(alert.title, _TITLE_LIMIT)
    link, link_text = "", _LINK_TEXT
    if alert.url and has_dotted_host(alert.url):
        link = f'\n<a href="{html.escape(alert.url)}">{link_text}</a>'
    elif alert.url and len(alert.url) <= _URL_TEXT_LIMIT:
        link, link_text = f"\n{_escape_html(alert.url)}", alert.url
    remaining_length = _TEXT_LIMIT - _count_utf16_units(title + link_text) - 3
    text = _truncate_utf16(alert.text, remaining_length)
    markup = f"<b>{_escape_html(title)}</b>\n{_escape_html(text)}{link}"
    remaining_length = min(_DETAIL_LIMIT, remaining_length - _count_utf16_units(text))
    if alert.detail and remaining_length > _MIN_DETAIL_LENGTH:
        detail = _truncate_utf16(alert.detail[::-1], remaining_length)[
            ::-1
        ]  # keep the end of a traceback
        markup += f"\n<pre>{_escape_html(detail)}</pre>"
    return markup


def _escape_html(text: str) -> str:
    return html.escape(text, quote=False)


def _count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _truncate_utf16(text: str, limit: int) -> str:
    if _count_utf16_units(text) <= limit:
        return text
    return text.encode("utf-16-le")[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore") + "…"
