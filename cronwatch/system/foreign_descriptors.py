"""Descriptors that a library owns, and whose numbers the host may close and reuse."""

import ctypes
import operator
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from typing import Any, NamedTuple, Self

# The same on every Linux architecture but Alpha and MIPS.
_SYS_CLOSE_RANGE = 436
_CLOSE_RANGE_UNSHARE = 2


class DescriptorIdentity(NamedTuple):
    number: int
    status: os.stat_result

    @classmethod
    def read(cls, number: int) -> Self:
        return cls(number, os.fstat(number))

    def is_owned(self) -> bool:
        """Return whether `number` still refers to the same file or socket."""
        try:
            return os.path.samestat(os.fstat(self.number), self.status)
        except OSError:
            return False


def pin_object(owner: object) -> None:
    """Keep the destructor of `owner` from closing a descriptor, even at interpreter exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def unpin_object(owner: object) -> None:
    """Undo exactly one call of `pin_object`."""
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(owner))


def call_without_descriptors(function: Callable[[], None]) -> bool:
    """Call the built-in `function` on a thread that has its own, empty descriptor table.

    Return False, without calling it, if the system cannot do that: it requires Linux 5.9.
    """
    if sys.platform != "linux":
        return False
    arguments = (_SYS_CLOSE_RANGE, 0, 0xFFFFFFFF, _CLOSE_RANGE_UNSHARE)
    unshare = partial(ctypes.CDLL(None).syscall, *map(ctypes.c_ulong, arguments))
    results: list[bool] = []
    steps: list[Callable[[], object]] = [unshare, function, partial(results.append, True)]
    # The thread runs no bytecode, so that it never runs the garbage collector and the host's
    # finalizers. `any` stops if `unshare` returns -1.
    _load_thread_module().start_joinable_thread(partial(any, map(operator.call, steps))).join()
    return bool(results)


@cache
def _load_thread_module() -> Any:
    """Return a copy of `_thread` that gevent has not patched to start greenlets."""
    spec = BuiltinImporter.find_spec("_thread")
    assert spec is not None
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    return module
