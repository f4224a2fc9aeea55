"""HTTP requests to services whose URLs contain secrets."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit
lazy import ssl
lazy from email.utils import parsedate_to_datetime

lazy import httpx
lazy import socksio

from cronwatch.channels.base import (
    CONNECT_TIMEOUT,
    RESPONSE_TIMEOUT,
    Channel,
    DestinationGoneError,
    PermanentDeliveryError,
    RateLimitError,
    RejectedDeliveryError,
    TransientDeliveryError,
    UnconfirmedDeliveryError,
)
from cronwatch.channels.proxies import select_proxy
from cronwatch.system import forks
from cronwatch.system.tracing import suppress_tracing
from cronwatch.text import compute_digest, truncate_text

_URL_LOGGER_NAMES = (
    "httpx",
    "httpcore.http11",
    "httpcore.socks",
    "apprise",
    "urllib3.connectionpool",
)

_is_logging_suppressed = ContextVar("cronwatch_requesting", default=False)


def _is_host_record(record: logging.LogRecord) -> bool:
    return not _is_logging_suppressed.get()


@contextmanager
def suppress_request_logs() -> Iterator[None]:
    """Drop HTTP libraries' log records and spans in this context. The host's are unaffected."""
    for name in _URL_LOGGER_NAMES:
        logging.getLogger(name).addFilter(_is_host_record)
    token = _is_logging_suppressed.set(True)
    try:
        with suppress_tracing():
            yield
    finally:
        _is_logging_suppressed.reset(token)


def validate_url(url: object, parameter_name: str) -> str:
    """Return the stripped URL. The error omits it, because it may contain a secret."""
    text = str(url).strip()
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError(f"{parameter_name} must be a URL that starts with https:// or http://")
    return text


def has_dotted_host(url: str) -> bool:
    """Discord rejects, and Telegram drops, a link to a host such as `localhost`."""
    return "." in (urlsplit(url).hostname or "").strip(".")


def extract_url_secrets(url: str) -> tuple[str, ...]:
    """Return `url` and each part of it that could be a token."""
    return (
        url,
        *(
            part
            for part in re.findall(r"[\w-]{16,}", url)
            if not part.replace("-", "").isalpha() or part != part.lower()
        ),
    )


class _RequestTrace:
    """A callback for httpcore's `trace` extension."""

    has_sent_request = False

    def __call__(self, event: str, info: dict[str, Any]) -> None:
        if event == "http11.receive_response_headers.started":
            self.has_sent_request = info["request"].method != b"CONNECT"
        elif event == "socks.setup_socks5_connection.started":
            # httpcore sets no timeout for the SOCKS handshake.
            info["stream"].read = partial(info["stream"].read, timeout=CONNECT_TIMEOUT)


class HttpClient:
    """Connects once per request: alerts are rare, and a forked child must not share a socket."""

    def __init__(self) -> None:
        self._ssl_context: ssl.SSLContext | None = None

    def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        forks.load_codec("idna")
        with forks.fork_lock:  # httpx is a lazy import, and its Client imports more modules
            self._ssl_context = self._ssl_context or httpx.create_ssl_context()
            proxy = select_proxy(httpx.URL(url))
            client = httpx.Client(
                transport=httpx.HTTPTransport(verify=self._ssl_context, proxy=proxy),
                timeout=httpx.Timeout(CONNECT_TIMEOUT, read=RESPONSE_TIMEOUT),
            )
            network_errors = (httpx.HTTPError, socksio.SOCKSError)
        trace = _RequestTrace()
        try:
            with suppress_request_logs(), client:
                return client.request(method, url, extensions={"trace": trace}, **options)
        except network_errors as error:
            reason = f"{type(error).__name__}: {error}"
            if proxy is not None:
                reason += f" (through the proxy {proxy.url.netloc.decode()})"
            if trace.has_sent_request and isinstance(error, httpx.ReadTimeout):
                raise UnconfirmedDeliveryError(reason) from None
            raise TransientDeliveryError(reason) from None


def check_response(
    response: httpx.Response,
    service_name: str,
    *,
    gone_status: int | None = None,
    retry_rejected: bool = False,
) -> None:
    """Raise the delivery error that corresponds to a response other than 2xx."""
    status = response.status_code
    if response.is_success:
        return
    reason = (
        f"{service_name} responded with HTTP {status} {truncate_text(response.text, 200)}".strip()
    )
    if status == gone_status:
        raise DestinationGoneError(reason)
    seconds = _parse_retry_after(response)
    retry_after = seconds if seconds > 0 else None  # also excludes NaN
    if status == 429:
        raise RateLimitError(reason, retry_after=retry_after)
    if status >= 500 or status in (407, 408):
        raise TransientDeliveryError(reason, retry_after=retry_after)
    if retry_rejected:
        raise RejectedDeliveryError(reason, retry_after=retry_after)
    raise PermanentDeliveryError(reason)


def _parse_retry_after(response: httpx.Response) -> float:
    """Telegram and Discord give a more precise value in the body than in the header."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        body = response.json()
        return float(body.get("parameters", body)["retry_after"])
    header = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(header)
    if (retry_at := _parse_http_date(header)) is None:
        return 0.0
    # The service's clock may differ from this host's.
    now = _parse_http_date(response.headers.get("date", "")) or datetime.now(UTC)
    return (retry_at - now).total_seconds()


def _parse_http_date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError), forks.fork_lock:
        instant = parsedate_to_datetime(text)
        return instant.replace(tzinfo=instant.tzinfo or UTC)
    return None


class UrlChannel(Channel):
    def __init__(self, url: str) -> None:
        self._url = validate_url(url, f"{type(self).__name__}'s url")
        self._http_client = HttpClient()
        self.name_prefix = type(self).__name__.lower()

    @property
    def name(self) -> str:
        return f"{self.name_prefix}:{compute_digest(self._url)}"

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*extract_url_secrets(self._url), urlsplit(self._url).password or "")
