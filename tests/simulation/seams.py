"""Everything that the simulation replaces: threads, clocks, ids, the host name and the network."""

import atexit
import fcntl
import importlib
import os
import pkgutil
import random
import sys
from contextlib import contextmanager, suppress
from functools import cache
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import Connection, Engine

import cronwatch
from cronwatch.channels.http import HttpClient
from cronwatch.errors import log
from cronwatch.runtime.periodic import PeriodicThread
from cronwatch.system import forks
from cronwatch.system.hostname import get_hostname
from tests.simulation.primitives import PerProcessLock, build_replacements

_PACKAGES = ("adapter", "recording", "runtime", "schedules", "services", "store", "system")
# Polling is most of a seed's cost, so a poll or retry that is due in `_MIN_POLL_SECONDS` or later happens
# after `POLL_SECONDS`, as on an overloaded machine. A thread that is woken still runs at once.
_MIN_POLL_SECONDS, POLL_SECONDS = 0.5, 6.0


class DescriptorTable:
    """Tracks the files that each process has open, so that its death releases their locks."""

    def __init__(self, kernel):
        self._kernel = kernel
        self._open, self._close = os.open, os.close
        self._entries = {}

    def open(self, *arguments, **options):
        descriptor = self._open(*arguments, **options)
        with suppress(AttributeError):  # called outside any simulated process
            self._entries[descriptor] = (self._kernel.process, os.fstat(descriptor))
        return descriptor

    def close(self, descriptor):
        self._entries.pop(descriptor, None)
        self._close(descriptor)

    def release(self, process):
        """Keep the numbers in use, since the process's threads may close them when they unwind."""
        with open(os.devnull, "r+b") as null:
            for descriptor in self._list_open(process):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a mapping may keep the file open
                os.dup2(null.fileno(), descriptor)
                self._entries[descriptor] = (process, os.fstat(descriptor))

    def close_all(self):
        for descriptor in self._list_open(None):
            self.close(descriptor)

    def _list_open(self, process):
        """A descriptor that a file object has closed is still in the table."""
        descriptors = []
        for descriptor, (owner, opened) in self._entries.items():
            with suppress(OSError):
                if process in (owner, None) and os.path.samestat(os.fstat(descriptor), opened):
                    descriptors.append(descriptor)
        return descriptors


@cache
def _import_modules():
    names = [f"{cronwatch.__name__}.{package}" for package in _PACKAGES]
    for name in names:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    prefixes = (*names, "cronwatch.client")
    return [module for name, module in sys.modules.items() if name.startswith(prefixes)]


@contextmanager
def install_seams(world):
    """Route the client's threads, clocks and I/O to `world`, and yield the `MonkeyPatch`."""
    kernel, engines = world.kernel, set()
    connect, commit, initialize = Engine.connect, Connection.commit, PeriodicThread.__init__

    def connect_through_network(engine):
        engines.add(engine)
        world.before_transaction()
        return connect(engine)

    def commit_through_network(connection):
        commit(connection)
        world.after_commit()

    def initialize_with_slow_polls(thread, name, step, *arguments):
        def run_step(is_requested):
            delay = step(is_requested)
            return max(delay, POLL_SECONDS) if delay and delay >= _MIN_POLL_SECONDS else delay

        initialize(thread, name, run_step, *arguments)

    def request_heartbeat(client, method, url):
        world.record_heartbeat()
        return httpx.Response(200)

    replacements = [
        *build_replacements(kernel),
        (get_hostname, lambda: kernel.process.host.name),
        (atexit, SimpleNamespace(register=lambda _: None, unregister=lambda _: None)),
        (forks.fork_lock, PerProcessLock(kernel)),
    ]
    replacements_by_id = {id(original): replacement for original, replacement in replacements}
    with pytest.MonkeyPatch.context() as patch:
        for module in _import_modules():
            for name, value in list(vars(module).items()):
                if id(value) in replacements_by_id:
                    patch.setattr(module, name, replacements_by_id[id(value)])
        patch.setattr(os, "urandom", random.Random(world.scenario.seed).randbytes)
        patch.setattr(os, "open", world.descriptors.open)
        patch.setattr(os, "close", world.descriptors.close)
        patch.setattr(Engine, "connect", connect_through_network)
        patch.setattr(Connection, "commit", commit_through_network)
        patch.setattr(PeriodicThread, "__init__", initialize_with_slow_polls)
        patch.setattr("cronwatch.runtime.periodic._RETRY_SECONDS", POLL_SECONDS)
        patch.setattr(log, "disabled", True)  # the trace has every alert and error
        patch.setattr(HttpClient, "request", request_heartbeat)
        try:
            yield patch
        finally:
            kernel.shut_down()
            for engine in engines:
                engine.dispose()
            world.descriptors.close_all()
