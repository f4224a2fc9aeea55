"""Validates a client's arguments and environment variables."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

lazy import platformdirs

from cronwatch import isolation
from cronwatch.channels.http import extract_url_secrets, validate_url
from cronwatch.channels.registry import ChannelConfig, Destination, parse_channels
from cronwatch.durations import Duration, to_seconds
from cronwatch.errors import log
from cronwatch.model import Alert
from cronwatch.options import ResolvedOptions
from cronwatch.store.url import StoreUrl, parse_store_url
from cronwatch.text import MAX_NAME_LENGTH, sanitize_text

type Clock = Callable[[], datetime]

# Unrelated apps could derive the same one of these names, and would then share their jobs.
_GENERIC_APP_NAMES = frozenset(
    {"", "__main__", "<stdin>", "main", "app", "config", "tasks", "manage", "settings", "src"}
    | {"celery", "gunicorn"}
)
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
# Set by `--state-dir`. Unlike CRONWATCH_DIR, it is not inherited by child processes.
state_directory_override: ContextVar[str] = ContextVar("state_directory_override", default="")


def _log_disabled_guards() -> None:
    log.warning("cronwatch: the client is disabled, so once=True and overlap=False have no effect")


@dataclass(frozen=True)
class ClientConfig:
    store_url: StoreUrl
    channels: Mapping[str, ChannelConfig]
    retention: float
    heartbeat_url: str | None = None
    dashboard_url: str | None = None
    is_enabled: bool = True
    _log_disabled_guards_once: Callable[[], None] = field(
        default_factory=lambda: cache(_log_disabled_guards), compare=False, repr=False
    )

    def get_secrets(self) -> list[str]:
        channel_secrets = (
            secret for config in self.channels.values() for secret in config.channel.secrets
        )
        return [
            *self.store_url.secrets,
            *channel_secrets,
            *extract_url_secrets(self.heartbeat_url or ""),
        ]

    def validate_guards(self, options: ResolvedOptions) -> None:
        if options.overlap and not options.once:
            return
        if not self.is_enabled:
            self._log_disabled_guards_once()
        elif self.store_url.is_in_memory:
            raise ValueError(
                "once=True and overlap=False need a store that processes can share, "
                "not an in-memory SQLite store"
            )

    def isolate_under_test(self, state_directory: Path) -> ClientConfig:
        if isolation.get_test_directory() is None:
            return self
        return replace(
            self,
            store_url=isolation.isolate_store(self.store_url, state_directory),
            channels=isolation.remove_network_channels(self.channels),
            heartbeat_url=None,
        )

    def add_dashboard_link(self, alert: Alert) -> Alert:
        """Return `alert` with the URL of its job's page or, without a job, of the dashboard."""
        if self.dashboard_url is None:
            return alert
        page = (
            "" if alert.job is None else f"job?{urlencode({'app': alert.app, 'name': alert.job})}"
        )
        return replace(alert, url=f"{self.dashboard_url.rstrip('/')}/{page}")


def build_config(
    store: object,
    directory: Path,
    alerts: Iterable[Destination] | Destination | None,
    retention: Duration,
    heartbeat_url: str | None,
    dashboard_url: str | None,
    enabled: bool | None,
) -> ClientConfig:
    if not resolve_enabled(enabled):
        # The store and channels are not parsed, since the host may lack their drivers and secrets.
        return ClientConfig(StoreUrl("sqlite", None), {}, math.inf, is_enabled=False)
    return ClientConfig(
        parse_store_url(store, directory),
        parse_channels(alerts),
        to_seconds(retention, "retention"),
        validate_url(heartbeat_url, "heartbeat_url") if heartbeat_url else None,
        validate_url(dashboard_url, "dashboard_url") if dashboard_url else None,
    )


def resolve_enabled(enabled: object) -> bool:
    if isinstance(enabled, bool):
        return enabled
    if enabled is not None:
        raise ValueError(f"enabled={enabled!r:.100} must be True, False or None")
    value = os.environ.get("CRONWATCH_ENABLED", "").strip() or "true"
    if value.lower() not in _BOOLEANS:
        raise ValueError(f"CRONWATCH_ENABLED={value!r:.100} must be one of {', '.join(_BOOLEANS)}")
    return _BOOLEANS[value.lower()]


def get_state_directory() -> Path:
    if directory := state_directory_override.get() or os.environ.get("CRONWATCH_DIR", "").strip():
        return isolation.isolate_directory(Path(directory).expanduser().absolute())
    return isolation.isolate_directory(platformdirs.user_state_path("cronwatch"))


def resolve_store_url(store: object) -> StoreUrl:
    """Return the store that an enabled client with this `store` argument uses."""
    state_directory = get_state_directory()
    return isolation.isolate_store(parse_store_url(store, state_directory), state_directory)


def get_module_name(module_globals: Mapping[str, Any]) -> str:
    """Return a module's name, which is the same whether it was imported or run as a script."""
    name = str(module_globals.get("__name__", ""))
    if name in ("__main__", "__mp_main__"):
        name = str(getattr(module_globals.get("__spec__"), "name", ""))
    stem = Path(module_globals.get("__file__") or "").stem
    # A file loaded by path, as in `rq cron`, has an arbitrary module name, so prefer its stem.
    return name if "." in name or stem in ("", "__init__") else stem


def resolve_app_name(app: str | None, caller_globals: Mapping[str, Any]) -> str:
    if app is None:
        app = os.environ.get("CRONWATCH_APP_ID", "").strip() or None
    if app is None:
        app = get_module_name(caller_globals).partition(".")[0]
        if app in _GENERIC_APP_NAMES:
            raise ValueError(
                f"{app or 'this script'!r} is too generic a name to identify the app: "
                "pass Cronwatch(app='your-app') or set CRONWATCH_APP_ID"
            )
    if not isinstance(app, str) or not 0 < len(app.strip()) <= MAX_NAME_LENGTH:
        raise ValueError(f"app={app!r:.100} must be a string of 1 to {MAX_NAME_LENGTH} characters")
    return sanitize_text(app.strip())


class ClockAdapter:
    """Converts the datetimes of the user's `clock` to Unix seconds."""

    def __init__(self, clock: Clock) -> None:
        now = clock() if callable(clock) else None
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise ValueError(
                "clock must be a function that returns an aware datetime, "
                "such as lambda: datetime.now(UTC)"
            )
        self._clock = clock

    def __call__(self) -> float:
        return self._clock().timestamp()
