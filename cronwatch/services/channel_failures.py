"""channel_down: a channel has delivered nothing for `MAX_STALL_SECONDS`, although it was tried."""

from typing import NamedTuple

from cronwatch.durations import format_duration
from cronwatch.rules import messages
from cronwatch.rules.context import PendingAlert
from cronwatch.rules.state import MAX_STALL_SECONDS
from cronwatch.schedules.zones import DAY
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import channel_health, outbox
from cronwatch.store.channel_health import ChannelFailure


class BatchResult(NamedTuple):
    """The latest batch of sends. `failed_at` is its start, if its last send failed."""

    has_delivered: bool = False
    failed_at: float | None = None
    error: str | None = None


def is_alert_due(failure: ChannelFailure, now: float) -> bool:
    is_down = failure.since is not None and now > failure.since + MAX_STALL_SECONDS
    return is_down and (failure.alerted_at is None or abs(now - failure.alerted_at) > DAY)


def evaluate_channel(unit: UnitOfWork, name: str, result: BatchResult) -> None:
    stored = failure = channel_health.get_failure(unit.transaction, name)
    if result.has_delivered:
        if failure.alerted_at is not None:
            _raise_recovery(unit, name)
        failure = ChannelFailure(None, None, None)
    if result.failed_at is not None:
        since = min(failure.since or result.failed_at, result.failed_at)
        failure = failure._replace(since=since, error=result.error)
    if is_alert_due(failure, unit.now):
        _raise_channel_down(unit, name, failure)
        failure = failure._replace(alerted_at=unit.now)
    if failure != stored:
        channel_health.save_failure(unit.transaction, name, failure)


def _raise_channel_down(unit: UnitOfWork, name: str, failure: ChannelFailure) -> None:
    duration = format_duration(unit.now - (failure.since or unit.now), units=2)
    cause = f"it has delivered nothing for {duration}: {failure.error}"
    alert = messages.build_app_alert(
        unit.transaction.app,
        "channel_down",
        f"The channel {name} is down",
        [f"Why: {cause}", "Alerts that are routed only to it reach nobody."],
        unit.now,
        cause=cause,
        key=name,
        is_reminder=failure.alerted_at is not None,
    )
    # A channel that refused its alerts has nothing left to retry, so this one tests it.
    is_retrying = bool(outbox.list_pending(unit.transaction, name, 1))
    unit.alerts.append(
        PendingAlert(alert, must_deliver=True, excluded_channel=name if is_retrying else None)
    )


def _raise_recovery(unit: UnitOfWork, name: str) -> None:
    alert = messages.build_app_alert(
        unit.transaction.app,
        "recovered",
        f"The channel {name} recovered",
        ["It delivers alerts again.", "Was: channel_down"],
        unit.now,
        key=name,
        about="channel_down",
    )
    unit.alerts.append(PendingAlert(alert, must_deliver=True, excluded_channel=name))
