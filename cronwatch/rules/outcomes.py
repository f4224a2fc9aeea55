"""A job's recent slot outcomes in time order, which the flapping condition evaluates."""

from bisect import insort
from operator import itemgetter

from cronwatch.rules.state import JobState

# Stored values. FAILURE includes lost runs and exceeded limits. Only SUCCESS is falsy.
SUCCESS, FAILURE, NOT_RUN = 0, 1, 2
WINDOW_SIZE = 20


def record_outcome(job: JobState, at: float, outcome: int) -> None:
    if job.recent_outcomes and at < job.recent_outcomes[-1][0]:
        insort(job.recent_outcomes, (at, outcome), key=itemgetter(0))
    else:
        job.recent_outcomes.append((at, outcome))
    # After a failure keep two windows, since the newest NOT_RUN outcomes are not counted yet.
    size = 2 * WINDOW_SIZE if job.has_recent_failures or outcome else WINDOW_SIZE
    del job.recent_outcomes[:-size]


def discard_successes(job: JobState, after: float, until: float | None) -> None:
    """Remove the successes of other keys or messages, which did not end the failure at `after`."""
    job.recent_outcomes = [
        (at, outcome)
        for at, outcome in job.recent_outcomes
        if outcome or at <= after or (until is not None and at >= until)
    ]


def discard_not_run(job: JobState, slot: float) -> None:
    """Remove the NOT_RUN outcome of `slot`, whose run has arrived late."""
    if (slot, NOT_RUN) in job.recent_outcomes:
        job.recent_outcomes.remove((slot, NOT_RUN))
