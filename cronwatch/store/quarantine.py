"""Events, rows and journals that could not be processed. One row holds an item's latest data."""

from typing import Any

from sqlalchemy import select

from cronwatch.store.database import Transaction
from cronwatch.store.tables import compute_key, quarantine

_MAX_LISTED = 100


def save_item(
    transaction: Transaction, item: str, reason: str, data: str, now: float
) -> float | None:
    """Return when a notice for `item` was last raised."""
    item_id = compute_key(transaction.app, item)
    values = {"reason": reason, "data": data, "at": now}
    query = select(quarantine.c.alerted_at, quarantine.c.occurrences)
    row = transaction.execute(query.where(quarantine.c.id == item_id)).first()
    if row is None:
        identity = {"id": item_id, "app_id": transaction.app_id, "item": item}
        transaction.execute(quarantine.insert(), {**identity, **values, "occurrences": 1})
        return None
    transaction.execute(
        quarantine.update().where(quarantine.c.id == item_id),
        {**values, "occurrences": row.occurrences + 1},
    )
    alerted_at: float | None = row.alerted_at
    return alerted_at


def set_alerted_at(transaction: Transaction, item: str, at: float) -> None:
    is_item = quarantine.c.id == compute_key(transaction.app, item)
    transaction.execute(quarantine.update().where(is_item), {"alerted_at": at})


def list_items(transaction: Transaction, app: str | None) -> list[Any]:
    """Return the most recent items, without their data."""
    query = select(*(column for column in quarantine.c if column is not quarantine.c.data))
    if app is not None:
        query = query.where(quarantine.c.app_id == compute_key(app))
    return list(transaction.execute(query.order_by(quarantine.c.at.desc()).limit(_MAX_LISTED)))
