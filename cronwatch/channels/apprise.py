"""The Apprise channel, for any service that the Apprise library supports."""

from importlib.util import find_spec

lazy import apprise

from cronwatch.channels.base import RESPONSE_TIMEOUT, Channel, Message
from cronwatch.channels.http import extract_url_secrets, suppress_request_logs
from cronwatch.errors import CronwatchError
from cronwatch.text import compute_digest, truncate_text

# For what a service adds between the title, the text and the link.
_SEPARATOR_LENGTH = 20
_MIN_TEXT_LENGTH = 200


class Apprise(Channel):
    groups_alerts = True

    def __init__(self, url: str) -> None:
        if find_spec("apprise") is None:
            raise ValueError(
                "a channel's URL has a scheme that is not built in; for Apprise schemes, "
                "install cronwatch-monitor[apprise]"
            )
        self._url = str(url).strip()
        # With either default, Apprise sends on a thread pool, which takes no work at exit.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        self._notifier = apprise.Apprise(asset=asset)
        with suppress_request_logs():
            if not self._notifier.add(self._url):
                raise ValueError(
                    "a channel's URL is malformed, or its scheme is unknown to Apprise"
                )
        self._service = service = self._notifier[0]
        # By default, Apprise sends a body that exceeds the service's limit unchanged.
        if service.overflow_mode == "upstream" and "overflow=" not in self._url.lower():
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        if service.socket_read_timeout == apprise.URLBase.socket_read_timeout:
            service.socket_read_timeout = RESPONSE_TIMEOUT  # a timeout causes a duplicate

    @property
    def name(self) -> str:
        return f"apprise:{compute_digest(self._url)}"

    @property
    def secrets(self) -> tuple[str, ...]:
        return extract_url_secrets(self._url)

    def send(self, message: Message) -> None:
        alert = message.alert
        text = alert.text
        if alert.url and self._service.overflow_mode == "truncate":
            # Apprise would truncate the link first.
            limit = self._service.body_maxlen - len(alert.title + alert.url) - _SEPARATOR_LENGTH
            text = truncate_text(text, limit) if limit >= _MIN_TEXT_LENGTH else text
        body = "\n".join(filter(None, (text, alert.url)))
        notify_type = "success" if alert.kind == "recovered" else "failure"
        with suppress_request_logs():
            is_sent = self._notifier.notify(
                body, alert.title, notify_type=notify_type, body_format="text"
            )
        if not is_sent:
            # Apprise does not classify failures. An unclassified error gets a few retries.
            raise CronwatchError("Apprise failed to send the notification")
