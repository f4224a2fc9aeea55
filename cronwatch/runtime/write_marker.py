"""This host's record of its latest write, by which it can tell that the store has gone back."""

from contextlib import suppress
from pathlib import Path

import msgspec

from cronwatch.rules.state import LEASE_SECONDS
from cronwatch.services.restores import WriteRecord, repair_if_restored
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import apps
from cronwatch.system.files import replace_file
from cronwatch.text import compute_digest

# Counting every write would add a statement and a file write to each transaction.
_COUNT_SECONDS = LEASE_SECONDS / 4


class WriteMarker:
    def __init__(self, journal_root: Path, app: str) -> None:
        self._path = journal_root.with_name(f"{journal_root.name}-written-{compute_digest(app)}")
        self._record: WriteRecord | None = None
        self._counted_at = float("-inf")

    def begin_write(self, unit: UnitOfWork) -> bool:
        """Repair a restored store. Return whether this write is counted."""
        is_counted = abs(unit.now - self._counted_at) >= _COUNT_SECONDS
        if is_counted:
            with suppress(OSError, msgspec.DecodeError):
                repair_if_restored(
                    unit, msgspec.json.decode(self._path.read_bytes(), type=WriteRecord)
                )
        if self._record is not None:
            repair_if_restored(unit, self._record)
        if is_counted := is_counted or not self._has_version(unit):
            apps.count_write(unit.transaction)
        return is_counted

    def end_write(self, unit: UnitOfWork, is_counted: bool) -> None:
        """Call this after the commit, so that the record is never ahead of the store."""
        transaction = unit.transaction
        self._record = WriteRecord(
            transaction.store_fingerprint, transaction.generation, transaction.write_count, unit.now
        )
        if is_counted:
            self._counted_at = unit.now
            record = self._record._replace(covers_until=unit.now + _COUNT_SECONDS)
            with suppress(OSError):
                replace_file(self._path, msgspec.json.encode(record))

    def _has_version(self, unit: UnitOfWork) -> bool:
        version = (unit.transaction.store_fingerprint, unit.transaction.generation)
        return self._record is not None and self._record[:2] == version
