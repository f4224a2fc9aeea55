"""Journal events. Each is one line: a JSON array that starts with the event's tag.

Journals outlive the release that wrote them, so a field is only ever added at the end of an event,
with a default. Any other change needs a new `JOURNAL_FORMAT`.
"""

from typing import Annotated, Literal

import msgspec

from cronwatch.model import RunStatus
from cronwatch.options import Declaration
from cronwatch.schedules.schedule import Times
from cronwatch.silences import Silence

JOURNAL_FORMAT = 1
# A set-up problem ends this many seconds after its last `ProblemReported`.
PROBLEM_TTL = 900.0
# A tracking worker repeats `QueuesConsumed` at this interval, in seconds.
QUEUE_RENEWAL_INTERVAL = 3_600.0
# A message more than this many generations below its root is `unobserved` and carries no header,
# so a task that re-enqueues itself does not extend its root without end.
MAX_DESCENDANT_DEPTH = 100
MAX_DESCENDANT_ID_LENGTH = 100
# In a descendant's id, between the queue's id of the message and its revision.
REVISION_SEPARATOR = "/revision-"
MAX_PREDECESSORS = 100

# Unix seconds. The decoder rejects a clock reading after 2200, and a slot after 9000.
ClockTime = Annotated[float, msgspec.Meta(ge=0, le=7.3e9)]
SlotTime = Annotated[float, msgspec.Meta(ge=0, le=2.2e11)]


class ProcessInfo(msgspec.Struct, frozen=True):
    """The process that writes a journal. A pool child names the parent that ships for it."""

    format: int
    app: str
    process: str
    host: str
    parent: str | None = None
    # False in the journal of release 0.1.0.
    tracks_descendants: bool = False


class _Event(msgspec.Struct, array_like=True, omit_defaults=True):
    at: ClockTime


class Declared(_Event, tag="declared"):
    """A job's declaration. It is `provisional` if the job ran before its entry was listed."""

    job: str
    declaration: Declaration
    provisional: bool = False


class SchedulerRef(msgspec.Struct, array_like=True, frozen=True):
    """Identifies one instance of a scheduler, from its start to its stop."""

    id: str
    started_at: float


class SlotDispatched(_Event, tag="sent"):
    """A scheduler dispatched a slot to a queue or executor. `problem` says why it did not run."""

    job: str
    due: SlotTime
    destination: str
    one_off: bool = False
    problem: str | None = None
    scheduler: SchedulerRef | None = None


class RunEvent(_Event):
    """Every run event repeats the start's fields, so that whichever arrives first creates the run.

    A `detached` run belongs to no process, and so is never lost.
    """

    job: str
    run: str
    started: ClockTime
    due: SlotTime | None
    sent: SlotTime | None
    manual: bool
    detached: bool

    def get_identity(self) -> tuple[str, str, float, float | None, float | None, bool, bool]:
        return self.job, self.run, self.started, self.due, self.sent, self.manual, self.detached


class Started(RunEvent, tag="started"):
    pass


class StepTimes(msgspec.Struct, array_like=True):
    name: str
    started: float
    finished: float | None = None


class TaskInfo(msgspec.Struct, array_like=True, frozen=True):
    """A queue's id for a run's message, and which attempt at it the run was."""

    id: str
    attempt_number: int | None = None
    max_attempts: int | None = None


class BaseProgress(RunEvent, tag="progress"):
    """An update to an open run. `number` is its sequence number, as are the keys of `steps`."""

    number: int
    text: str = ""
    step: str | None = None
    steps: dict[int, StepTimes] | None = None
    metrics: dict[str, float] | None = None
    stack: str | None = None
    has_met_expectation: bool = False


class Progress(BaseProgress, tag="progress"):
    """The decoded form. An array encodes every field, so the base is written if it suffices."""

    task: TaskInfo | None = None
    key: str | None = None


class BaseFinished(RunEvent, tag="finished"):
    """A run ended. `final` is False if the queue will retry it.

    With `failed_expectation_only`, it failed only `expect`, which output logged by another process
    may still satisfy.
    """

    status: RunStatus
    error: str | None = None
    summary: str | None = None
    output: str = ""
    metrics: dict[str, float] | None = None
    final: bool = True
    step: str | None = None
    steps: dict[int, StepTimes] | None = None
    failed_expectation_only: bool = False


class Finished(BaseFinished, tag="finished"):
    """The decoded form. A run without an error writes the shorter base."""

    task: TaskInfo | None = None
    # The number of `DescendantSent` events that the run wrote. If not 0, write this form.
    sent_count: int = 0
    key: str | None = None
    logged_error_count: int = 0


class DescendantEvent(_Event):
    """An event of a descendant: a task sent during a run, its root, or during another descendant.

    `job` and `run` identify the root. `id` is unique among the root's descendants, has at most
    `MAX_DESCENDANT_ID_LENGTH` characters, and is the same in every attempt. Whichever event
    arrives first creates the descendant.
    """

    job: str
    run: str
    id: str
    task: str


class DescendantSent(DescendantEvent, tag="child_sent"):
    """A message was sent or, if `waits_for` is not None, only announced.

    `queue` is "integration:name", as in `QueuesConsumed`, or "" if it is unknown. `parent` is the
    sender's descendant id, or None for the root. `not_before` is the earliest start of a delayed
    message.

    An announced task is sent when other tasks have ended, as a chord's callback is. `waits_for`
    has their descendant ids, or is empty if they are unknown or more than `MAX_PREDECESSORS`. An
    id that is no descendant of this root makes the task unobserved. The later send needs no event.

    In `waits_for`, the id `run` stands for the root itself. `ttl` is the number of seconds after
    which the queue discards the message, if it has not started, without telling any worker.

    An `id` has at most one announcement and one send. A retry is not a send. If the send raises
    after this event was written, write `DescendantEnded` with "unobserved".
    """

    queue: str
    parent: str | None = None
    not_before: SlotTime | None = None
    waits_for: list[str] | None = None
    ttl: float | None = None


class DescendantStarted(DescendantEvent, tag="child_started"):
    """An attempt started. It is lost if the writing process exits before the attempt ends.

    `attempt` is the number of earlier retries; a redelivery may repeat it. `own_job` names the
    watched job of which the attempt is also a run that is not manual. That job then alerts on it,
    and the root does not. This event is optional for an attempt whose end is written.
    With `is_retried_on_loss`, the exit of the process ends the attempt as "retrying".
    """

    attempt: int = 0
    own_job: str | None = None
    is_retried_on_loss: bool = False


# retrying: the queue will run it again, after a failure or a requeue. failed: it will not.
# skipped: it ended without a result, and counts as a success. lost: its process died.
# unobserved: it was revoked, expired, not sent after all, or sent without a header.
DescendantOutcome = Literal["ok", "skipped", "retrying", "failed", "lost", "unobserved"]


class BaseDescendantEnded(DescendantEvent, tag="child_ended"):
    """An attempt ended. Any process may report it, such as a pool's parent, and several may.

    The highest `attempt` takes precedence. Within one attempt the order of precedence is ok or
    skipped, failed, retrying, lost, unobserved. `sent_count` is the number of `DescendantSent`
    events that the attempt wrote; a process that does not know it reports 0.
    """

    status: DescendantOutcome
    attempt: int = 0
    sent_count: int = 0


class DescendantEnded(BaseDescendantEnded, tag="child_ended"):
    """The decoded form. An attempt that is ok, skipped or unobserved writes the shorter base.

    `summary` is the error in one line, and `error` the traceback. They and `output` are redacted
    and clipped as in `Finished`. `not_before` is the earliest start of the retry.
    """

    summary: str | None = None
    error: str | None = None
    output: str = ""
    own_job: str | None = None
    not_before: SlotTime | None = None


class QueuesConsumed(_Event, tag="consuming"):
    """A worker that reports descendants consumes `queues`, each as "integration:name".

    It writes this when it starts, when it adds a queue, and every `QUEUE_RENEWAL_INTERVAL`.
    """

    queues: list[str]


class ChildExited(_Event, tag="abandoned"):
    """The child process for this run exited, whether or not it started or finished the run."""

    job: str
    run: str
    reason: str


class RunsDropped(_Event, tag="dropped"):
    """`count` successful runs were not recorded because the journal was full."""

    job: str
    count: int
    last_started: ClockTime


class RunExpected(_Event, tag="expected"):
    """One run is expected at `due`. None cancels the expectation."""

    job: str
    due: float | None


class Command(_Event):
    """A change that a user requested. `services.commands` defines its effect."""


class Excused(Command, tag="excused"):
    """An upcoming slot requires no run or, with `undo`, requires one again."""

    job: str
    slot: float
    undo: bool = False
    cancel: bool = False


class Forgotten(Command, tag="forgotten"):
    job: str


class Silenced(Command, tag="silenced"):
    silence: Silence


class Unsilenced(Command, tag="unsilenced"):
    job: str | None
    tag: str | None


class StampSeen(_Event, tag="marked"):
    """A worker received a stamp whose sender's store and app have this fingerprint."""

    job: str
    store_fingerprint: str


class EntryIdentity(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tells apart the entries that share a base name. It holds nothing of a task's arguments.

    `base` is that name's digest, and `index` the entry's position among those entries.
    """

    base: str
    detail: str = ""
    label: str = ""
    entry_id: str = ""
    index: int = 0


class StoredJob(msgspec.Struct, frozen=True, array_like=True):
    """What adapters read of a job. `owner` is the id of the scheduler that has its entry."""

    name: str
    integration: str | None
    owner: str | None
    is_gone: bool
    task: str | None
    description: str
    identity: EntryIdentity | None
    option_keys: tuple[str, ...]


class EntryRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """One scheduler's entry for a job. `next_at` is the next fire time that it reports."""

    job: str
    declaration: Declaration
    next_at: float | None = None
    paused: bool = False
    no_schedule_reason: str | None = None
    task: str | None = None
    every_run_counts: bool = False  # True if the scheduler does not stamp its messages
    identity: EntryIdentity | None = None
    option_keys: tuple[str, ...] = ()  # the keys of `jobs=` that match it only by an alias


class SchedulerInfo(msgspec.Struct, frozen=True):
    """One instance of a scheduler. `live` is False if `sync()` listed it while not running."""

    id: str
    integration: str
    source: str
    started_at: float
    live: bool


class EntriesChanged(_Event, tag="listing"):
    """The changes to a scheduler's entries since its previous listing.

    Only a `complete` listing proves that an entry is absent. A `conclusive` one, from `sync()`,
    takes effect without the usual delay.
    """

    scheduler: SchedulerInfo
    number: int
    changed: list[EntryRecord]
    removed: list[str]
    complete: bool
    conclusive: bool = False
    suspended: bool = False
    can_lose_entries: bool = False


class SchedulerStopped(_Event, tag="stopped"):
    scheduler: str


class ComparisonsCached(_Event, tag="compared"):
    """Results of schedule comparisons, by fingerprint. None means that no schedule matched."""

    matches: dict[str, Times | None]


class CursorSaved(_Event, tag="bookmarked"):
    """The position up to which an external run history has been read."""

    name: str
    cursor: str


class ProcessExited(_Event, tag="ended"):
    """The journal's writer exited. The shipper creates this event; it is never in a journal."""


class Quarantined(_Event, tag="quarantined"):
    """`item` could not be read: a journal, a line of one, or an adapter's cursor."""

    item: str
    reason: str
    data: str = ""


class ProblemReported(_Event, tag="problem"):
    """An adapter found a set-up problem or, with `is_renewal`, still has it. `key` is a digest."""

    key: str
    text: str
    notice: bool = False
    is_renewal: bool = False


class ProblemCleared(_Event, tag="problem_cleared"):
    key: str


JobEvent = (
    Declared
    | SlotDispatched
    | Started
    | Progress
    | Finished
    | ChildExited
    | RunsDropped
    | RunExpected
    | DescendantSent
    | DescendantStarted
    | DescendantEnded
)
Event = (
    JobEvent
    | Excused
    | Forgotten
    | Silenced
    | Unsilenced
    | StampSeen
    | EntriesChanged
    | SchedulerStopped
    | ComparisonsCached
    | CursorSaved
    | ProcessExited
    | Quarantined
    | ProblemReported
    | ProblemCleared
    | QueuesConsumed
)
