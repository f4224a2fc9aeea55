"""Corrects the times that a wrong clock has put into events and into a job's state."""

from msgspec.structs import replace

from cronwatch.events import (
    DescendantEnded,
    DescendantSent,
    EntriesChanged,
    Event,
    ProcessInfo,
    RunEvent,
    RunExpected,
    RunsDropped,
    Silenced,
    SlotDispatched,
)
from cronwatch.rules import incidents, outcomes, slots
from cronwatch.rules.clock import CLOCK_TOLERANCE, is_unset
from cronwatch.rules.context import RuleContext
from cronwatch.rules.state import NEVER, IncidentState, JobState

# The fields of `JobState` that hold the time of something that has happened.
_PAST_TIME_FIELDS = (
    "declared_at",
    "absent_since",
    "required_after",
    "covered_until",
    "last_slot",
    "expectation_created_at",
    "last_success_at",
    "last_success_started_at",
    "last_ended_at",
    "last_run_at",
    "last_duplicate_at",
    "down_since",
)


def correct_events(events: list[tuple[ProcessInfo, Event]], now: float, offset: float) -> None:
    """Convert `events` to the app's time, in place. `now` includes the host's `offset`.

    An event whose time is impossible gets that of its journal's next event, or else `now`.
    """
    limit = now + CLOCK_TOLERANCE
    next_times: dict[str, float] = {}
    for index in reversed(range(len(events))):
        process, event = events[index]
        at = event.at
        if offset and abs(at + offset - now) < abs(at - now):
            at += offset
        if at > limit or is_unset(at, now):
            at = next_times.get(process.process, now) - 0.001
        next_times[process.process] = at
        # A run that began before the clock was corrected, or was dispatched by another clock.
        has_wrong_start = isinstance(event, RunEvent) and (
            event.started > limit
            or (event.due or now) > limit
            or is_unset(min(event.started, event.due or now), now)
        )
        if at != event.at or has_wrong_start:
            events[index] = (process, _move_event(event, at))


def _move_event(event: Event, at: float) -> Event:
    seconds = at - event.at

    def move_past_time(time: float) -> float:
        """`time` may have been read from the same clock as `event.at`, or from a correct one."""
        possible = (
            candidate
            for candidate in (time, time + seconds)
            if candidate <= at + CLOCK_TOLERANCE and not is_unset(candidate, at)
        )
        return max(possible, default=at)

    match event:
        case RunEvent(started=started, due=due, sent=sent):
            due, sent = due and move_past_time(due), sent and move_past_time(sent)
            return replace(event, at=at, started=move_past_time(started), due=due, sent=sent)
        case SlotDispatched():
            return replace(event, at=at, due=event.due + seconds)
        case DescendantSent() | DescendantEnded():
            return replace(event, at=at, not_before=event.not_before and event.not_before + seconds)
        case RunsDropped():
            return replace(event, at=at, last_started=move_past_time(event.last_started))
        case RunExpected():
            return replace(event, at=at, due=event.due and event.due + seconds)
        case Silenced(silence=silence) if silence.start == event.at:
            end = silence.end if silence.every else silence.end + seconds
            return replace(event, at=at, silence=replace(silence, start=at, end=end))
        case EntriesChanged(scheduler=scheduler):
            scheduler = replace(scheduler, started_at=move_past_time(scheduler.started_at))
            changed = [
                replace(entry, next_at=entry.next_at and entry.next_at + seconds)
                for entry in event.changed
            ]
            return replace(event, at=at, scheduler=scheduler, changed=changed)
    return replace(event, at=at)


def rewind_job(job: JobState, corrected_at: float, seconds: float, context: RuleContext) -> None:
    """Move what lies in the future to `corrected_at`. The clock was about `seconds` ahead."""
    limit = context.now + CLOCK_TOLERANCE
    has_future_slots = max(job.covered_until, job.required_after, job.last_slot) > limit
    if job.expected is not None and job.expectation_created_at > limit:
        job.expected = max(job.expected - seconds, corrected_at)
    if job.gone_at is not None and (job.absent_since or NEVER) > limit:
        job.gone_at = context.now
    if job.last_success_started_at <= limit < job.last_success_at:  # it spans the jump
        del job.durations[-1:]
        if (slow := job.find_open_incident("slow")) and slow.opened_at > limit:
            slow.closed_at = context.now
    for name in _PAST_TIME_FIELDS:
        if (getattr(job, name) or NEVER) > limit:
            setattr(job, name, corrected_at)
    if job.sent_due > limit:
        if job.schedule is None and (job.pending_slot or NEVER) > limit:
            job.pending_slot = None
        job.sent_due, job.sent_at, job.recent_dispatches = NEVER, NEVER, []
    if job.dropped_due > limit:
        job.dropped_due, job.dropped_at, job.drop_reason = NEVER, NEVER, None
    job.failed_at = sorted(corrected_at if at > limit else at for at in job.failed_at)
    job.recent_outcomes = [
        (corrected_at if at > limit else at, outcome)
        for at, outcome in job.recent_outcomes
        if at <= limit or outcome != outcomes.NOT_RUN
    ]
    job.open_runs = {
        run_id: min(started - seconds, corrected_at) if started > limit else started
        for run_id, started in job.open_runs.items()
    }
    if job.last_slot_gap is not None and job.last_slot_gap.last > limit:
        job.last_slot_gap = None
    if has_future_slots:
        job.anchor = corrected_at if job.anchor > limit else job.anchor
        job.history_until = min(job.history_until, corrected_at)
        candidates = (job.pending_slot, job.get_next_slot(corrected_at))
        job.pending_slot = min(filter(None, candidates), default=None)
    _rewind_incidents(job, corrected_at, context)


def _rewind_incidents(job: JobState, corrected_at: float, context: RuleContext) -> None:
    now = context.now
    limit = now + CLOCK_TOLERANCE
    for sent in job.extension.sent_alerts.values() if job.extension else ():
        if sent.at > limit:
            sent.at = corrected_at
    for ends in (job.extension.stuck_roots, job.extension.pending_roots) if job.extension else ():
        ends.update({run_id: corrected_at for run_id, at in ends.items() if at > limit})
    for incident in job.incidents:
        if incident.opened_at > limit:
            if incident.closed_at is None and _is_premature(job, incident, now):
                incident.closed_at = now
            incident.opened_at = corrected_at
            if incident.suppressed_alert is not None and incident.next_alert_at is not None:
                incident.next_alert_at = now
        if incident.at > limit:
            incident.at = corrected_at
        if (incident.closed_at or NEVER) > limit:
            incident.closed_at = corrected_at
        if incident.suppressed_alert is None and incident.next_alert_at is not None:
            incident.next_alert_at = min(incident.next_alert_at, now + incidents.REMINDER_INTERVAL)
    incidents.finalize_incidents(job, "A clock was ahead, and has been corrected.", context)


def _is_premature(job: JobState, incident: IncidentState, now: float) -> bool:
    """Return whether `incident` is for a deadline that has not passed by the correct clock."""
    match incident.kind:
        case "missed":
            return slots.get_grace_end(job, incident.at) > now
        case "stuck":
            return job.open_runs.get(incident.run_id or "", NEVER) + job.options.timeout > now
    return False


def resume_job(job: JobState, start: float, end: float) -> None:
    """The app's clock skips from `start` to `end`, although no time has passed."""
    job.open_runs = {run_id: started + end - start for run_id, started in job.open_runs.items()}
    if job.down_since is not None:
        job.down_since += end - start
    if job.schedule and job.pending_slot is not None and job.pending_slot < end:
        job.history_until = max(job.history_until, end)
        if slots.get_grace_end(job, job.pending_slot) >= start:
            job.anchor += end - start
            job.required_after, job.pending_slot = end, job.get_next_slot(end)
