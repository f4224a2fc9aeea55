"""Delivers one channel's alerts in order. An alert is marked as sent only after the send."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cronwatch.channels import grouping
from cronwatch.channels.base import (
    SEND_TIMEOUT,
    Channel,
    DestinationGoneError,
    LimitedRetryError,
    Message,
    PermanentDeliveryError,
    RateLimitError,
    TransientDeliveryError,
    UnconfirmedDeliveryError,
)
from cronwatch.channels.builtin import LogChannel
from cronwatch.errors import CronwatchError, ErrorReporter, describe_error
from cronwatch.events import ProcessInfo
from cronwatch.model import Alert
from cronwatch.services import channel_failures
from cronwatch.services.channel_failures import BatchResult
from cronwatch.services.throttle import DeliveryThrottle
from cronwatch.services.unit_of_work import BeginUnit
from cronwatch.store import channel_health, outbox
from cronwatch.store.database import Database, Transaction
from cronwatch.store.outbox import Delivery
from cronwatch.store.tables import CorruptValue
from cronwatch.text import collapse_whitespace, truncate_text

# Bounds the delay for an alert that another process raised, if this process does not check.
_POLL_SECONDS = 10.0
# The poll interval while another process has claimed the channel, in case that process dies.
_CLAIM_POLL_SECONDS = 1.0

_MAX_BACKOFF = 300.0
_MAX_RETRY_AFTER = 86_400.0
# An error that is not a network error may be caused by the alert, which must not block the rest.
_MAX_UNKNOWN_ERROR_ATTEMPTS = 10
# A person sees each duplicate of a chat message or an email, so those get fewer, slower retries.
_MAX_UNCONFIRMED_ATTEMPTS, _UNCONFIRMED_RETRY_SECONDS = 3, 60.0
_MAX_ALERTS_PER_GROUP, _MAX_ALERTS_PER_BATCH = 10_000, 500
# Sends are saved at least this often, which bounds the duplicates after a kill.
_BATCH_SECONDS = 0.05
_MAX_ERROR_LENGTH = 500

# Long enough for a sender whose send times out to record that.
_MAX_CLAIM_SECONDS = SEND_TIMEOUT + 15

# Calls the function, and raises TimeoutError if that has not returned within `SEND_TIMEOUT`.
type SendWithDeadline = Callable[[Callable[[], None]], None]


class _OutgoingMessage(NamedTuple):
    message: Message
    deliveries: list[Delivery]


class _SendTimeoutError(LimitedRetryError):
    """The abandoned send may still deliver its message."""

    prefix = "TimeoutError: "


def _count_repetitions(delivery: Delivery, error_class: type[LimitedRetryError]) -> int:
    """Return how many attempts in a row ended with `error_class`. An outage does not count."""
    return delivery.attempts if (delivery.error or "").startswith(error_class.prefix) else 0


class ChannelDispatcher:
    def __init__(
        self,
        database: Database,
        begin: BeginUnit,
        process: ProcessInfo,
        name: str,
        channel: Channel,
        *,
        now: Callable[[], float],
        report: ErrorReporter,
        redact: Callable[[str], str],
        add_link: Callable[[Alert], Alert],
        send_with_deadline: SendWithDeadline,
    ) -> None:
        self._database = database
        self._begin = begin
        self._process = process
        self._name = name
        self._channel = channel
        self._now = now
        self._report = report
        self._redact = redact
        self._add_link = add_link
        self._send_with_deadline = send_with_deadline
        self._batch_result = BatchResult()
        self._throttle = DeliveryThrottle() if channel.groups_alerts else None
        self._unsaved: list[Delivery] = []
        self._gone_error: DestinationGoneError | None = None
        # A `retry_at` and its monotonic equivalent, so that a clock set back cannot extend it.
        self._backoff: tuple[float | None, float] = (None, 0.0)

    def deliver_pending(self, *, skip_throttle: bool) -> float:
        """Return the seconds until the next call is useful."""
        app, process_id = self._process.app, self._process.process
        if not self._unsaved:
            with self._database.read(app) as transaction:
                delay = self._get_delay(transaction, skip_throttle)
                failure = channel_health.get_failure(transaction, self._name)
                if delay and not channel_failures.is_alert_due(failure, self._now()):
                    return min(delay, _POLL_SECONDS)
        while True:
            with self._begin(app) as unit:
                transaction = unit.transaction
                outbox.save_deliveries(transaction, self._name, self._unsaved)
                channel_failures.evaluate_channel(unit, self._name, self._batch_result)
                batch: list[_OutgoingMessage] = []
                if delay := self._get_delay(transaction, skip_throttle):
                    outbox.release_channel(transaction, self._name, process_id)
                elif outbox.claim_channel(
                    transaction, self._name, process_id, unit.now, _MAX_CLAIM_SECONDS
                ):
                    batch = self._build_batch(transaction)
            self._unsaved, self._batch_result = [], BatchResult()
            if not batch and not unit.alerts:  # a new `channel_down` may be for this channel
                return min(delay or _CLAIM_POLL_SECONDS, _POLL_SECONDS)
            if batch:
                self._send_batch(batch)

    def _get_delay(self, transaction: Transaction, skip_throttle: bool) -> float:
        oldest = outbox.list_pending(transaction, self._name, 1)
        if not oldest:
            return _POLL_SECONDS
        if (retry_at := oldest[0].retry_at) is not None:
            seconds = retry_at - self._now()
            if self._backoff[0] != retry_at:
                self._backoff = (retry_at, time.monotonic() + seconds)
            return max(0.0, min(seconds, self._backoff[1] - time.monotonic()))
        if self._throttle is None or skip_throttle:
            return 0.0
        newest_id, raised_at = outbox.get_newest_pending(transaction, self._name)
        return self._throttle.get_delay(newest_id, self._now() - raised_at)

    def _build_batch(self, transaction: Transaction) -> list[_OutgoingMessage]:
        limit = _MAX_ALERTS_PER_GROUP if self._throttle else _MAX_ALERTS_PER_BATCH
        pending = outbox.list_pending(transaction, self._name, limit)
        if (receipt := pending[0].receipt) is not None:  # a partly sent group keeps its members
            pending = [delivery for delivery in pending if delivery.receipt == receipt]
        elif self._throttle and _count_repetitions(pending[0], UnconfirmedDeliveryError):
            pending = [delivery for delivery in pending if delivery.error == pending[0].error]
        stored = outbox.load_alerts(transaction, self._name, [each.alert_id for each in pending])
        batch = []
        for delivery in pending:
            alert, reply_to = stored[delivery.alert_id]
            reply_to, receipt = (
                self._drop_corrupt_receipt(transaction, each)
                for each in (reply_to, delivery.receipt)
            )
            message = Message(self._add_link(alert), reply_to, receipt)
            batch.append(_OutgoingMessage(message, [delivery]))
        if self._throttle is None:
            return batch
        alerts = [outgoing.message.alert for outgoing in batch]
        if not grouping.should_group(alerts):
            return batch[:1]
        summary = self._add_link(grouping.build_summary(alerts))
        return [_OutgoingMessage(batch[0].message._replace(alert=summary), pending)]

    def _drop_corrupt_receipt(self, transaction: Transaction, receipt: str | None) -> str | None:
        """Without its receipt, a message is sent to every recipient and starts a new thread."""
        if receipt is None or (
            isinstance(receipt, str) and self._channel.is_valid_receipt(receipt)
        ):
            return receipt
        value = CorruptValue(str(receipt), "the channel cannot decode it")
        transaction.corrupt_values[f"a receipt of channel {self._name}"] = value
        return None

    def _send_batch(self, batch: list[_OutgoingMessage]) -> None:
        """One deadline covers the batch, which starts no send after `_BATCH_SECONDS`."""
        started_at, stop_at = self._now(), time.monotonic() + _BATCH_SECONDS
        # Local, since a send that has timed out may still append to it.
        outcomes: list[str | BaseException | None] = []
        has_started = False

        def send_messages() -> None:
            nonlocal has_started
            has_started = True
            for message, deliveries in batch:
                outcomes.append(self._send(message, deliveries))
                if isinstance(outcomes[-1], BaseException) or time.monotonic() > stop_at:
                    return

        try:
            self._send_with_deadline(send_messages)
            finished = list(outcomes)
        except TimeoutError as error:
            finished = [*outcomes, _SendTimeoutError(str(error)) if has_started else error]
        for (message, deliveries), outcome in zip(batch, finished, strict=False):
            result = self._build_result(deliveries[0], message, outcome)
            self._unsaved += [result._replace(alert_id=each.alert_id) for each in deliveries]
            is_partial = isinstance(outcome, PermanentDeliveryError) and outcome.is_partial
            if result.error is None or is_partial:
                self._batch_result = BatchResult(has_delivered=True)
            else:
                self._batch_result = self._batch_result._replace(
                    failed_at=started_at, error=result.error
                )
            if self._throttle is not None:
                self._throttle.record_send(is_grouped=len(deliveries) > 1)

    def _send(self, message: Message, deliveries: list[Delivery]) -> str | BaseException | None:
        """Return the receipt or the error."""
        if self._is_assumed_delivered(deliveries[0]):
            return UnconfirmedDeliveryError("the process exited before the service replied")
        message = message._replace(save_unconfirmed=partial(self._save_unconfirmed, deliveries))
        try:
            return self._gone_error or self._channel.send(message)
        except BaseException as error:  # such as SystemExit or CancelledError from a callback
            return error

    def _is_assumed_delivered(self, delivery: Delivery) -> bool:
        attempts = _count_repetitions(delivery, UnconfirmedDeliveryError)
        return self._channel.groups_alerts and attempts >= _MAX_UNCONFIRMED_ATTEMPTS

    def _save_unconfirmed(self, deliveries: list[Delivery], receipt: str) -> None:
        """Otherwise each script that exits before a slow reply would repeat the message."""
        attempts = _count_repetitions(deliveries[0], UnconfirmedDeliveryError) + 1
        error = f"{UnconfirmedDeliveryError.prefix}the service has not replied yet"
        changed = [
            each._replace(attempts=attempts, receipt=receipt, error=error) for each in deliveries
        ]
        # A store error must not abort the send, and recurs when the send's result is saved.
        with suppress(Exception), self._begin(self._process.app) as unit:
            outbox.save_deliveries(unit.transaction, self._name, changed)

    def _build_result(
        self, delivery: Delivery, message: Message, outcome: str | BaseException | None
    ) -> Delivery:
        attempts = delivery.attempts + 1
        if isinstance(outcome, LimitedRetryError):
            attempts = _count_repetitions(delivery, type(outcome)) + 1
        if isinstance(outcome, BaseException):
            return self._handle_error(delivery._replace(attempts=attempts), message, outcome)
        self._report.clear_topic(self._name)
        return Delivery(delivery.alert_id, "sent", attempts, None, outcome, None)

    def _handle_error(self, delivery: Delivery, message: Message, error: BaseException) -> Delivery:
        if isinstance(error, TransientDeliveryError):
            delivery = delivery._replace(receipt=error.receipt or delivery.receipt)
        match error:
            case PermanentDeliveryError():
                self._gone_error = error if isinstance(error, DestinationGoneError) else None
                return self._refuse(delivery._replace(receipt=error.receipt), message, str(error))
            case RateLimitError(retry_after=float(delay)):
                return self._postpone(delivery, str(error), delay)
            case UnconfirmedDeliveryError() if self._channel.groups_alerts:
                return self._handle_unconfirmed(delivery, message, f"{error.prefix}{error}")
            case LimitedRetryError() if delivery.attempts >= _MAX_UNKNOWN_ERROR_ATTEMPTS:
                return self._refuse(delivery, message, f"{error.prefix}{error}")
            case LimitedRetryError():
                return self._schedule_retry(delivery, f"{error.prefix}{error}", error.retry_after)
            case TransientDeliveryError():
                return self._schedule_retry(delivery, str(error), error.retry_after)
            case _ if isinstance(error, OSError) or delivery.attempts < _MAX_UNKNOWN_ERROR_ATTEMPTS:
                return self._schedule_retry(delivery, describe_error(error), None)
            case _:
                return self._refuse(delivery, message, describe_error(error))

    def _handle_unconfirmed(self, delivery: Delivery, message: Message, reason: str) -> Delivery:
        if delivery.attempts < _MAX_UNCONFIRMED_ATTEMPTS:
            return self._schedule_retry(delivery, reason, _UNCONFIRMED_RETRY_SECONDS)
        reason = self._sanitize_reason(reason)
        self._report(CronwatchError(f"{self._channel} will not repeat an alert: {reason}"))
        LogChannel.write(message.alert)
        # Not "refused", since the next process to start would send it again.
        return delivery._replace(state="sent", retry_at=None, error=reason)

    def _schedule_retry(self, delivery: Delivery, reason: str, min_delay: float | None) -> Delivery:
        summary = f"{self._channel} failed, and will be retried: {self._sanitize_reason(reason)}"
        self._report(CronwatchError(summary), topic=self._name)
        backoff = min(_MAX_BACKOFF, 2.0 ** min(delivery.attempts - 1, 20))
        return self._postpone(delivery, reason, max(backoff, min_delay or 0))

    def _postpone(self, delivery: Delivery, reason: str, delay: float) -> Delivery:
        retry_at = self._now() + min(max(delay, 0.1), _MAX_RETRY_AFTER)
        return delivery._replace(retry_at=retry_at, error=self._sanitize_reason(reason))

    def _refuse(self, delivery: Delivery, message: Message, reason: str) -> Delivery:
        reason = self._sanitize_reason(reason)
        self._report(CronwatchError(f"{self._channel} refused an alert: {reason}"))
        LogChannel.write(message.alert)
        return delivery._replace(state="refused", error=reason)

    def _sanitize_reason(self, reason: str) -> str:
        return truncate_text(collapse_whitespace(self._redact(reason)), _MAX_ERROR_LENGTH)
