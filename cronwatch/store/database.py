"""Connections and transactions."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import batched
from typing import Any, cast

import msgspec
from sqlalchemy import Connection, Executable, any_, bindparam, select
from sqlalchemy.exc import DBAPIError, StatementError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from cronwatch.errors import DataRejectedError, StoreError, StoreNotFoundError
from cronwatch.rules.clock import AppClock
from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.silences import Silence
from cronwatch.store import dialects, lock_holders, migrations, sqlite_locks
from cronwatch.store.sqlite_connection import SqliteConnection
from cronwatch.store.tables import CorruptValue, apps, compute_key
from cronwatch.store.url import StoreUrl
from cronwatch.system import forks
from cronwatch.system.threads import is_background_thread
from cronwatch.system.tracing import suppress_tracing
from cronwatch.text import collapse_whitespace, compute_digest, truncate_text

_SQLITE_LOCK_TIMEOUT = 5.0
# How long a thread waits for the pooled connection to a server before it opens a second one.
_BACKGROUND_POOL_WAIT, _FOREGROUND_POOL_WAIT = 10.0, 0.05
# A transaction that takes this long counts as an outage, even if it raises no error.
_STALL_THRESHOLD = 10.0
_KEYS_PER_STATEMENT = 1_000
# A larger batch fills the socket buffer, which can stall for 200 ms.
_ROWS_PER_BATCH = 100


class Transaction:
    """A transaction on behalf of one app."""

    def __init__(self, connection: Connection, app: str, store_id: str) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.app = app
        self.app_id = compute_key(app)
        self.store_id = store_id
        self.store_fingerprint = compute_digest(store_id, app)
        # `Database.write` loads these from the app's row.
        self.hold_until = self.lease_hold_until = self.restored_until = 0.0
        self.hold_count = self.generation = self.write_count = 0
        self.silences: tuple[Silence, ...] = ()
        self.clock: AppClock | None = None
        self.has_unsaved_clock = False
        # The values that readers have replaced with a fallback, by the name of their item.
        self.corrupt_values: dict[str, CorruptValue] = {}

    def load_app_row(self, row: Any, now: float) -> None:
        if isinstance(row.silences, CorruptValue):
            self.corrupt_values["the app's silences"] = row.silences
        else:
            self.silences = row.silences
        with suppress(ValueError, RecursionError):  # a missing clock is inferred from other rows
            self.clock = msgspec.json.decode(row.clock or "", type=AppClock)
            now = max(now, self.clock.latest_at)
        # A hold that ends later than any could was started under a wrong clock.
        self.hold_until, lease_hold_until = (
            until if until and until <= now + 2 * LEASE_SECONDS else 0.0
            for until in (row.hold_until, row.lease_hold_until)
        )
        self.lease_hold_until = max(self.hold_until, lease_hold_until)
        self.hold_count, self.restored_until = row.hold_count or 0, row.restored_until or 0.0
        self.generation, self.write_count = row.generation or 0, row.write_count or 0

    def select_by_keys(
        self, statement: Executable, keys: Iterable[object], **values: object
    ) -> list[Any]:
        """Execute `statement`, which has an `InKeys` condition, for any number of `keys`."""
        return [
            row
            for chunk in batched(keys, _KEYS_PER_STATEMENT, strict=False)
            for row in self.execute(statement, {"keys": list(chunk), **values}).all()
        ]

    def execute_by_keys(
        self, statement: Executable, keys: Iterable[object], **values: object
    ) -> None:
        for chunk in batched(keys, _KEYS_PER_STATEMENT, strict=False):
            self.execute(statement, {"keys": list(chunk), **values})

    def execute_many(self, statement: Executable, values: Sequence[dict[str, Any]]) -> None:
        for chunk in batched(values, _ROWS_PER_BATCH, strict=False):
            self.execute(statement, list(chunk))


class Database:
    """A store's engine and schema.

    An error or a stall sets `has_failed`, and only the caller resets it. With `may_create=False`,
    a missing store raises `StoreNotFoundError`; an existing one is still upgraded.
    """

    def __init__(self, url: StoreUrl, now: Callable[[], float], *, may_create: bool = True) -> None:
        self.url = url
        self._now = now
        self._may_create = may_create
        self._is_sqlite = url.dialect == "sqlite"
        self._engine = dialects.build_engine(url)
        self._store_id: str | None = None
        self._pool_lock = threading.RLock()
        self._sqlite_connection: SqliteConnection | None = None
        self._lock_app = (
            select(
                apps,
                migrations.build_store_id_column(),
                *lock_holders.build_holder_columns(url.dialect),
            )
            .where(apps.c.id == bindparam("app_id"))
            .with_for_update()
        )
        self.has_failed = False
        self._used_at: float | None = None

    def read(self, app: str = "") -> AbstractContextManager[Transaction]:
        return self._begin_on_schema(app, writing=False)

    def write_without_app_lock(self, app: str) -> AbstractContextManager[Transaction]:
        """Begin a write transaction for statements that are atomic on their own."""
        return self._begin_on_schema(app, writing=True)

    @contextmanager
    def write(self, app: str) -> Iterator[Transaction]:
        """Begin a write transaction that holds the row lock of `app`."""
        while True:
            with self.write_without_app_lock(app) as transaction:
                row = self._lock_app_row(transaction)
                if row is not None and row.store_id != transaction.store_id:
                    self._store_id = None
                    continue
                if row is not None:
                    transaction.load_app_row(row, self._now())
                    yield transaction
                    break
                # Commit before locking: in MySQL, two transactions whose INSERT finds a duplicate
                # both hold a shared lock on the row, and would deadlock upgrading it.
                defaults = {"name": app, "hold_until": 0, "cleaned_at": self._now(), "silences": ()}
                dialects.insert_if_absent(
                    transaction.connection, apps, {"id": transaction.app_id, **defaults}
                )

    def _lock_app_row(self, transaction: Transaction) -> Any:
        try:
            return transaction.execute(self._lock_app, {"app_id": transaction.app_id}).first()
        except DBAPIError as error:
            if dialects.is_statement_timeout(error):
                with suppress(*dialects.DATABASE_ERRORS), self._engine.begin() as connection:
                    lock_holders.terminate_stopped_holders(connection)
            raise

    def release_idle_connection(self, min_idle_seconds: float) -> None:
        """Close the connection to a server, which limits their number, unless it was just used."""
        used_at = self._used_at
        if used_at and not self._is_sqlite and time.monotonic() > used_at + min_idle_seconds:
            self._used_at = None
            self._engine.dispose()

    def close(self) -> None:
        with forks.fork_lock:
            self._engine.dispose()

    def abandon(self) -> None:
        """Drop inherited connections in a forked child, leaving the parent's sockets open.

        A SQLite connection is closed, or SQLite would assume that the child holds its file locks.
        """
        self._engine.dispose(close=self._is_sqlite)

    @contextmanager
    def _begin_on_schema(self, app: str, *, writing: bool) -> Iterator[Transaction]:
        while True:
            store_id = self._ensure_schema()
            with self._transaction(writing=writing) as connection:
                if self._store_id == store_id:  # or the SQLite file was just reopened
                    yield Transaction(connection, app, store_id)
                    return

    def _ensure_schema(self) -> str:
        """Create or upgrade the schema on first use and after a failure. Return the store id."""
        if (store_id := self._store_id) is not None:
            return store_id
        if self._is_sqlite and not self._may_create and not os.path.exists(self.url.database or ""):
            raise StoreNotFoundError(f"there is no store at {self.url.database}")
        with self._transaction(writing=False) as connection:
            info = migrations.read_schema_info(connection)
        if info is None:
            if not self._may_create:
                raise StoreNotFoundError(f"the database {self.url} has no cronwatch tables")
            with self._transaction(writing=True) as connection:
                info = migrations.create_schema(connection)
        with self._track_failures():
            migrations.upgrade_schema(partial(self._begin, writing=True), info.revision)
        self._store_id = info.store_id
        return info.store_id

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Connection]:
        with self._track_failures() as start, self._begin(writing=writing) as connection:
            self._detect_stall(*start)
            yield connection

    @contextmanager
    def _begin(self, *, writing: bool) -> Iterator[Connection]:
        with suppress_tracing(), ExitStack() as stack:
            if self._is_sqlite:
                connection = self._begin_sqlite(stack, writing)
            else:
                is_background = is_background_thread.get()
                if self._pool_lock.acquire(
                    timeout=_BACKGROUND_POOL_WAIT if is_background else _FOREGROUND_POOL_WAIT
                ):
                    stack.callback(self._pool_lock.release)
                connection = stack.enter_context(self._engine.connect())
            yield connection
            connection.commit()

    @contextmanager
    def _track_failures(self) -> Iterator[tuple[float, float]]:
        """Record errors and stalls, and raise `StoreError`. Yield the wall and monotonic time."""
        start = (self._now(), time.monotonic())
        try:
            yield start
        except dialects.DATABASE_ERRORS as error:
            self._store_id = None
            cause = error.orig if isinstance(error, StatementError) else error
            reason = truncate_text(collapse_whitespace(str(cause)), 500)
            reason += "".join(f"; {note}" for note in getattr(error, "__notes__", ()))
            if self._is_sqlite and self.url.database:
                reason += self._handle_sqlite_error(self.url.database, error)
            if dialects.is_rejection(error):
                raise DataRejectedError(
                    f"the store {self.url} rejected a statement: {reason}"
                ) from None
            self.has_failed = True
            raise StoreError(f"the store {self.url} cannot be used: {reason}") from None
        finally:
            self._used_at = time.monotonic()
            self._detect_stall(*start)

    def _handle_sqlite_error(self, path: str, error: Exception) -> str:
        """Discard the connection, unless it only found the file locked. Return a message suffix."""
        if isinstance(error, DBAPIError | BlockingIOError) and dialects.is_lock_timeout(error):
            holder = lock_holders.describe_sqlite_holder(path)
            return f" by {holder}" if holder else ""
        with suppress(*dialects.DATABASE_ERRORS), forks.fork_lock:
            self._discard_sqlite_connection()
        return ""

    def _detect_stall(self, started_at: float, monotonic_start: float) -> None:
        if time.monotonic() > monotonic_start + 1 and self._now() > started_at + _STALL_THRESHOLD:
            self.has_failed = True

    def _begin_sqlite(self, stack: ExitStack, writing: bool) -> Connection:
        """`fork_lock` serializes use of the single connection, and delays forks until commit."""
        deadline = time.monotonic() + _SQLITE_LOCK_TIMEOUT
        while True:
            with ExitStack() as attempt:
                attempt.enter_context(forks.fork_lock)
                try:
                    connection = attempt.enter_context(self._connect_sqlite())
                    if writing and self.url.database:
                        attempt.enter_context(sqlite_locks.lock_for_writing(self.url.database))
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                except (DBAPIError, BlockingIOError) as error:
                    if not dialects.is_lock_timeout(error) or time.monotonic() > deadline:
                        raise
                else:
                    stack.enter_context(attempt.pop_all())
                    return connection
            time.sleep(0.002)

    def _discard_sqlite_connection(self) -> None:
        if self._sqlite_connection is not None and self._sqlite_connection.is_stale():
            self._sqlite_connection.remove_orphaned_files()
        self._store_id = self._sqlite_connection = None
        self._engine.dispose()

    def _connect_sqlite(self) -> Connection:
        if self._sqlite_connection is not None and self._sqlite_connection.is_stale():
            self._discard_sqlite_connection()
        connection = self._engine.connect()
        self._sqlite_connection = cast(SqliteConnection, connection.connection.dbapi_connection)
        return connection


class InKeys(FunctionElement[bool]):
    """The condition that a column's value is in the bound parameter `keys`.

    Its type is not Boolean: SQLAlchemy would then emit `... = 1`, and SQLite would use no index.
    """

    inherit_cache = True


@compiles(InKeys)
def _compile_in_list(condition: InKeys, compiler: SQLCompiler, **options: Any) -> str:
    (column,) = condition.clauses
    return compiler.process(column.in_(bindparam("keys", expanding=True)), **options)


@compiles(InKeys, "postgresql")
def _compile_any_array(condition: InKeys, compiler: SQLCompiler, **options: Any) -> str:
    """Bind one array: psycopg takes longer to bind each key than the server takes to answer."""
    (column,) = condition.clauses
    return compiler.process(column == any_(bindparam("keys")), **options)
