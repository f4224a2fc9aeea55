"""duplicate: two schedulers, each over five minutes old, dispatched the same slot.

The incident closes after three slots that were each dispatched once. A job with `once` is exempt.
"""

from cronwatch.events import SlotDispatched
from cronwatch.rules import batching, incidents
from cronwatch.rules.context import RuleContext
from cronwatch.rules.messages import format_job_time
from cronwatch.rules.state import Dispatch, JobState
from cronwatch.schedules.schedule import Interval

# A rolling deploy briefly runs two schedulers.
_MIN_SCHEDULER_AGE = 300.0
_SINGLE_DISPATCHES_TO_CLOSE = 3
# Each scheduler ships its dispatches in batches, so several may arrive before their duplicates.
_SHIPPING_DELAY = 5.0
_HISTORY_SIZE = 6
_CAUSE = "two schedulers fired the same slot, as happens when each web worker starts one"


def evaluate_duplicate(job: JobState, event: SlotDispatched, context: RuleContext) -> None:
    if event.scheduler is None or event.one_off or job.schedule is None:
        return
    times = job.schedule.times
    if isinstance(times, Interval):
        # Each replica has its own phase, so a duplicate is a slot less than a period from another.
        slot, min_distance = event.due, 0.9 * times.period
    else:
        slot = job.schedule.get_shared_slot(event.due) if job.schedule.jitter else event.due
        min_distance = 0.5
    dispatch = Dispatch(slot, event.scheduler)
    if dispatch in job.recent_dispatches:
        return
    other_start_times = [
        other.scheduler.started_at
        for other in job.recent_dispatches
        if other.scheduler != event.scheduler and abs(other.slot - slot) < min_distance
    ]
    job.recent_dispatches = [*job.recent_dispatches[1 - _HISTORY_SIZE :], dispatch]
    if not other_start_times or job.options.once:
        job.single_dispatch_count += 1
        if (
            job.single_dispatch_count >= _SINGLE_DISPATCHES_TO_CLOSE
            and job.find_open_incident("duplicate")
            and event.at > job.last_duplicate_at + _SHIPPING_DELAY + batching.get_batch_delay(job)
        ):
            incidents.close_incident(job, "duplicate", context.now)
            incidents.finalize_incidents(job, "Its last three slots were each fired once.", context)
    elif event.at > _MIN_SCHEDULER_AGE + max(event.scheduler.started_at, min(other_start_times)):
        job.single_dispatch_count, job.last_duplicate_at = 0, event.at
        if not job.find_open_incident("duplicate"):
            lines = [
                f"Due: {format_job_time(job, slot)}",
                f"Why: {_CAUSE}",
                "Run one scheduler, or give the job once=True so that only one of them runs it.",
            ]
            incidents.open_incident(
                job, "duplicate", "was fired twice", _CAUSE, lines, at=event.at, context=context
            )
