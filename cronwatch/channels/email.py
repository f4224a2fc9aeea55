"""The email channel."""

import re
from collections.abc import Iterable
from typing import Literal

from cronwatch.channels.base import Channel, Message
from cronwatch.channels.smtp_settings import SmtpSettings
from cronwatch.system import forks
from cronwatch.text import compute_digest
lazy from cronwatch.channels.smtp import is_valid_receipt, send_email

type Tls = Literal["starttls", "implicit", "none"]

_DEFAULT_PORTS = {"starttls": 587, "implicit": 465, "none": 25}
_IPV6_PATTERN = r"[\da-f]*:[\da-f]*:[\da-f:.]*"
_MAILBOX_PATTERN = r"[^\s<>@,;\"]+@[^\s<>@,;\"]+"


class Email(Channel):
    """`tls` defaults to implicit on port 465, else STARTTLS; `port` to the standard for `tls`."""

    groups_alerts = True

    def __init__(
        self,
        *,
        host: str,
        sender: str,
        to: str | Iterable[str],
        port: int | str | None = None,
        username: str | None = None,
        password: str | None = None,
        tls: Tls | None = None,
    ) -> None:
        host = host.strip().lower() if isinstance(host, str) else ""
        if not re.fullmatch(rf"[\w.-]+|{_IPV6_PATTERN}|\[{_IPV6_PATTERN}\]", host):
            raise ValueError("Email's host must be a bare hostname, such as 'smtp.example.com'")
        if port is not None and not (str(port).strip().isdecimal() and 0 < int(port) < 65_536):
            raise ValueError(f"Email's port={port!r} must be a number from 1 to 65535")
        if tls is None:
            tls = "implicit" if port and int(port) == _DEFAULT_PORTS["implicit"] else "starttls"
        tls_mode = str(tls).strip().lower()
        if tls_mode not in _DEFAULT_PORTS:
            raise ValueError(f"Email's tls={tls!r} must be 'starttls', 'implicit' or 'none'")
        if bool(username) != bool(password):
            raise ValueError("Email's username and password must both be set, or neither")
        if not f"{username}{password}".isascii():
            raise ValueError("Email's username and password must be ASCII, as smtplib requires")
        senders = _parse_addresses(sender, "sender")
        if len(senders) > 1:
            raise ValueError("Email's sender must be one address")
        self._settings = SmtpSettings(
            host=host.strip("[]"),
            port=int(port or _DEFAULT_PORTS[tls_mode]),
            tls=tls_mode,
            sender=senders[0],
            recipients=_parse_addresses(to, "to"),
            username=username,
            password=password,
        )

    @property
    def name(self) -> str:
        recipients = sorted(address.lower() for address in self._settings.recipients)
        return f"email:{compute_digest(self._settings.host, self._settings.port, recipients)}"

    @property
    def secrets(self) -> tuple[str, ...]:
        return (self._settings.password or "",)

    def is_valid_receipt(self, receipt: str) -> bool:
        with forks.fork_lock:  # the first use imports `smtp`
            return is_valid_receipt(receipt)

    def send(self, message: Message) -> str:
        forks.load_codec("idna")
        with forks.fork_lock:
            send = send_email  # resolves the lazy import; the lock must not cover network I/O
        return send(self._settings, message)


def _parse_addresses(value: object, parameter_name: str) -> tuple[str, ...]:
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    # Commas and semicolons separate addresses, except inside a quoted name.
    addresses = [
        part.strip() for text in texts for part in re.findall(r'(?:"[^"]*"|[^,;"])+', str(text))
    ]
    addresses = list(dict.fromkeys(filter(None, addresses)))
    for address in addresses or [""]:
        if not address.isprintable() or not re.fullmatch(
            rf"{_MAILBOX_PATTERN}|[^<>]*<{_MAILBOX_PATTERN}>", address
        ):
            raise ValueError(
                f"Email's {parameter_name} has {address!r}; expected addresses such as "
                "'ops@example.com' or 'Ops <ops@example.com>'"
            )
    return tuple(addresses)
