"""Builds a client's channels and their route filters from the `alerts` argument."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cronwatch.channels.base import Channel
from cronwatch.channels.builtin import CallbackChannel
from cronwatch.channels.urls import parse_channel_url, split_urls
from cronwatch.model import Alert
from cronwatch.routing import FilterValues, RouteFilter, parse_route_filter


class Route:
    """Limits a channel to jobs with one of `tags`, to names or globs in `jobs`, and to `kinds`."""

    def __init__(
        self,
        channel: Channel | Callable[[Alert], object] | str,
        *,
        tags: FilterValues = None,
        jobs: FilterValues = None,
        kinds: FilterValues = None,
    ) -> None:
        self.channel = channel
        self.route_filter = parse_route_filter(tags, jobs, kinds)


Destination = Channel | Route | Callable[[Alert], object] | str


class ChannelConfig(NamedTuple):
    channel: Channel
    routes: list[RouteFilter]


def parse_channels(alerts: Iterable[Destination] | Destination | None) -> dict[str, ChannelConfig]:
    if alerts is None or isinstance(alerts, str):
        alerts = split_urls(os.environ.get("CRONWATCH_ALERTS", "") if alerts is None else alerts)
    configs: dict[str, ChannelConfig] = {}
    for destination in alerts if isinstance(alerts, Iterable) else [alerts]:
        channel, url_filter = _parse_destination(
            destination.channel if isinstance(destination, Route) else destination
        )
        name, suffix = channel.name, 1
        # Distinct callbacks, such as two lambdas, can share a name.
        while (
            isinstance(channel, CallbackChannel)
            and name in configs
            and configs[name].channel != channel
        ):
            suffix += 1
            name = f"{channel.name}#{suffix}"
        routes = configs.setdefault(name, ChannelConfig(channel, [])).routes
        routes.append(destination.route_filter if isinstance(destination, Route) else url_filter)
    return configs


def _parse_destination(destination: object) -> tuple[Channel, RouteFilter]:
    if isinstance(destination, str):
        return parse_channel_url(destination)
    if isinstance(destination, Channel):
        return destination, RouteFilter()
    if callable(destination) and not isinstance(destination, type):
        return CallbackChannel(destination), RouteFilter()
    raise ValueError(
        f"alerts contains a {type(destination).__name__}; expected channels such as "
        "Telegram(token=..., chat_id=...), channel URLs, or functions that accept an Alert"
    )
