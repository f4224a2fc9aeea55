"""The outbox: alerts and their delivery state for each channel."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import bindparam, exists, func, select

from cronwatch.model import Alert
from cronwatch.routing import AffectedJob, RouteFilter, matches_any_route
from cronwatch.rules.context import PendingAlert
from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.schedules.zones import DAY
from cronwatch.store.corrupt_rows import rebuild_alert
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.incidents import list_channel_ids
from cronwatch.store.jobs import list_scheduled
from cronwatch.store.tables import (
    CorruptValue,
    alerts,
    channels,
    compute_key,
    deliveries,
    incidents,
    processes,
)

type DeliveryState = Literal["pending", "sent", "refused"]


class Delivery(NamedTuple):
    """`receipt` is the channel's record of earlier attempts, or of the delivered message."""

    alert_id: int
    state: DeliveryState
    attempts: int
    retry_at: float | None
    receipt: str | None
    error: str | None


_MATCHES_CHANNEL = deliveries.c.channel_id == bindparam("channel")
_PENDING = (
    select(
        deliveries.c.alert_id,
        deliveries.c.state,
        deliveries.c.attempts,
        deliveries.c.retry_at,
        deliveries.c.receipt,
        deliveries.c.error,
    )
    .where(_MATCHES_CHANNEL, deliveries.c.state == "pending")
    .order_by(deliveries.c.alert_id)
    .limit(bindparam("limit"))
)
# A sender whose claim has expired may save a failure after another has sent the alert.
_SAVE = deliveries.update().where(
    _MATCHES_CHANNEL, InKeys(deliveries.c.alert_id), deliveries.c.state != "sent"
)
_LOAD = select(alerts.c.id, alerts.c.alert, alerts.c.follows).where(InKeys(alerts.c.id))
_RECEIPTS = (
    select(alerts.c.incident, deliveries.c.receipt)
    .join_from(alerts, deliveries, deliveries.c.alert_id == alerts.c.id)
    .where(_MATCHES_CHANNEL, InKeys(alerts.c.incident))
)


def enqueue_alerts(
    transaction: Transaction, raised: Sequence[PendingAlert], now: float
) -> list[Alert]:
    """Enqueue `raised` for every channel that a process of the app has registered.

    Return the alerts that match no channel registered within the last day.
    """
    if not raised:
        return []
    common = {"app_id": transaction.app_id, "at": now}
    previous_max_id = transaction.execute(select(func.max(alerts.c.id))).scalar() or 0
    rows = [
        {"alert": pending.alert, "incident": pending.incident, "follows": pending.follows, **common}
        for pending in raised
    ]
    transaction.execute_many(alerts.insert(), rows)
    inserted = select(alerts.c.id).where(
        alerts.c.app_id == transaction.app_id, alerts.c.id > previous_max_id
    )
    ids = transaction.execute(inserted.order_by(alerts.c.id)).scalars().all()
    channel_rows = _load_channels(transaction)
    ids_by_channel: dict[int, list[int]] = defaultdict(list)
    unrouted = []
    for alert_id, pending in zip(ids, raised, strict=True):
        selected = _select_channels(transaction, pending, channel_rows, now)
        for channel in selected:
            ids_by_channel[channel.id].append(alert_id)
        if not any(channel.seen_at > now - DAY for channel in selected):
            unrouted.append(pending.alert)
    for channel_id, alert_ids in ids_by_channel.items():
        _enqueue_deliveries(transaction, channel_id, alert_ids)
    return unrouted


def _load_channels(transaction: Transaction) -> Sequence[Any]:
    """A channel with corrupt routes gets every alert, until a process registers it again."""
    query = select(channels).where(channels.c.app_id == transaction.app_id)
    rows = transaction.execute(query).all()
    corrupt_rows = [row for row in rows if isinstance(row.routes, CorruptValue)]
    for row in corrupt_rows:
        transaction.corrupt_values[f"the routes of channel {row.name}"] = row.routes
        update = channels.update().where(channels.c.id == row.id)
        transaction.execute(update, {"routes": [RouteFilter()]})
    return transaction.execute(query).all() if corrupt_rows else rows


def _list_affected_jobs(transaction: Transaction, alert: Alert) -> list[AffectedJob]:
    """The `subject` of `scheduler_down` is the id of its source, in hexadecimal."""
    if alert.kind != "scheduler_down":
        return []
    return list_scheduled(transaction, int(alert.subject, 16))


def _select_channels(
    transaction: Transaction, pending: PendingAlert, channel_rows: Sequence[Any], now: float
) -> list[Any]:
    alert, channel_ids = pending.alert, pending.channel_ids
    affected_jobs = _list_affected_jobs(transaction, alert)
    if pending.follows and "scheduler_down" in (alert.kind, *alert.about):
        # The jobs that routed the first alert may be gone by now.
        channel_ids |= list_channel_ids(transaction, [pending.follows])
    candidates = [row for row in channel_rows if row.name != pending.excluded_channel]
    routed = [
        row
        for row in candidates
        if row.id in channel_ids or matches_any_route(row.routes, alert, affected_jobs)
    ]
    working = (row.failing_since is None and row.seen_at > now - DAY for row in routed)
    return candidates if pending.must_deliver and not any(working) else routed


def _enqueue_deliveries(transaction: Transaction, channel: int, alert_ids: list[int]) -> None:
    new_rows = select(bindparam("channel", type_=channels.c.id.type), alerts.c.id).where(
        InKeys(alerts.c.id)
    )
    statement = deliveries.insert().from_select(["channel_id", "alert_id"], new_rows)
    transaction.execute_by_keys(statement, alert_ids, channel=channel)


def register_channel(
    transaction: Transaction,
    name: str,
    routes: Sequence[RouteFilter],
    now: float,
    *,
    retry_refused: bool,
) -> None:
    """Create or update channel `name`, and enqueue the alerts of open incidents that it lacks.

    `retry_refused` also requeues those that it refused, since its settings may have been fixed.
    """
    channel, values = compute_key(transaction.app, name), {"seen_at": now, "routes": list(routes)}
    if not transaction.execute(channels.update().where(channels.c.id == channel), values).rowcount:
        transaction.execute(
            channels.insert(), {"id": channel, "app_id": transaction.app_id, "name": name, **values}
        )
    open_alerts = (
        select(alerts.c.id)
        .join_from(incidents, alerts, alerts.c.incident == incidents.c.id)
        .where(incidents.c.app_id == transaction.app_id, ~incidents.c.is_finalized)
    )
    matches_channel = deliveries.c.channel_id == channel
    if retry_refused:
        # A channel that is down also retries its latest alert, since only a success ends that.
        is_down = exists().where(channels.c.id == channel, channels.c.down_alerted_at.is_not(None))
        latest = select(func.max(deliveries.c.alert_id)).where(matches_channel, is_down)
        update_refused = deliveries.update().where(
            matches_channel,
            deliveries.c.state == "refused",
            deliveries.c.alert_id.in_(open_alerts)
            | (deliveries.c.alert_id == transaction.execute(latest).scalar()),
        )
        transaction.execute(update_refused.values(state="pending", attempts=0, retry_at=None))
    is_queued = (
        select(deliveries.c.alert_id)
        .where(matches_channel, deliveries.c.alert_id == alerts.c.id)
        .exists()
    )
    unqueued = transaction.execute(open_alerts.add_columns(alerts.c.alert).where(~is_queued))
    routed_ids = [
        row.id
        for row in unqueued
        if isinstance(row.alert, CorruptValue)
        or matches_any_route(routes, row.alert, _list_affected_jobs(transaction, row.alert))
    ]
    if routed_ids:
        _enqueue_deliveries(transaction, channel, routed_ids)


def list_pending(transaction: Transaction, name: str, limit: int) -> list[Delivery]:
    rows = transaction.execute(
        _PENDING, {"channel": compute_key(transaction.app, name), "limit": limit}
    )
    return list(map(Delivery._make, rows))


def get_newest_pending(transaction: Transaction, name: str) -> tuple[int, float]:
    """Return the id and creation time of the newest pending alert, or zeros if there is none."""
    newest = select(func.max(deliveries.c.alert_id)).where(
        _MATCHES_CHANNEL, deliveries.c.state == "pending"
    )
    query = select(alerts.c.id, alerts.c.at).where(alerts.c.id == newest.scalar_subquery())
    row = transaction.execute(query, {"channel": compute_key(transaction.app, name)}).first()
    return (row.id, row.at) if row else (0, 0.0)


def claim_channel(
    transaction: Transaction, name: str, process: str, now: float, max_seconds: float
) -> bool:
    """Make `process` the channel's only sender, for one batch.

    Another process's claim lasts for `max_seconds`, and no longer than its lease.
    """
    matches_channel = channels.c.id == compute_key(transaction.app, name)
    other_claim = (
        select(processes.c.last_seen_at, channels.c.claimed_at)
        .join_from(channels, processes, processes.c.id == channels.c.claimed_by)
        .where(matches_channel, processes.c.id != process)
    )
    claim = transaction.execute(other_claim).first()
    if claim is not None and claim.claimed_at is None:  # release 0.1.0 records no time
        transaction.execute(channels.update().where(matches_channel).values(claimed_at=now))
    if claim is not None:
        has_lease = now <= max(claim.last_seen_at + LEASE_SECONDS, transaction.lease_hold_until)
        if has_lease and abs(now - (claim.claimed_at or now)) <= max_seconds:
            return False
    transaction.execute(
        channels.update().where(matches_channel), {"claimed_by": process, "claimed_at": now}
    )
    return True


def release_channel(transaction: Transaction, name: str, process: str) -> None:
    is_owned = (channels.c.id == compute_key(transaction.app, name)) & (
        channels.c.claimed_by == process
    )
    transaction.execute(channels.update().where(is_owned).values(claimed_by=None, claimed_at=None))


def load_alerts(
    transaction: Transaction, name: str, ids: Collection[int]
) -> dict[int, tuple[Alert, str | None]]:
    """Return, by id, each alert and the channel's receipt for the message that it follows."""
    rows = transaction.select_by_keys(_LOAD, ids)
    followed = {follows for _, _, follows in rows if follows}
    receipts = dict(
        transaction.select_by_keys(_RECEIPTS, followed, channel=compute_key(transaction.app, name))
    )
    return {
        alert_id: (
            rebuild_alert(transaction, alert_id, alert)
            if isinstance(alert, CorruptValue)
            else alert,
            receipts.get(follows),
        )
        for alert_id, alert, follows in rows
    }


def save_deliveries(transaction: Transaction, name: str, changed: Iterable[Delivery]) -> None:
    """Deliveries with equal values share one UPDATE."""
    ids_by_values: dict[Delivery, list[int]] = defaultdict(list)
    for delivery in changed:
        ids_by_values[delivery._replace(alert_id=0)].append(delivery.alert_id)
    for values, ids in ids_by_values.items():
        transaction.execute_by_keys(
            _SAVE,
            ids,
            channel=compute_key(transaction.app, name),
            state=values.state,
            attempts=values.attempts,
            retry_at=values.retry_at,
            receipt=values.receipt,
            error=values.error,
        )
