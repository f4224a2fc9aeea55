"""Builds a recorder in a pool child, which may be a new interpreter without a client."""

import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cronwatch.errors import ErrorReporter
from cronwatch.recording.disabled import disable_recorder, is_disabled
from cronwatch.recording.recorder import Recorder, recorders
from cronwatch.recording.run import capture_logging
from cronwatch.redaction import Redactor
from cronwatch.runtime.guards import DatabaseGuards
from cronwatch.store.url import StoreUrl
from cronwatch.system import forks


class ParentConfig(NamedTuple):
    """`pickled_redact` is None without a custom `redact`, and empty if it cannot be pickled."""

    process: str
    journal_root: Path
    app: str
    store_url: StoreUrl
    secrets: list[str]
    pickled_redact: bytes | None
    clock_offset: float
    is_disabled: bool


# By the child's pid and the parent's process id.
_child_recorders: dict[tuple[int, str], Recorder] = {}


def build_parent_config(recorder: Recorder, store_url: StoreUrl) -> ParentConfig:
    pickled_redact = None
    if recorder.redact.custom is not None:
        pickled_redact = b""
        with suppress(Exception):
            pickled_redact = pickle.dumps(recorder.redact.custom)
    recorder.initialize_parent()
    journal = recorder.journal
    return ParentConfig(
        journal.process_info.process,
        journal.root,
        journal.process_info.app,
        store_url,
        recorder.redact.secrets,
        pickled_redact,
        clock_offset=0.0 if recorder.now is time.time else recorder.now() - time.time(),
        is_disabled=is_disabled(recorder),
    )


def get_child_recorder(parent: ParentConfig) -> Recorder:
    key = (os.getpid(), parent.process)
    if (recorder := _child_recorders.get(key)) is None:
        redact = Redactor(parent.secrets, _load_custom_redact(parent))
        report = ErrorReporter(None, redact.mask)
        recorder = _child_recorders[key] = Recorder(
            parent.journal_root, parent.app, time.time, redact, report, None, parent.process
        )
        recorder.guards = guards = DatabaseGuards(parent.store_url, recorder)
        forks.register_handler(guards)
        if parent.is_disabled:
            disable_recorder(recorder)
        capture_logging()
    if parent.clock_offset:
        recorder.now = lambda: time.time() + parent.clock_offset
    return recorder


def _load_custom_redact(parent: ParentConfig) -> Callable[[str], str] | None:
    if parent.pickled_redact is None:
        return None
    with suppress(Exception):
        function: Callable[[str], str] = pickle.loads(parent.pickled_redact)
        return function
    # The child may have the same client, inherited by a fork or created by importing the app.
    for recorder in recorders:
        journal = recorder.journal
        if (journal.root, journal.process_info.app) == (parent.journal_root, parent.app):
            return recorder.redact.custom or _withhold_text
    return _withhold_text


def _withhold_text(text: str) -> str:
    return "[withheld: make `redact` a module-level function, so that pool processes have it]\n"
