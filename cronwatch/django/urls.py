"""The dashboard, for staff users: `path("cronwatch/", include("cronwatch.django.urls"))`."""

import io
from functools import cache
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpResponse
from django.urls import NoReverseMatch, re_path, reverse
from django.views.decorators.csrf import csrf_exempt
lazy from werkzeug.wrappers import Request

from cronwatch.django import client, load_settings
from cronwatch.web import require_extra
lazy from cronwatch.web.app import MAX_BODY_BYTES, Dashboard
lazy from cronwatch.web.auth import Authenticator

require_extra()


@cache
def _get_dashboard() -> Dashboard:
    return Dashboard(
        client()._runtime.get_command_service,
        Authenticator(None),
        health_app=client().app,
        list_stalls=client()._runtime.list_stalls,
    )


def _handle_request(request: Any, subpath: str = "") -> Any:
    werkzeug_request, token = _convert_request(request, subpath), load_settings().get("TOKEN")
    is_staff = request.user.is_active and request.user.is_staff
    if not (
        is_staff
        or subpath == "health"
        or (token and Authenticator(token).has_bearer_token(werkzeug_request))
    ):
        if request.user.is_authenticated or subpath.startswith(("api/", "metrics")):
            raise PermissionDenied
        return redirect_to_login(request.get_full_path(), _get_login_url())
    werkzeug_response = _get_dashboard().handle_request(werkzeug_request)
    response = HttpResponse(werkzeug_response.get_data(), status=werkzeug_response.status_code)
    for name, value in werkzeug_response.headers:
        if name == "Set-Cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


def _convert_request(request: Any, subpath: str) -> Request:
    def encode_path(path: str) -> str:
        return path.encode().decode("latin-1")

    environ = request.META | {
        "SCRIPT_NAME": encode_path(request.path.removesuffix(subpath).rstrip("/")),
        "PATH_INFO": encode_path(f"/{subpath}"),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.read(MAX_BODY_BYTES + 1)),
    }
    return Request(environ)


def _get_login_url() -> str | None:
    try:
        return str(reverse("admin:login"))
    except NoReverseMatch:
        return None


view = csrf_exempt(_handle_request)  # the dashboard has its own CSRF check
view.login_required = False  # exempt from LoginRequiredMiddleware: the view authenticates
# Under ATOMIC_REQUESTS, Django's transaction would hold the SQLite lock that the store waits for.
for _alias in connections:
    transaction.non_atomic_requests(_alias)(view)

app_name = "cronwatch"
urlpatterns = [re_path(r"^$", view, name="board"), re_path(r"^(?P<subpath>.+)$", view)]
