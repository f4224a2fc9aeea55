"""Per-app state: the outage hold, silences, check and cleanup times, and bookmarks."""

import msgspec
from sqlalchemy import select

from cronwatch.silences import Silence
from cronwatch.store.database import Transaction
from cronwatch.store.tables import apps, bookmarks, compute_key, processes


def _update_app(transaction: Transaction, **values: object) -> None:
    transaction.execute(apps.update().where(apps.c.id == transaction.app_id), values)


def start_hold(transaction: Transaction, until: float, *, leases_only: bool) -> None:
    transaction.lease_hold_until = until
    transaction.hold_until = transaction.hold_until if leases_only else until
    transaction.hold_count += 1
    _update_app(
        transaction,
        hold_until=transaction.hold_until,
        lease_hold_until=until,
        hold_count=transaction.hold_count,
    )


def reset_hold_count(transaction: Transaction) -> None:
    transaction.hold_count = 0
    _update_app(transaction, hold_count=0)


def cancel_holds(transaction: Transaction) -> None:
    transaction.hold_until = transaction.lease_hold_until = 0.0
    _update_app(transaction, hold_until=0.0, lease_hold_until=0.0)


def count_write(transaction: Transaction) -> None:
    transaction.write_count += 1
    save_clock(transaction, write_count=transaction.write_count)


def save_clock(transaction: Transaction, **other_values: object) -> None:
    transaction.has_unsaved_clock = False
    _update_app(transaction, clock=msgspec.json.encode(transaction.clock).decode(), **other_values)


def set_restore(transaction: Transaction, generation: int, restored_until: float) -> None:
    transaction.generation, transaction.restored_until = generation, restored_until
    _update_app(transaction, generation=generation, restored_until=restored_until)


def set_silences(transaction: Transaction, silences: tuple[Silence, ...]) -> None:
    transaction.silences = silences
    _update_app(transaction, silences=silences)


def record_check(transaction: Transaction, process: str, at: float, *, in_background: bool) -> None:
    _update_app(transaction, checked_at=at, checks_in_background=in_background)
    transaction.execute(processes.update().where(processes.c.id == process), {"checked_at": at})


def get_cleaned_at(transaction: Transaction) -> float:
    query = select(apps.c.cleaned_at).where(apps.c.id == transaction.app_id)
    return float(transaction.execute(query).scalar_one())


def set_cleaned_at(transaction: Transaction, at: float) -> None:
    _update_app(transaction, cleaned_at=at)


def get_bookmark(transaction: Transaction, name: str) -> str | None:
    query = select(bookmarks.c.cursor).where(bookmarks.c.id == compute_key(transaction.app, name))
    return transaction.execute(query).scalar()


def set_bookmark(transaction: Transaction, name: str, cursor: str) -> None:
    bookmark_id = compute_key(transaction.app, name)
    transaction.execute(bookmarks.delete().where(bookmarks.c.id == bookmark_id))
    transaction.execute(bookmarks.insert(), {"id": bookmark_id, "cursor": cursor})
