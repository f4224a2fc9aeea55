"""Nothing is doubled: one cause makes one message, and each run is stored exactly once."""

from collections import Counter
from functools import partial

from tests.simulation.history import CHANNELS
from tests.simulation.oracle import truth
from tests.simulation.oracle.availability import LEASE_SECONDS
from tests.simulation.oracle.truth import list_named_runs

_STATUSES = {"ok": "ok", "failed": "failed", "killed": "lost", None: "running"}


def check_messages(history, availability, evaluation):
    for channel in CHANNELS:
        latest_sends = {}
        for send in truth.list_messages(history, channel):
            key = _get_cause_key(history, availability, send)
            if previous := latest_sends.get(key):
                if exemption := _find_exemption(availability, previous, send):
                    evaluation.counts["exempt repetition", exemption] += 1
                else:
                    evaluation.add_violation(
                        "doubled", send.start, f"{channel} got {send.alert.title!r} twice"
                    )
            latest_sends[key] = send


def _get_cause_key(history, availability, send):
    alert = send.alert
    if alert.is_reminder:
        return alert.id
    if alert.kind in ("failed", "lost", "stuck", "slow"):
        started = next(
            (line for line in alert.text.splitlines() if line.startswith("Started")), None
        )
        # Two schedulers on one host start two runs in the same second.
        is_ambiguous = len(list_named_runs(history, alert)) > 1
        is_about_tasks = truth.is_about_tasks(alert)
        return alert.kind, alert.job, is_about_tasks, alert.id if is_ambiguous else started
    if alert.kind == "missed":
        return alert.kind, alert.job, alert.text.partition("\n")[0]
    if alert.kind == "store_restored":
        return alert.kind, len(availability.list_faults(["restore"], 0, truth.get_raise_time(send)))
    if alert.kind in ("unscheduled", "quarantined", "flapping"):
        return alert.kind, alert.title
    # These have one alert, and then one recovery. `store_down` is sent once per host.
    host = send.process.host if "store_down" in (alert.kind, *alert.about) else None
    if alert.job is not None and alert.kind == "recovered":
        return alert.id
    opposite_count = sum(
        each.start < send.start
        and each.alert.subject == alert.subject
        and (each.alert.kind == "recovered") != (alert.kind == "recovered")
        and host in (None, each.process.host)
        for each in history.sends
    )
    return alert.kind, alert.subject, host, opposite_count


def _find_exemption(availability, previous, send):
    is_same_alert = previous.alert.id == send.alert.id or "store_down" in (
        send.alert.kind,
        *send.alert.about,
    )
    if is_same_alert and availability.was_interrupted(previous):
        return "the sender was interrupted"
    if previous.alert.id != send.alert.id and truth.was_raised_by_wrong_clock(previous):
        return "a clock was wrong"
    if availability.list_restores(truth.get_raise_time(previous), previous.start + 1):
        return "the send was undone by a restore"
    if send.alert.kind == "store_down" and availability.list_faults(
        ["discarded_disk"], previous.start, send.start, send.process.host
    ):
        return "the host's record of the send was discarded"
    return None


def check_stored_runs(history, availability, evaluation):
    for job in history.jobs:
        stored = list(history.stored_runs.get(job.name, ()))
        runs = truth.list_runs(history, job.name)
        matches = {run: _pop_match(stored, partial(_is_same_run, run)) for run in runs}
        for run, match in matches.items():
            # The repair after a wrong clock moves the times of these runs.
            if match is None and availability.list_faults(
                ["clock_jump"], run.start, run.end + LEASE_SECONDS
            ):
                match = _pop_match(stored, partial(_has_same_outcome, run))
            if match is not None and _has_same_outcome(run, match):
                evaluation.counts["stored run", match.status] += 1
                if run.tasks and _is_same_run(run, match):
                    _check_stored_tasks(history, availability, evaluation, run, match.children)
            elif exemption := _find_run_exemption(history, availability, run):
                evaluation.counts["exempt run", exemption] += 1
            else:
                found = match.status if match else "nothing"
                evaluation.add_violation(
                    "lost run", run.start, f"{run.token} ({run.outcome}) is stored as {found}"
                )
        for each in stored:
            evaluation.add_violation(
                "doubled",
                history.duration,
                f"{job.name} has an extra run that started at {each.started_at}",
            )


def _check_stored_tasks(history, availability, evaluation, run, children):
    outcomes = Counter(task.outcome for task in run.tasks)
    expected = (outcomes["ok"], outcomes["failed"] + outcomes["killed"], outcomes[None], 0)
    counts = (children.succeeded, children.failed, children.pending, children.unobserved)
    if counts == expected:
        evaluation.counts.update(("stored task", task.plan) for task in run.tasks)
    elif exemption := _find_task_exemption(history, availability, run):
        evaluation.counts["exempt task", exemption] += len(run.tasks)
    else:
        description = f"(succeeded, failed, pending, unobserved) is {counts}, not {expected}"
        evaluation.add_violation("lost task", run.start, f"in {run.token}, {description}")


def _find_task_exemption(history, availability, run):
    attempts = [attempt for task in run.tasks for attempt in task.attempts]
    for each in (run, *attempts):
        if exemption := _find_run_exemption(history, availability, each):
            return exemption
    is_unsent = run.outcome == "killed" and any(not task.attempts for task in run.tasks)
    return "its sender was killed before it wrote the send" if is_unsent else None


def _pop_match(stored_runs, is_match):
    index = next((index for index, each in enumerate(stored_runs) if is_match(each)), None)
    return None if index is None else stored_runs.pop(index)


def _has_same_outcome(run, stored):
    return stored.status == _STATUSES[run.outcome]


def _is_same_run(run, stored):
    return (
        stored.host == run.process.host
        and abs(stored.started_at.timestamp() - run.clock_start) < 0.001
    )


def _find_run_exemption(history, availability, run):
    host, end = run.process.host, min(run.end, history.duration)
    shipped_at = availability.find_shipping_deadline(host, end)
    if shipped_at + (run.outcome == "killed") * 4 * LEASE_SECONDS > history.duration:
        return "not shipped before the end"
    if availability.was_discarded(host, run.start) or availability.was_discarded(host, end):
        return "the journal was discarded"
    if availability.list_restores(
        run.start, shipped_at + (run.outcome == "killed") * 4 * LEASE_SECONDS
    ):
        return "undone by a restore"
    return None
