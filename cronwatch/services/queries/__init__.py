"""The only read path, for the client, the command line and the dashboard."""

from cronwatch.rules.kinds import ATTENTION
from cronwatch.services.queries.jobs import STATUSES, Queries, parse_job_filter
from cronwatch.store.reports import JobFilter

__all__ = ["ATTENTION", "STATUSES", "JobFilter", "Queries", "parse_job_filter"]
