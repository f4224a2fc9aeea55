"""Whether each channel delivers."""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from cronwatch.rules.state import MAX_STALL_SECONDS
from cronwatch.store.database import Transaction
from cronwatch.store.tables import alerts, channels, compute_key, deliveries

# A live process registers its channels every hour.
_IN_USE_SECONDS = 2 * 3_600.0

_GET_FAILURE = select(channels.c.failing_since, channels.c.down_alerted_at, channels.c.error).where(
    channels.c.id == bindparam("channel")
)


class ChannelFailure(NamedTuple):
    """`since` is the first failed send after the last success; `error` is the latest one's."""

    since: float | None
    alerted_at: float | None
    error: str | None


def get_failure(transaction: Transaction, name: str) -> ChannelFailure:
    row = transaction.execute(_GET_FAILURE, {"channel": compute_key(transaction.app, name)}).first()
    return ChannelFailure(*(row or (None, None, None)))


def save_failure(transaction: Transaction, name: str, failure: ChannelFailure) -> None:
    transaction.execute(
        channels.update().where(channels.c.id == compute_key(transaction.app, name)),
        {
            "failing_since": failure.since,
            "down_alerted_at": failure.alerted_at,
            "error": failure.error,
        },
    )


def can_deliver(transaction: Transaction, app: str, now: float) -> bool:
    """Return False if a channel is down and no channel that is in use works."""
    oldest_pending = select(func.min(deliveries.c.alert_id)).where(
        deliveries.c.channel_id == channels.c.id, deliveries.c.state == "pending"
    )
    raised_at = select(alerts.c.at).where(
        alerts.c.id == oldest_pending.correlate(channels).scalar_subquery()
    )
    query = select(
        channels.c.seen_at, channels.c.failing_since, raised_at.scalar_subquery().label("raised_at")
    ).where(channels.c.app_id == compute_key(app))
    rows = transaction.execute(query).all()
    last_seen_at = max((row.seen_at for row in rows), default=now)
    rows = [row for row in rows if row.seen_at > last_seen_at - _IN_USE_SECONDS]
    stalled_before = now - MAX_STALL_SECONDS
    if not any((row.failing_since or now) < stalled_before for row in rows):
        return True
    # An old alert that nobody has tried shows a channel that no process has any more.
    return any((row.failing_since or row.raised_at or now) >= stalled_before for row in rows)
