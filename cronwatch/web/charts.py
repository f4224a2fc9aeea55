"""Template helpers: formatted text, URLs and the geometry of the SVG charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple
from urllib.parse import urlencode

from cronwatch.durations import format_duration
from cronwatch.model import Run
from cronwatch.rules.kinds import JOB_STATUSES
from cronwatch.services.queries.timelines import Timeline

_PERIOD_WIDTH = 10
# The top and height of each timeline mark, so that marks are distinguishable without colour.
_MARK_GEOMETRY = {
    "failed": (0, 20),
    "lost": (0, 20),
    "missed": (3, 16),
    "running": (6, 14),
    "ok": (10, 10),
    "skipped": (16, 4),
    "returned": (16, 4),
    "excused": (18, 2),
}
_STATUS_CLASSES = {
    **{name: status.tone for name, status in JOB_STATUSES.items()},
    **dict.fromkeys(("not run", "refused"), "bad"),
    **dict.fromkeys(("late", "pending"), "warn"),
    **dict.fromkeys(("ran", "sent"), "good"),
}
_CHART_WIDTH = 1_000
_CHART_HEIGHT = 100
_MIN_BAR_COUNT = 30


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    run: Run
    label: str


class Chart(NamedTuple):
    title: str
    latest_label: str
    max_label: str
    bars: list[Bar]


class _Point(NamedTuple):
    run: Run
    value: float
    label: str


def get_status_class(status: str) -> str:
    """Return the CSS class for the status of a job, run, slot or delivery."""
    return _STATUS_CLASSES.get(status, "idle")


def build_job_url(app: str, name: str) -> str:
    return f"job?{urlencode({'app': app, 'name': name})}"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1_000:.0f} ms" if seconds < 1 else format_duration(seconds, units=2)


def format_elapsed(start: datetime | None, end: datetime | None) -> str:
    return format_seconds(max(0, (end - start).total_seconds())) if start and end else ""


def format_relative_time(timestamp: datetime, now: float) -> str:
    seconds = round(timestamp.timestamp() - now)
    duration = format_duration(abs(seconds), units=1 if abs(seconds) < 3_600 else 2)
    return f"in {duration}" if seconds > 0 else f"{duration} ago" if seconds else "now"


def build_due_path(timeline: Timeline) -> str:
    return "".join(f"M{x} 24h{width}" for x, width in _merge_periods(timeline.due))


def build_mark_paths(timeline: Timeline) -> dict[str, str]:
    """Return an SVG path for each kind of mark on the timeline."""
    periods_by_kind = defaultdict(list)
    for period, kind in sorted(timeline.marks.items()):
        periods_by_kind[kind].append(period)
    return {
        kind: "".join(
            f"M{x} {top}h{width}v{height}H{x}z"
            for x, width in _merge_periods(periods_by_kind[kind])
        )
        for kind, (top, height) in _MARK_GEOMETRY.items()
        if kind in periods_by_kind
    }


def describe_timeline(timeline: Timeline) -> str:
    kinds = ", ".join(dict.fromkeys(timeline.marks.values()))
    return f"In the last 24 hours: {kinds or 'no runs'}"


def _merge_periods(periods: Iterable[int]) -> list[tuple[int, int]]:
    """Return the x and width of each range of consecutive periods. Merging keeps the HTML small."""
    groups = groupby(enumerate(periods), lambda pair: pair[1] - pair[0])
    ranges = ([period for _, period in group] for _, group in groups)
    return [(span[0] * _PERIOD_WIDTH + 1, len(span) * _PERIOD_WIDTH - 2) for span in ranges]


def build_charts(runs: Sequence[Run]) -> list[Chart]:
    """Return a duration chart and a chart for each metric. `runs` is sorted newest first."""
    durations = []
    metrics = defaultdict(list)
    for run in runs:
        if run.finished_at:
            seconds = max(0, (run.finished_at - run.started_at).total_seconds())
            durations.append(_Point(run, seconds, format_seconds(seconds)))
        for name, value in run.metrics.items():
            metrics[name].append(_Point(run, value, f"{value:,.10g}"))
    series = (("Duration", durations), *metrics.items())
    return [_build_chart(title, points[::-1]) for title, points in series if points]


def _build_chart(title: str, points: list[_Point]) -> Chart:
    values = [point.value for point in points]
    top, step = max(0, *values), _CHART_WIDTH / max(len(points), _MIN_BAR_COUNT)
    # Halved, because the difference of two metric values can overflow a float.
    half_range = top / 2 - min(0, *values) / 2 or 1
    bars = []
    for index, (run, value, label) in enumerate(points, -len(points)):
        height = max(1.5, abs(value) / 2 / half_range * _CHART_HEIGHT)
        x = _CHART_WIDTH + index * step
        y = min((top - max(value, 0)) / 2 / half_range * _CHART_HEIGHT, _CHART_HEIGHT - height)
        width = step * 0.72
        bars.append(Bar(round(x, 1), round(y, 1), round(width, 1), round(height, 1), run, label))
    return Chart(title, points[-1].label, points[values.index(max(values))].label, bars)
