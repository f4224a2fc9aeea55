"""Loads, on demand, the stored state that only jobs with keys or several messages a slot need."""

import copy
from collections.abc import Iterable, Mapping

from cronwatch.rules.state import NEVER, JobState, KeyState, RunState
from cronwatch.store import keys, runs
from cronwatch.store.database import Transaction


class StoredRunHistory:
    """The `RunHistory` of one transaction. `unit_runs` has the runs that are not saved yet."""

    def __init__(self, transaction: Transaction, unit_runs: Mapping[str, RunState]) -> None:
        self._transaction = transaction
        self._unit_runs = unit_runs
        self._states: keys.KeyStates = {}
        self._stored_states: keys.KeyStates = {}
        self._failing_by_job: dict[int, dict[str, KeyState]] = {}

    def prefetch_keys(self, job_keys: Iterable[tuple[int, str]]) -> None:
        if missing := {job_key for job_key in job_keys if job_key not in self._states}:
            stored = keys.load_keys(self._transaction, missing)
            for job_key in missing:
                self._add_state(job_key, stored.get(job_key) or KeyState(job_key[1], NEVER))

    def load_key(self, job: JobState, key: str) -> KeyState:
        self.prefetch_keys([(job.id, key)])
        state = self._states[job.id, key]
        if state.is_failing and not job.failing_keys:
            self.load_failing_keys(job)
        return state

    def load_failing_keys(self, job: JobState) -> dict[str, KeyState]:
        if job.id not in self._failing_by_job:
            failing = self._failing_by_job[job.id] = {}
            for job_key, state in keys.load_failing_keys(self._transaction, job.id).items():
                if job_key not in self._states:
                    self._add_state(job_key, state)
                failing[state.name] = self._states[job_key]
        failing = self._failing_by_job[job.id]
        # Without a summary the rows are stale: the job's entry was removed, or the job forgotten.
        while failing and not job.failing_keys:
            failing.popitem()[1].clear_failures()
        return failing

    def list_slot_successes(self, job: JobState, due: float) -> list[tuple[float, float]]:
        unsaved = [
            (run.sent_at, run.finished_at)
            for run in self._unit_runs.values()
            if run.due_at == due and run.job_id == job.id and run.status == "ok"
        ]
        successes = (*runs.list_slot_successes(self._transaction, job.id, due), *unsaved)
        return [(sent, finished) for sent, finished in successes if sent and finished]

    def save(self) -> None:
        """Write the keys that have changed, and clear the identity map."""
        if self._states or self._failing_by_job:
            stored = self._stored_states
            changed = {key: state for key, state in self._states.items() if state != stored[key]}
            keys.save_keys(self._transaction, changed)
            self._states, self._stored_states, self._failing_by_job = {}, {}, {}

    def _add_state(self, job_key: tuple[int, str], state: KeyState) -> None:
        snapshot = copy.replace(state, failed_at=[*state.failed_at], retried_at=[*state.retried_at])
        self._states[job_key], self._stored_states[job_key] = state, snapshot
