"""SMTP connections whose replies share one deadline."""

import selectors
import smtplib
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cronwatch.channels.base import CONNECT_TIMEOUT, SEND_TIMEOUT
from cronwatch.channels.smtp_settings import SmtpSettings
from cronwatch.system import forks

# RFC 5321 gives a server minutes to reply, so it gets nearly all the time that a send has.
_SESSION_TIMEOUT = SEND_TIMEOUT - CONNECT_TIMEOUT - 2
_SLOW_REPLY_SECONDS = 0.5
_START_MAIL_INPUT = 354


class SmtpConnection(smtplib.SMTP):
    """`is_unconfirmed` is True from the end of a message's data until the server's reply to it."""

    is_unconfirmed = False
    on_slow_acceptance: Callable[[], None] | None = None
    _is_sending_data = False
    _deadline: float | None = None

    def getreply(self) -> tuple[int, bytes]:
        self._deadline = self._deadline or time.monotonic() + _SESSION_TIMEOUT
        if self.sock is not None:
            if self.is_unconfirmed and self.on_slow_acceptance:
                with selectors.DefaultSelector() as selector:
                    selector.register(self.sock, selectors.EVENT_READ)
                    if not selector.select(_SLOW_REPLY_SECONDS):
                        self.on_slow_acceptance()
            self.sock.settimeout(max(self._deadline - time.monotonic(), 0.01))
        code, text = super().getreply()
        self._is_sending_data, self.is_unconfirmed = code == _START_MAIL_INPUT, False
        return code, text

    def send(self, s: Any) -> None:
        super().send(s)
        self.is_unconfirmed = self._is_sending_data

    def end_session(self) -> None:
        """An email is accepted even if QUIT fails or is slow."""
        self._deadline = time.monotonic() + _SLOW_REPLY_SECONDS
        with suppress(OSError):
            self.quit()


class _ImplicitTlsConnection(SmtpConnection, smtplib.SMTP_SSL):
    pass


def open_connection(settings: SmtpSettings) -> SmtpConnection:
    if settings.tls == "implicit":
        return _ImplicitTlsConnection(
            settings.host, settings.port, timeout=CONNECT_TIMEOUT, context=create_ssl_context()
        )
    return SmtpConnection(settings.host, settings.port, timeout=CONNECT_TIMEOUT)


def create_ssl_context() -> ssl.SSLContext:
    """Without an explicit context, smtplib verifies neither the certificate nor the hostname."""
    with forks.fork_lock:  # a fork meanwhile would copy OpenSSL's held locks
        return ssl.create_default_context()
