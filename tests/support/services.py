"""Mock Slack, Discord, PagerDuty and webhook servers that enforce the documented limits."""

import base64
import re
from urllib.parse import urlsplit

from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from cronwatch.channels import Discord, PagerDuty, Slack, Webhook
from tests.support.http_server import Service

SECRET = "made-up-secret-0123456789abcdefg"
WEBHOOK_SECRET = f"whsec_{base64.b64encode(SECRET.encode()).decode()}"


class SlackService(Service):
    rate_limit_response = (429, "rate_limited", {"Retry-After": 30})

    def create_channel(self):
        return Slack(f"{self.url}/services/T1/B1/{SECRET}")

    def get_channel_url(self):
        return f"slack+{self.url}/services/T1/B1/{SECRET}"

    def build_response(self, request):
        blocks = request.json["blocks"]
        is_within_limits = all(
            0 < len(block["text"]["text"]) <= (150 if block["type"] == "header" else 3_000)
            for block in blocks
        )
        plain_texts = [
            block["text"]["text"] for block in blocks if block["text"]["type"] == "plain_text"
        ]
        is_escaped = not any(set(text) & set("<>") for text in [request.json["text"], *plain_texts])
        return (
            (200, "ok")
            if is_within_limits and is_escaped and len(blocks) <= 50
            else (400, "invalid_blocks")
        )


class DiscordService(Service):
    rate_limit_response = (429, {"retry_after": 29.5}, {"Retry-After": 30})

    def create_channel(self):
        return Discord(f"{self.url}/api/webhooks/1/{SECRET}")

    def get_channel_url(self):
        return f"discord+{self.url}/api/webhooks/1/{SECRET}"

    def build_response(self, request):
        [embed] = request.json["embeds"]
        parts = [(embed["title"], 256), (embed["description"], 4_096)]
        parts += [(field["value"], 1_024) for field in embed.get("fields", ())]
        is_within_limits = (
            all(len(text) <= limit for text, limit in parts)
            and sum(len(text) for text, _ in parts) <= 6_000
        )
        is_safe = (
            request.json["allowed_mentions"] == {"parse": []}
            and embed["description"].count("```") == 2
        )
        is_well_formed = request.path.endswith("wait=true") and request.headers["User-Agent"]
        if "url" in embed and not re.search(r"\.\w{2,}$", urlsplit(embed["url"]).hostname):
            return 400, {"embeds": ["0"]}
        return (
            (200, {"id": "1"})
            if is_within_limits and is_safe and is_well_formed
            else (400, {"code": 50_035})
        )


class PagerDutyService(Service):
    rate_limit_response = (429, "", {"Retry-After": 30})

    def create_channel(self):
        return PagerDuty(SECRET, api_url=self.url)

    def get_channel_url(self):
        return f"pagerduty://{SECRET}?api_url={self.url}"

    def build_response(self, request):
        event = request.json
        is_valid = (
            request.path == "/v2/enqueue"
            and event["routing_key"] == SECRET
            and len(event["dedup_key"]) <= 255
        )
        if event["event_action"] == "trigger":
            payload = event["payload"]
            is_valid &= len(payload["summary"]) <= 1_024 and bool(payload["source"])
            is_valid &= payload["severity"] in ("critical", "error", "warning", "info")
        return (
            (202, {"status": "success"}) if is_valid and len(request.body) <= 512_000 else (400, {})
        )


class WebhookService(Service):
    rate_limit_response = (429, "", {"Retry-After": 30})

    def create_channel(self):
        return Webhook(f"{self.url}/hook", secret=WEBHOOK_SECRET)

    def get_channel_url(self):
        return f"{self.url}/hook#secret={WEBHOOK_SECRET}"

    def build_response(self, request):
        try:
            Verifier(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
        except WebhookVerificationError:
            return 401, "bad signature"
        return (204, "") if "." not in request.headers["webhook-id"] else (400, "")
