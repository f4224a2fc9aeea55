"""Read operations on a store, each in its own transaction."""

import difflib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from itertools import islice, repeat
from typing import Any

from cronwatch.errors import NotFoundError
from cronwatch.events import StoredJob
from cronwatch.model import JobStatus, Run, Slot, to_datetime
from cronwatch.rules.conditions.corrupt import CorruptJob
from cronwatch.rules.context import RuleContext
from cronwatch.rules.descendants import MAX_RETAINED_FAILURES
from cronwatch.rules.kinds import ATTENTION, STATUSES_BY_SEVERITY, get_status_name
from cronwatch.rules.state import JobState
from cronwatch.rules.status import iter_slots
from cronwatch.schedules.schedule import Times
from cronwatch.services.queries import history
from cronwatch.services.queries.health import Health, build_health
from cronwatch.services.queries.history import IncidentRecord
from cronwatch.services.queries.job_views import JobView, build_job_view
from cronwatch.services.queries.timelines import Timeline, build_timelines
from cronwatch.store import apps, channel_health, jobs, reports, runs, schedulers
from cronwatch.store.database import Database, Transaction
from cronwatch.store.reports import JobFilter
from cronwatch.store.tables import CorruptValue
from cronwatch.text import sanitize_text

# The valid values of `JobFilter.status`.
STATUSES = (ATTENTION, *STATUSES_BY_SEVERITY)


def parse_job_filter(**fields: str | None) -> JobFilter:
    """Normalize user input. A blank value does not filter."""
    values = {
        name: sanitize_text(value.strip())
        for name, value in fields.items()
        if value and value.strip()
    }
    if "status" in values:
        status = values["status"] = values["status"].lower()
        if status not in STATUSES:
            raise ValueError(f"there is no status {status!r:.40}; there are {', '.join(STATUSES)}")
    return JobFilter(**values)


class Queries:
    """In every method, `app=None` selects all apps."""

    def __init__(self, database: Database, now: Callable[[], float]) -> None:
        self._database = database
        self.now = now

    def list_jobs(
        self, job_filter: JobFilter, offset: int = 0, limit: int | None = None
    ) -> list[JobStatus]:
        """Return the matching jobs, most severe status first."""
        with self._database.read() as transaction:
            states = reports.list_jobs_by_severity(transaction, job_filter, offset, limit)
            contexts = _load_contexts(transaction, job_filter.app, self.now())
        return [build_job_view(job, contexts[job.app], status_only=True).status for job in states]

    def list_jobs_by_name(self, app: str) -> list[JobStatus]:
        return sorted(self.list_jobs(JobFilter(app)), key=lambda job: job.name)

    def list_board_rows(
        self, job_filter: JobFilter, offset: int, limit: int
    ) -> list[tuple[JobStatus, Timeline]]:
        now = self.now()
        with self._database.read() as transaction:
            states = reports.list_jobs_by_severity(transaction, job_filter, offset, limit)
            contexts = _load_contexts(transaction, job_filter.app, now)
            views = _build_views(states, contexts)
            timelines = build_timelines(transaction, [view.state for view in views], contexts, now)
        return [(view.status, timelines[view.state.id]) for view in views]

    def count_by_status(self, job_filter: JobFilter) -> dict[str, int]:
        """Return the number of matching jobs with each status, most severe first."""
        with self._database.read() as transaction:
            rank_counts = reports.count_by_rank(transaction, job_filter)
        status_counts = Counter[str]()
        for rank, count in sorted(rank_counts.items()):
            status_counts[get_status_name(rank)] += count  # several ranks can be "unknown"
        return dict(status_counts)

    def find_jobs(self, app: str | None, name: str) -> list[JobState]:
        """Return the job named `name` of each app that has one."""
        with self._database.read() as transaction:
            app_rows = reports.list_apps(transaction, app)
            job_ids = [jobs.compute_job_id(row.name, name) for row in app_rows]
            states = jobs.load_jobs(transaction, job_ids).values()
        contexts = _build_contexts(app_rows, self.now())
        return [view.state for view in _build_views(states, contexts)]

    def get_job(self, app: str | None, name: str) -> JobState:
        """Return the only job named `name`, or raise a ValueError."""
        matches = self.find_jobs(app, sanitize_text(name))
        if len(matches) > 1:
            app_names = ", ".join(repr(job.app) for job in matches)
            raise ValueError(
                f"app is required: the apps {app_names} each have a job named {name!r}"
            )
        if not matches:
            suggestions = " or ".join(map(repr, self.list_similar_names(app, name)))
            hint = f"; did you mean {suggestions}?" if suggestions else ""
            raise NotFoundError(f"there is no job named {name!r:.300}{hint}")
        return matches[0]

    def resolve_apps(self, app: str | None) -> list[str]:
        """Return `[app]` if that app exists, or every app's name for None."""
        names = self.list_app_names()
        if app is not None and app not in names:
            raise NotFoundError(
                f"there is no app named {app!r:.300}; the store has {', '.join(names) or 'none'}"
            )
        return names if app is None else [app]

    def list_similar_names(self, app: str | None, name: str) -> list[str]:
        """Return up to three job names that contain `name`, or else resemble it, ignoring case."""
        with self._database.read() as transaction:
            job_names = reports.list_job_names(transaction, app)
        names_by_key = {job_name.lower(): job_name for job_name in job_names}
        keys = [key for key in names_by_key if name.lower() in key][:3]
        keys = keys or difflib.get_close_matches(name.lower(), names_by_key)
        return [names_by_key[key] for key in keys]

    def load_context(self, app: str) -> RuleContext:
        with self._database.read() as transaction:
            return _load_contexts(transaction, app, self.now())[app]

    def list_upcoming(
        self, job: JobState, count: int, after: float | None = None
    ) -> list[datetime]:
        slots = iter_slots(job, self.now() if after is None else after)
        return [to_datetime(slot) for slot in islice(slots, count)]

    def list_all_upcoming(self, app: str | None, count: int) -> list[tuple[datetime, str, str]]:
        """Return the next `count` slots of all jobs, each with its job's app and name."""
        with self._database.read() as transaction:
            stored = reports.list_jobs_by_severity(transaction, JobFilter(app), 0, None)
        now = self.now()
        states = [view.state for view in _build_views(stored, _build_contexts([], now))]
        streams = [zip(iter_slots(job, now), repeat(job.app), repeat(job.name)) for job in states]
        return [
            (to_datetime(slot), app, name)
            for slot, app, name in islice(heapq.merge(*streams), count)
        ]

    def list_runs(
        self, job: JobState, limit: int, offset: int = 0, max_failures: int = MAX_RETAINED_FAILURES
    ) -> list[Run]:
        """`max_failures` limits the `children.failures` of each run."""
        with self._database.read() as transaction:
            states = runs.list_latest(transaction, job.id, limit, offset)
            return history.build_runs(transaction, states, max_failures, self.now())

    def list_slots(self, job: JobState, limit: int) -> list[Slot]:
        with self._database.read() as transaction:
            context = _load_contexts(transaction, job.app, self.now())[job.app]
            return history.list_slots(transaction, job, limit, context)

    def list_incidents(self, job: JobState, limit: int) -> list[IncidentRecord]:
        with self._database.read() as transaction:
            return history.list_incidents(transaction, job, limit)

    def get_timeline(self, job: JobState) -> Timeline:
        now = self.now()
        with self._database.read() as transaction:
            contexts = _load_contexts(transaction, job.app, now)
            return build_timelines(transaction, [job], contexts, now)[job.id]

    def get_health(self, app: str | None) -> Health:
        with self._database.read() as transaction:
            return build_health(transaction, app, self.now())

    def can_deliver(self, app: str) -> bool:
        with self._database.read(app) as transaction:
            return channel_health.can_deliver(transaction, app, self.now())

    def get_jobs_by_task(self, app: str) -> dict[str, str]:
        """Map each task to the name of its job, or to the first name if it has several."""
        with self._database.read(app) as transaction:
            return dict(sorted(jobs.list_task_jobs(transaction), reverse=True))

    def list_stored_jobs(self, app: str) -> list[StoredJob]:
        with self._database.read(app) as transaction:
            return jobs.list_stored_jobs(transaction)

    def get_bookmark(self, app: str, name: str) -> str | None:
        with self._database.read(app) as transaction:
            return apps.get_bookmark(transaction, name)

    def list_app_names(self) -> list[str]:
        with self._database.read() as transaction:
            return [row.name for row in reports.list_apps(transaction, None)]

    def list_integrations(self) -> list[str]:
        with self._database.read() as transaction:
            return reports.list_integrations(transaction)

    def get_comparisons(self, app: str, fingerprints: Collection[str]) -> dict[str, Times | None]:
        with self._database.read(app) as transaction:
            return schedulers.load_comparisons(transaction, fingerprints)


def _load_contexts(
    transaction: Transaction, app: str | None, now: float
) -> Mapping[str, RuleContext]:
    return _build_contexts(reports.list_apps(transaction, app), now)


def _build_contexts(app_rows: Iterable[Any], now: float) -> Mapping[str, RuleContext]:
    """Map app names to their contexts. An app whose row is missing or corrupt has no silences."""
    contexts = {
        row.name: RuleContext(now, row.silences)
        for row in app_rows
        if not isinstance(row.silences, CorruptValue)
    }
    return defaultdict(lambda: RuleContext(now, ()), contexts)


def _build_views(
    states: Iterable[JobState | CorruptJob], contexts: Mapping[str, RuleContext]
) -> list[JobView]:
    return [build_job_view(job, contexts[job.app]) for job in states]
