"""The webhook channel: one JSON request per alert, signed as Standard Webhooks specifies."""

import base64
import hmac
import time
from dataclasses import replace

import msgspec

from cronwatch.channels.base import Message
from cronwatch.channels.http import UrlChannel, check_response
from cronwatch.text import clip_output


class Webhook(UrlChannel):
    """`secret` is 'whsec_' and a key in base64. Without it, requests are unsigned."""

    def __init__(self, url: str, *, secret: str | None = None) -> None:
        super().__init__(url)
        self._secret = "" if secret is None else str(secret).strip().removeprefix("whsec_")
        try:
            self._key = base64.b64decode(
                self._secret + "=" * (-len(self._secret) % 4), validate=True
            )
        except ValueError:
            self._key = b""
        if secret is not None and not self._key:
            raise ValueError(
                "Webhook's secret must be 'whsec_' and 24 to 64 random bytes in base64"
            )

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*super().secrets, self._secret)

    def send(self, message: Message) -> None:
        alert = replace(message.alert, detail=clip_output(message.alert.detail, 1_024, 8_192))
        body = msgspec.json.encode(
            {"type": f"alert.{alert.kind}", "timestamp": alert.at, "data": alert}
        )
        message_id, timestamp = f"msg_{alert.id}", str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
        }
        if self._key:
            signature = hmac.digest(
                self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256"
            )
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        response = self._http_client.request("POST", self._url, content=body, headers=headers)
        check_response(response, "The webhook", gone_status=410, retry_rejected=True)
