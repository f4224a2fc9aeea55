"""The ground truth of one simulation. Times are true seconds since its start."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime

EPOCH = datetime(2027, 6, 1, tzinfo=UTC).timestamp()
CHANNELS = ("chat", "pager")


@dataclass(frozen=True)
class Job:
    """`runner` is the role of the processes that run it. `outcomes` has its abnormal slots.

    `task_plans` has, by slot, a plan for each child task that the slot's run sends.
    """

    name: str
    runner: str
    host: str
    period: int
    grace: int
    timeout: int
    outcomes: dict[int, str]
    task_plans: dict[int, list[str]] = field(default_factory=dict)


@dataclass
class Fault:
    """`target` names a host, process, channel or job; a pause or outage has a fault per host."""

    kind: str
    target: str
    start: float
    end: float = math.inf
    # The seconds that a clock is off, or the time of the backup that is restored.
    value: float = 0.0


@dataclass(eq=False)
class Process:
    name: str
    host: str
    role: str
    is_checking: bool
    is_long_lived: bool
    job_names: tuple[str, ...]
    start: float
    exit_start: float = math.inf
    end: float = math.inf
    was_killed: bool = False


@dataclass(eq=False)
class Run:
    """`outcome` is "ok", "failed", "killed" or, while it runs, None."""

    token: str
    job: Job
    slot: int
    process: Process
    start: float
    clock_start: float
    end: float = math.inf
    outcome: str | None = None
    # All of its descendants.
    tasks: list[Task] = field(default_factory=list)


@dataclass(eq=False)
class TaskAttempt:
    """`outcome` is "ok", "retried", "failed", "killed" or, while it runs, None."""

    process: Process
    start: float
    end: float = math.inf
    outcome: str | None = None


@dataclass(eq=False)
class Task:
    """A queue message that a run, or another of its tasks, sent from `sender`."""

    token: str
    plan: str
    sender: Process
    sent_at: float
    attempts: list[TaskAttempt] = field(default_factory=list)

    @property
    def outcome(self):
        outcome = self.attempts[-1].outcome if self.attempts else None
        return None if outcome == "retried" else outcome

    @property
    def end(self):
        return self.attempts[-1].end if self.outcome else math.inf


@dataclass(eq=False)
class Send:
    """One call of a channel. `alert` is the public value that the channel received."""

    channel: str
    process: Process
    alert: object
    start: float
    is_delivered: bool = False
    end: float = math.inf


@dataclass
class History:
    duration: float
    jobs: list[Job]
    faults: list[Fault] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    sends: list[Send] = field(default_factory=list)
    heartbeats: list[float] = field(default_factory=list)
    # What a job or its process noticed of cronwatch, as pairs of a time and a description.
    side_effects: list[tuple[float, str]] = field(default_factory=list)
    # By job name, the runs that the public API returns at the end.
    stored_runs: dict[str, list] = field(default_factory=dict)
    trace: list[str] = field(default_factory=list)


def format_time(time):
    return f"{int(time // 60):02}:{time % 60:06.3f}"
