"""Proxy environment variables."""

import logging
import os
from urllib.parse import urlsplit

import httpx
import pytest

from cronwatch.channels import Apprise, Webhook
from cronwatch.channels.base import TransientDeliveryError
from cronwatch.channels.http import HttpClient
from cronwatch.channels.proxies import select_proxy
from tests.support.client import run_with_error
from tests.support.socks import SocksProxy
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def clear_proxy_variables(state_directory, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def socks_proxy(service, monkeypatch):
    with SocksProxy(urlsplit(service.url).port) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://ops:proxy-password@{proxy.address}")
        yield proxy


@pytest.mark.parametrize(("channel_class", "scheme"), [(Webhook, "http"), (Apprise, "json")])
def test_alert_is_sent_through_socks_proxy(
    make_client, service, socks_proxy, caplog, channel_class, scheme
):
    caplog.set_level(logging.DEBUG)
    cw = make_client(alerts=[channel_class(service.url.replace("http", scheme))])
    run_with_error(cw.job("job"))
    cw.check()
    assert (len(service.accepted), len(socks_proxy.handshakes)) == (1, 1)
    assert b"proxy-password" in socks_proxy.logins[0]
    assert "proxy-password" not in caplog.text


def test_heartbeat_is_sent_through_socks_proxy(make_client, service, socks_proxy):
    make_client(heartbeat_url=service.url).check()
    wait_until(lambda: service.accepted)
    assert socks_proxy.handshakes


@pytest.mark.parametrize("behavior", ["hang", "disconnect"])
def test_broken_socks_proxy_is_an_outage(service, socks_proxy, monkeypatch, behavior):
    monkeypatch.setattr("cronwatch.channels.http.CONNECT_TIMEOUT", 0.2)
    socks_proxy.behavior = behavior
    with pytest.raises(TransientDeliveryError, match=f"proxy {socks_proxy.address}") as raised:
        HttpClient().request("GET", service.url)
    assert (raised.type, service.requests) == (TransientDeliveryError, [])


@pytest.mark.parametrize("value", ["socks4://ops:hidden@127.0.0.1:1", "http://hidden:x", "http://"])
def test_unusable_proxy_is_not_bypassed(service, monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(TransientDeliveryError, match="ALL_PROXY must be") as raised:
        HttpClient().request("GET", service.url)
    assert ("hidden" in str(raised.value), service.requests) == (False, [])
    monkeypatch.setenv("NO_PROXY", "fd00::/8,[::1],127.0.0.1")
    assert HttpClient().request("GET", service.url).is_success


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("fd00::/8", "[fd12::1]", True),
        ("fd00::/8", "[fe80::1]", False),
        ("[::1]", "[::1]:8080", True),
        ("::1", "[0::1]", True),
        ("[::1]:8080", "[::1]:8080", True),
        ("[::1]:8080", "[::1]", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("0.0.1", "10.0.0.1", False),
        ("a.test, Example.COM", "hooks.example.com", True),
        ("*.example.com", "hooks.example.com", True),
        ("example.com:443", "example.com", True),
        ("example.com", "notexample.com", False),
        ("https://example.com", "example.com", True),
        ("http://example.com", "example.com", False),
        ("a.test,*", "example.com", True),
        ("<local>,[,:,.", "example.com", False),
    ],
)
def test_no_proxy_entries(monkeypatch, no_proxy, host, is_direct):
    monkeypatch.setenv("ALL_PROXY", "socks4://unused")
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    proxy = select_proxy(httpx.URL(f"https://{host}/"))
    assert (proxy and proxy.url) == (None if is_direct else "http://proxy.test:3128")
