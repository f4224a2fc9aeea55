"""File descriptors that the host may close and reuse, as a daemon does when it detaches."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self


class OwnedDescriptor:
    """An open file that is never used or closed once its number refers to another file."""

    def __init__(self, path: Path, flags: int) -> None:
        # O_NONBLOCK has no effect on a regular file. It distinguishes this one from a file of the
        # host that reuses both the number and, after a deletion, the inode.
        self._number = os.open(path, flags | os.O_NONBLOCK, 0o600)
        self._opened = os.fstat(self._number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def get_status(self) -> os.stat_result | None:
        """Return None if the descriptor was closed."""
        try:
            status = os.fstat(self._number)
            if os.path.samestat(status, self._opened) and not os.get_blocking(self._number):
                return status
        except OSError:
            pass
        self._number = -1
        return None

    def get_number(self) -> int | None:
        """Return None if the descriptor was closed."""
        return self._number if self.get_status() else None

    def fileno(self) -> int:
        """Return -1 if the descriptor was closed, so that a system call on it raises OSError."""
        self.get_status()
        return self._number

    def is_at(self, path: Path) -> bool:
        """Return whether `path` still names the file that was opened."""
        with suppress(OSError):
            return os.path.samestat(os.stat(path), self._opened)
        return False

    def close(self) -> None:
        number, self._number = self.get_number(), -1
        if number is not None:
            with suppress(OSError):
                os.close(number)
