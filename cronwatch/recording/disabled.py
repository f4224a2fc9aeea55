"""Makes a recorder discard its events and admit every guarded call, for `enabled=False`."""

from collections.abc import Iterator
from contextlib import contextmanager

from cronwatch.recording.journal_writer import JournalWriter
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run_options import Claim


class NullJournal(JournalWriter):
    """Overrides each method that creates a file outside the shipper."""

    def append(self, line: bytes) -> None:
        pass

    def acquire_ownership(self) -> None:
        pass

    @contextmanager
    def share_with_child(self) -> Iterator[None]:
        yield


class NullGuards:
    def claim_slot(self, job: str, claim: Claim) -> bool:
        return True

    def acquire_lock(self, job: str, run: str) -> bool:
        return True

    def release_lock(self, job: str, run: str) -> None:
        pass


def disable_recorder(recorder: Recorder) -> None:
    root, process = recorder.journal.root, recorder.journal.process_info
    recorder.journal = NullJournal(root, process.app, process.parent, recorder.report)
    recorder.guards = NullGuards()


def is_disabled(recorder: Recorder) -> bool:
    return isinstance(recorder.journal, NullJournal)
