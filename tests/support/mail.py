"""A real SMTP server, with a certificate from a temporary certificate authority."""

import asyncio
import email
import email.policy
import ssl

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from cronwatch.channels import Email
from tests.support.servers import find_free_port

PASSWORD = "made-up-mail-password"


class MailServer:
    """`refusals` maps a recipient to the SMTP replies to return before accepting it.

    The reply to a message takes `acceptance_delay` seconds. With None, the server disconnects.
    """

    def __init__(self, tls, certificate_hostname="127.0.0.1", **options):
        self.tls, self.mails, self.recipients, self.refusals = tls, [], [], {}
        self.senders, self.acceptance_delay = [], 0
        self.authority = trustme.CA()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert(certificate_hostname).configure_cert(context)
        options_by_tls_mode = {
            "starttls": {"tls_context": context, "require_starttls": True},
            "implicit": {"ssl_context": context, "auth_require_tls": False},
            "none": {"auth_require_tls": False},
        }
        self._controller = Controller(
            self,
            "127.0.0.1",
            find_free_port(),
            authenticator=self._authenticate,
            **options_by_tls_mode[tls],
            **options,
        )

    def create_channel(self, **options):
        defaults = {"host": "127.0.0.1", "port": self._controller.port, "tls": self.tls}
        defaults |= {"sender": "Cronwatch <cronwatch@example.com>", "to": "ops@example.com"}
        return Email(**defaults | {"username": "ops", "password": PASSWORD} | options)

    def _authenticate(self, server, session, envelope, mechanism, credentials):
        return AuthResult(success=credentials.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals.get(address):
            return self.refusals[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients.append(envelope.rcpt_tos)
        self.senders.append(envelope.mail_from)
        if self.acceptance_delay is None:
            server.transport.abort()
        await asyncio.sleep(self.acceptance_delay or 0)
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *exception_info):
        self._controller.stop()
