"""The options that all commands share: the store, the app and the channels."""

import functools
import os
import pkgutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import click

from cronwatch.cli.default_app import resolve_default_app
from cronwatch.client import Cronwatch
from cronwatch.config import (
    get_state_directory,
    resolve_enabled,
    resolve_store_url,
    state_directory_override,
)
from cronwatch.errors import describe_error
from cronwatch.runtime.progress import Stall, StallMarkers
from cronwatch.store.url import StoreUrl
from cronwatch.system.hostname import get_hostname
lazy from cronwatch.services.commands import CommandService


@dataclass(frozen=True)
class CliContext:
    store: str | None = None
    app: str | None = None
    alerts: tuple[str, ...] = ()
    client: Cronwatch | None = None

    @property
    def app_name(self) -> str | None:
        """The selected app, or None for every app."""
        from_environment = os.environ.get("CRONWATCH_APP_ID", "").strip()
        return self.app or (self.client and self.client.app) or from_environment or None

    @property
    def store_url(self) -> StoreUrl:
        if self.client is not None:
            return self.client._runtime.config.store_url
        return resolve_store_url(self.store)

    @property
    def is_enabled(self) -> bool:
        return self.client._runtime.config.is_enabled if self.client else resolve_enabled(None)

    def require_enabled(self) -> None:
        """For a command that would otherwise report success without having done anything."""
        if not self.is_enabled:
            raise ValueError("monitoring is disabled by CRONWATCH_ENABLED or enabled=False")

    def open_service(self) -> CommandService:
        if self.client is not None:
            self.require_enabled()  # a disabled client has no store
            return self.client._runtime.get_command_service()
        return CommandService.open(self.store_url)

    def list_stalls(self) -> list[Stall]:
        if self.client is not None:
            return self.client._runtime.list_stalls()
        journal_root = get_state_directory() / "journals" / self.store_url.get_journal_key()
        return StallMarkers(journal_root, self.app_name).list_stalls(time.time())

    def open_client(self, app: str, **options: Any) -> Cronwatch:
        """Return the `--client`, or a new client that is closed when the command ends."""
        if self.client is None:
            options.setdefault("alerts", self.alerts or None)
            client = Cronwatch(self.store, app=app, **options)
            return click.get_current_context().with_resource(client)
        if self.client.app != app:
            raise ValueError(f"--client belongs to the app {self.client.app!r}, not {app!r}")
        return self.client

    def open_host_client(self, *, is_app_stored: bool = True, **options: Any) -> Cronwatch:
        """Like `open_client`, with this host's default app.

        A random hostname is refused if `is_app_stored`, since each container would add an app.
        """
        app = self.app_name
        if app is None and self.is_enabled:
            app = resolve_default_app(self.store_url)
            if app is None and is_app_stored:
                raise ValueError(
                    f"the hostname {get_hostname()!r} changes with each container, so it cannot "
                    "name the app: pass --app or set CRONWATCH_APP_ID"
                )
        return self.open_client(app or get_hostname(), **options)

    def apply_options(
        self,
        store: str | None,
        app: str | None,
        alerts: tuple[str, ...],
        client: str | None,
        state_dir: str | None,
    ) -> CliContext:
        if state_dir:
            click.get_current_context().with_resource(state_directory_override.set(state_dir))
        overrides: dict[str, Any] = {
            "store": store,
            "app": app,
            "alerts": alerts,
            "client": client and _load_client(client),
        }
        context = replace(self, **{name: value for name, value in overrides.items() if value})
        if context.client and (context.store or context.alerts):
            raise ValueError("a client has its own store and channels: omit --store and --alerts")
        return context


_CONTEXT_OPTIONS = (
    click.option(
        "--store", metavar="URL", help="Database URL. Default: CRONWATCH_STORE, or the local file."
    ),
    click.option("--app", help="App name. Default: CRONWATCH_APP_ID, or every app."),
    click.option(
        "--alerts", metavar="URL", multiple=True, help="Channel URL. Default: CRONWATCH_ALERTS."
    ),
    click.option(
        "--client", metavar="MODULE:NAME", help="Use the store, app and channels of this client."
    ),
    click.option(
        "--state-dir",
        metavar="DIRECTORY",
        help="Directory of the journals and the local file. Default: CRONWATCH_DIR.",
    ),
)


def declare_context_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for add_option in reversed(_CONTEXT_OPTIONS):
        command = add_option(command)
    return command


def context_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options, and pass them to `command` as a `CliContext`."""

    @declare_context_options
    @functools.wraps(command)
    def invoke_command(
        store: str | None,
        app: str | None,
        alerts: tuple[str, ...],
        client: str | None,
        state_dir: str | None,
        **command_options: Any,
    ) -> Any:
        context = click.get_current_context().obj or CliContext()
        return command(
            context.apply_options(store, app, alerts, client, state_dir), **command_options
        )

    return invoke_command


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _load_client(import_path: str) -> Cronwatch:
    sys.path.insert(0, os.getcwd())
    try:
        resolved = pkgutil.resolve_name(import_path.strip())
        client = resolved() if callable(resolved) else resolved
    except Exception as error:
        reason = describe_error(error)
        raise ValueError(f"--client {import_path} cannot be loaded: {reason}") from None
    if not isinstance(client, Cronwatch):
        raise ValueError(f"--client {import_path} is not a Cronwatch; the format is MODULE:NAME")
    return client
