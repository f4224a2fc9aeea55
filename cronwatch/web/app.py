"""The WSGI app: authentication, routing and error responses."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlencode

from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, Unauthorized
from werkzeug.routing import Map, Rule
from werkzeug.utils import redirect, send_from_directory
from werkzeug.wrappers import Request, Response

from cronwatch.errors import NotFoundError, StoreError
from cronwatch.runtime.progress import Stall
from cronwatch.services.commands import REQUEST_TYPES, CommandService
from cronwatch.text import sanitize_text
from cronwatch.web import api, metrics, pages
from cronwatch.web.auth import Authenticator
from cronwatch.web.context import RequestContext

MAX_BODY_BYTES = 64 * 1024

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# All pages are one level deep and use relative links, so they work under any prefix or proxy.
_ROUTES = Map(
    [
        Rule("/", endpoint=pages.render_board, methods=["GET"]),
        Rule("/job", endpoint=pages.render_job, methods=["GET"]),
        Rule("/metrics", endpoint=metrics.render_metrics, methods=["GET"]),
        Rule("/api/jobs", endpoint=api.list_jobs, methods=["GET"]),
        Rule("/api/timelines", endpoint=api.list_timelines, methods=["GET"]),
        Rule("/api/job", endpoint=api.get_job, methods=["GET"]),
        Rule("/api/jobs/<path:name>", endpoint=api.get_job, methods=["GET"]),
        Rule("/api/runs", endpoint=api.list_runs, methods=["GET"]),
        Rule("/api/slots", endpoint=api.list_slots, methods=["GET"]),
        Rule("/api/upcoming", endpoint=api.list_upcoming, methods=["GET"]),
        Rule("/api/health", endpoint=api.get_health, methods=["GET"]),
        *(
            Rule(prefix + command_name, endpoint=partial(handler, command_name), methods=["POST"])
            for command_name in REQUEST_TYPES
            for prefix, handler in (("/", pages.execute_command), ("/api/", api.execute_command))
        ),
    ],
    merge_slashes=False,
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Dashboard:
    """/health reports on `health_app`, and all other routes are restricted to `only_app`.

    For both, None means every app.
    """

    def __init__(
        self,
        get_service: Callable[[], CommandService],
        authenticator: Authenticator,
        *,
        health_app: str | None,
        list_stalls: Callable[[], Sequence[Stall]],
        only_app: str | None = None,
    ) -> None:
        self._get_service = get_service
        self._authenticator = authenticator
        self._health_app = health_app
        self._list_stalls = list_stalls
        self._only_app = only_app

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self.handle_request(Request(environ))(environ, start_response)

    def handle_request(self, request: Request) -> Response:
        request.max_content_length = MAX_BODY_BYTES
        try:
            response = self._dispatch_request(request)
        except HTTPException as error:
            response = _build_error_response(request, error.code or 400, error.description or "")
            response.headers.extend(pair for pair in error.get_headers() if pair[0] == "Allow")
        except NotFoundError as error:
            response = _build_error_response(request, 404, str(error))
        except ValueError as error:
            response = _build_error_response(request, 400, str(error))
        except StoreError as error:
            response = _build_error_response(request, 503, str(error))
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    def _dispatch_request(self, request: Request) -> Response:
        if not request.environ.get("PATH_INFO"):  # relative links require a trailing slash
            query = request.query_string.decode("latin-1")
            return redirect(f"./{request.script_root.rpartition('/')[2]}/{query and '?'}{query}")
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise RequestEntityTooLarge("The request body exceeds 64 KB.")
        if request.path == "/health":
            return self._get_public_health()
        if request.path.startswith("/static/"):
            file_name = request.path.removeprefix("/static/")
            response = send_from_directory(_STATIC_DIRECTORY, file_name, request.environ)
            response.direct_passthrough = False
            return response
        if request.path in pages.PAGE_PATHS and "token" in request.values:
            return self._sign_in(request)
        if not self._authenticator.is_authenticated(request):
            raise Unauthorized("Send the dashboard's token in an 'Authorization: Bearer' header.")
        handler, path_values = _ROUTES.bind("").match(request.path, request.method)
        if request.method == "POST":
            self._authenticator.verify_csrf(request)
        context = RequestContext(request, self._get_service(), self._only_app, path_values)
        return cast(Response, handler(context))

    def _sign_in(self, request: Request) -> Response:
        if not self._authenticator.is_valid_credential(request.values["token"]):
            return pages.render_sign_in(request, is_rejected=True)
        query = urlencode([pair for pair in request.args.items() if pair[0] != "token"])
        response = redirect(f".{request.path}{query and '?'}{query}", 303)
        self._authenticator.start_session(request, response)
        return response

    def _get_public_health(self) -> Response:
        """The route is unauthenticated, so the response names no job and no store URL."""
        try:
            health = self._get_service().queries.get_health(self._health_app)
        except Exception:  # whatever the cause, monitoring does not work
            status = "the store is unreachable"
        else:
            problems = {
                "shipping or checking is stalled": any(
                    stall.is_overdue for stall in self._list_stalls()
                ),
                "checks have stopped": health.is_stale,
                "no channel works": not all(app.can_deliver for app in health.apps),
            }
            status = next((text for text, applies in problems.items() if applies), "ok")
        return api.build_json_response({"status": status}, 200 if status == "ok" else 503)


def _build_error_response(request: Request, status: int, reason: str) -> Response:
    if request.path.startswith(("/api/", "/metrics")):
        response = api.build_json_response({"error": sanitize_text(reason)}, status)
    elif status == 401:
        response = pages.render_sign_in(request, is_rejected=False)
    else:
        response = pages.render_error(request, status, sanitize_text(reason))
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
