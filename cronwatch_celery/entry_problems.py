"""Reports the entries that beat disables or drops by itself, of which it only writes a log line."""

from collections.abc import Iterable, Sequence
from typing import Any

from cronwatch.adapter import Link
from cronwatch_celery.beat_entries import BeatEntry
from cronwatch_celery.entries import get_aliases

# How long `doctor` shows a lost entry. Nothing else clears it, unless the entry is saved again.
_LOST_ENTRY_TTL = 86_400.0


class EntryProblemReporter:
    def __init__(self, app: Any, link: Link) -> None:
        self._app = app
        self._link = link
        self._problem_keys: set[str] = set()
        # Entries that were disabled before they became invalid, and therefore not by beat.
        self._paused_names: set[str] = set()
        self._unstored_entries: dict[str, BeatEntry] = {}
        self._loss_times: dict[str, float] = {}

    def expect_entries(self, entries: Iterable[BeatEntry]) -> None:
        """The scheduler has tried to store `entries`, so the next listing should contain them."""
        self._unstored_entries = {entry.name: entry for entry in entries}

    def record_loss(self, name: str) -> None:
        """RedBeat has the key of the entry `name` in its schedule, but no definition for it."""
        self._loss_times.setdefault(name, self._link.now())

    def report_problems(self, entries: Sequence[BeatEntry]) -> None:
        """Report the problems of a complete listing, and clear those that have ended."""
        self._paused_names = {
            entry.name
            for entry in entries
            if not entry.enabled and (not entry.problem or entry.name in self._paused_names)
        }
        problems = [
            (entry, f"is not sent by beat: {entry.problem}", True)
            for entry in [*entries, *self._list_absent_entries(entries)]
            if entry.problem and entry.name not in self._paused_names
        ]
        tasks = self._app.tasks
        # Beat sends tasks by name, so its process need not import any.
        if any(not task.startswith(("celery.", "cronwatch.")) for task in list(tasks)):
            text = "refers to task {!r}, which is not registered in beat's app; it is still watched"
            problems += [
                (entry, text.format(entry.task), False)
                for entry in entries
                if entry.task not in tasks and not entry.problem
            ]
        previous_keys, self._problem_keys = self._problem_keys, set()
        for entry, text, is_notice in problems:
            aliases = get_aliases(entry)
            name = aliases[-1]  # `entry.name` can contain the task's arguments
            if not self._link.options.is_excluded(name, aliases):
                self._problem_keys.add(key := f"beat entry {entry.name!r} {text}")
                self._link.report_problem(key, f"entry {name!r} {text}", notice=is_notice)
        for key in previous_keys - self._problem_keys:
            self._link.clear_problem(key)

    def _list_absent_entries(self, entries: Sequence[BeatEntry]) -> list[BeatEntry]:
        for entry in entries:
            self._unstored_entries.pop(entry.name, None)
            self._loss_times.pop(entry.name, None)
        problem = "it is in beat_schedule, but the scheduler could not store it; see beat's log"
        absent = [entry._replace(problem=problem) for entry in self._unstored_entries.values()]
        for name, lost_at in self._loss_times.copy().items():
            if self._link.now() - lost_at > _LOST_ENTRY_TTL:
                self._loss_times.pop(name, None)
            else:
                task = name.partition("(")[0]  # an unnamed entry's name is its task's signature
                absent.append(BeatEntry(name, task, None, problem="Redis has lost its definition"))
        return absent
