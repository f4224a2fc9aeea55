"""The inputs and outputs of the rules that are not part of a job's stored state."""

from typing import Protocol

import msgspec

from cronwatch.model import Alert
from cronwatch.rules.state import JobState, KeyState, SlotGap
from cronwatch.silences import Silence, get_silence_end


class PendingAlert(msgspec.Struct):
    """An alert for the outbox.

    An incident's first alert has that incident's id in `incident`. A reminder or a recovery has it
    in `follows`. With `must_deliver`, it goes to every channel if its routes match none that works.
    It goes to `channel_ids` whatever their routes.
    """

    alert: Alert
    incident: str | None = None
    follows: str | None = None
    must_deliver: bool = False
    excluded_channel: str | None = None
    channel_ids: frozenset[int] = frozenset()


class RunHistory(Protocol):
    """Stored state that is too large to load with each job. Changes to a `KeyState` are saved."""

    def load_key(self, job: JobState, key: str) -> KeyState: ...

    def load_failing_keys(self, job: JobState) -> dict[str, KeyState]:
        """Return the same dict in each call. The rules keep it up to date."""

    def list_slot_successes(self, job: JobState, due: float) -> list[tuple[float, float]]:
        """Return `sent_at` and `finished_at` of each successful run of the slot `due`."""


class RuleContext(msgspec.Struct):
    """The time and one app's silences, and the alerts and slot gaps that the rules append."""

    now: float
    silences: tuple[Silence, ...]
    # One list for all jobs, to preserve the order of their alerts.
    alerts: list[PendingAlert] = []
    slot_gaps: list[SlotGap] = []
    run_history: RunHistory | None = None

    @property
    def history(self) -> RunHistory:
        if self.run_history is None:
            raise RuntimeError("run_history is None: only a unit of work can evaluate this run")
        return self.run_history

    def with_time(self, now: float) -> RuleContext:
        """Return a context for `now` that appends to the same lists."""
        return msgspec.structs.replace(self, now=now)

    def get_silence_end(self, job: JobState, at: float) -> float | None:
        """Return the latest end of the silences that apply to `job` at `at`, if any does."""
        if not self.silences:
            return None
        return get_silence_end(self.silences, job.name, job.options.tags, at)
