"""The channel interface. `services.delivery` does all retrying."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from cronwatch.model import Alert

# The deadline of a whole send. The other timeouts are shorter, so that an error names its cause.
SEND_TIMEOUT = 60.0
CONNECT_TIMEOUT = 10.0
RESPONSE_TIMEOUT = 25.0  # Standard Webhooks advises 15 to 30 s


class Message(NamedTuple):
    """An alert to send. A receipt is an opaque string that the store persists for the channel.

    `reply_to` is the receipt of the message that this one follows, and `receipt` is that of this
    message's previous attempt. A channel that is waiting for the service to confirm the message
    may call `save_unconfirmed` with a receipt, so that the attempt counts if the process exits.
    """

    alert: Alert
    reply_to: str | None = None
    receipt: str | None = None
    save_unconfirmed: Callable[[str], None] | None = None


class TransientDeliveryError(Exception):
    """A retry may succeed. `retry_after` is the delay in seconds that the service asked for."""

    def __init__(
        self, reason: str, *, retry_after: float | None = None, receipt: str | None = None
    ) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.receipt = receipt


class RateLimitError(TransientDeliveryError):
    """With `retry_after`, this is not reported as a failure."""


class LimitedRetryError(TransientDeliveryError):
    """Retries are limited. `prefix` starts the stored error, and so identifies a repetition."""

    prefix: str


class RejectedDeliveryError(LimitedRetryError):
    """The cause may be the message, which must not block later ones."""

    prefix = "not accepted: "


class UnconfirmedDeliveryError(LimitedRetryError):
    """The service got the whole message and did not reply, so a retry may be a duplicate."""

    prefix = "sent, but not confirmed: "


class PermanentDeliveryError(Exception):
    """A retry of this message cannot succeed. With `is_partial`, some recipients did get it."""

    def __init__(
        self, reason: str, *, receipt: str | None = None, is_partial: bool = False
    ) -> None:
        super().__init__(reason)
        self.receipt = receipt
        self.is_partial = is_partial


class DestinationGoneError(PermanentDeliveryError):
    """The destination no longer exists, so no further message is sent to it."""


class Channel(ABC):
    # Whether a burst of alerts is sent as one summary. True for chat and email, False for APIs.
    groups_alerts = False
    # Under the pytest plugin, a client drops each channel for which this is True.
    uses_network = True

    @property
    @abstractmethod
    def name(self) -> str:
        """The channel type and a digest of its destination. It is stored, and holds no secret."""

    @property
    def secrets(self) -> tuple[str, ...]:
        """Strings to redact from logs, alerts, journals and tables."""
        return ()

    @abstractmethod
    def send(self, message: Message) -> str | None:
        """Return a receipt, or raise TransientDeliveryError or PermanentDeliveryError."""

    def is_valid_receipt(self, receipt: str) -> bool:
        """Return whether `send` can use a stored receipt."""
        return True

    def __repr__(self) -> str:
        return self.name
