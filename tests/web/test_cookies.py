"""The attributes of the dashboard's cookies."""

import re

import httpx


def test_cookie_is_secure_only_behind_a_tls_proxy(subprocesses, cw):
    cw.check()
    server = subprocesses.start_command("cronwatch", "serve", "--port", "0")
    url = re.search(r"http://127\.0\.0\.1:\S+", server.wait_for_output("token=").output)[0]
    for headers, is_secure in [
        ({}, False),
        ({"X-Forwarded-Proto": "http"}, False),
        ({"X-Forwarded-Proto": "HTTPS, http"}, True),
        ({"Forwarded": 'for=192.0.2.1;Proto="https", for=10.0.0.1;proto=http'}, True),
        ({"Forwarded": "for=192.0.2.1;proto=http"}, False),
    ]:
        cookie = httpx.get(url, headers=headers).headers["Set-Cookie"]
        assert ("; Secure" in cookie) == is_secure, headers
