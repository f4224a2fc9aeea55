"""Fork safety: delays a fork during critical sections, and resets state in the child."""

import codecs
import logging  # noqa: F401
import os
import sys
import threading
import weakref
from typing import Protocol

# Hold `fork_lock` during an import or a SQLite transaction: a child would inherit their locks with
# no thread to release them. A fork waits for it at most this long, so that the host never hangs.
_FORK_LOCK_TIMEOUT = 5.0

fork_lock = threading.RLock()


class ForkHandler(Protocol):
    def after_fork(self) -> None:
        """Called in the child to drop the state that belongs to the parent."""


class ThreadOwner(Protocol):
    def suspend_threads(self) -> None:
        """Called before a fork, which warns if the process has other threads."""

    def resume_threads(self) -> None:
        """Called in the parent after the fork."""


# In registration order, so that a handler runs after the handlers that it depends on.
_handlers: weakref.WeakKeyDictionary[ForkHandler, None] = weakref.WeakKeyDictionary()
_thread_owners: weakref.WeakSet[ThreadOwner] = weakref.WeakSet()
_fork_state = threading.local()
_pid = os.getpid()


def register_handler(handler: ForkHandler) -> None:
    _handlers[handler] = None


def register_thread_owner(owner: ThreadOwner) -> None:
    _thread_owners.add(owner)


def detect_fork() -> None:
    """Run the handlers after a fork that ran no hooks, as uWSGI's forks do by default."""
    if os.getpid() != _pid:
        _after_fork_in_child()


def is_importing_parent_main() -> bool:
    """Whether this is a fork server or a spawned child that is importing its parent's script."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and hasattr(module.current_process(), "_inheriting")


def load_codec(name: str) -> None:
    """Import a codec under `fork_lock`. Its first use would otherwise import it without the lock.

    `socket.getaddrinfo` uses "idna", so a background thread must load that before it connects.
    """
    with fork_lock:
        codecs.lookup(name)


def _before_fork() -> None:
    _fork_state.holds_lock = False
    for owner in list(_thread_owners):  # first, since their threads may need `fork_lock`
        owner.suspend_threads()
    _fork_state.holds_lock = fork_lock.acquire(timeout=_FORK_LOCK_TIMEOUT)


def _after_fork_in_parent() -> None:
    if _fork_state.holds_lock:
        fork_lock.release()
    for owner in list(_thread_owners):
        owner.resume_threads()


def _after_fork_in_child() -> None:
    global fork_lock, _pid
    fork_lock, _pid = threading.RLock(), os.getpid()
    for handler in list(_handlers):
        handler.after_fork()


# `before` hooks run in reverse order of registration, so `logging` is imported first. Otherwise a
# fork would wait for `fork_lock` while holding logging's lock, which the lock's holder may need.
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
