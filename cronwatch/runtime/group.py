"""Elects the active process among the equivalent processes of one host.

The group's directory holds the file `active`, which the active process keeps locked and rewrites
as its sign of life, and an `inbox`, in which standbys leave notifications and requests.
Correctness never depends on there being only one active process.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cronwatch.config import ClientConfig
from cronwatch.runtime.backend import StoreVersion
from cronwatch.system import file_locks
from cronwatch.system.descriptors import OwnedDescriptor
from cronwatch.system.files import replace_file
from cronwatch.text import compute_digest
from cronwatch.version import VERSION

_TAKEOVER_SECONDS = 15.0
_REQUEST_TIMEOUT = 3.0
_REQUEST_POLL_SECONDS = 0.05
# Padded to one size, so that a rewrite needs no truncation.
_STATUS_BYTES = 128
_NOTIFICATION, _REQUEST, _RESPONSE = ".journal", ".request", ".response"


class ActiveStatus(msgspec.Struct, array_like=True, frozen=True):
    """`alive_at` is a `time.monotonic` value, which all processes of a host share."""

    alive_at: float
    store_version: StoreVersion | None


class ProcessGroup:
    """No method raises OSError: a process that cannot use the directory works on its own."""

    def __init__(self, journal_root: Path, app: str, config: ClientConfig) -> None:
        channels = sorted((name, repr(each.routes)) for name, each in config.channels.items())
        key = compute_digest(os.geteuid(), VERSION, app, channels, config.heartbeat_url)
        self._directory = journal_root.with_name(f"{journal_root.name}-group-{key}")
        self._lock_path = self._directory / "active"
        self._inbox = self._directory / "inbox"
        self._lock_file: OwnedDescriptor | None = None

    @property
    def is_active(self) -> bool:
        return self._lock_file is not None

    def find_active(self) -> ActiveStatus | None:
        """Return the status of the active process, if that is another process and is alive."""
        if self.is_active:
            return None
        with suppress(OSError, msgspec.DecodeError), open(self._lock_path, "rb", 0) as file:
            if not file_locks.try_shared_lock(file.fileno()):
                status = msgspec.json.decode(file.read(), type=ActiveStatus)
                return (
                    status if abs(time.monotonic() - status.alive_at) < _TAKEOVER_SECONDS else None
                )
        return None

    def elect(self) -> None:
        """Become active unless another process is.

        The lock file is replaced, not reused, because a frozen process keeps its lock.
        """
        with suppress(OSError):
            self._inbox.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._directory / "election", "wb", 0) as election:
                # If the holder is frozen, no process is active, and each works on its own.
                for _ in range(100):
                    if file_locks.try_exclusive_lock(election.fileno()):
                        self._replace_lock_file()
                        file_locks.release_lock(election.fileno())
                        return
                    time.sleep(0.005)

    def _replace_lock_file(self) -> None:
        if self.is_active or self.find_active():
            return
        candidate_path = self._directory / "candidate"
        candidate_path.unlink(missing_ok=True)
        lock_file = OwnedDescriptor(candidate_path, os.O_WRONLY | os.O_CREAT)
        try:
            if (number := lock_file.get_number()) is not None:
                file_locks.acquire_exclusive_lock(number)
                _write_status(number, None)
                candidate_path.replace(self._lock_path)
                self._lock_file = lock_file
        finally:
            if self._lock_file is None:
                lock_file.close()

    def publish(self, store_version: StoreVersion | None) -> None:
        """Give a sign of life, or step down if another process has taken over."""
        if (lock_file := self._lock_file) is None:
            return
        with suppress(OSError):
            if lock_file.is_at(self._lock_path) and (number := lock_file.get_number()) is not None:
                _write_status(number, store_version)
                return
        self.step_down()

    def step_down(self) -> None:
        """In a forked child, this leaves the lock with the parent."""
        lock_file, self._lock_file = self._lock_file, None
        if lock_file is not None:
            lock_file.close()

    def notify(self, process_id: str) -> bool:
        """Ask the active process to ship this process's journal. Return whether that worked."""
        with suppress(OSError):
            (self._inbox / f"{process_id}{_NOTIFICATION}").touch(0o600)
            return True
        return False

    def request[T](self, method: str, arguments: list[Any], result_type: type[T]) -> T:
        """Have the active process call a read method of its backend, or raise TimeoutError."""
        stem = self._inbox / os.urandom(8).hex()
        request_path, response_path = stem.with_suffix(_REQUEST), stem.with_suffix(_RESPONSE)
        deadline = time.monotonic() + _REQUEST_TIMEOUT
        with suppress(OSError):
            try:
                replace_file(request_path, msgspec.json.encode([method, arguments]))
                while not response_path.exists() and time.monotonic() < deadline:
                    time.sleep(_REQUEST_POLL_SECONDS)
                return msgspec.json.decode(response_path.read_bytes(), type=result_type)
            finally:
                request_path.unlink(missing_ok=True)
                response_path.unlink(missing_ok=True)
        raise TimeoutError(
            f"the active process did not answer {method} within {_REQUEST_TIMEOUT} s"
        )

    def take_notifications(self) -> set[str]:
        """Return the ids of the processes that have asked for their journals to be shipped."""
        paths = self._list_inbox(_NOTIFICATION)
        for path in paths:
            with suppress(OSError):
                path.unlink()
        return {path.stem for path in paths}

    def answer_requests(self, call: Callable[[str, list[Any]], object]) -> None:
        responses: dict[bytes, bytes] = {}
        for path in self._list_inbox(_REQUEST):
            with suppress(OSError):
                request = path.read_bytes()
                path.unlink()
                if request not in responses:
                    responses[request] = msgspec.json.encode(call(*msgspec.json.decode(request)))
                replace_file(path.with_suffix(_RESPONSE), responses[request])

    def _list_inbox(self, suffix: str) -> list[Path]:
        with suppress(OSError):
            return [self._inbox / name for name in os.listdir(self._inbox) if name.endswith(suffix)]
        return []


def _write_status(descriptor: int, store_version: StoreVersion | None) -> None:
    status = msgspec.json.encode(ActiveStatus(time.monotonic(), store_version))
    os.pwrite(descriptor, status.ljust(_STATUS_BYTES), 0)
