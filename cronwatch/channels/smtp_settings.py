"""Validated SMTP settings. Separate from `smtp`, which is imported only to send."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SmtpSettings:
    host: str
    port: int
    tls: str
    sender: str
    recipients: tuple[str, ...]
    username: str | None
    password: str | None = field(repr=False)
