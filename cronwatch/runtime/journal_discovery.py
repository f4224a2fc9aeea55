"""Finds the journals of one store on this host, and reports those that cannot be shipped."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cronwatch.errors import CronwatchError, describe_error
from cronwatch.events import Quarantined
from cronwatch.recording.journal_decoding import MAX_QUARANTINED_BYTES
from cronwatch.recording.journal_owner import NewerFormatError, probe_owner_lock
from cronwatch.recording.journal_reader import (
    JournalFiles,
    JournalReader,
    get_idle_seconds,
    get_quarantine_path,
)
from cronwatch.recording.recorder import Recorder

_JOURNAL_NAME = "[0-9a-f]+"
# A journal without a valid owner file may be one that is being created or removed.
_NO_OWNER_SECONDS, _DAMAGED_OWNER_SECONDS = 10.0, 2.0
_NEWER_FORMAT_SECONDS = 600.0
# A failure that lasts this long raises a notice; a shorter one only reaches `on_error`.
_FAILURE_SECONDS = 60.0
_NOTICE_REPEAT_SECONDS = 3_600.0


class JournalDiscovery:
    """`submit_notice` stores an event under this process's app."""

    def __init__(self, recorder: Recorder, submit_notice: Callable[[Quarantined], None]) -> None:
        self._recorder = recorder
        self._submit_notice = submit_notice
        self._root = recorder.journal.root
        self.readers: dict[str, JournalReader] = {}
        self._failing_since: dict[str, float] = {}
        self._notified_at: dict[str, float] = {}
        self._pending: dict[str, tuple[Quarantined, Path | None]] = {}

    def refresh(self) -> None:
        if self._root != self._recorder.journal.root:
            self._root, self.readers = self._recorder.journal.root, {}
        try:
            names = sorted(os.listdir(self._root))
        except OSError:
            names = []
        readers = {}
        for name in names:
            if reader := self.readers.get(name) or self._open_journal(self._root / name):
                readers[name] = reader
        self.readers = readers

    @contextmanager
    def isolate_failure(self, item: str) -> Iterator[None]:
        """Report an exception from the block as a failure to ship `item`, and suppress it."""
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, CronwatchError) else describe_error(error)
            self._recorder.report(CronwatchError(f"{item} cannot be shipped: {reason}"))
            since = self._failing_since.setdefault(item, time.monotonic())
            if time.monotonic() >= since + _FAILURE_SECONDS:
                self._add_notice(item, reason)
        else:
            self._failing_since.pop(item, None)

    def submit_notices(self) -> None:
        for item, (notice, directory) in list(self._pending.items()):
            self._submit_notice(notice)
            del self._pending[item]
            self._notified_at[item] = time.monotonic()
            if directory is not None:
                with self.isolate_failure(item):
                    self._quarantine_journal(directory)

    def _quarantine_journal(self, directory: Path) -> None:
        """A live writer notices that its segment was deleted, but not that it was renamed."""
        destination = get_quarantine_path(directory, self._root)
        destination.parent.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):  # another shipper has moved it
            shutil.copytree(directory, destination, dirs_exist_ok=True)
        JournalFiles(directory).remove()

    def _open_journal(self, directory: Path) -> JournalReader | None:
        item = f"journal {directory.name}"
        with self.isolate_failure(item), suppress(FileNotFoundError, NotADirectoryError):
            try:
                if reader := JournalReader.open(directory):
                    return reader
            except NewerFormatError as error:
                with probe_owner_lock(directory) as is_locked:
                    if not is_locked and get_idle_seconds(directory) > _NEWER_FORMAT_SECONDS:
                        self._add_notice(item, f"{error}. It is in {directory}")
                self._recorder.report(CronwatchError(f"skipped journal {directory}: {error}"))
            else:
                self._review_unidentified(item, directory)
        return None

    def _review_unidentified(self, item: str, directory: Path) -> None:
        # Another user's journal is reviewed by that user's processes.
        if (
            not re.fullmatch(_JOURNAL_NAME, directory.name)
            or directory.stat().st_uid != os.geteuid()
        ):
            return
        files = JournalFiles(directory)
        with probe_owner_lock(directory) as is_locked:
            min_idle_seconds = _NO_OWNER_SECONDS if is_locked is None else _DAMAGED_OWNER_SECONDS
        if get_idle_seconds(directory) < min_idle_seconds:
            return
        if not files.get_backlog_bytes():
            files.remove()
            return
        reason = "its owner file is missing or damaged, so its app is unknown"
        if is_locked:
            raise CronwatchError(reason)
        data = b"\n".join(files.read().lines)[:MAX_QUARANTINED_BYTES].decode(errors="replace")
        destination = get_quarantine_path(directory, self._root)
        self._add_notice(item, f"{reason}; it was moved to {destination}", data, directory)

    def _add_notice(
        self, item: str, reason: str, data: str = "", directory: Path | None = None
    ) -> None:
        """`directory` is moved to the quarantine once the notice is stored."""
        notified_at = self._notified_at.get(item, float("-inf"))
        if time.monotonic() > notified_at + _NOTICE_REPEAT_SECONDS:
            redact = self._recorder.redact
            notice = Quarantined(self._recorder.now(), item, redact.mask(reason), redact(data))
            self._pending[item] = (notice, directory)
