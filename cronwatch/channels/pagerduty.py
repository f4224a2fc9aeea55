"""The PagerDuty channel: one open PagerDuty alert per job, resolved by the job's recovery.

Flapping has a PagerDuty alert of its own. It stays open for long, and PagerDuty notifies nobody of
an event whose key is already open.
"""

import re

from cronwatch.channels.base import Channel, Message
from cronwatch.channels.http import HttpClient, check_response, validate_url
from cronwatch.model import Alert
from cronwatch.rules.kinds import get_alert_kind
from cronwatch.text import compute_digest, truncate_text

_SUMMARY_LIMIT = 1_024


class PagerDuty(Channel):
    def __init__(self, routing_key: str, *, api_url: str = "https://events.pagerduty.com") -> None:
        self._routing_key = routing_key.strip() if isinstance(routing_key, str) else ""
        if not re.fullmatch(r"[\w-]+", self._routing_key, re.ASCII):
            raise ValueError("PagerDuty's routing_key must be an Events API v2 integration key")
        api_url = validate_url(api_url, "PagerDuty's api_url").rstrip("/")
        self._url = api_url.removesuffix("/v2/enqueue") + "/v2/enqueue"
        self._http_client = HttpClient()

    @property
    def name(self) -> str:
        return f"pagerduty:{compute_digest(self._url, self._routing_key)}"

    @property
    def secrets(self) -> tuple[str, ...]:
        return (self._routing_key,)

    def send(self, message: Message) -> None:
        alert = message.alert
        kind = get_alert_kind(alert.kind)
        event: dict[str, object] = {"routing_key": self._routing_key, "event_action": "resolve"}
        if alert.kind != "recovered":
            event["event_action"] = "trigger"
            event["links"] = [{"href": alert.url, "text": "cronwatch"}] if alert.url else []
            event["payload"] = {
                "summary": truncate_text(
                    f"{alert.title}{alert.cause and ': '}{alert.cause}", _SUMMARY_LIMIT
                ),
                "source": alert.app,
                "severity": "info" if alert.kind == "test" else kind.severity,
                "timestamp": alert.at.isoformat(),
                "class": alert.kind,
                "custom_details": {"text": alert.text, "detail": alert.detail},
            }
        for key in _list_dedup_keys(alert):
            body = event | {"dedup_key": f"cronwatch-{key}"}
            check_response(self._http_client.request("POST", self._url, json=body), "PagerDuty")


def _list_dedup_keys(alert: Alert) -> list[str]:
    # An alert without a recovery is never resolved, so it must not use its job's key.
    if not get_alert_kind(alert.kind).has_recovery:
        return [alert.id]
    flapping_key = f"{alert.subject}-flapping"
    if alert.kind == "flapping":
        return [flapping_key]
    return [alert.subject, flapping_key] if "flapping" in alert.about else [alert.subject]
