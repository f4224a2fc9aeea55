"""Sets aside an event, row or journal that cannot be processed, so that it blocks nothing else."""

from typing import Protocol

from cronwatch.errors import CronwatchError
from cronwatch.rules import messages
from cronwatch.rules.context import PendingAlert
from cronwatch.schedules.zones import DAY
from cronwatch.store import quarantine
from cronwatch.store.database import Transaction
from cronwatch.text import collapse_whitespace, escape_controls, truncate_text

_MAX_REASON_LENGTH = 300
_MAX_DATA_LENGTH = 32 * 1024


class _Unit(Protocol):
    """The part of `UnitOfWork` that this module needs, since that class calls it too."""

    transaction: Transaction
    errors: list[Exception]

    @property
    def now(self) -> float: ...
    @property
    def alerts(self) -> list[PendingAlert]: ...


def quarantine_corrupt_values(unit: _Unit) -> None:
    corrupt_values = unit.transaction.corrupt_values
    for item, value in corrupt_values.items():
        quarantine_item(unit, item, value.reason, value.text)
    corrupt_values.clear()


def quarantine_item(unit: _Unit, item: str, reason: str, data: str = "") -> None:
    """Keep the latest `data` of `item`, and raise a notice for it at most once a day.

    `item` names it for a reader, as in "an event of job 'export'".
    """
    item, reason = _to_ascii(item, _MAX_REASON_LENGTH), _to_ascii(reason, _MAX_REASON_LENGTH)
    data = truncate_text(escape_controls(data), _MAX_DATA_LENGTH)
    transaction, now = unit.transaction, unit.now
    alerted_at = quarantine.save_item(
        transaction, item, reason, data.encode("ascii", "backslashreplace").decode(), now
    )
    if alerted_at is not None and abs(now - alerted_at) < DAY:
        return
    quarantine.set_alerted_at(transaction, item, now)
    unit.errors.append(CronwatchError(f"quarantined {item}: {reason}"))
    lines = [
        f"Why: {reason}",
        "Everything else is monitored as usual. `cronwatch doctor` lists it.",
    ]
    alert = messages.build_app_alert(
        transaction.app, "quarantined", f"Quarantined {item}", lines, now, cause=reason, key=item
    )
    unit.alerts.append(PendingAlert(alert, must_deliver=True))


def _to_ascii(text: str, max_length: int) -> str:
    """The text itself may be what the store rejected."""
    text = truncate_text(escape_controls(collapse_whitespace(text)), max_length)
    return text.encode("ascii", "backslashreplace").decode()
