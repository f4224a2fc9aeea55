"""What really happened to the jobs, derived from their runs and the lifetimes of their processes."""

import math
import re
from itertools import pairwise

from tests.simulation.history import EPOCH
from tests.simulation.oracle.availability import SKEW_SECONDS


def list_runs(history, job_name):
    return [run for run in history.runs if run.job.name == job_name]


def find_success_time(run):
    """Return when `run` and all of its tasks had succeeded, or infinity."""
    parts = [run, *run.tasks]
    return max(each.end if each.outcome == "ok" else math.inf for each in parts)


def list_task_events(run):
    """Return the time and the process of the run's end, and of each send, start and end of a task."""
    attempts = [attempt for task in run.tasks for attempt in task.attempts]
    return [
        (run.end, run.process),
        *((task.sent_at, task.sender) for task in run.tasks),
        *((attempt.start, attempt.process) for attempt in attempts),
        *((each.end, each.process) for each in attempts if each.outcome not in (None, "killed")),
    ]


def find_task_shipping_deadline(availability, run, until=math.inf):
    """Return by when the events of `run` and its tasks, up to `until`, must be in the store."""
    events = [(time, process) for time, process in list_task_events(run) if time <= until]
    return max(availability.find_shipping_deadline(process.host, time) for time, process in events)


def was_task_event_discarded(availability, run):
    return any(availability.was_discarded(each.host, time) for time, each in list_task_events(run))


def list_idle_intervals(run, until):
    """Return the intervals without an event, from the end of `run` up to `until`."""
    times = sorted(time for time, _ in list_task_events(run) if run.end <= time < until)
    return list(pairwise([*times, until]))


def is_about_tasks(alert):
    return re.search(r"\d+ of \d+ child tasks", alert.text) is not None


def list_schedulers(history):
    return [process for process in history.processes if process.role == "scheduler"]


def find_removal(history, job):
    """Return the start of the first scheduler that lacks `job`, or infinity."""
    schedulers = list_schedulers(history) if job.runner == "scheduler" else []
    return min(
        (each.start for each in schedulers if job.name not in each.job_names), default=math.inf
    )


def list_missed_slots(history, job):
    run_slots = {run.slot for run in list_runs(history, job.name)}
    return [
        slot for slot in range(job.period, history.duration, job.period) if slot not in run_slots
    ]


def get_raise_time(send):
    """Return when the alert was raised, as exactly as the raising host's clock allows."""
    return min(send.alert.at.timestamp() - EPOCH, send.start)


def was_raised_by_wrong_clock(send):
    return not 0 <= send.alert.at.timestamp() - EPOCH <= send.start + SKEW_SECONDS


def list_messages(history, channel):
    return [send for send in history.sends if send.channel == channel and send.is_delivered]


def parse_alert_time(alert, label):
    """Return the seconds since midnight in a line such as "Due: Tue 1 Jun 00:06 UTC"."""
    match = re.search(rf"^{label}: .*? (\d\d):(\d\d)(?::(\d\d))? UTC", alert.text, re.MULTILINE)
    return match and int(match[1]) * 3_600 + int(match[2]) * 60 + int(match[3] or 0)


def list_named_runs(history, alert):
    """Return the runs that started at the time that `alert` gives.

    A time from a wrong clock may have been corrected, by whole hours and up to half a period.
    """
    started = parse_alert_time(alert, "Started")
    runs = list_runs(history, alert.job) if started is not None else []
    jumps = [fault for fault in history.faults if fault.kind == "clock_jump"]
    return [run for run in runs if int(run.clock_start % 86_400) == started] or [
        run
        for run in runs
        if any(jump.start <= run.end and run.start <= jump.end for jump in jumps)
        and abs(run.start - started % 3_600) < run.job.period / 2
    ]
