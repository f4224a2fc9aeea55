"""Decides which jobs' successful runs may be shipped late without affecting any alert."""

from cronwatch.options import NO_MAX_DURATION
from cronwatch.rules.state import JobState

MAX_BATCH_DELAY = 10.0

# The shortest `grace` and `timeout` that leave enough margin for that delay.
_MIN_MARGIN = 6 * MAX_BATCH_DELAY


def get_batch_delay(job: JobState) -> float:
    """Return the longest time for which any process may delay a successful run of `job`."""
    options = job.options
    has_limits = (
        options.max_duration not in (None, NO_MAX_DURATION) or options.budget or options.floor
    )
    if has_limits or min(options.grace, options.timeout) < _MIN_MARGIN:
        return 0.0
    return MAX_BATCH_DELAY


def is_batchable(job: JobState, now: float) -> bool:
    """Return whether `job` is healthy, has just succeeded, and has no grace about to end.

    A job without a success in the last `MAX_BATCH_DELAY` runs too rarely to gain from batching.
    """
    is_unhealthy = job.incidents or job.failed_at or job.retrying or job.has_recent_failures
    if is_unhealthy or not get_batch_delay(job) or job.last_success_at < now - MAX_BATCH_DELAY:
        return False
    slots = filter(None, (job.pending_slot, job.expected))
    return all(slot + job.options.grace > now + _MIN_MARGIN / 2 for slot in slots)
