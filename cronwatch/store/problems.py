"""Set-up problems. A row outlives its problem, so that a restart repeats no notice."""

from typing import Any

from sqlalchemy import select

from cronwatch.store.database import Transaction
from cronwatch.store.tables import compute_key, problems

_MAX_LISTED = 100


def load_problem(transaction: Transaction, key: str) -> Any:
    is_problem = problems.c.id == compute_key(transaction.app, key)
    return transaction.execute(select(problems).where(is_problem)).first()


def insert_problem(transaction: Transaction, key: str, **values: object) -> None:
    identity = {"id": compute_key(transaction.app, key), "app_id": transaction.app_id}
    transaction.execute(problems.insert(), identity | values)


def update_problem(transaction: Transaction, key: str, **values: object) -> None:
    is_problem = problems.c.id == compute_key(transaction.app, key)
    transaction.execute(problems.update().where(is_problem), values)


def list_problems(transaction: Transaction, app: str | None, reported_after: float) -> list[Any]:
    query = select(problems).where(~problems.c.is_cleared, problems.c.at > reported_after)
    if app is not None:
        query = query.where(problems.c.app_id == compute_key(app))
    return list(transaction.execute(query.order_by(problems.c.id).limit(_MAX_LISTED)))
