"""Stores the set-up problems that adapters report, and raises one notice for each."""

from cronwatch.events import PROBLEM_TTL, ProblemCleared, ProblemReported
from cronwatch.rules import messages
from cronwatch.rules.context import PendingAlert
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import problems


def apply_problem_report(unit: UnitOfWork, event: ProblemReported) -> None:
    transaction = unit.transaction
    row = problems.load_problem(transaction, event.key)
    if row and _is_superseded(unit, event.at, row.at):
        return
    # A renewal after a clearing comes from another process, whose problem never ended.
    was_alerted = bool(row and row.is_alerted and (event.is_renewal or not row.is_cleared))
    save = problems.update_problem if row else problems.insert_problem
    is_alerted = was_alerted or event.notice
    save(
        transaction,
        event.key,
        text=event.text,
        at=event.at,
        is_cleared=False,
        is_alerted=is_alerted,
    )
    if event.notice and not was_alerted:
        lines = [f"Why: {event.text}", "`cronwatch doctor` lists it until it is fixed."]
        alert = messages.build_app_alert(
            transaction.app,
            "setup_problem",
            "Set-up problem",
            lines,
            unit.now,
            cause=event.text,
            key=event.key,
        )
        unit.alerts.append(PendingAlert(alert, must_deliver=True))


def apply_problem_clearing(unit: UnitOfWork, event: ProblemCleared) -> None:
    row = problems.load_problem(unit.transaction, event.key)
    if row and not _is_superseded(unit, event.at, row.at):
        problems.update_problem(unit.transaction, event.key, at=event.at, is_cleared=True)


def _is_superseded(unit: UnitOfWork, event_at: float, stored_at: float) -> bool:
    """A `stored_at` far in the future came from a wrong clock."""
    return event_at < stored_at < unit.now + PROBLEM_TTL
