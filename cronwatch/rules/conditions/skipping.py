"""The notice `skipping`: a job that used to succeed has skipped far longer than it ever has."""

from itertools import pairwise

from cronwatch.rules import messages, outcomes
from cronwatch.rules.context import PendingAlert, RuleContext
from cronwatch.rules.state import NEVER, JobState, SkipStreak

_DAY = 86_400.0
_DURATION_FACTOR = 3
_MIN_SKIP_COUNT = 3
# Longer than a long weekend.
_MIN_DURATION = 4 * _DAY
# Longer than a monthly cycle, for a job whose history does not show how often it has work.
_MIN_DURATION_WITHOUT_BASELINE = 45 * _DAY
# A baseline is a whole streak between two successes, or this many successes over this duration.
_BASELINE_SUCCESS_COUNT = 3
_BASELINE_DURATION = 2 * _DAY


def record_skip(job: JobState, reason: str, at: float, context: RuleContext) -> None:
    """All state changes here, so that a successful run costs nothing."""
    if at < job.last_success_at:  # it arrived late, and its streak has ended
        return
    extension = job.ensure_extension()
    streak = extension.skip_streak
    if streak is None or streak.last_success_at != job.last_success_at:
        streak = extension.skip_streak = _start_streak(job, streak, at)
    streak.first_at, streak.last_at = min(streak.first_at, at), at
    streak.count += 1
    if streak.is_reported or streak.count < _MIN_SKIP_COUNT or job.last_success_at == NEVER:
        return
    min_duration = _MIN_DURATION if streak.has_baseline else _MIN_DURATION_WITHOUT_BASELINE
    limit = max(min_duration, _DURATION_FACTOR * streak.max_earlier_duration)
    if at - streak.first_at >= limit and not context.get_silence_end(job, context.now):
        streak.is_reported = True
        alert = messages.build_skipping_alert(job, streak, reason, context.now)
        context.alerts.append(PendingAlert(alert))


def _start_streak(job: JobState, previous: SkipStreak | None, at: float) -> SkipStreak:
    # The gaps between successes also cover the time before any skip was tracked.
    success_times = [time for time, outcome in job.recent_outcomes if outcome == outcomes.SUCCESS]
    durations = [later - earlier for earlier, later in pairwise(success_times)]
    has_baseline = len(success_times) >= _BASELINE_SUCCESS_COUNT
    if previous is not None:
        durations += [previous.max_earlier_duration, previous.last_at - previous.first_at]
        has_baseline &= job.last_success_at - previous.last_at >= _BASELINE_DURATION
        has_baseline |= previous.last_success_at != NEVER
    return SkipStreak(job.last_success_at, at, at, max(durations, default=0.0), has_baseline)
