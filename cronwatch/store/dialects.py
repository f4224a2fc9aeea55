"""Engine settings, locks and statements that differ between SQLite, PostgreSQL and MySQL."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sqlalchemy import (
    Connection,
    Engine,
    StaticPool,
    Table,
    create_engine,
    event,
    func,
    select,
)
from sqlalchemy.dialects.mysql.base import MySQLDialect
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import (
    DBAPIError,
    InterfaceError,
    OperationalError,
    SQLAlchemyError,
    StatementError,
)
lazy from sqlalchemy.dialects import postgresql

from cronwatch.store import sqlite_connection, timeouts
from cronwatch.store.driver_arguments import open_connection
from cronwatch.store.url import StoreUrl
from cronwatch.system import forks
lazy from cronwatch.store.mysql_connection import MysqlConnection
lazy from cronwatch.store.postgresql_connection import PostgresqlConnection

DATABASE_ERRORS = (SQLAlchemyError, sqlite3.Error, OSError)

# All releases must use the same schema locks.
_POSTGRESQL_SCHEMA_LOCK = 0x63726F6E
_MYSQL_SCHEMA_LOCK = "cronwatch_schema"
_POSTGRESQL_LOCK_NOT_AVAILABLE = "55P03"
_POSTGRESQL_QUERY_CANCELED = "57014"
_MYSQL_LOCK_WAIT_TIMEOUT = 1205
# A read-only server, an idle timeout, a missing privilege and a missing table.
_OUTAGE_SQLSTATES = ("25006", "25P03", "42501", "42P01", "42S02")


def build_engine(store_url: StoreUrl) -> Engine:
    if store_url.dialect == "sqlite":
        return create_engine(
            "sqlite://",
            creator=partial(sqlite_connection.open_connection, store_url),
            poolclass=StaticPool,
            hide_parameters=True,
        )
    forks.load_codec("idna")
    engine = create_engine(
        f"{store_url.dialect}+{store_url.driver}://",
        connect_args={"connect_timeout": timeouts.CONNECT_TIMEOUT},
        isolation_level="READ COMMITTED",
        pool_size=1,
        pool_timeout=timeouts.CALL_TIMEOUT,
        pool_pre_ping=True,
        pool_use_lifo=True,
        hide_parameters=True,
    )
    with forks.fork_lock:  # resolves the lazy import
        is_postgresql = store_url.dialect == "postgresql"
        connect = PostgresqlConnection.connect if is_postgresql else MysqlConnection
    event.listen(engine, "do_connect", partial(open_connection, connect, store_url))
    event.listen(engine, "handle_error", _discard_connection)
    engine.dialect.do_ping = partial(_ping, engine.dialect.do_ping)  # type: ignore[method-assign]
    return engine


def _ping(do_ping: Callable[[Any], bool], connection: Any) -> bool:
    with _override_call_timeout(connection, timeouts.PING_TIMEOUT):
        return do_ping(connection)


@contextmanager
def _override_call_timeout(connection: Any, seconds: float) -> Iterator[None]:
    connection.call_timeout = seconds
    try:
        yield
    finally:
        connection.call_timeout = timeouts.CALL_TIMEOUT


def _discard_connection(context: ExceptionContext) -> None:
    """Reconnect after an error: the server may be a former primary, or the driver's state wrong.

    Two errors are valid answers: a lock timeout, of which a migration gets many in a row, and the
    one by which SQLAlchemy tests whether a MySQL table exists.
    """
    error, execution = context.sqlalchemy_exception, context.execution_context
    is_reflection = execution and execution.execution_options.get("skip_user_error_events")
    if not is_reflection and not (isinstance(error, DBAPIError) and is_lock_timeout(error)):
        context.is_disconnect = True


def is_lock_timeout(error: DBAPIError | BlockingIOError) -> bool:
    if isinstance(error, BlockingIOError):
        return True
    match error.orig:
        case sqlite3.Error(sqlite_errorcode=code):
            return code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
        case Exception(args=(int(code), *_)):
            return code == _MYSQL_LOCK_WAIT_TIMEOUT
        case cause:
            return getattr(cause, "sqlstate", None) == _POSTGRESQL_LOCK_NOT_AVAILABLE


def is_statement_timeout(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlstate", None) == _POSTGRESQL_QUERY_CANCELED


@contextmanager
def lock_schema(connection: Connection) -> Iterator[None]:
    """Serialize schema changes across processes. In SQLite, the write lock already does."""
    dialect = connection.dialect.name
    if dialect == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_POSTGRESQL_SCHEMA_LOCK)))
    elif dialect == "mysql":
        seconds = timeouts.STATEMENT_TIMEOUT
        if not connection.scalar(select(func.get_lock(_MYSQL_SCHEMA_LOCK, seconds))):
            raise TimeoutError(f"lock {_MYSQL_SCHEMA_LOCK!r} was not released in {seconds} s")
    try:
        yield
    finally:
        if dialect == "mysql" and not connection.invalidated:
            connection.commit()
            connection.execute(select(func.release_lock(_MYSQL_SCHEMA_LOCK)))


@contextmanager
def limit_ddl_lock_wait(connection: Connection) -> Iterator[None]:
    """Make DDL fail fast on a table that is in use, since writers queue behind waiting DDL."""
    dialect = connection.dialect
    if dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")
    elif isinstance(dialect, MySQLDialect):
        # While DDL waits, a transaction that has read the table and then writes to it is aborted
        # as a deadlock victim. MariaDB can avoid waiting; MySQL's minimum is 1 s.
        seconds = 0 if dialect.is_mariadb else 1
        connection.exec_driver_sql(f"SET SESSION lock_wait_timeout = {seconds}")
        event.listen(connection, "before_cursor_execute", _lock_index_build, retval=True)
    try:
        yield
    finally:
        if dialect.name == "mysql" and not connection.invalidated:
            connection.exec_driver_sql(
                f"SET SESSION lock_wait_timeout = {timeouts.STATEMENT_TIMEOUT}"
            )


@contextmanager
def allow_index_build(connection: Connection) -> Iterator[None]:
    """Extend the deadlines, since the time to build an index grows with its table."""
    seconds = timeouts.INDEX_BUILD_TIMEOUT
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = '{seconds}s'")
    with _override_call_timeout(connection.connection.dbapi_connection, seconds):
        yield


def _lock_index_build(
    connection: Connection, cursor: object, statement: str, parameters: object, *_: object
) -> tuple[str, object]:
    """Hold the table's lock while MySQL builds an index. Alembic has no option for this.

    An online build needs the lock again to finish, and on a busy table never gets it in time.
    """
    suffix = " LOCK=EXCLUSIVE" if statement.startswith("CREATE INDEX") else ""
    return statement + suffix, parameters


def insert_if_absent(connection: Connection, table: Table, row: dict[str, Any]) -> bool:
    """Return whether `row` was inserted."""
    if connection.dialect.name == "postgresql":
        # `build_engine` has already imported the dialect, so this needs no fork lock.
        statement = postgresql.insert(table).on_conflict_do_nothing().returning(*table.primary_key)
        return connection.execute(statement, row).first() is not None
    ignore = "OR IGNORE" if connection.dialect.name == "sqlite" else "IGNORE"
    return bool(connection.execute(table.insert().prefix_with(ignore), row).rowcount)


def is_rejection(error: Exception) -> bool:
    """Whether a statement's values may have caused `error`, as opposed to the server's state."""
    is_outage = isinstance(error, OperationalError | InterfaceError)
    if not isinstance(error, StatementError) or is_outage:
        return False
    return getattr(error.orig, "sqlstate", None) not in _OUTAGE_SQLSTATES
