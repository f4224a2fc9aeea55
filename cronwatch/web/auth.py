"""Authentication by bearer token or signed session cookie, and CSRF protection."""

import hashlib
import hmac
import secrets
from typing import Any

from itsdangerous import TimestampSigner
from werkzeug.exceptions import Forbidden
from werkzeug.http import parse_options_header
from werkzeug.wrappers import Request, Response

_SESSION_MAX_AGE = 30 * 86_400
_LINK_MAX_AGE = 3_600
_CSRF_COOKIE = "cronwatch_csrf"


class Authenticator:
    """With `token=None`, the host app authenticates requests and only CSRF is checked."""

    def __init__(self, token: str | None) -> None:
        self._token = token and token.strip()
        self._session_signer = self._create_signer("session")
        self._link_signer = self._create_signer("link")
        # Cookies are not scoped by port, so each dashboard on a host needs its own cookie name.
        suffix = self._create_signer("cookie").get_signature("name").decode()[:8]
        self._cookie_name = f"cronwatch_{suffix}"

    def is_authenticated(self, request: Request) -> bool:
        session = request.cookies.get(self._cookie_name, "")
        return (
            self._token is None
            or self.has_bearer_token(request)
            or self._session_signer.validate(session, _SESSION_MAX_AGE)
        )

    def has_bearer_token(self, request: Request) -> bool:
        scheme, _, credential = request.headers.get("Authorization", "").strip().partition(" ")
        return scheme.lower() == "bearer" and _matches_secret(credential.strip(), self._token)

    def create_link_token(self) -> str:
        """Return a credential that is valid for an hour and does not reveal the token."""
        return self._link_signer.sign("link").decode()

    def is_valid_credential(self, credential: str) -> bool:
        """Accept the token, or an unexpired result of `create_link_token`."""
        return (
            self._token is None
            or _matches_secret(credential.strip(), self._token)
            or self._link_signer.validate(credential.strip(), _LINK_MAX_AGE)
        )

    def start_session(self, request: Request, response: Response) -> None:
        session = self._session_signer.sign("session").decode()
        response.set_cookie(
            self._cookie_name, session, _SESSION_MAX_AGE, **_get_cookie_options(request)
        )

    def verify_csrf(self, request: Request) -> None:
        """A cross-site page can send neither the bearer token nor JSON, and cannot read cookies."""
        if self.has_bearer_token(request):
            return
        fetch_site = request.headers.get("Sec-Fetch-Site")
        is_script = request.is_json and (self._token is None or fetch_site is not None)
        if fetch_site not in (None, "same-origin", "none") or not (
            is_script
            or _matches_secret(request.form.get("csrf", ""), request.cookies.get(_CSRF_COOKIE))
        ):
            raise Forbidden(
                "This request did not come from the dashboard (CSRF check failed). "
                "Reload the page and try again."
            )

    def _create_signer(self, purpose: str) -> TimestampSigner:
        return TimestampSigner(
            (self._token or "").encode(errors="replace"),
            salt=f"cronwatch.{purpose}",
            key_derivation="hmac",
            digest_method=hashlib.sha256,
        )


def get_csrf_token(request: Request) -> str:
    return request.cookies.get(_CSRF_COOKIE) or secrets.token_hex(16)


def set_csrf_cookie(csrf_token: str, request: Request, response: Response) -> None:
    response.set_cookie(_CSRF_COOKIE, csrf_token, **_get_cookie_options(request))


def _matches_secret(candidate: str, secret: str | None) -> bool:
    """Compare in constant time. Nothing matches an empty `secret`."""
    if not secret:
        return False
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode(errors="replace"))


def _is_forwarded_from_https(request: Request) -> bool:
    """Any sender is believed, since a false claim only restricts the sender's own cookie."""
    first_hop = request.headers.get("Forwarded", "").partition(",")[0]
    schemes = [
        request.headers.get("X-Forwarded-Proto", "").partition(",")[0],
        parse_options_header(f"hop;{first_hop}")[1].get("proto", ""),
    ]
    return any(scheme.strip().lower() == "https" for scheme in schemes)


def _get_cookie_options(request: Request) -> dict[str, Any]:
    return {
        "path": request.script_root or "/",
        "secure": request.is_secure or _is_forwarded_from_https(request),
        "httponly": True,
        "samesite": "Lax",  # so that following a link in an alert sends the session cookie
    }
