"""A PyMySQL connection with deadlines, whose locks the server frees if this process stops."""

import socket
from typing import Any

from pymysql import OperationalError
from pymysql.connections import Connection
from pymysql.constants import CR

from cronwatch.store import timeouts
from cronwatch.system import forks
from cronwatch.system.foreign_descriptors import DescriptorIdentity, pin_object, unpin_object


class MysqlConnection(Connection):  # type: ignore[misc]
    """PyMySQL has no public way to change a timeout or to reach the socket."""

    _sock: socket.socket | None
    _read_timeout: float
    _socket_identity: DescriptorIdentity | None = None

    def __init__(self, **arguments: Any) -> None:
        # The constructor creates an SSL context: a fork meanwhile would copy OpenSSL's held locks.
        with forks.fork_lock:
            super().__init__(**arguments | {"defer_connect": True})
        self.call_timeout = arguments.get("connect_timeout") or timeouts.CONNECT_TIMEOUT
        self.connect()
        assert self._sock is not None
        self._socket_identity = DescriptorIdentity.read(self._sock.fileno())
        pin_object(self._sock)
        self.call_timeout = timeouts.CALL_TIMEOUT
        idle, statement = timeouts.IDLE_TIMEOUT, timeouts.STATEMENT_TIMEOUT
        # The first three apply to a client that stops between calls, in a send, and in a read.
        self.query(
            f"SET SESSION wait_timeout = {idle}, net_read_timeout = {idle}, "
            f"net_write_timeout = {idle}, innodb_lock_wait_timeout = {statement}, "
            f"lock_wait_timeout = {statement}"
        )

    @property
    def call_timeout(self) -> float:
        return self._read_timeout

    @call_timeout.setter
    def call_timeout(self, seconds: float) -> None:
        self._read_timeout = self._write_timeout = seconds

    def _write_bytes(self, data: bytes) -> None:
        if (identity := self._socket_identity) and not identity.is_owned():
            self._force_close()
            raise OperationalError(
                CR.CR_SERVER_GONE_ERROR, f"descriptor {identity.number} was closed"
            )
        super()._write_bytes(data)

    def _force_close(self) -> None:
        identity, self._socket_identity = self._socket_identity, None
        if identity is not None and self._sock is not None:
            if not identity.is_owned():
                self._sock.detach()
            unpin_object(self._sock)
        super()._force_close()

    __del__ = _force_close
