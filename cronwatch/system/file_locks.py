"""Advisory locks on whole files.

A lock belongs to the open file, not to the process: a forked child shares it, and it ends when the
last descriptor of that open file is closed, also by the death of its process.
"""

import fcntl


def acquire_exclusive_lock(descriptor: int) -> None:
    """Block until the lock is granted."""
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def try_exclusive_lock(descriptor: int) -> bool:
    """Return False at once if the file is locked through another open file."""
    return _try_lock(descriptor, fcntl.LOCK_EX)


def try_shared_lock(descriptor: int) -> bool:
    """Return False at once if the file is locked exclusively through another open file."""
    return _try_lock(descriptor, fcntl.LOCK_SH)


def release_lock(descriptor: int) -> None:
    """Release the lock, also for forked children that inherited `descriptor`."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
