"""flapping: the last 20 outcomes contain four separate streaks of unsuccessful ones.

The incident closes after ten consecutive successes. While it is open, an alert of a kind with
`is_suppressed_by_flapping` is suppressed until 12 hours after the last one with that kind and
error, or until the failure is sustained: eight consecutive unsuccessful outcomes, or at least three
that span an hour.
"""

from itertools import groupby, takewhile
from operator import attrgetter, itemgetter

from cronwatch.rules import alert_history, batching, incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.kinds import ALERT_KINDS
from cronwatch.rules.outcomes import NOT_RUN, SUCCESS, WINDOW_SIZE
from cronwatch.rules.state import IncidentState, JobState

_STREAKS_TO_OPEN = 4
_SUCCESSES_TO_CLOSE = 10
# A more recent NOT_RUN outcome is not counted: another host may still be shipping its run.
_SHIPPING_DELAY = 3.0
_MIN_SUSTAINED_SLOTS, _MAX_SUSTAINED_SLOTS, _SUSTAINED_SECONDS = 3, 8, 3_600.0
_SUPPRESSED_KINDS = [name for name, kind in ALERT_KINDS.items() if kind.is_suppressed_by_flapping]


def evaluate_flapping(
    job: JobState, at: float, context: RuleContext, *, is_missed: bool = False
) -> None:
    """`is_missed` adds the outcome of a missed slot, which only the next run records."""
    job.has_recent_failures = any(outcome for _, outcome in job.recent_outcomes[-WINDOW_SIZE:])
    latest = [outcome for _, outcome in job.recent_outcomes[-_SUCCESSES_TO_CLOSE:]]
    if len(latest) == _SUCCESSES_TO_CLOSE and not any(latest) and not is_missed:
        if job.find_open_incident("flapping"):
            incidents.close_incident(job, "flapping", context.now)
            # Otherwise the old streaks would let a single failure reopen the incident.
            del job.recent_outcomes[:-_SUCCESSES_TO_CLOSE]
        return
    cutoff = context.now - _SHIPPING_DELAY - batching.get_batch_delay(job)
    window = [
        outcome for time, outcome in job.recent_outcomes if outcome != NOT_RUN or time < cutoff
    ]
    window = (window + [NOT_RUN] * is_missed)[-WINDOW_SIZE:]
    failure_flags = [outcome != SUCCESS for outcome in window]
    streak_count = sum(is_failure for is_failure, _ in groupby(failure_flags))
    if streak_count >= _STREAKS_TO_OPEN and not job.find_open_incident("flapping"):
        not_run_count = window.count(NOT_RUN)
        cause = (
            f"of its last {len(window)} slots, {sum(failure_flags) - not_run_count} were "
            f"unsuccessful and {not_run_count} were not run"
        )
        lines = [
            f"Why: {cause}",
            "Until it succeeds ten times in a row, each error is sent at most every 12 hours.",
        ]
        incidents.open_incident(
            job, "flapping", "is flapping", cause, lines, at=at, context=context
        )


def emit_alerts_if_sustained(job: JobState, context: RuleContext) -> None:
    """Emit the suppressed alerts of open incidents if the current failure streak is sustained."""
    times = [time for time, _ in takewhile(itemgetter(1), reversed(job.recent_outcomes))]
    if times and _is_sustained(len(times), times[0] - times[-1]):
        open_incidents = filter(None, map(job.find_open_incident, _SUPPRESSED_KINDS))
        for incident in sorted(open_incidents, key=attrgetter("opened_at")):
            if incident.suppressed_alert is not None:
                incidents.emit_alert(job, incident, context)


def schedule_suppressed_alert(job: JobState, incident: IncidentState) -> None:
    """Schedule a miss's suppressed alert for the time at which the miss becomes sustained.

    A job that does not run records no outcomes, so `emit_alerts_if_sustained` is never called.
    """
    if incident.next_alert_at is not None:
        return
    slot, slot_count = incident.at, 1
    while not _is_sustained(slot_count, slot - incident.at):
        slot, slot_count = job.get_next_slot(slot) or slot, slot_count + 1
    incident.next_alert_at = min(
        slot + job.options.grace, alert_history.get_suppression_end(job, incident)
    )


def _is_sustained(slot_count: int, duration: float) -> bool:
    return slot_count >= _MAX_SUSTAINED_SLOTS or (
        slot_count >= _MIN_SUSTAINED_SLOTS and duration >= _SUSTAINED_SECONDS
    )
