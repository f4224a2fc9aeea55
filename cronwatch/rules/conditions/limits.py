"""slow and budget: a run's duration, or one of its metrics, is outside a fixed or learned limit.

Limits are learned from the last 20 successful runs, once there are five. A successful run within
its limits closes the incident.
"""

import math
from collections.abc import Iterator, Mapping

from cronwatch.durations import format_duration
from cronwatch.options import EVERY_METRIC, MAX_METRICS, NO_MAX_DURATION, Limit
from cronwatch.rules import incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import JobState, RunState

_HISTORY_SIZE, _MIN_SAMPLE_COUNT = 20, 5
_MIN_LEARNED_DURATION = 10.0
_MAX_CAUSE_LENGTH = 1_000
_HEADLINES = {"slow": "was slow", "budget": "is outside its limits"}
# The `sign` of a limit, which is exceeded if `sign * value > sign * limit`.
_UPPER, _LOWER = 1, -1


def find_violations(job: JobState, run: RunState) -> dict[str, str]:
    """Return the cause of each violation by incident kind, and update `job.exceeded_limits`.

    Only budgets apply to an unsuccessful run, which may have ended before it reached its floors.
    """
    violations = {}
    if run.status == "ok" and (cause := _check_duration(job, run)):
        violations["slow"] = cause
    if run.detail is not None and run.detail.metrics:
        causes = list(_check_metrics(job, run, job.options.budget, _UPPER))
        if run.status == "ok":
            causes += _check_metrics(job, run, job.options.floor, _LOWER)
        if causes:
            violations["budget"] = "; ".join(causes)[:_MAX_CAUSE_LENGTH]
    return violations


def evaluate_limits(
    job: JobState, run: RunState, violations: Mapping[str, str], at: float, context: RuleContext
) -> None:
    for kind, headline in _HEADLINES.items():
        cause = violations.get(kind)
        if cause and not job.find_open_incident(kind):
            incidents.open_incident(
                job, kind, headline, cause, [f"Why: {cause}"], at=at, context=context, run=run
            )
        elif not cause and run.status == "ok":
            incidents.close_incident(job, kind, context.now)


def close_slow_if_disabled(job: JobState, context: RuleContext) -> None:
    if job.options.max_duration == NO_MAX_DURATION and job.find_open_incident("slow"):
        job.exceeded_limits.pop("duration", None)
        incidents.close_incident(job, "slow", context.now)
        incidents.finalize_incidents(job, "It now has max_duration=False.", context)


def record_samples(job: JobState, run: RunState) -> None:
    """Add a successful run's duration, and its metrics with "auto" limits, to the history."""
    job.durations.append(round(_get_duration(run), 3))
    del job.durations[:-_HISTORY_SIZE]
    for name, value in run.detail.metrics.items() if run.detail else ():
        if "auto" in (_get_limit(job.options.budget, name), _get_limit(job.options.floor, name)):
            job.metrics[name] = [*job.metrics.pop(name, ()), value][-_HISTORY_SIZE:]
            if len(job.metrics) > MAX_METRICS:
                del job.metrics[next(iter(job.metrics))]  # the least recently reported


def _check_duration(job: JobState, run: RunState) -> str | None:
    """Return the cause if `run` was slow. The learned limit is twice the 95th percentile."""
    duration, limit, label = _get_duration(run), job.options.max_duration, "max_duration"
    if limit is None:
        if duration <= _MIN_LEARNED_DURATION and not job.exceeded_limits:
            return None
        if len(job.durations) < _MIN_SAMPLE_COUNT:
            return None
        learned = max(_MIN_LEARNED_DURATION, 2 * _compute_p95(job.durations))
        limit = _resolve_learned_limit(job, run, "duration", learned, duration, _UPPER)
        label = "learned limit"
    if duration <= limit:
        return None
    return f"it took {format_duration(duration)}, past its {label} of {format_duration(limit)}"


def _check_metrics(
    job: JobState, run: RunState, limits: Mapping[str, Limit], sign: int
) -> Iterator[str]:
    """Yield a cause for each metric that is outside its limit.

    For positive values, a learned budget is twice the 95th percentile, and a learned floor is half
    the 5th.
    """
    for name, value in run.ensure_detail().metrics.items():
        limit, label = _get_limit(limits, name), "budget" if sign == _UPPER else "floor"
        if limit == "auto":
            samples = job.metrics.get(name, [])
            if len(samples) < _MIN_SAMPLE_COUNT:
                continue
            baseline = sign * _compute_p95([sign * sample for sample in samples])
            learned = baseline + (abs(baseline) if sign == _UPPER else -abs(baseline) / 2)
            limit = _resolve_learned_limit(job, run, f"{sign:+}{name}", learned, value, sign)
            label = f"learned {label}"
        if limit is not None and sign * value > sign * limit:
            direction = "above" if sign == _UPPER else "below"
            yield f"{name} is {value:.10g}, {direction} its {label} of {limit:.10g}"


def _resolve_learned_limit(
    job: JobState, run: RunState, key: str, learned: float, value: float, sign: int
) -> float:
    """Return the limit that applies to `value`, and record whether a successful run exceeds it.

    Once exceeded, a limit is frozen for `_HISTORY_SIZE` consecutive violations. Otherwise those
    runs would shift `learned` and cause a false recovery. A `value` of 0 never unfreezes it.
    `key` is stored.
    """
    limit, violation_count = job.exceeded_limits.get(key, (learned, 0))
    if violation_count >= _HISTORY_SIZE and value != 0:
        limit, violation_count = learned, 0
    if run.status == "ok":
        job.exceeded_limits.pop(key, None)
        if sign * value > sign * limit and len(job.exceeded_limits) <= 2 * MAX_METRICS:
            job.exceeded_limits[key] = (limit, violation_count + 1)
    return limit


def _get_duration(run: RunState) -> float:
    return max(0.0, (run.finished_at or run.started_at) - run.started_at)


def _get_limit(limits: Mapping[str, Limit], name: str) -> Limit | None:
    return limits.get(name, limits.get(EVERY_METRIC))


def _compute_p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]
