"""Turns a seed into hosts, jobs, processes and a schedule of faults."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.history import CHANNELS, Job

DURATION = 1_560
RUN_SECONDS = {"hang": (260, 400), "long": (45, 80)}
# Faults start after the first processes are known to the store. They end early enough, as do the
# jobs' abnormal slots, for nearly every alert to be due before the end.
_FIRST_FAULT, _LAST_FAULT, _LAST_ABNORMAL_SLOT = 130, 1_080, 1_140
_YEAR = 365 * 86_400
# "retry" succeeds at its second attempt and "retry_fail" does not. "nest" sends another task, "kill"
# kills its worker, and the broker drops "drop".
_NORMAL_TASK_PLANS = ("ok", "ok", "ok", "retry", "nest")
_ABNORMAL_TASK_PLANS = ("fail", "fail", "retry_fail", "nest_fail", "kill", "hang", "long", "drop")

FAULT_KINDS = (
    *("outage", "store_timeout", "driver_error", "flaky_connection"),
    *("kill", "kill_after_commit", "kill_in_send", "freeze", "freeze_in_send", "pause", "suspend"),
    *("discarded_disk", "clock_jump", "deploy", "second_scheduler"),
    *("channel_error", "channel_timeout", "hung_send", "corrupt_row", "restore"),
)


class Service(NamedTuple):
    """A program that a supervisor keeps running, or that cron starts."""

    name: str
    role: str
    host: str
    is_checking: bool = False


class PlannedFault(NamedTuple):
    """`targets` are hosts, services, channels or jobs, depending on `kind`."""

    kind: str
    targets: tuple[str, ...]
    start: float
    duration: float
    value: float = 0.0


@dataclass
class Scenario:
    seed: int
    clock_offsets: dict[str, float]
    services: list[Service]
    jobs: list[Job]
    faults: list[PlannedFault]


def build_scenario(seed):
    rng = random.Random(seed)
    hosts = ["a", "b", "c"][: rng.choice([1, 2, 2, 2, 2, 3])]
    has_cron_checker = rng.random() < 0.15
    services = [
        Service("scheduler", "scheduler", hosts[0], not has_cron_checker),
        Service("worker", "worker", hosts[-1], not has_cron_checker and rng.random() < 0.6),
        Service("script", "script", rng.choice(hosts)),
    ]
    if has_cron_checker:
        services.append(Service("checker", "checker", rng.choice(hosts), True))
    elif len(hosts) == 3 or rng.random() < 0.5:
        services.append(Service("web", "web", hosts[1 if len(hosts) == 3 else 0], True))
    scheduler, worker, script = services[:3]
    jobs = [
        _build_job(rng, "export", scheduler, [120, 180]),
        _build_job(rng, "backup", scheduler, [180, 240, 300]),
        _build_job(rng, "sync", worker, [120, 180]),
        _build_job(rng, "report", script, [240, 300]),
    ]
    # Consecutive seeds start with consecutive kinds, so that a short range has all of them.
    kinds = [FAULT_KINDS[seed % len(FAULT_KINDS)], *rng.choices(FAULT_KINDS, k=rng.randint(0, 3))]
    faults = [_plan_fault(rng, kind, hosts, services, jobs) for kind in kinds]
    offsets = {host: round(rng.uniform(0, 3), 2) for host in hosts}
    if rng.random() < 0.5:
        _plan_tasks(rng, rng.choice(jobs), faults)
    return Scenario(seed, offsets, services, jobs, faults)


def _build_job(rng, name, service, periods):
    period, outcomes = rng.choice(periods), {}
    slots = range(2 * period, _LAST_ABNORMAL_SLOT, period)
    if period == 120 and rng.random() < 0.15:
        outcomes = dict.fromkeys(slots[::2], "fail")
    elif slots:
        for _ in range(rng.randint(0, 3)):
            index, outcome = (
                rng.randrange(len(slots)),
                rng.choice(["fail", "skip", "skip", "hang", "long"]),
            )
            outcomes |= dict.fromkeys(slots[index : index + rng.choice([1, 1, 2])], outcome)
    return Job(name, service.role, service.host, period, rng.choice([45, 50]), 100, outcomes)


def _plan_tasks(rng, job, faults):
    slots = range(job.period, DURATION, job.period)
    for slot in slots:
        job.task_plans[slot] = rng.choices(_NORMAL_TASK_PLANS, k=rng.randint(1, 3))
    abnormal_slots = [slot for slot in slots[1:] if slot < _LAST_ABNORMAL_SLOT]
    for slot in rng.choices(abnormal_slots, k=rng.randint(1, 3)):
        job.task_plans[slot].append(rng.choice(_ABNORMAL_TASK_PLANS))
    for fault in faults:
        if fault.start % job.period < 45:  # it then begins in the middle of a task
            job.task_plans.get(fault.start // job.period * job.period, []).append("long")


def _plan_fault(rng, kind, hosts, services, jobs):
    short, medium, long = rng.uniform(20, 60), rng.uniform(70, 300), rng.uniform(780, 900)
    duration, value = rng.choice([short, medium, medium, long]), 0.0
    some_hosts = hosts if rng.random() < 0.5 else [rng.choice(hosts)]
    daemons = [each.name for each in services if each.role in ("scheduler", "worker", "web")]
    match kind:
        case "outage" | "store_timeout" | "driver_error":
            targets, duration = some_hosts, rng.choice([short + 25, medium, long])
        case "pause" | "suspend":
            targets, duration = some_hosts, rng.choice([short, medium, medium])
        case "flaky_connection":
            targets, duration = [rng.choice(daemons)], long
        case "kill" | "kill_after_commit" | "freeze":
            targets, duration = [rng.choice(daemons)], rng.choice([short, medium, long])
        case "discarded_disk":
            targets, duration = [rng.choice(hosts)], rng.choice([short, medium])
        case "clock_jump":
            targets, duration = some_hosts, rng.choice([short, medium])
            value = rng.choice([_YEAR, _YEAR, 86_400, 3_600, -3_600, -86_400])
        case "deploy":
            # `value` is the gap between two schedulers. A negative one is an overlap.
            targets, duration, value = rng.choice([[], ["backup"]]), 0, rng.choice([-40, 2, 20])
        case "second_scheduler":
            targets, duration = [rng.choice(hosts)], rng.choice([medium / 2, long])
        case "channel_error" | "channel_timeout":
            targets = CHANNELS if rng.random() < 0.3 else [rng.choice(CHANNELS)]
            duration = rng.choice([medium, long + 50, long + 50])
        case "kill_in_send" | "freeze_in_send" | "hung_send":
            targets = [rng.choice(CHANNELS)]
        case "corrupt_row":
            targets, duration = [rng.choice(jobs).name], 0
        case "restore":
            targets, duration = ["store"], rng.uniform(200, 600)  # the age of the backup
    start = rng.uniform(_FIRST_FAULT, _LAST_FAULT - duration)
    if kind.endswith("_send"):
        start = rng.uniform(_FIRST_FAULT, 500)  # it waits for the next send
    elif kind in ("kill", "pause", "suspend", "discarded_disk", "outage") and rng.random() < 0.7:
        # In the middle of a run, where it matters most.
        slots = [
            slot
            for job in jobs
            for slot, outcome in job.outcomes.items()
            if outcome in ("hang", "long")
        ]
        start = rng.choice(
            [slot + rng.uniform(1, 40) for slot in slots if slot + duration < _LAST_FAULT]
            or [start]
        )
    return PlannedFault(kind, tuple(targets), round(start, 2), round(duration, 2), value)
