"""The dashboard, the JSON API and the metrics, as an app that can be mounted under any prefix."""

import os
from importlib.util import find_spec
from typing import Any

lazy from a2wsgi import WSGIMiddleware

from cronwatch.client import Cronwatch
lazy from cronwatch.web.app import Dashboard
lazy from cronwatch.web.auth import Authenticator

__all__ = ["asgi", "wsgi"]

_EXTRA_MODULES = ("a2wsgi", "itsdangerous", "jinja2", "prometheus_client", "waitress", "werkzeug")


def require_extra() -> None:
    """Raise an error that names the `web` extra. Call it before using a lazily imported name."""
    for module in _EXTRA_MODULES:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"the dashboard requires {module}: install cronwatch-monitor[web]", name=module
            )


def wsgi(cw: Cronwatch, *, token: str | None = None, behind_login: bool = False) -> Any:
    """Return a WSGI app that shows every app in the client's store.

    `token` defaults to CRONWATCH_TOKEN. With `behind_login=True` no token is required, because the
    host app authenticates requests.
    """
    require_extra()
    if not isinstance(cw, Cronwatch):
        raise TypeError(f"cw must be a Cronwatch, not {type(cw).__name__}: use wsgi(cw, token=...)")
    if behind_login and token is not None:
        raise ValueError("token and behind_login=True are mutually exclusive")
    token = str(token or os.environ.get("CRONWATCH_TOKEN", "")).strip()
    if not behind_login and not token:
        raise ValueError(
            "the dashboard requires a token: pass token=, set CRONWATCH_TOKEN, "
            "or pass behind_login=True if your app authenticates its requests"
        )
    return Dashboard(
        cw._runtime.get_command_service,
        Authenticator(None if behind_login else token),
        health_app=cw.app,
        list_stalls=cw._runtime.list_stalls,
    )


def asgi(cw: Cronwatch, *, token: str | None = None, behind_login: bool = False) -> Any:
    """Return the app of `wsgi` as an ASGI app."""
    dashboard = wsgi(cw, token=token, behind_login=behind_login)
    return WSGIMiddleware(dashboard)
