"""Route filters, which select the alerts that a channel receives."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from cronwatch.model import Alert
from cronwatch.rules.kinds import ALERT_KINDS

FilterValues = Iterable[str] | str | None


class AffectedJob(NamedTuple):
    """A job whose routes also receive an alert on its scheduler."""

    name: str
    tags: Sequence[str]


class RouteFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """An alert must match every non-empty field. `jobs` holds names or glob patterns."""

    tags: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    def matches(self, alert: Alert, affected_jobs: Sequence[AffectedJob] = ()) -> bool:
        """A recovery also matches the kinds of the incidents that it closes."""
        if self.kinds and set(self.kinds).isdisjoint((alert.kind, *alert.about)):
            return False
        return any(self._matches_job(*job) for job in ((alert.job, alert.tags), *affected_jobs))

    def _matches_job(self, name: str | None, tags: Sequence[str]) -> bool:
        if self.tags and set(self.tags).isdisjoint(tags):
            return False
        return not self.jobs or (
            name is not None and any(name == glob or fnmatchcase(name, glob) for glob in self.jobs)
        )


def matches_any_route(
    routes: Sequence[RouteFilter], alert: Alert, affected_jobs: Sequence[AffectedJob] = ()
) -> bool:
    return any(route.matches(alert, affected_jobs) for route in routes)


def parse_route_filter(tags: FilterValues, jobs: FilterValues, kinds: FilterValues) -> RouteFilter:
    route = RouteFilter(
        _parse_filter_values(tags, "tags"),
        _parse_filter_values(jobs, "jobs"),
        tuple(map(str.lower, _parse_filter_values(kinds, "kinds"))),
    )
    if unknown_kinds := [kind for kind in route.kinds if kind not in ALERT_KINDS]:
        raise ValueError(
            f"a route has the kind {unknown_kinds[0]!r:.40}; the kinds are {', '.join(ALERT_KINDS)}"
        )
    return route


def _parse_filter_values(value: object, name: str) -> tuple[str, ...]:
    if value is None:
        return ()
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError(f"a route's {name} must be a list of one or more strings, or be omitted")
    return tuple(sorted(str(item).strip() for item in items))
