"""A psycopg connection with deadlines, whose locks the server frees if this process stops."""

import os
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.abc import Params, PQGen
from psycopg.pq import ExecStatus, TransactionStatus

from cronwatch.store import timeouts
from cronwatch.system.foreign_descriptors import DescriptorIdentity, pin_object, unpin_object


class SingleMessageCursor(psycopg.ClientCursor[Any]):
    """Sends each call as one message of the simple query protocol.

    The server's idle timeout runs until a call's first message is complete. It would not cover a
    client that stops between the messages of the extended protocol, or inside a pipeline.
    """

    def executemany(
        self, query: Any, params_seq: Iterable[Params], *, returning: bool = False
    ) -> None:
        statements = ";".join(self.mogrify(query, params) for params in params_seq)
        self.execute(statements)


class PostgresqlConnection(psycopg.Connection[Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cursor_factory = SingleMessageCursor
        self.call_timeout: float = timeouts.CALL_TIMEOUT
        self._pid = os.getpid()
        self._socket = DescriptorIdentity.read(self.pgconn.socket)
        self._is_pinned = True
        pin_object(self.pgconn)

    @property
    def closed(self) -> bool:
        return not self._is_pinned or super().closed

    def close(self) -> None:
        """libpq cannot release a connection without using its socket, so a lost one is leaked."""
        was_pinned, self._is_pinned = self._is_pinned, False
        if was_pinned and self._pid == os.getpid() and (super().closed or self._socket.is_owned()):
            self.pgconn.finish()
            unpin_object(self.pgconn)

    def __del__(self, *_: Any) -> None:
        self.close()

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """psycopg does all I/O of an open connection through this method."""
        try:
            return super().wait(self._verify_socket(gen), interval, timeout or self.call_timeout)
        except errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(
                f"the server did not answer within {self.call_timeout:g} s"
            ) from None

    def _verify_socket[T](self, operation: PQGen[T]) -> PQGen[T]:
        ready: Any = None
        while self._is_pinned and self._socket.is_owned():
            try:
                state = operation.send(ready)
            except StopIteration as stop:
                result: T = stop.value
                return result
            ready = yield state
        self.close()
        raise psycopg.OperationalError(f"descriptor {self._socket.number} was closed")

    def _start_query(self) -> PQGen[None]:
        """Replace psycopg's BEGIN, to set the limits without another round trip.

        They are local to the transaction, as a transaction pooler requires. `tcp_user_timeout`
        applies to a client that has stopped reading a result.
        """
        if self.autocommit or self.pgconn.transaction_status != TransactionStatus.IDLE:
            return
        self.pgconn.send_query(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL statement_timeout = '{timeouts.STATEMENT_TIMEOUT}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{timeouts.IDLE_TIMEOUT}s';"
            f"SET LOCAL tcp_user_timeout = '{timeouts.IDLE_TIMEOUT}s'".encode()
        )
        for result in (yield from generators.execute(self.pgconn)):
            if result.status != ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
