"""Parses channel URLs. Errors never quote a URL, because most contain a secret."""

import inspect
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from cronwatch.channels.apprise import Apprise
from cronwatch.channels.base import Channel
from cronwatch.channels.discord import Discord
from cronwatch.channels.email import Email
from cronwatch.channels.http import UrlChannel
from cronwatch.channels.pagerduty import PagerDuty
from cronwatch.channels.slack import Slack
from cronwatch.channels.telegram import Telegram
from cronwatch.channels.webhook import Webhook
from cronwatch.routing import RouteFilter, parse_route_filter

_SCHEME_PATTERN = r"[A-Za-z][\w+.-]*://"
_OPTIONS_FRAGMENT = re.compile(r"#((?:tags|jobs|kinds|secret)=.*)")
_TYPES_BY_HOST = {"hooks.slack.com": "slack", "discord.com": "discord", "discordapp.com": "discord"}
# Release 0.1.0 took these for generic webhooks, and stored their deliveries under that name.
_CLASSES_BY_ALTERNATE_HOST: dict[str, type[UrlChannel]] = {
    "hooks.slack-gov.com": Slack,
    "canary.discord.com": Discord,
    "canary.discordapp.com": Discord,
    "ptb.discord.com": Discord,
    "ptb.discordapp.com": Discord,
}
_WEBHOOK_CLASSES = {"slack": Slack, "discord": Discord, "webhook": Webhook}


def split_urls(text: str) -> list[str]:
    """Split at whitespace, and at a comma or semicolon that precedes another URL."""
    return [
        url
        for token in re.split(rf"\s+|[,;](?={_SCHEME_PATTERN})", text)
        if (url := token.strip(",;"))
    ]


def parse_channel_url(text: str) -> tuple[Channel, RouteFilter]:
    url, fragment, *_ = [*_OPTIONS_FRAGMENT.split(text.strip(), maxsplit=1), ""]
    if not re.match(_SCHEME_PATTERN, url):
        raise ValueError("a channel's URL must begin with a scheme, as in telegram://TOKEN@CHAT_ID")
    fragment_options = _parse_parameters(fragment)
    tags, jobs, kinds = (
        fragment_options.pop(name).split(",") if name in fragment_options else None
        for name in ("tags", "jobs", "kinds")
    )
    try:
        parts = urlsplit(url, allow_fragments=False)
    except ValueError:
        raise ValueError("a channel's URL has a malformed host") from None
    return _build_channel(url, parts, fragment_options), parse_route_filter(tags, jobs, kinds)


def _build_channel(url: str, parts: SplitResult, fragment_options: dict[str, str]) -> Channel:
    channel_type, _, scheme = parts.scheme.rpartition("+")
    credentials, _, host_and_port = parts.netloc.rpartition("@")
    if scheme in ("http", "https") and (channel_type in _WEBHOOK_CLASSES or not channel_type):
        host, url = parts.hostname or "", f"{scheme}://{url.partition('://')[2]}"
        if host in _CLASSES_BY_ALTERNATE_HOST and not channel_type and not fragment_options:
            channel = _CLASSES_BY_ALTERNATE_HOST[host](url)
            channel.name_prefix = "webhook"
            return channel
        channel_class = _WEBHOOK_CLASSES[channel_type or _TYPES_BY_HOST.get(host, "webhook")]
        return _instantiate_channel(channel_class, {"url": url, **fragment_options})
    if parts.scheme == "telegram":
        return _instantiate_channel(
            Telegram,
            {
                "token": unquote(credentials),
                "chat_id": unquote(host_and_port),
                **_parse_parameters(parts.query),
                **fragment_options,
            },
        )
    if parts.scheme == "pagerduty" and not credentials:
        return _instantiate_channel(
            PagerDuty,
            {"routing_key": host_and_port, **_parse_parameters(parts.query), **fragment_options},
        )
    if parts.scheme in ("smtp", "smtps"):
        return _instantiate_channel(
            Email, _parse_email_settings(parts, credentials, host_and_port) | fragment_options
        )
    return _instantiate_channel(Apprise, {"url": url, **fragment_options})


def _parse_email_settings(
    parts: SplitResult, credentials: str, host_and_port: str
) -> dict[str, Any]:
    username, _, password = credentials.partition(":")
    host, port, *_ = [*re.split(r":(?![^\[]*\])", host_and_port, maxsplit=1), ""]  # not in [::1]
    if port and not port.isdecimal():
        raise ValueError(
            "an smtp URL has a malformed port; percent-encode any /, ? or # in its password"
        )
    query_options = _parse_parameters(parts.query)
    sender = query_options.pop("from", unquote(username))
    tls = "implicit" if parts.scheme == "smtps" else None
    defaults = {"host": host, "port": port or None, "sender": sender, "to": "", "tls": tls}
    return defaults | {"username": unquote(username), "password": unquote(password)} | query_options


def _parse_parameters(text: str) -> dict[str, str]:
    """Unlike `parse_qs`, keep a + in an address or a secret instead of decoding it as a space."""
    pairs = (pair.partition("=") for pair in text.split("&") if pair)
    return {name.lower(): unquote(value) for name, _, value in pairs}


def _instantiate_channel(
    channel_class: Callable[..., Channel], settings: dict[str, Any]
) -> Channel:
    parameters = inspect.signature(channel_class).parameters
    if not settings.keys() <= parameters.keys():
        raise ValueError(
            f"a {channel_class.__name__} URL has an unknown parameter; "
            f"expected {', '.join(parameters)}"
        )
    return channel_class(**settings)
