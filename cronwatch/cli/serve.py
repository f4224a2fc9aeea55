"""The command `serve`."""

import os
import secrets

import click
lazy import waitress

from cronwatch.cli.context import CliContext, context_options
from cronwatch.cli.output import print_line
lazy from cronwatch.web import require_extra
lazy from cronwatch.web.app import MAX_BODY_BYTES, Dashboard
lazy from cronwatch.web.auth import Authenticator


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65_535), default=8787, show_default=True)
@click.option("--token", help="Access token. Default: CRONWATCH_TOKEN, or a random token.")
@context_options
def serve_dashboard(context: CliContext, host: str, port: int, token: str | None) -> None:
    """Serve the dashboard, the JSON API and the metrics."""
    require_extra()
    service, app = context.open_service(), context.app_name
    service.queries.resolve_apps(app)
    configured_token = (token or os.environ.get("CRONWATCH_TOKEN", "")).strip()
    token = configured_token or secrets.token_urlsafe(24)
    authenticator = Authenticator(token)
    dashboard = Dashboard(
        lambda: service,
        authenticator,
        health_app=app,
        list_stalls=context.list_stalls,
        only_app=app,
    )
    server = waitress.create_server(
        dashboard,
        host=host,
        port=port,
        max_request_body_size=2 * MAX_BODY_BYTES,
        clear_untrusted_proxy_headers=False,  # they decide only whether cookies are Secure
    )
    port = getattr(server, "effective_port", port)
    # A configured token is never printed, because this output may be logged.
    credential = authenticator.create_link_token() if configured_token else token
    url_host = f"[{host}]" if ":" in host else host
    print_line(f"Sign in at http://{url_host}:{port}/?token={credential}")
    server.run()
