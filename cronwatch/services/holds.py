"""Holds: short periods in which an app's deadlines are not evaluated, while processes catch up."""

from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import apps

# After this many holds, no other starts until a check has run. Each starts at most one lease after
# the previous one, so a process whose connection keeps failing delays alerts by 3 minutes at most.
MAX_CONSECUTIVE_HOLDS = 3


def start_outage_hold(unit: UnitOfWork) -> None:
    """The events that would clear a deadline may still be in other processes' journals."""
    if _needs_hold(unit, unit.transaction.hold_until):
        apps.start_hold(unit.transaction, unit.now + LEASE_SECONDS, leases_only=False)


def start_lease_hold(unit: UnitOfWork) -> None:
    """This process was paused, so others may have been too, and could not renew their leases."""
    if _needs_hold(unit, unit.transaction.lease_hold_until):
        apps.start_hold(unit.transaction, unit.now + LEASE_SECONDS, leases_only=True)


def record_completed_check(unit: UnitOfWork, checked_at: float) -> None:
    transaction = unit.transaction
    if transaction.hold_count and checked_at > transaction.lease_hold_until:
        apps.reset_hold_count(transaction)


def _needs_hold(unit: UnitOfWork, held_until: float) -> bool:
    """All the processes that recover from one outage share one hold."""
    is_held = held_until > unit.now + LEASE_SECONDS / 2
    return not is_held and unit.transaction.hold_count < MAX_CONSECUTIVE_HOLDS
