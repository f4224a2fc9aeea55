"""Selects a request's proxy from the environment.

httpx does this too, but raises for every request if one variable has a value that it cannot parse.
"""

import re
from contextlib import suppress
lazy from ipaddress import ip_address, ip_network
lazy from urllib.request import getproxies

lazy import httpx

from cronwatch.channels.base import TransientDeliveryError


def select_proxy(url: httpx.URL) -> httpx.Proxy | None:
    """An unusable proxy raises, since a direct connection would bypass it."""
    proxies = getproxies()
    key = url.scheme if proxies.get(url.scheme) else "all"
    exclusions = re.findall(r"[^\s,]+", proxies.get("no", "").lower())
    address = proxies.get(key, "").strip()
    if not address or any(_matches_exclusion(url, entry) for entry in exclusions):
        return None
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.host:
            return proxy
    # The value is omitted, because it may contain a password.
    raise TransientDeliveryError(
        f"{key.upper()}_PROXY must be an http://, https://, socks5:// or socks5h:// URL"
    )


def _matches_exclusion(url: httpx.URL, entry: str) -> bool:
    """`entry` is *, a network, or a domain or IP address with an optional scheme and port."""
    scheme, _, host = entry.rstrip("/").rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    if match := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", host):
        host = match[1]
        if int(match[2]) != (url.port or (443 if url.scheme == "https" else 80)):
            return False
    if host == "*":
        return True
    try:
        address = ip_address(url.host)
    except ValueError:
        suffix = f".{host.lstrip('*.')}"
        return any(f".{name}".endswith(suffix) for name in (url.host, url.raw_host.decode()))
    with suppress(ValueError):
        return address in ip_network(re.sub(r"[\[\]]", "", host), strict=False)
    return False
