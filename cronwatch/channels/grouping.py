"""Summarizes a burst of alerts in one message, for channels with `groups_alerts`."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from cronwatch.model import Alert
from cronwatch.rules.kinds import get_alert_kind
from cronwatch.rules.messages import format_job_label, is_removal
from cronwatch.text import collapse_whitespace, compute_digest, truncate_text

_MIN_GROUP_SUBJECTS, _MIN_GROUP_ALERTS = 3, 5
_MAX_CAUSES = _MAX_RUNBOOKS = 3
_MAX_CAUSE_LENGTH = 200
_MAX_NAMES_LENGTH = 2_600


def should_group(alerts: Sequence[Alert]) -> bool:
    subject_count = len({alert.subject for alert in alerts})
    return len(alerts) >= _MIN_GROUP_ALERTS or subject_count >= _MIN_GROUP_SUBJECTS


def build_summary(alerts: Sequence[Alert]) -> Alert:
    """List each kind with its count, causes and jobs. What overflows the text goes in `detail`."""
    sections = _group_by_verb(alerts)
    jobless_lines = list(
        dict.fromkeys(
            f"{alert.title}{alert.cause and ': '}{alert.cause}"
            for alert in alerts
            if alert.job is None
        )
    )
    paragraphs, overflow = jobless_lines[:_MAX_CAUSES], jobless_lines[_MAX_CAUSES:]
    headings = []
    for verb, alerts_by_job in sections.items():
        names = [format_job_label(job, alert.function) for job, alert in alerts_by_job.items()]
        heading = f"{len(names):,} job{'s' * (len(names) != 1)} {verb}"
        headings.append(heading)
        visible_count = _count_fitting_names(names, _MAX_NAMES_LENGTH // len(sections))
        name_list = ", ".join(names[:visible_count])
        if visible_count < len(names):
            name_list += f" and {len(names) - visible_count:,} more"
            overflow.append("\n".join([f"{heading}:", *names]))
        causes = _format_causes(list(alerts_by_job.values()))
        paragraphs.append("\n".join([f"{heading}:", *causes, name_list]))
    runbook_urls = Counter(alert.runbook_url for alert in alerts if alert.runbook_url)
    if runbook_urls:
        top_urls = heapq.nlargest(_MAX_RUNBOOKS, runbook_urls, key=runbook_urls.__getitem__)
        paragraphs.append("\n".join(f"Runbook: {url}" for url in top_urls))
    headline = ", ".join(headings) or f"{len(alerts)} alerts on schedulers"
    return replace(
        alerts[0],
        kind=min((alert.kind for alert in alerts), key=_rank_kind),
        job=None,
        function=None,
        runbook_url=next(iter(runbook_urls)) if len(runbook_urls) == 1 else None,
        title=f"{headline} ({collapse_whitespace(alerts[0].app)})",
        text="\n\n".join(paragraphs),
        detail="\n\n".join(overflow),
        id=compute_digest([alert.id for alert in alerts]),
    )


def _rank_kind(name: str) -> tuple[bool, int, float]:
    """The most severe kind sorts first, and a recovery last."""
    kind = get_alert_kind(name)
    severity_index = ("error", "warning", "info").index(kind.severity)
    return name == "recovered", severity_index, kind.status.rank if kind.status else math.inf


def _group_by_verb(alerts: Sequence[Alert]) -> dict[str, dict[str, Alert]]:
    """Index alerts by verb, then by job. A recovery counts only if it is the job's latest alert."""
    latest = {alert.subject: alert for alert in alerts}
    sections: dict[str, dict[str, Alert]] = {}
    for alert in alerts:
        if alert.job is not None and (alert.kind != "recovered" or latest[alert.subject] is alert):
            verb = "got removed" if is_removal(alert) else get_alert_kind(alert.kind).verb
            if alert.is_reminder:
                verb += " and have not recovered"
            sections.setdefault(verb, {})[alert.job] = alert
    return sections


def _format_causes(alerts: Sequence[Alert]) -> list[str]:
    counts = Counter(
        truncate_text(alert.cause, _MAX_CAUSE_LENGTH) for alert in alerts if alert.cause
    )
    if len(counts) == 1:
        return [f"Why: {cause}" for cause in counts]
    top_causes = heapq.nlargest(_MAX_CAUSES, counts, key=counts.__getitem__)
    return [f"Why, for {counts[cause]:,}: {cause}" for cause in top_causes]


def _count_fitting_names(names: Sequence[str], max_length: int) -> int:
    return sum(length <= max_length for length in accumulate(len(name) + 2 for name in names))
