"""Alert destinations."""

from cronwatch.channels.apprise import Apprise
from cronwatch.channels.discord import Discord
from cronwatch.channels.email import Email
from cronwatch.channels.pagerduty import PagerDuty
from cronwatch.channels.registry import Route
from cronwatch.channels.slack import Slack
from cronwatch.channels.telegram import Telegram
from cronwatch.channels.webhook import Webhook

__all__ = ["Apprise", "Discord", "Email", "PagerDuty", "Route", "Slack", "Telegram", "Webhook"]
