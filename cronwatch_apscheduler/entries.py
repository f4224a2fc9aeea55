"""Lists a scheduler's jobs as entries, and names them."""

import re
from collections.abc import Hashable
from functools import partial
from typing import Any

from apscheduler.triggers.date import DateTrigger
from apscheduler.util import get_callable_name

from cronwatch import CronwatchError
from cronwatch.adapter import (
    Entry,
    EntrySnapshot,
    Link,
    NameCandidate,
    OneOffNamer,
    get_qualified_name,
)
from cronwatch_apscheduler import compat
from cronwatch_apscheduler.triggers import build_timing, format_trigger

_GENERATED_ID = re.compile(r"[0-9a-f]{32}")
_SCALAR_TYPES = (str, int, float, bool, bytes, type(None))

# By job store alias and job id.
type _Jobs = dict[tuple[str, str], Any]


def is_one_off(job: Any) -> bool:
    return isinstance(job.trigger, DateTrigger)


class EntryReader:
    def __init__(self, scheduler: Any, link: Link, excluded_stores: frozenset[str]) -> None:
        self._excluded_stores = excluded_stores
        self._scheduler = scheduler
        self._link = link
        self._namer = link.create_namer()
        self._one_off_namer = OneOffNamer()
        self.is_suspended = self.has_started = False

    def list_entries(self) -> EntrySnapshot | None:
        is_running = self._scheduler.running
        jobs, is_complete = self._read_stored_jobs() if is_running else self._read_pending_jobs()
        if is_running != self._scheduler.running or not (is_running or jobs):
            return None  # a shutdown empties the stores
        names = self._assign_names(jobs)
        entries = [self._build_entry(job, names.get(key)) for key, job in jobs.items()]
        return EntrySnapshot(entries, is_complete, suspended=self.is_suspended and is_running)

    def get_name(self, store_alias: str, job_id: str) -> str | None:
        """None for a one-off, and for a job that has not been listed."""
        return self._namer.get_name((store_alias, job_id))

    def identify_job(self, job: Any) -> tuple[str, tuple[str, ...]]:
        """Return a due job's name and aliases. Naming an unlisted job reads the job stores."""
        sent_task = self.find_sent_task(job)
        function_name = sent_task or get_qualified_name(job.func)
        aliases = _get_aliases(job, sent_task)
        if is_one_off(job):
            self._one_off_namer.register_id(function_name, job.id)
            return self._one_off_namer.get_name(function_name), aliases
        key = (compat.get_store_alias(job), job.id)
        if name := self._namer.get_name(key):
            return name, aliases
        stored_jobs, _ = self._read_stored_jobs()
        return self._assign_names(stored_jobs | {key: job})[key], aliases

    def is_excluded(self, job: Any) -> bool:
        aliases = _get_aliases(job, self._get_function_name(job))
        return self._link.options.is_excluded(job.id, aliases)

    def find_sent_task(self, job: Any) -> str | None:
        function, args = job.func, job.args
        while isinstance(function, partial):
            args = (*function.args, *args)
            function = function.func
        return self._link.find_sent_task(function, args)

    def _get_function_name(self, job: Any) -> str:
        return self.find_sent_task(job) or get_qualified_name(job.func)

    def _get_watched_stores(self) -> dict[str, Any]:
        stores = compat.get_job_stores(self._scheduler)
        return {alias: stores[alias] for alias in stores if alias not in self._excluded_stores}

    def _read_stored_jobs(self) -> tuple[_Jobs, bool]:
        jobs: _Jobs = {}
        is_complete = True
        for alias, store in self._get_watched_stores().items():
            topic = f"job store {alias}"
            try:
                store_jobs, is_store_complete = compat.read_job_store(store)
                self._link.clear_error(topic)
            except Exception as error:
                store_jobs, is_store_complete = [], False
                if self._scheduler.running:
                    message = f"the job store {alias!r} cannot be listed: {error}"
                    self._link.report_error(CronwatchError(message), topic=topic)
            jobs |= {(alias, job.id): job for job in store_jobs}
            is_complete &= is_store_complete
        return jobs, is_complete

    def _read_pending_jobs(self) -> tuple[_Jobs, bool]:
        """Jobs added before the start. A persistent job store may hold others."""
        jobs = {
            (alias, job.id): job
            for alias, job in compat.get_pending_jobs(self._scheduler)
            if alias not in self._excluded_stores
        }
        stores = self._get_watched_stores().values()
        return jobs, not self.has_started and all(map(compat.is_memory_store, stores))

    def _assign_names(self, jobs: _Jobs) -> dict[Hashable, str]:
        candidates = []
        for key, job in jobs.items():
            if is_one_off(job):
                self._one_off_namer.register_id(self._get_function_name(job), job.id)
            elif _GENERATED_ID.fullmatch(job.id):
                base, detail = self._get_function_name(job), format_trigger(job.trigger)
                order, label = _build_sort_key(job), _get_explicit_name(job)
                candidates.append(NameCandidate(key, base, detail, order, label, job.id, order))
            else:
                base = job.id if job.id.strip() else repr(job.id)
                candidates.append(NameCandidate(key, base, detail=key[0]))
        return self._namer.assign_names(candidates)

    def _build_entry(self, job: Any, name: str | None) -> Entry:
        sent_task = self.find_sent_task(job)
        function_name = sent_task or get_qualified_name(job.func)
        aliases = _get_aliases(job, sent_task)
        next_time: Any = getattr(job, "next_run_time", False)  # unset before the start
        paused, next_at = next_time is None, next_time.timestamp() if next_time else None
        if name is None:
            next_at = next_at or job.trigger.run_date.timestamp()
            name = self._one_off_namer.get_name(function_name)
            return Entry(name, None, next_at, paused, aliases)
        timing = build_timing(job.trigger, self._scheduler.timezone)
        description = _get_explicit_name(job)
        return Entry(name, timing, next_at, paused, aliases, description, self.find_sent_task(job))


def _get_explicit_name(job: Any) -> str:
    return "" if job.name == get_callable_name(job.func) else str(job.name)


def _get_aliases(job: Any, sent_task: str | None) -> tuple[str, ...]:
    function_name = sent_task or get_qualified_name(job.func, include_main=True)
    if _GENERATED_ID.fullmatch(job.id) or is_one_off(job):
        return (function_name.rpartition(".")[2], function_name, job.name, job.id)
    return (function_name, job.id)


def _build_sort_key(job: Any) -> str:
    """Orders otherwise identical jobs alike at every start. It holds arguments: never store it."""
    values = [*job.args, *job.kwargs.values()]
    function = job.func
    while isinstance(function, partial):
        values, function = [*function.args, *function.keywords.values(), *values], function.func
    line_number = getattr(getattr(function, "__code__", None), "co_firstlineno", 0)
    scalars = [value for value in values if type(value) in _SCALAR_TYPES]
    return f"{line_number:09}{job.name}{scalars}"
