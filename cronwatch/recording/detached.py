"""A run that may end in another process. It has no lease, so only its timeout applies."""

import os
import re
from typing import Self

from cronwatch.events import Started
from cronwatch.model import RunStatus
from cronwatch.recording.run import ActiveRun

# The id encodes the start time in microseconds, so that `resume` needs no query to the store.
_RUN_ID_PATTERN = re.compile(r"d([0-9a-f]{14})[0-9a-f]{16}")


class DetachedRun(ActiveRun):
    _has_ended = False

    @property
    def is_open(self) -> bool:
        return not self._has_ended

    def start(self) -> Self:
        self.resume(f"d{round(self._recorder.now() * 1e6):014x}{os.urandom(8).hex()}")
        self._recorder.record(self._start_event)
        return self

    def resume(self, run_id: str) -> Self:
        id_match = _RUN_ID_PATTERN.fullmatch(run_id.strip()) if isinstance(run_id, str) else None
        if id_match is None:
            raise ValueError(f"run_id={run_id!r:.100} is not the id of a run from job.start()")
        self.id, started_at = id_match[0], int(id_match[1], 16) / 1e6
        self._start_event = Started(
            started_at, self.job, self.id, started_at, None, None, False, True
        )
        return self

    def finish(self, result: object = None) -> None:
        self.result = result
        self.end("ok")

    def fail(self, error: BaseException | str) -> None:
        self.end("failed", error if isinstance(error, BaseException) else str(error))

    def skip(self, reason: str = "") -> None:
        self.end("skipped", str(reason) or None)

    def end(
        self, status: RunStatus, error: BaseException | str | None = None, *, final: bool = True
    ) -> None:
        super().end(status, error, final=final)
        self._has_ended = True

    def __enter__(self) -> Self:
        return self
