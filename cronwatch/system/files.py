"""Small state files that the processes of one host share."""

import os
import stat
from pathlib import Path


def replace_file(path: Path, data: bytes, modified_at: float | None = None) -> None:
    """Write `path` atomically, so that no reader sees a partial file."""
    temporary_path = path.with_name(f".{os.urandom(8).hex()}")
    temporary_path.touch(0o600)
    try:
        temporary_path.write_bytes(data)
        if modified_at is not None:
            os.utime(temporary_path, (modified_at, modified_at))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def ensure_private_temporary_directory() -> Path:
    """Return a directory that only this user can access, and that all of its processes find."""
    # Not `tempfile`: after a change of user, its import may fail and its cached result be stale.
    parent = os.environ.get("TMPDIR", "")
    directory = Path(parent if os.access(parent, os.W_OK) else "/tmp", f"cronwatch-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not a private directory of user {os.getuid()}")
    return directory
