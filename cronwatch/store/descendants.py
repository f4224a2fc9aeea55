"""Descendants, and the totals of their roots."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import bindparam, exists, func, select

from cronwatch.rules.descendants import (
    FAILED,
    MAX_RETAINED_FAILURES,
    PENDING,
    DescendantState,
    DescendantStatus,
    RootState,
)
from cronwatch.store.database import InKeys, Transaction
from cronwatch.store.tables import CorruptValue, compute_key, descendants, roots, runs

_PAGE_SIZE = 1_000
# SQLite holds a transaction's changes in memory.
_PAGES_PER_COMPACTION = 10

_LOAD_ROOTS = select(roots.c.id, roots.c.state, roots.c.deadline).where(InKeys(roots.c.id))
_INSERT_ROOT, _UPDATE_ROOT = roots.insert(), roots.update().where(roots.c.id == bindparam("key"))
_SELECT = select(descendants.c.id, descendants.c.state)
_LOAD = _SELECT.where(InKeys(descendants.c.id))
_INSERT = descendants.insert()
_UPDATE = descendants.update().where(descendants.c.id == bindparam("key"))
_DELETE = descendants.delete().where(InKeys(descendants.c.id))
_MATCHES_ROOT = descendants.c.root_id == bindparam("root")
_BY_STATUS = _SELECT.where(_MATCHES_ROOT, descendants.c.status == bindparam("of_status"))
_PAGE = (
    _BY_STATUS.add_columns(descendants.c.number)
    .where(descendants.c.number > bindparam("after"))
    .order_by(descendants.c.number)
    .limit(_PAGE_SIZE)
)
_FAILURE_ORDER = (descendants.c.status.desc(), descendants.c.failed_at, descendants.c.id)
_RUNNING = select(descendants.c.id, descendants.c.root_id).where(
    descendants.c.process == bindparam("of_process")
)


def compute_root_id(job_id: int, run_id: str) -> int:
    return compute_key(str(job_id), run_id)


def compute_row_id(root_id: int, descendant_id: str) -> int:
    return compute_key(str(root_id), descendant_id)


def load_roots(transaction: Transaction, ids: Collection[int]) -> dict[int, RootState | None]:
    """A root whose state is corrupt maps to None."""
    loaded: dict[int, RootState | None] = {}
    for root_id, state, deadline in transaction.select_by_keys(_LOAD_ROOTS, ids):
        if isinstance(state, CorruptValue):
            transaction.corrupt_values["the totals of a run's child tasks"] = state
            loaded[root_id] = None
        else:
            loaded[root_id], state.deadline = state, deadline  # clock repair changes the column
    return loaded


def save_roots(
    transaction: Transaction,
    new: Collection[RootState],
    existing: Collection[RootState],
    now: float,
) -> None:
    def build_row(root: RootState, id_parameter: str) -> dict[str, Any]:
        return {
            id_parameter: root.id,
            "state": root,
            "status": _get_root_status(root),
            "deadline": root.deadline,
            "updated_at": now,
        }

    transaction.execute_many(
        _INSERT_ROOT,
        [
            build_row(root, "id")
            | {"app_id": transaction.app_id, "job_id": root.job_id, "run_id": root.run_id}
            for root in new
        ],
    )
    transaction.execute_many(_UPDATE_ROOT, [build_row(root, "key") for root in existing])


def _get_root_status(root: RootState) -> str | None:
    if root.count_descendants(*FAILED):
        return "failed"
    awaits_sends = root.missing_count and not root.has_timed_out
    return "running" if awaits_sends or root.count_descendants(*PENDING) else None


def list_due_root_ids(transaction: Transaction, until: float) -> list[int]:
    query = select(roots.c.id).where(roots.c.app_id == transaction.app_id)
    query = query.where(roots.c.deadline <= until).order_by(roots.c.deadline)
    return list(transaction.execute(query).scalars())


def load_descendants(transaction: Transaction, ids: Collection[int]) -> dict[int, DescendantState]:
    return _read_states(transaction, transaction.select_by_keys(_LOAD, ids))


def iter_pages(
    transaction: Transaction, root_id: int, status: DescendantStatus
) -> Iterator[dict[int, DescendantState]]:
    """The caller may save each page before it takes the next."""
    values = {"root": root_id, "of_status": status, "after": -1}
    while rows := transaction.execute(_PAGE, values).all():
        yield _read_states(transaction, rows)
        values["after"] = rows[-1].number


def list_running_ids(transaction: Transaction, process: str) -> dict[int, int]:
    """Return the root id of each descendant that `process` is running, by row id."""
    return {row.id: row.root_id for row in transaction.execute(_RUNNING, {"of_process": process})}


def load_failures(transaction: Transaction, root_id: int, limit: int) -> dict[int, DescendantState]:
    """Return the earliest failures. Those on which the root's job alerts come first."""
    query = (
        select(descendants.c.id)
        .where(_MATCHES_ROOT, descendants.c.status.in_(FAILED))
        .order_by(*_FAILURE_ORDER)
        .limit(limit)
    )
    ids = transaction.execute(query, {"root": root_id}).scalars().all()
    states = load_descendants(transaction, ids)
    return {row_id: states[row_id] for row_id in ids}


def load_failures_by_root(
    transaction: Transaction, root_ids: Collection[int], limit: int
) -> dict[int, list[DescendantState]]:
    """Return the result of `load_failures` for each root, without a statement for each."""
    rank = func.row_number().over(partition_by=descendants.c.root_id, order_by=_FAILURE_ORDER)
    ranked = (
        select(descendants.c.id, descendants.c.root_id, rank.label("failure_rank"))
        .where(InKeys(descendants.c.root_id), descendants.c.status.in_(FAILED))
        .subquery()
    )
    query = select(ranked).where(ranked.c.failure_rank <= limit).order_by(ranked.c.failure_rank)
    rows = transaction.select_by_keys(query, root_ids)
    states = load_descendants(transaction, [row.id for row in rows])
    failures: dict[int, list[DescendantState]] = {}
    for row in rows:
        if state := states.get(row.id):  # compaction may have deleted it since the first statement
            failures.setdefault(row.root_id, []).append(state)
    return failures


def insert_descendants(
    transaction: Transaction, states: Mapping[int, DescendantState], root_ids: Mapping[int, int]
) -> None:
    rows = [
        _build_row(state) | {"id": row_id, "root_id": root_ids[row_id]}
        for row_id, state in states.items()
    ]
    transaction.execute_many(_INSERT, rows)


def update_descendants(transaction: Transaction, states: Mapping[int, DescendantState]) -> None:
    rows = [_build_row(state) | {"key": row_id} for row_id, state in states.items()]
    transaction.execute_many(_UPDATE, rows)


def compact_root(transaction: Transaction, root: RootState) -> bool:
    """Delete descendants other than the first failed ones. Return whether more remain."""
    has_failures = root.count_descendants(*FAILED)
    retained = load_failures(transaction, root.id, MAX_RETAINED_FAILURES) if has_failures else {}
    pages = range(_PAGES_PER_COMPACTION)
    return not any(_delete_page(transaction, [root.id], retained) for _ in pages)


def delete_roots(transaction: Transaction, root_ids: Collection[int]) -> None:
    while not _delete_page(transaction, root_ids):
        pass
    transaction.execute_by_keys(roots.delete().where(InKeys(roots.c.id)), root_ids)


def delete_job_roots(transaction: Transaction, job_id: int) -> None:
    query = select(roots.c.id).where(roots.c.job_id == job_id).limit(_PAGE_SIZE)
    while root_ids := transaction.execute(query).scalars().all():
        delete_roots(transaction, root_ids)


def delete_expired_roots(before: float, transaction: Transaction) -> bool:
    """Delete one batch of the roots whose run is gone. Return whether it was the last."""
    query = select(roots.c.id).where(
        roots.c.app_id == transaction.app_id,
        roots.c.updated_at < before,
        roots.c.deadline.is_(None),
        ~exists().where(runs.c.id == roots.c.run_id),
    )
    root_ids = transaction.execute(query.limit(_PAGE_SIZE)).scalars().all()
    if not _delete_page(transaction, root_ids):
        return False
    delete_roots(transaction, root_ids)
    return len(root_ids) < _PAGE_SIZE


def _delete_page(
    transaction: Transaction, root_ids: Collection[int], retained_ids: Collection[int] = ()
) -> bool:
    """Return whether it was the last. A single statement could exceed the statement timeout."""
    query = select(descendants.c.id).where(InKeys(descendants.c.root_id)).limit(_PAGE_SIZE)
    ids = [row.id for row in transaction.select_by_keys(query, root_ids)]
    transaction.execute_by_keys(_DELETE, [each for each in ids if each not in retained_ids])
    return len(ids) < _PAGE_SIZE


def _read_states(transaction: Transaction, rows: Collection[Any]) -> dict[int, DescendantState]:
    states = {}
    for row_id, state, *_ in rows:
        if isinstance(state, CorruptValue):
            transaction.corrupt_values["the state of a child task"] = state
            state = DescendantState("")
        states[row_id] = state
    return states


def _build_row(state: DescendantState) -> dict[str, Any]:
    return {
        "status": state.status,
        "process": state.process if state.status == "running" else None,
        "failed_at": state.failure.at if state.failure else None,
        "state": state,
    }
