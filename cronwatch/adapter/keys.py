"""Reports the keys of `jobs=` that match nothing in any process of the app."""

import difflib
import time
from collections.abc import Iterable
from contextlib import suppress

from cronwatch.adapter.entries import Entry
from cronwatch.adapter.messages import TaskResolver
from cronwatch.adapter.options import WatchOptions
from cronwatch.adapter.problems import STARTUP_TIMEOUT, ProblemReporter
from cronwatch.errors import StoreError
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.runtime.periodic import PeriodicThread

_REVIEW_TIMEOUT = 5.0
# Minimum `difflib` ratios: to suggest a name, and to take a key for a typo of a task's name.
_SUGGESTION_CUTOFF, _TYPO_CUTOFF = 0.6, 0.85


class KeyValidator:
    """The store has the last word, because another process may see entries that this one cannot."""

    def __init__(
        self,
        runtime: Runtime,
        options: WatchOptions,
        tasks: TaskResolver,
        problems: ProblemReporter,
        integration: str,
    ) -> None:
        self._runtime = runtime
        self._now = runtime.recorder.now
        self._options = options
        self._tasks = tasks
        self._problems = problems
        self._integration = integration
        self._unmatched_keys = {key for key in options.jobs if not options.is_excluded(key)}
        self._entry_names: set[str] = set()
        self._has_listing = False
        # None in a process that is neither a scheduler nor a worker.
        self._review_at: float | None = None

    def start_timer(self) -> None:
        if self._review_at is None:
            self._review_at = self._now() + STARTUP_TIMEOUT

    def register_entries(self, entries: Iterable[Entry], is_live: bool) -> None:
        self.start_timer()
        self._has_listing |= is_live
        if self._unmatched_keys:
            self._entry_names = {name for entry in entries for name in (entry.name, *entry.aliases)}
            self._accept_keys(self._options.list_matching_keys(self._entry_names))

    def review_if_due(self) -> None:
        if not self._unmatched_keys or self._review_at is None or self._now() < self._review_at:
            return
        self._review_at = self._now() + STARTUP_TIMEOUT
        # On its own thread, so that a frozen store cannot block self-monitoring.
        thread = PeriodicThread("keys", self._review, self._runtime.recorder.report, None)
        thread.start()
        thread.run_now(time.monotonic() + _REVIEW_TIMEOUT)
        thread.stop()

    def after_fork(self) -> None:
        self._review_at = None

    def _review(self, is_requested: bool) -> None:
        options, task_names = self._options, set(self._tasks.list_task_names())
        self._accept_keys(options.list_matching_keys(task_names))
        self._accept_keys(filter(self._tasks.is_task, list(self._unmatched_keys)))
        if not self._unmatched_keys:
            return
        with suppress(StoreError):  # the shipper reports it
            jobs = [job for job in self._runtime.list_stored_jobs() if not job.is_gone]
            names = {name for job in jobs for name in (job.name, job.task) if name}
            self._accept_keys(options.list_matching_keys(names))
            self._accept_keys(key for job in jobs for key in job.option_keys)
            has_listing = self._has_listing or any(
                job.owner and job.integration == self._integration for job in jobs
            )
            for key in sorted(self._unmatched_keys):
                # Before any listing, a key may name an entry of a scheduler that has yet to start.
                if (
                    has_listing
                    or "schedule" in options.jobs[key]
                    or difflib.get_close_matches(key, task_names, 1, _TYPO_CUTOFF)
                ):
                    self._report_key(key, names | task_names | self._entry_names)

    def _accept_keys(self, keys: Iterable[str]) -> None:
        for key in self._unmatched_keys.intersection(keys):
            self._unmatched_keys.discard(key)
            self._problems.clear_problem(f"{self._integration} jobs {key}")

    def _report_key(self, key: str, names: Iterable[str]) -> None:
        text = (
            f"jobs[{key!r}] of the {self._integration} watch matches no entry or task, "
            "so its options have no effect"
        )
        by_lowercase = {name.casefold(): name for name in names}
        for match in difflib.get_close_matches(key.casefold(), by_lowercase, 1, _SUGGESTION_CUTOFF):
            text += f": did you mean {by_lowercase[match]!r}?"
        self._problems.report_problem(f"{self._integration} jobs {key}", text)
