"""Prometheus metrics. The job label is `name`, because the scraper sets `job` itself."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from werkzeug.wrappers import Response

from cronwatch.model import JobStatus
from cronwatch.rules.kinds import STATUSES_BY_SEVERITY
from cronwatch.services.queries import JobFilter
from cronwatch.services.queries.health import Health
from cronwatch.web.context import RequestContext

# Label values, and the sample's value. A value of None omits the sample.
type _Sample = tuple[Sequence[str], float | datetime | None]

# Metric name, help text and `JobStatus` attribute.
_JOB_GAUGES = (
    ("job_last_run_timestamp_seconds", "Start time of the last run", "last_run_at"),
    ("job_last_success_timestamp_seconds", "End time of the last successful run", "last_good_at"),
    ("job_last_duration_seconds", "Duration of the last successful run", "last_duration"),
    ("job_next_due_timestamp_seconds", "Time of the next slot", "next_due"),
)


class _GaugeCollector(Collector):
    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def add_gauge(self, name: str, help_text: str, labels: str, samples: Iterable[_Sample]) -> None:
        family = GaugeMetricFamily(f"cronwatch_{name}", help_text, labels=labels.split())
        for label_values, value in samples:
            if value is not None:
                family.add_metric(
                    label_values, value.timestamp() if isinstance(value, datetime) else value
                )
        self._families.append(family)

    def collect(self) -> list[GaugeMetricFamily]:
        return self._families


def render_metrics(context: RequestContext) -> Response:
    jobs = context.queries.list_jobs(JobFilter(context.app))
    health = context.queries.get_health(context.app)
    collector = _GaugeCollector()
    _add_job_gauges(collector, jobs, [app.name for app in health.apps])
    _add_health_gauges(collector, health)
    return Response(
        generate_latest(collector), content_type="text/plain; version=0.0.4; charset=utf-8"
    )


def _add_job_gauges(collector: _GaugeCollector, jobs: list[JobStatus], apps: list[str]) -> None:
    counts = Counter((job.app, job.status) for job in jobs)
    collector.add_gauge(
        "jobs",
        "Number of jobs by status",
        "app status",
        (((app, status), counts[app, status]) for app in apps for status in STATUSES_BY_SEVERITY),
    )
    collector.add_gauge(
        "job_open_incidents",
        "Number of open incidents",
        "app name",
        (((job.app, job.name), len(job.incidents)) for job in jobs),
    )
    open_kinds = {
        (job.app, job.name, incident.kind): 1 for job in jobs for incident in job.incidents
    }
    collector.add_gauge(
        "job_incident",
        "Present while an incident of this kind is open",
        "app name kind",
        open_kinds.items(),
    )
    for name, help_text, attribute in _JOB_GAUGES:
        samples = (((job.app, job.name), getattr(job, attribute)) for job in jobs)
        collector.add_gauge(name, help_text, "app name", samples)


def _add_health_gauges(collector: _GaugeCollector, health: Health) -> None:
    collector.add_gauge(
        "last_check_timestamp_seconds",
        "Time of the app's last check",
        "app",
        (((app.name,), app.checked_at or 0) for app in health.apps),
    )
    collector.add_gauge(
        "live_schedulers",
        "Number of schedulers with an unexpired lease",
        "app integration source",
        (
            ((scheduler.app, scheduler.integration, scheduler.source), len(scheduler.hosts))
            for scheduler in health.schedulers
        ),
    )
    collector.add_gauge(
        "waiting_alerts",
        "Number of alerts not yet delivered to the channel",
        "app channel",
        (((channel.app, channel.name), channel.waiting) for channel in health.channels),
    )
