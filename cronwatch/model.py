"""Public value types. Their instants are aware UTC datetimes; internal ones are Unix seconds."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, overload

RunStatus = Literal["running", "ok", "failed", "lost", "skipped", "returned"]
Outcome = Literal["ran", "late", "failed", "not run", "excused", "pending"]
# The stored reason of a run that `overlap=False` has skipped.
OVERLAP_SKIP_REASON = "an earlier run was still going"
# A run that is returned for this reason fails as a descendant, because nothing runs it later.
EXPIRY_REASON = "it expired in the queue"


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    started_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True, slots=True)
class DescendantCounts:
    """`sent` is the sum of the others. `failed` includes the lost."""

    sent: int = 0
    succeeded: int = 0
    failed: int = 0
    pending: int = 0
    unobserved: int = 0


@dataclass(frozen=True, slots=True)
class FailedDescendant:
    """`error` is the traceback. `own_job` names the watched job that alerts on this failure."""

    id: str
    task: str
    failed_at: datetime
    attempt_number: int
    is_lost: bool
    summary: str
    error: str | None
    output: str
    host: str
    own_job: str | None


@dataclass(frozen=True, slots=True)
class Descendants(DescendantCounts):
    """A run's child tasks, and theirs.

    `elapsed` is in seconds, from the run's start to the last end or, before that, to now.
    `has_ended` can be False with nothing pending, while events are known to be missing.
    """

    counts_by_task: dict[str, DescendantCounts] = field(default_factory=dict)
    elapsed: float | None = None
    has_ended: bool = True
    is_stuck: bool = False
    failures: tuple[FailedDescendant, ...] = ()

    @property
    def has_failed(self) -> bool:
        """Whether a child task failed, or is stuck and no longer awaited."""
        return self.failed > 0 or (self.is_stuck and self.has_ended)


@dataclass(frozen=True, slots=True)
class Run:
    """One recorded execution of a job. `status` is that of its own body."""

    id: str
    status: RunStatus
    due_at: datetime | None
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    output: str
    metrics: dict[str, float]
    host: str
    manual: bool
    steps: tuple[Step, ...] = ()
    step: str | None = None  # the current step, or the one in which the run failed or was lost
    # The queue's id and retry count, stored only for a run that failed, was lost or got stuck.
    task_id: str | None = None
    attempt_number: int | None = None
    max_attempts: int | None = None
    will_retry: bool = False
    key: str | None = None
    logged_error_count: int = 0  # records at level ERROR or above
    sent_at: datetime | None = None  # identifies the message: its attempts share this value
    children: Descendants = field(default_factory=Descendants)
    # `status`, but "ok" and "skipped" are "failed" if a child is, or "running" until all end.
    overall_status: RunStatus = field(init=False)

    def __post_init__(self) -> None:
        status, children = self.status, self.children
        if status in ("ok", "skipped"):
            status = (
                "failed" if children.has_failed else status if children.has_ended else "running"
            )
        object.__setattr__(self, "overall_status", status)


@dataclass(frozen=True, slots=True)
class Slot:
    """The outcome of one scheduled time, or of a range of consecutive ones without a run.

    A range ends at `last_due_at`. Its `count` is None if it has too many slots to count.
    """

    outcome: Outcome
    due_at: datetime
    last_due_at: datetime
    count: int | None = 1
    sent_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Incident:
    """A period in which a condition holds for a job."""

    kind: str
    opened_at: datetime
    cause: str = ""


@dataclass(frozen=True, slots=True)
class JobStatus:
    """A job's current state."""

    name: str
    description: str
    status: str
    schedule: str | None
    next_due: datetime | None
    tags: tuple[str, ...]
    incidents: tuple[Incident, ...]
    clock_change: str | None
    no_schedule_reason: str | None
    app: str
    last_run_at: datetime | None
    last_good_at: datetime | None
    last_duration: float | None  # of the last successful run, in seconds
    silenced_until: datetime | None


@dataclass(frozen=True, slots=True)
class Alert:
    """A notification. `text` is a short summary; `detail` has the traceback and output.

    `subject` is the same for all alerts on one job or scheduler. In a recovery, `about` lists
    the kinds of the incidents that it closes. `function` is set if the job's name is a hash.
    """

    kind: str
    job: str | None
    title: str
    text: str
    at: datetime
    app: str = ""
    detail: str = ""
    cause: str = ""
    id: str = ""
    subject: str = ""
    tags: tuple[str, ...] = ()
    about: tuple[str, ...] = ()
    is_reminder: bool = False
    url: str | None = None
    runbook_url: str | None = None
    function: str | None = None


@overload
def to_datetime(seconds: float) -> datetime: ...
@overload
def to_datetime(seconds: None) -> None: ...
def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
