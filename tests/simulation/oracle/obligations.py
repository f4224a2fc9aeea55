"""No silent failure: each real failure is announced in time, or monitoring is reported as impaired.

An alert is due once its evidence can have reached the store, and a checker and the channel have
then worked for `REACTION_SECONDS` without a break. While they do not, other obligations apply:
`store_down`, `channel_down`, and that the heartbeat stops.
"""

import math
from typing import NamedTuple

from tests.simulation.history import CHANNELS, format_time
from tests.simulation.oracle import truth
from tests.simulation.oracle.availability import (
    CHANNEL_FAULTS,
    CRON_CHECK_SECONDS,
    HOST_PAUSES,
    LEASE_SECONDS,
    MAX_HOLD_SECONDS,
    REACTION_SECONDS,
    SKEW_SECONDS,
    STALL_SECONDS,
    STORE_FAULTS,
    TASK_FAILURE_DELAY,
    combine_masks,
)

_HOLD_CAUSES = (*STORE_FAULTS, *HOST_PAUSES, "flaky_connection", "freeze", "restore", "clock_jump")
# A script is the last to learn that an outage has ended, and may start a hold then.
_MAX_JOB_PERIOD = 300
_HEARTBEAT_SECONDS = 60
_ENTRY_ABSENCE_SECONDS = 60
_CORRUPT_ALERT_DELAY = 60


class Obligation(NamedTuple):
    """The condition held from `start`, was knowable from `known_at`, and lasted until `end`.

    The first of `kinds` is the expected alert, and the others may replace it.
    """

    kinds: tuple[str, ...]
    job_name: str | None
    start: float
    known_at: float
    end: float = math.inf
    exemption: str | None = None
    channels: tuple[str, ...] = CHANNELS
    is_about_tasks: bool = False


def check_obligations(history, availability, evaluation):
    obligations = [
        *_iter_run_obligations(history, availability),
        *_iter_task_obligations(history, availability),
        *_iter_miss_obligations(history, availability),
        *_iter_scheduler_obligations(history, availability),
        *_iter_notice_obligations(history, availability),
    ]
    for obligation in obligations:
        for channel in obligation.channels:
            _check_obligation(history, availability, evaluation, obligation, channel)
    _check_store_down(history, availability, evaluation)
    _check_heartbeat(history, availability, evaluation)


def _find_declaration(history, availability, job):
    """Return when `job` was first declared and stored, and an exemption if that may be lost."""
    starts = [each.start for each in history.processes if job.name in each.job_names]
    declared_at = min(starts, default=math.inf)
    known_at = availability.find_shipping_deadline(job.host, declared_at + 0.1)
    is_lost = availability.was_discarded(job.host, declared_at + 0.1) or availability.list_restores(
        declared_at, known_at
    )
    return declared_at, known_at, "the job's declaration was lost" if is_lost else None


def _iter_run_obligations(history, availability):
    for run in history.runs:
        name, host = run.job.name, run.process.host
        start_known_at = availability.find_shipping_deadline(host, run.start)
        is_start_discarded = availability.was_discarded(host, run.start)
        # A run in a discarded journal counts as lost or missed, if its job is known at all.
        _, _, exemption = _find_declaration(history, availability, run.job)
        exemption = exemption if is_start_discarded else None
        if run.outcome == "failed":
            is_discarded = availability.was_discarded(host, run.end)
            kinds = ("failed", "lost", "missed") if is_discarded else ("failed",)
            known_at = availability.find_shipping_deadline(host, run.end)
            yield Obligation(
                kinds, name, run.end, known_at + is_discarded * LEASE_SECONDS, exemption=exemption
            )
        elif run.outcome == "killed":
            kinds = ("lost", "missed") if is_start_discarded else ("lost",)
            yield Obligation(
                kinds,
                name,
                run.start,
                max(start_known_at, run.end + LEASE_SECONDS),
                exemption=exemption,
            )
        if run.end > (timeout_at := run.start + run.job.timeout) and timeout_at < history.duration:
            # A run whose lease has expired is already reported, as lost.
            is_silent = availability.build_mask(
                run.start, run.end
            ) & ~availability.get_working_mask(run.process)
            kinds = ("stuck", "lost") if is_silent else ("stuck",)
            yield Obligation(kinds, name, run.start, max(start_known_at, timeout_at), run.end)


def _iter_task_obligations(history, availability):
    """A run that fails or is killed has an obligation of its own."""
    for run in history.runs:
        if run.outcome != "ok" or not run.tasks:
            continue
        is_discarded = truth.was_task_event_discarded(availability, run)
        obligation = Obligation(
            ("failed",),
            run.job.name,
            run.start,
            math.inf,
            truth.find_removal(history, run.job),
            "the journal was discarded" if is_discarded else None,
            is_about_tasks=True,
        )
        if failures := [task for task in run.tasks if task.outcome in ("failed", "killed")]:
            known_at = min(
                max(
                    truth.find_task_shipping_deadline(availability, run, max(run.end, task.end)),
                    task.end + (task.outcome == "killed") * LEASE_SECONDS,
                )
                for task in failures
            )
            yield obligation._replace(known_at=known_at + TASK_FAILURE_DELAY)
        last_end = max(task.end for task in run.tasks)
        for start, end in truth.list_idle_intervals(run, last_end):
            if (timeout_at := start + run.job.timeout) < min(end, history.duration):
                # A task whose worker's lease has expired is already reported, as failed.
                is_silent = any(
                    availability.build_mask(attempt.start, attempt.end)
                    & ~availability.get_working_mask(attempt.process)
                    for task in run.tasks
                    for attempt in task.attempts
                )
                shipped_at = truth.find_task_shipping_deadline(availability, run, start)
                yield obligation._replace(
                    kinds=("stuck", "failed") if is_silent else ("stuck",),
                    known_at=max(shipped_at, timeout_at) + is_silent * TASK_FAILURE_DELAY,
                    end=min(end, obligation.end),
                )
                break


def _iter_miss_obligations(history, availability):
    for job in history.jobs:
        declared_at, known_at, exemption = _find_declaration(history, availability, job)
        for slot in truth.list_missed_slots(history, job):
            if declared_at < slot < history.duration - job.grace:
                end = truth.find_removal(history, job)
                if slot < end:
                    yield Obligation(
                        ("missed",), job.name, slot, max(known_at, slot + job.grace), end, exemption
                    )


def _iter_scheduler_obligations(history, availability):
    schedulers = truth.list_schedulers(history)
    for scheduler in schedulers:
        later = [
            each.start for each in schedulers if each is not scheduler and each.end > scheduler.end
        ]
        end = min(later, default=math.inf)
        if scheduler.end + STALL_SECONDS < min(end, history.duration):
            yield Obligation(
                ("scheduler_down",), None, scheduler.end, scheduler.end + STALL_SECONDS, end
            )
    for job in history.jobs:
        if (removed_at := truth.find_removal(history, job)) < math.inf:
            absent_at = max(
                removed_at,
                *(each.end + LEASE_SECONDS for each in schedulers if job.name in each.job_names),
            )
            seconds = _ENTRY_ABSENCE_SECONDS + 2 * REACTION_SECONDS
            masks = map(availability.get_working_mask, schedulers)
            known_at = min(availability.find_deadline(mask, absent_at, seconds) for mask in masks)
            yield Obligation(("unscheduled",), job.name, removed_at, known_at)


def _iter_notice_obligations(history, availability):
    for fault in availability.list_faults(["corrupt_row"]):
        [job] = [job for job in history.jobs if job.name == fault.target]
        known_at = fault.start + job.period + job.grace
        # The row of a job that is no longer scheduled is read only by the hourly cleanup.
        yield Obligation(
            ("quarantined",), None, fault.start, known_at, truth.find_removal(history, job)
        )
    for fault in availability.list_faults(["restore"]):
        # Only a host that wrote after the backup, and kept its disk, can tell.
        has_written = (
            availability.find_deadline(availability.checking, fault.value, 2 * REACTION_SECONDS)
            < fault.start
        )
        can_tell = has_written and not availability.list_faults(["discarded_disk"], fault.value)
        yield Obligation(
            ("store_restored",),
            None,
            fault.start,
            fault.start,
            exemption=None if can_tell else "no host can tell of the restore",
        )
    for fault in availability.list_faults(CHANNEL_FAULTS):
        attempts = [
            send.start
            for send in history.sends
            if send.channel == fault.target
            and fault.start <= send.start < fault.end
            and send.alert.job
        ]
        if attempts and attempts[0] + STALL_SECONDS < fault.end:
            others = tuple(channel for channel in CHANNELS if channel != fault.target)
            yield Obligation(
                ("channel_down",),
                None,
                attempts[0],
                attempts[0] + STALL_SECONDS + LEASE_SECONDS,
                fault.end,
                channels=others,
            )


def _find_alert_deadline(availability, obligation, channel):
    mask = (
        availability.checking
        & availability.channels[channel]
        & ~availability.get_fault_mask(["clock_jump"])
    )
    seconds = REACTION_SECONDS + availability.has_cron_checker * CRON_CHECK_SECONDS
    deadline = availability.find_deadline(mask, obligation.known_at, seconds)
    if availability.list_faults(_HOLD_CAUSES, obligation.start - _MAX_JOB_PERIOD, deadline):
        seconds += MAX_HOLD_SECONDS + availability.has_cron_checker * CRON_CHECK_SECONDS
        return availability.find_deadline(mask, obligation.known_at, seconds)
    return deadline


def _check_obligation(history, availability, evaluation, obligation, channel):
    is_corrupt = obligation.job_name and availability.list_faults(
        ["corrupt_row"], 0, obligation.known_at, obligation.job_name
    )
    if is_corrupt and obligation.kinds[0] in ("missed", "stuck"):
        # The job's schedule and timeout are gone, and after a minute the user is told so.
        obligation = obligation._replace(
            kinds=(*obligation.kinds, "corrupt"),
            known_at=obligation.known_at + _CORRUPT_ALERT_DELAY,
        )
    kind, deadline = obligation.kinds[0], _find_alert_deadline(availability, obligation, channel)
    if _was_announced(history, obligation, channel, deadline):
        evaluation.counts["met obligation", kind + " tasks" * obligation.is_about_tasks] += 1
    elif exemption := _find_exemption(availability, obligation, deadline):
        evaluation.counts["exempt obligation", exemption] += 1
    else:
        subject = f"{kind} for {obligation.job_name or 'the app'}"
        evaluation.add_violation(
            "silent failure",
            deadline,
            f"{channel} has no {subject}, which began at {format_time(obligation.start)}",
        )


def _find_exemption(availability, obligation, deadline):
    if deadline == math.inf:
        return "not due before the end"
    if obligation.end < deadline:
        return "over before it was due"
    # The notice of a restore or a corrupt row, which is an obligation itself, replaces the alert.
    if any(
        fault.start > obligation.start or obligation.job_name
        for fault in availability.list_restores(obligation.start, deadline)
    ):
        return "undone by a restore"
    if obligation.job_name and availability.list_faults(
        ["corrupt_row"], obligation.start, deadline, obligation.job_name
    ):
        return "lost with a corrupt row"
    return obligation.exemption


def _was_announced(history, obligation, channel, deadline):
    """Flapping replaces only a repeat. A scenario is under 12 hours, and a job has one error."""
    is_repeat = obligation.kinds[0] in ("missed", "failed", "lost") and any(
        send.alert.job == obligation.job_name
        and send.alert.kind in obligation.kinds
        and send.start <= deadline
        for send in truth.list_messages(history, channel)
    )
    return any(
        _has_alert(history, obligation, kinds, channel, deadline)
        for kinds in [obligation.kinds, *[("flapping",)] * is_repeat]
    )


def _has_alert(history, obligation, kinds, channel, deadline):
    """An earlier alert counts too, if no recovery withdrew it before the job's next success."""
    runs = truth.list_runs(history, obligation.job_name)
    success_times = [
        # A miss ends with a run's tasks, whatever their outcome.
        max(each.end for each in (run, *run.tasks))
        if obligation.kinds[0] == "missed"
        else truth.find_success_time(run)
        for run in runs
        if run.outcome == "ok" and run.end > obligation.start
    ]
    recovery_limit = min(deadline, *success_times, math.inf)
    is_open = False
    for send in truth.list_messages(history, channel):
        alert = send.alert
        if alert.job != obligation.job_name or send.start > deadline:
            continue
        if alert.kind in kinds:
            if send.start >= obligation.start - SKEW_SECONDS:
                return True
            # Each stuck run has its own alert, but the runs with stuck tasks share one.
            is_shared = obligation.is_about_tasks and truth.is_about_tasks(alert)
            is_open = is_open or alert.kind != "stuck" or is_shared
        elif (
            alert.kind == "recovered"
            and set(alert.about) & set(kinds)
            and send.start < recovery_limit
        ):
            is_open = False
    return is_open


def _check_store_down(history, availability, evaluation):
    """It needs neither the store nor a checker: only a process on the host, and a channel."""
    seconds = STALL_SECONDS + 2 * CRON_CHECK_SECONDS + 10
    for fault in availability.list_faults(STORE_FAULTS):
        processes = [
            each
            for each in history.processes
            if each.host == fault.target and each.role != "script"
        ]
        mask = combine_masks(map(availability.get_running_mask, processes))
        mask &= availability.build_mask(fault.start, fault.end) & ~availability.get_fault_mask(
            ["clock_jump"], fault.target
        )
        for channel in CHANNELS:
            deadline = availability.find_deadline(
                mask & availability.channels[channel], fault.start, seconds
            )
            if deadline == math.inf:
                continue
            if any(
                send.alert.kind == "store_down"
                and send.process.host == fault.target
                and send.start <= deadline
                for send in truth.list_messages(history, channel)
            ):
                evaluation.counts["met obligation", "store_down"] += 1
            else:
                evaluation.add_violation(
                    "silent failure", deadline, f"{channel} has no store_down from {fault.target}"
                )


def _check_heartbeat(history, availability, evaluation):
    """It stops if no checker works or no channel does, and only then."""
    stopped = ~combine_masks(
        availability.build_mask(second, second + _HEARTBEAT_SECONDS)
        for second in range(history.duration + 1)
        if availability.checking >> second & 1
    )
    undeliverable = availability.always
    for channel in CHANNELS:
        undeliverable &= combine_masks(
            availability.build_mask(send.start + STALL_SECONDS + 2 * LEASE_SECONDS, fault.end - 1)
            for fault in availability.list_faults(CHANNEL_FAULTS, target=channel)
            for send in history.sends
            if send.channel == channel
            and send.alert.job
            and fault.start <= send.start < fault.end
            and not availability.list_faults(
                [*STORE_FAULTS, "restore", "clock_jump"], send.start, fault.end
            )
        )
    for reason, mask in (
        ("no checker", stopped & availability.always),
        ("no channel", undeliverable),
    ):
        times = [time for time in history.heartbeats if mask >> int(time) & 0b11 == 0b11]
        if times:
            evaluation.add_violation(
                "silent failure", times[0], f"a heartbeat, although {reason} works"
            )
        elif mask:
            evaluation.counts["met obligation", f"no heartbeat with {reason}"] += 1
    healthy = availability.checking & combine_masks(availability.channels.values())
    healthy &= ~combine_masks(availability.build_mask(time, time) for time in history.heartbeats)
    seconds = 2 * _HEARTBEAT_SECONDS + REACTION_SECONDS
    if (time := availability.find_deadline(healthy, 0, seconds)) < math.inf:
        evaluation.add_violation(
            "false alert", time, f"no heartbeat for {seconds} s, although monitoring works"
        )
