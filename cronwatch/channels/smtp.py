"""Builds an alert's email and submits it over SMTP. Slow to import, so imported lazily."""

import html
import smtplib
import ssl
from contextlib import closing, suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, make_msgid, unquote
from functools import partial

import idna
import msgspec

from cronwatch.channels.base import (
    Message,
    PermanentDeliveryError,
    TransientDeliveryError,
    UnconfirmedDeliveryError,
)
from cronwatch.channels.smtp_connection import SmtpConnection, create_ssl_context, open_connection
from cronwatch.channels.smtp_settings import SmtpSettings
from cronwatch.model import Alert
from cronwatch.system import forks
from cronwatch.text import collapse_whitespace

# The SMTP reply code and text, by recipient.
type _Refusals = dict[str, tuple[int, bytes]]


class _Receipt(msgspec.Struct):
    """`pending` lists the recipients to retry; `refused` maps rejected ones to the SMTP reply."""

    message_id: str
    pending: list[str] = msgspec.field(name="waiting")
    refused: dict[str, str] = msgspec.field(default_factory=dict)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


def is_valid_receipt(text: str) -> bool:
    try:
        return msgspec.json.decode(text, type=_Receipt).message_id.isprintable()
    except ValueError, RecursionError:
        return False


def send_email(settings: SmtpSettings, message: Message) -> str:
    parent_receipt = (
        msgspec.json.decode(message.reply_to, type=_Receipt) if message.reply_to else None
    )
    if message.receipt:
        receipt = msgspec.json.decode(message.receipt, type=_Receipt)
        if not receipt.pending:  # requeued after a restart: retry the refused recipients
            receipt.pending, receipt.refused = list(receipt.refused), {}
        # Release 0.1.0 stored domains unencoded.
        receipt.pending = list(map(_get_mailbox, receipt.pending))
    else:
        receipt = _create_receipt(settings)
    mail = _build_email(settings, message.alert, receipt, parent_receipt)
    server = None
    try:
        with closing(server := open_connection(settings)):
            if message.save_unconfirmed:
                server.on_slow_acceptance = partial(message.save_unconfirmed, receipt.to_json())
            refusals = _submit_email(server, settings, mail, receipt.pending)
    except OSError as error:  # includes SMTPException
        error_class = PermanentDeliveryError if _is_permanent(error) else TransientDeliveryError
        if server is not None and server.is_unconfirmed:
            error_class = UnconfirmedDeliveryError
        raise error_class(f"{type(error).__name__}: {error}", receipt=receipt.to_json()) from None

    reasons = {
        recipient: f"{code} {reply.decode(errors='replace')}"
        for recipient, (code, reply) in refusals.items()
    }
    receipt.pending = [recipient for recipient, (code, _) in refusals.items() if code < 500]
    receipt.refused |= {
        recipient: reply for recipient, reply in reasons.items() if recipient not in receipt.pending
    }
    if receipt.pending:
        raise TransientDeliveryError(_format_reasons(reasons), receipt=receipt.to_json())
    if receipt.refused:
        raise PermanentDeliveryError(
            _format_reasons(receipt.refused),
            receipt=receipt.to_json(),
            is_partial=len(receipt.refused) < len(settings.recipients),
        )
    return receipt.to_json()


def _parse_address(text: str) -> Address:
    """Split `Name <mailbox>`, whose name may have any punctuation, and encode the domain."""
    name, _, mailbox = text.removesuffix(">").rpartition("<")
    username, _, domain = mailbox.rpartition("@")
    if not domain.isascii():
        # The standard library's codec is IDNA 2003, which maps "ß" to a different domain.
        with suppress(idna.IDNAError), forks.fork_lock:  # `uts46` imports a table
            domain = idna.encode(domain, uts46=True).decode()
    return Address(unquote(name.strip()), username, domain)


def _get_mailbox(text: str) -> str:
    address = _parse_address(text)
    return f"{address.username}@{address.domain}"


def _create_receipt(settings: SmtpSettings) -> _Receipt:
    domain = _parse_address(settings.sender).domain.encode("idna").decode()
    recipients = dict.fromkeys(map(_get_mailbox, settings.recipients))
    return _Receipt(make_msgid(domain=domain), list(recipients))


def _build_email(
    settings: SmtpSettings, alert: Alert, receipt: _Receipt, parent_receipt: _Receipt | None
) -> EmailMessage:
    mail = EmailMessage(SMTP.clone(cte_type="7bit"))
    mail["From"] = _parse_address(settings.sender)
    # The header parser would decode a name that resembles an encoded word, even to line breaks.
    mail["Subject"] = collapse_whitespace(alert.title).replace("=?", "= ?")
    mail["Date"], mail["Message-ID"] = format_datetime(alert.at), receipt.message_id
    mail["Auto-Submitted"] = "auto-generated"
    if parent_receipt is not None:
        mail["In-Reply-To"] = mail["References"] = parent_receipt.message_id
    mail.set_content("\n\n".join(filter(None, (alert.title, alert.text, alert.url, alert.detail))))
    mail.add_alternative(_render_html(alert), subtype="html")
    return mail


def _render_html(alert: Alert) -> str:
    title, text, detail = map(html.escape, (alert.title, alert.text, alert.detail))
    wrap_style = "white-space:pre-wrap;overflow-wrap:anywhere"
    return (
        '<div style="font-family:sans-serif;line-height:1.5">'
        f'<h3>{title}</h3><p style="{wrap_style}">{text.replace("\n", "<br>")}</p>'
        + (f'<p><a href="{html.escape(alert.url)}">Open</a></p>' if alert.url else "")
        + (detail and f'<pre style="{wrap_style};font-size:12px">{detail}</pre>')
        + "</div>"
    )


def _submit_email(
    server: SmtpConnection, settings: SmtpSettings, mail: EmailMessage, recipients: list[str]
) -> _Refusals:
    if settings.tls == "starttls":
        server.starttls(context=create_ssl_context())
    if settings.username and settings.password:
        server.login(settings.username, settings.password)
    server.ehlo_or_helo_if_needed()
    # smtplib would refuse the email for all recipients because of one that needs SMTPUTF8.
    refusals = {
        recipient: (553, b"the address is not ASCII, and the server lacks SMTPUTF8")
        for recipient in recipients
        if not recipient.isascii() and not server.has_extn("smtputf8")
    }
    recipients = [recipient for recipient in recipients if recipient not in refusals]
    mail["To"] = [
        _parse_address(text)
        for text in settings.recipients
        if (mailbox := _get_mailbox(text)).isascii() or mailbox in recipients
    ]
    try:
        refusals |= server.send_message(mail, _get_mailbox(settings.sender), recipients)
    except smtplib.SMTPRecipientsRefused as error:
        # After a 421 the server disconnects, so accepted recipients receive nothing either.
        refusals |= dict.fromkeys(recipients, (421, b"not sent")) | error.recipients
    server.end_session()
    return refusals


def _is_permanent(error: OSError) -> bool:
    if isinstance(error, smtplib.SMTPResponseException):
        return error.smtp_code >= 500
    return isinstance(error, smtplib.SMTPNotSupportedError | ssl.SSLCertVerificationError)


def _format_reasons(reasons: dict[str, str]) -> str:
    return "; ".join(f"{recipient}: {reply}" for recipient, reply in reasons.items())
