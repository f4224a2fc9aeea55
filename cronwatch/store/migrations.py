"""Schema creation and additive migrations.

To add a migration, define the new tables, columns and indexes in `tables.py` and append them to
`MIGRATIONS` as one list. Older releases keep using an upgraded store, so a new column in an
existing table must be nullable or have a server default.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Index, Label, Table, inspect, select
from sqlalchemy.exc import DBAPIError
lazy from alembic.migration import MigrationContext
lazy from alembic.operations import Operations

from cronwatch.errors import StoreError
from cronwatch.store import dialects, tables
from cronwatch.store.tables import meta, metadata
from cronwatch.store.widening import Widening, widen_column
from cronwatch.system import forks

type SchemaElement = Table | Column[Any] | Index | Widening
type BeginWrite = Callable[[], AbstractContextManager[Connection]]

# `tables.py` keeps these columns' original types, so a new store is widened too.
_WIDENINGS = [
    Widening("mysql", tables.jobs.c.tags),
    Widening("mysql", tables.bookmarks.c.cursor),
    Widening("postgresql", tables.apps.c.name),
    Widening("postgresql", tables.jobs.c.sort_name),
    Widening("postgresql", tables.processes.c.host),
    Widening("postgresql", tables.runs.c.host),
]

# Append only: a store's revision is the number of these that it has applied.
MIGRATIONS: list[list[SchemaElement]] = [
    [tables.open_runs_by_process],
    [
        *tables.apps.c[
            "lease_hold_until", "restored_until", "hold_count", "generation", "write_count"
        ],
        *tables.channels.c["claimed_at", "failing_since", "down_alerted_at", "error"],
        tables.quarantine,
    ],
    [tables.apps.c.clock],
    [*_WIDENINGS],
    [tables.claims.c.job_id, tables.tombstones],
    [tables.jobs.c.extension],
    [tables.problems],
    [
        tables.processes.c.tracks_descendants,
        tables.roots,
        tables.descendants,
        tables.queues,
        tables.legacy_hosts,
    ],
    [tables.run_keys],
]

# Every release refuses a higher version than its own, so only an incompatible change raises it.
SCHEMA_VERSION = 1

_VERSION_KEY = "schema_version"
_REVISION_KEY = "schema_revision"
_STORE_ID_KEY = "store_id"
# Short enough for a guard that opens the store to finish within its own timeout.
_STEP_TIMEOUT = 2.0
_RETRY_INTERVAL = 0.02
_UPGRADE_HINT = "the store needs an upgrade: run `cronwatch doctor` once as the owner of its tables"


class SchemaInfo(NamedTuple):
    store_id: str
    revision: int


def read_schema_info(connection: Connection) -> SchemaInfo | None:
    """Return None if the schema is missing or its creation was interrupted."""
    if not inspect(connection).has_table(meta.name):
        return None
    values = {row.name: str(row.value) for row in connection.execute(select(meta))}
    if int(values.get(_VERSION_KEY, 0)) > SCHEMA_VERSION:
        raise StoreError(
            f"the store has schema version {values[_VERSION_KEY]}, but this release supports only "
            f"version {SCHEMA_VERSION}: upgrade cronwatch-monitor. The store was not modified"
        )
    if _STORE_ID_KEY not in values:
        return None
    return SchemaInfo(values[_STORE_ID_KEY], int(values.get(_REVISION_KEY, 0)))


def build_store_id_column() -> Label[str]:
    """Selecting this along with a row detects tables that were dropped and created again."""
    return select(meta.c.value).where(meta.c.name == _STORE_ID_KEY).label("store_id")


def create_schema(connection: Connection) -> SchemaInfo:
    """Create the latest schema, unless a concurrent process has created one."""
    with dialects.lock_schema(connection):
        if existing := read_schema_info(connection):
            return existing
        if inspect(connection).has_table(meta.name):
            # MySQL commits each DDL statement, so any release may have left a partial schema.
            for element in _expand_tables(metadata.sorted_tables):
                _add_if_missing(connection, element)
        else:
            _reject_foreign_tables(connection)
            meta.create(connection)
            metadata.create_all(connection)
        for widening in _WIDENINGS:
            widen_column(connection, widening)
        info = SchemaInfo(os.urandom(12).hex(), len(MIGRATIONS))
        values = {
            _VERSION_KEY: SCHEMA_VERSION,
            _REVISION_KEY: info.revision,
            _STORE_ID_KEY: info.store_id,
        }
        connection.execute(
            meta.insert(), [{"name": name, "value": str(value)} for name, value in values.items()]
        )
        return info


def upgrade_schema(begin_write: BeginWrite, revision: int) -> None:
    """Apply the migrations after `revision`, if there are any.

    Queries work without a non-unique index or a widening. If one fails, because its table stays
    locked or the role is read-only, the store is used without it and the next process retries.
    """
    pending = [element for migration in MIGRATIONS[revision:] for element in migration]
    if not pending:
        return
    is_complete = True
    for element in _expand_tables(pending):
        try:
            _run_step(begin_write, partial(_add_if_missing, element=element))
        except dialects.DATABASE_ERRORS as error:
            if isinstance(element, Table | Column) or (
                isinstance(element, Index) and element.unique
            ):
                error.add_note(_UPGRADE_HINT)
                raise
            is_complete = False
    if is_complete:
        # The revision only spares later processes the reflection.
        with suppress(*dialects.DATABASE_ERRORS):
            _run_step(begin_write, _record_revision)


def _expand_tables(elements: Iterable[SchemaElement]) -> Iterator[SchemaElement]:
    """Yield each table with its columns and indexes, which an interrupted run may have omitted."""
    for element in elements:
        yield element
        if isinstance(element, Table):
            yield from (*element.columns, *element.indexes)


def _run_step(begin_write: BeginWrite, step: Callable[[Connection], None]) -> None:
    """Run `step` in its own transaction: with one table locked, it cannot deadlock a writer."""
    deadline = time.monotonic() + _STEP_TIMEOUT
    while True:
        try:
            with (
                begin_write() as connection,
                dialects.lock_schema(connection),
                dialects.limit_ddl_lock_wait(connection),
            ):
                return step(connection)
        except DBAPIError as error:
            if not dialects.is_lock_timeout(error) or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_INTERVAL)


def _add_if_missing(connection: Connection, element: SchemaElement) -> None:
    inspector = inspect(connection)
    match element:
        case Widening():
            widen_column(connection, element)
        case Table(name=name) if not inspector.has_table(name):
            _build_operations(connection).create_table(name, *element.columns, **element.kwargs)
        case Column(name=name, table=Table(name=table_name)):
            if all(column["name"] != name for column in inspector.get_columns(table_name)):
                _build_operations(connection).add_column(table_name, element)
        case Index(name=str(name), table=Table(name=table_name)):
            if not inspector.has_index(table_name, name):
                column_names = [column.name for column in element.columns]
                with dialects.allow_index_build(connection):
                    _build_operations(connection).create_index(
                        name, table_name, column_names, unique=element.unique
                    )


def _build_operations(connection: Connection) -> Operations:
    with forks.fork_lock:  # the first call imports Alembic
        return Operations(MigrationContext.configure(connection))


def _record_revision(connection: Connection) -> None:
    info = read_schema_info(connection)
    # A later release may have recorded a higher revision in the meantime.
    if info is not None and info.revision < len(MIGRATIONS):
        connection.execute(meta.delete().where(meta.c.name == _REVISION_KEY))
        connection.execute(meta.insert(), {"name": _REVISION_KEY, "value": str(len(MIGRATIONS))})


def _reject_foreign_tables(connection: Connection) -> None:
    conflicting_names = set(inspect(connection).get_table_names()) & set(metadata.tables)
    if conflicting_names:
        raise StoreError(
            f"the database has a table {min(conflicting_names)} that cronwatch-monitor did not "
            "create (cronwatch-sdk uses the same prefix): use another database"
        )
