"""No false alert: each alert has a true cause.

Where a host was cut off, frozen or wrong about the time, the others cannot tell its jobs from dead
ones, and must alert. That does not excuse a checker that has itself just come back: it must give
the other hosts time to catch up.
"""

import math
import re
from itertools import groupby

from tests.simulation.oracle import truth
from tests.simulation.oracle.availability import (
    CHANNEL_FAULTS,
    HOLD_SECONDS,
    LEASE_SECONDS,
    MAX_BACKOFF_SECONDS,
    MAX_HOLD_SECONDS,
    REACTION_SECONDS,
    SHIPPING_SECONDS,
    SKEW_SECONDS,
    STALL_SECONDS,
    STORE_FAULTS,
    combine_masks,
)
from tests.simulation.oracle.truth import list_named_runs, parse_alert_time

_TRUE = "true"
# A clock that jumps ahead cannot be told from a long downtime.
_CLOCK_SENSITIVE_KINDS = (
    "missed",
    "lost",
    "stuck",
    "slow",
    "flapping",
    "scheduler_down",
    "recovered",
)
_MIN_SLOW_SECONDS = 10
_FLAPPING_STREAKS = 4
_MIN_DUPLICATE_AGE = 300
# A lease is renewed every 15 s, so it can expire this soon after its process stops working.
_MIN_SILENCE_SECONDS = LEASE_SECONDS - 15 - SHIPPING_SECONDS // 2
# A checker need not notice an outage or a pause that is shorter.
_MIN_NOTICED_SECONDS = 40


def check_causes(history, availability, evaluation):
    finder, seen_ids = _CauseFinder(history, availability), set()
    for send in history.sends:
        alert = send.alert
        if not send.is_delivered or alert.id in seen_ids:
            continue
        seen_ids.add(alert.id)
        evaluation.counts["alert", alert.kind] += 1
        cause = finder.find_cause(send)
        if cause is None:
            evaluation.add_violation("false alert", send.start, f"{alert.title}: {alert.text!r}")
        elif cause != _TRUE:
            evaluation.counts["exempt alert", cause] += 1


class _CauseFinder:
    """Each `_explain_KIND` returns `_TRUE`, the name of an exemption, or None for a false alert."""

    def __init__(self, history, availability):
        self._history = history
        self._availability = availability
        self._jobs = {job.name: job for job in history.jobs}

    def find_cause(self, send):
        alert, time = send.alert, truth.get_raise_time(send)
        explain = getattr(self, f"_explain_{'reminder' if alert.is_reminder else alert.kind}", None)
        cause = explain and explain(send, time)
        return cause or ("a clock was wrong" if self._involves_wrong_clock(send, time) else None)

    def _involves_wrong_clock(self, send, time):
        """It was raised while a clock was wrong, or is about a run or slot of that time."""
        alert, list_faults = send.alert, self._availability.list_faults
        is_lost_task = truth.is_about_tasks(alert) and "TaskError" not in alert.text
        if not (alert.kind in _CLOCK_SENSITIVE_KINDS or alert.is_reminder or is_lost_task):
            return False
        intervals = [
            (run.start, max(each.end for each in (run, *run.tasks)))
            for run in list_named_runs(self._history, alert)
        ]
        if alert.kind == "missed" and not alert.is_reminder:
            slot = parse_alert_time(alert, "Due")
            is_slot_wrong = slot > send.start
            intervals += [(0, send.start) if is_slot_wrong else (slot, slot + SKEW_SECONDS)]
        intervals += [(time - SHIPPING_SECONDS, time)]
        if truth.was_raised_by_wrong_clock(send):
            intervals += [(0, send.start)]
        return any(list_faults(["clock_jump"], *interval) for interval in intervals)

    def _get_unheld_checking_mask(self, *, counts_pauses):
        """Return when some checker worked, and was not bound to wait after its own absence."""
        availability, masks = self._availability, []
        for checker in availability.checkers:
            faults = availability.list_faults(STORE_FAULTS, target=checker.host)
            if counts_pauses and checker.is_long_lived:
                faults += availability.list_faults(["pause", "suspend"], target=checker.host)
            running = availability.get_running_mask(checker)
            holds = (
                availability.build_mask(fault.end, fault.end + HOLD_SECONDS - SKEW_SECONDS - 1)
                for fault in faults
                if fault.end - fault.start >= _MIN_NOTICED_SECONDS
                and checker.start < fault.start
                and (
                    fault.kind not in STORE_FAULTS
                    or not availability.build_mask(fault.start, fault.end) & ~running
                )
                # Holds are limited, and a flaky connection may have used them up.
                and not availability.list_faults(["flaky_connection"], fault.start, fault.end)
            )
            masks.append(availability.get_working_mask(checker) & ~combine_masks(holds))
        return combine_masks(masks)

    def _could_check_before_shipping(self, host, event_time, start, end):
        """Whether a checker could check in the interval without the event of `event_time`."""
        availability = self._availability
        shipped_at = availability.find_shipping_deadline(host, event_time)
        window = availability.build_mask(start - SKEW_SECONDS, min(end + SKEW_SECONDS, shipped_at))
        return bool(window & self._get_unheld_checking_mask(counts_pauses=False))

    def _find_evidence_loss(self, process, event_time, start, end):
        availability, host = self._availability, process.host
        if availability.was_discarded(host, event_time):
            return "the journal was discarded"
        if self._could_check_before_shipping(host, event_time, start, end):
            return "the job's host was cut off, frozen or down"
        return self._find_unnoticed_restore(host, event_time)

    def _find_unnoticed_restore(self, host, event_time):
        """Only the host that made a write can tell that it is gone, and only while it works."""
        availability = self._availability
        shipped_at = availability.find_shipping_deadline(host, event_time)
        for restore in availability.list_restores(event_time, shipped_at):
            noticed_at = availability.find_shipping_deadline(host, restore.start)
            if noticed_at > restore.start + REACTION_SECONDS or availability.list_faults(
                ["discarded_disk"], event_time, noticed_at
            ):
                return "the job's host could not report the restore"
        return None

    def _explain_reminder(self, send, time):
        """No incident is a day old. But after a restore, the store cannot know what was sent."""
        restores = self._availability.list_faults(["restore"], 0, time)
        if not restores or send.alert.job is None:
            return None
        runs = truth.list_runs(self._history, send.alert.job)
        successes = [
            run
            for run in runs
            if truth.find_success_time(run) < math.inf and run.start > restores[-1].start
        ]
        shipping_deadlines = (
            truth.find_task_shipping_deadline(self._availability, run) for run in successes
        )
        has_recovered = min(shipping_deadlines, default=time) < time
        return (
            None
            if has_recovered and send.alert.kind in ("failed", "lost")
            else "a restore reopened the incident"
        )

    def _explain_failed_tasks(self, send, time):
        """The counts may be incomplete, but are never too high, and the error is a task's last."""
        text = send.alert.text
        failed_count, sent_count = map(int, re.search(r"(\d+) of (\d+) child", text).groups())
        for run in list_named_runs(self._history, send.alert):
            tasks = [task for task in run.tasks if task.end <= send.start]
            failures = [task for task in tasks if task.outcome in ("failed", "killed")]
            has_error = any(
                f"<{task.token}>" in text or (task.outcome == "killed" and "TaskError" not in text)
                for task in failures
            )
            if has_error and failed_count <= len(failures) and sent_count <= len(run.tasks):
                return _TRUE
            for attempt in (attempt for task in run.tasks for attempt in task.attempts):
                # The alert may have waited for the run's end, and then for its other tasks.
                for lost_at in range(math.ceil(attempt.start), math.ceil(time) + 1, SKEW_SECONDS):
                    is_unshipped = lost_at <= self._availability.find_shipping_deadline(
                        attempt.process.host, attempt.end
                    )
                    if is_unshipped and (exemption := self._find_loss_exemption(attempt, lost_at)):
                        return exemption
        return None

    def _explain_stuck_tasks(self, send, time):
        for run in list_named_runs(self._history, send.alert):
            # A killed task is pending until its worker's lease is known to have expired.
            ends = (math.inf if task.outcome == "killed" else task.end for task in run.tasks)
            intervals = truth.list_idle_intervals(run, min(send.start, max(ends, default=0)))
            if any(end - start > run.job.timeout - 2 * SKEW_SECONDS for start, end in intervals):
                return _TRUE
            timeout_at = run.end + run.job.timeout
            for event_time, process in truth.list_task_events(run):
                if max(event_time, timeout_at - SKEW_SECONDS) <= send.start and (
                    exemption := self._find_evidence_loss(process, event_time, timeout_at, time)
                ):
                    return exemption
        return None

    def _explain_failed(self, send, time):
        if truth.is_about_tasks(send.alert):
            return self._explain_failed_tasks(send, time)
        runs = truth.list_runs(self._history, send.alert.job)
        return (
            _TRUE
            if any(run.outcome == "failed" and f"<{run.token}>" in send.alert.text for run in runs)
            else None
        )

    def _explain_missed(self, send, time):
        job, slot = self._jobs[send.alert.job], parse_alert_time(send.alert, "Due")
        if slot % job.period or send.start < slot + job.grace - SKEW_SECONDS:
            return None
        runs = [run for run in truth.list_runs(self._history, job.name) if run.slot == slot]
        if not runs:
            return _TRUE if slot < self._find_known_removal(job) else None
        losses = [
            self._find_evidence_loss(run.process, run.start, slot + job.grace, time) for run in runs
        ]
        return losses[0] if all(losses) else None

    def _find_known_removal(self, job):
        """A slot may be required until the last scheduler that has the entry is known to be gone."""
        removed_at = truth.find_removal(self._history, job)
        ends = [
            each.end for each in truth.list_schedulers(self._history) if job.name in each.job_names
        ]
        return (
            self._availability.find_shipping_deadline(job.host, max([removed_at, *ends]))
            + LEASE_SECONDS
        )

    def _explain_lost(self, send, time):
        runs = list_named_runs(self._history, send.alert)
        if any(run.outcome == "killed" and run.end <= send.start for run in runs):
            return _TRUE
        return next(filter(None, (self._find_loss_exemption(run, time) for run in runs)), None)

    def _find_loss_exemption(self, run, time):
        """`run` may also be a task's attempt."""
        if self._availability.was_discarded(run.process.host, run.end):
            return "the journal was discarded"
        if self._could_lease_expire(run.process, time):
            return "the job's host was cut off, frozen or down"
        return self._find_unnoticed_restore(run.process.host, run.end)

    def _could_lease_expire(self, process, time):
        """Whether a checker could check at `time`, after a silence of the process."""
        availability = self._availability
        silent = ~availability.get_working_mask(process)
        silent |= availability.build_mask(process.end, self._history.duration)
        start = time - SHIPPING_SECONDS - _MIN_SILENCE_SECONDS - SKEW_SECONDS
        was_silent = (
            availability.find_deadline(silent, start, _MIN_SILENCE_SECONDS) <= time + SKEW_SECONDS
        )
        moment = availability.build_mask(time - SKEW_SECONDS, time)
        return was_silent and bool(moment & self._get_unheld_checking_mask(counts_pauses=True))

    def _explain_stuck(self, send, time):
        if truth.is_about_tasks(send.alert):
            return self._explain_stuck_tasks(send, time)
        for run in list_named_runs(self._history, send.alert):
            timeout_at = run.start + run.job.timeout
            if send.start < timeout_at - SKEW_SECONDS:
                continue
            if run.end > timeout_at - SKEW_SECONDS:
                return _TRUE
            if exemption := self._find_evidence_loss(run.process, run.end, timeout_at, time):
                return exemption
        return None

    def _explain_slow(self, send, time):
        runs = list_named_runs(self._history, send.alert)
        return (
            _TRUE
            if any(run.outcome == "ok" and run.end - run.start > _MIN_SLOW_SECONDS for run in runs)
            else None
        )

    def _explain_flapping(self, send, time):
        job = self._jobs[send.alert.job]
        runs = truth.list_runs(self._history, job.name)
        outcomes = [(slot, True) for slot in truth.list_missed_slots(self._history, job)]
        outcomes += [
            (
                run.end,
                any(each.outcome in ("failed", "killed") for each in run.tasks)
                or run.outcome != "ok"
                or run.end - run.start > _MIN_SLOW_SECONDS,
            )
            for run in runs
        ]
        flags = [is_bad for at, is_bad in sorted(outcomes) if at <= send.start]
        streak_count = sum(is_bad for is_bad, _ in groupby(flags))
        if streak_count >= _FLAPPING_STREAKS:
            return _TRUE
        # Each of these faults can make a good slot look bad.
        kinds = [*STORE_FAULTS, "freeze", "pause", "suspend", "discarded_disk", "restore"]
        fault_count = len({fault.start for fault in self._availability.list_faults(kinds, 0, time)})
        return (
            "the job's host was cut off, frozen or down"
            if streak_count + fault_count >= _FLAPPING_STREAKS
            else None
        )

    def _explain_duplicate(self, send, time):
        slot = parse_alert_time(send.alert, "Due")
        runs = [run for run in truth.list_runs(self._history, send.alert.job) if run.slot == slot]
        old_runs = [
            run for run in runs if run.start > run.process.start + _MIN_DUPLICATE_AGE - SKEW_SECONDS
        ]
        return _TRUE if len(old_runs) > 1 else None

    def _explain_unscheduled(self, send, time):
        return (
            _TRUE
            if truth.find_removal(self._history, self._jobs[send.alert.job]) < send.start
            else None
        )

    def _explain_scheduler_down(self, send, time):
        availability, schedulers = self._availability, truth.list_schedulers(self._history)
        # It was last heard from up to a lease before it stopped, and its return must be shipped.
        window = availability.build_mask(
            time - STALL_SECONDS + LEASE_SECONDS, time - SHIPPING_SECONDS - SKEW_SECONDS
        )
        if not any(window & availability.get_running_mask(each) for each in schedulers):
            return _TRUE
        masks = (window & availability.get_working_mask(each) for each in schedulers)
        if all(availability.find_deadline(mask, 0, SHIPPING_SECONDS) > time for mask in masks):
            return "the job's host was cut off, frozen or down"
        return None

    def _explain_store_down(self, send, time):
        availability, host = self._availability, send.process.host
        is_down = availability.list_faults(STORE_FAULTS, time - REACTION_SECONDS, time, host)
        has_worked = (
            availability.find_shipping_deadline(host, time - STALL_SECONDS + SKEW_SECONDS) < time
        )
        was_down = availability.list_faults(
            STORE_FAULTS, 0, time - STALL_SECONDS + SKEW_SECONDS, host
        )
        if is_down and was_down and not has_worked:
            return _TRUE
        return self._find_shortened_stall(send, STORE_FAULTS, host)

    def _find_shortened_stall(self, send, kinds, target):
        """A real failure looks longer than it is if a clock moves forward during it."""
        list_faults = self._availability.list_faults
        faults = list_faults(kinds, 0, send.start, target)
        has_jumped = any(
            list_faults(["clock_jump"], each.start, min(each.end + MAX_BACKOFF_SECONDS, send.start))
            for each in faults
        )
        return "a clock was wrong" if has_jumped else None

    def _explain_channel_down(self, send, time):
        channel = re.search(r"The channel (\w+) is down", send.alert.title)[1]
        start = time - STALL_SECONDS + SKEW_SECONDS
        has_delivered = any(
            start < each.start < time - MAX_HOLD_SECONDS
            and each.alert.job
            and not self._availability.was_interrupted(each)
            for each in truth.list_messages(self._history, channel)
        )
        has_failed = self._availability.list_faults(
            [*CHANNEL_FAULTS, "hung_send"], 0, start, channel
        )
        if has_failed and not has_delivered:
            return _TRUE
        return self._find_shortened_stall(send, [*CHANNEL_FAULTS, "hung_send"], channel)

    def _explain_store_restored(self, send, time):
        return _TRUE if self._availability.list_faults(["restore"], 0, send.start) else None

    def _explain_clock_skew(self, send, time):
        return _TRUE if self._availability.list_faults(["clock_jump"], 0, send.start) else None

    def _explain_quarantined(self, send, time):
        faults = self._availability.list_faults(["corrupt_row"], 0, send.start)
        return _TRUE if any(fault.target in send.alert.title for fault in faults) else None

    def _explain_corrupt(self, send, time):
        faults = self._availability.list_faults(["corrupt_row"], 0, send.start, send.alert.job)
        return _TRUE if faults else None

    def _explain_recovered(self, send, time):
        """It follows an alert on the same subject, and a job has really run since the cause."""
        alert = send.alert
        earlier = [
            each.alert
            for each in self._history.sends
            if each.start <= send.start
            and each.alert.subject == alert.subject
            and each.alert.kind in alert.about
        ]
        if not earlier or alert.job is None:
            return _TRUE if earlier else None
        job = self._jobs[alert.job]
        since = min(
            (parse_alert_time(each, "Started") or parse_alert_time(each, "Due") or 0) % 3_600
            for each in earlier[-len(alert.about) :]
        )
        outcomes = ("ok",) if set(alert.about) & {"missed", "failed", "slow"} else ("ok", "failed")
        runs = truth.list_runs(self._history, job.name)
        runs = [run for run in runs if since - SKEW_SECONDS < run.end <= send.start]
        has_run = any(run.outcome in outcomes for run in runs)
        if has_run and "failed" in alert.about:
            has_run = any(truth.find_success_time(run) <= send.start for run in runs)
            if not has_run and self._availability.list_faults(["restore"], since, send.start):
                return "a restore made tasks unobserved"
        return _TRUE if has_run or truth.find_removal(self._history, job) < send.start else None
