"""The state that the rules mutate. It is stored, so fields are only appended, with a default."""

from collections import defaultdict, deque
from typing import Literal

import msgspec

from cronwatch.events import EntryIdentity, SchedulerRef, StepTimes, TaskInfo
from cronwatch.model import RunStatus
from cronwatch.options import ResolvedOptions
from cronwatch.schedules.schedule import Schedule
from cronwatch.text import clip_output

NEVER = 0.0
LEASE_SECONDS = 60.0
# Shipping, checking or a channel that makes no progress for this long counts as down.
MAX_STALL_SECONDS = 600.0

# paused: the entry is paused. suspended: its scheduler is paused; this ends when that one stops.
# gone: the entry was removed. ended: the schedule has no further slot.
# source: a pseudo-job that holds the incidents of one source's schedulers.
Lifecycle = Literal["active", "paused", "suspended", "gone", "ended", "source"]


class RunDetail(msgspec.Struct, omit_defaults=True):
    """The fields that most runs do not need.

    `parts` holds output chunks by progress `number`, until the finish event supplies `output`.
    `final` is False if the queue will retry the run. `earliest_slot` is the first of several slots
    that the run has covered.
    """

    error: str | None = None
    output: str = ""
    parts: dict[int, str] = {}
    metrics: dict[str, float] = {}
    steps: dict[int, StepTimes] = {}
    step: str | None = None
    stack: str | None = None
    number: int = 0
    final: bool = True
    has_met_expectation: bool = False
    earliest_slot: float | None = None
    task: TaskInfo | None = None
    # The run's `DescendantSent` events. If it has any, its success awaits its descendants, and is
    # ordered at `deferred_at`.
    sent_count: int = 0
    deferred_at: float | None = None
    key: str | None = None
    logged_error_count: int = 0

    @property
    def text(self) -> str:
        return self.output or clip_output(
            "".join(self.parts[number] for number in sorted(self.parts))
        )


class RunState(msgspec.Struct):
    """`is_repeat` marks a further attempt at an already covered slot. It covers no later slot."""

    id: str
    job_id: int
    status: RunStatus
    started_at: float
    due_at: float | None
    sent_at: float | None
    manual: bool
    host: str
    process: str
    finished_at: float | None = None
    is_repeat: bool = False
    detail: RunDetail | None = None

    def ensure_detail(self) -> RunDetail:
        self.detail = self.detail or RunDetail()
        return self.detail


class SuppressedAlert(msgspec.Struct):
    """The content of an incident's first alert, until that alert is emitted."""

    lines: list[str]
    detail: str


class IncidentState(msgspec.Struct, omit_defaults=True):
    """One period in which a condition holds. `at` is the time of its cause.

    `suppressed_alert` is None once the first alert has been emitted. The incident is stored with
    its job until `is_finalized`: closed and, if it raised an alert, included in a recovery.
    """

    id: str
    kind: str
    at: float
    opened_at: float
    headline: str
    cause: str
    run_id: str | None = None
    suppressed_alert: SuppressedAlert | None = msgspec.field(name="held", default=None)
    next_alert_at: float | None = msgspec.field(name="announce_at", default=None)
    closed_at: float | None = None
    is_finalized: bool = msgspec.field(name="settled", default=False)

    def close(self, now: float) -> None:
        """An incident whose alert was never emitted needs no recovery, so it is finalized too."""
        self.closed_at, self.is_finalized = now, self.suppressed_alert is not None


class IncidentIndex:
    """Finds open incidents in amortized constant time: a job has one for each stuck run.

    `incidents` may be appended to, and its elements closed, between two calls.
    """

    def __init__(self, incidents: list[IncidentState]) -> None:
        self.incidents = incidents
        # The incidents before this index are known to be finalized.
        self.finalized_count = 0
        # While the job flaps, the incidents before this index are known to need no recovery yet.
        self.reviewed_count = 0
        self._indexed_count = 0
        self._queues: dict[tuple[str | None, str | None], deque[IncidentState]] = defaultdict(deque)

    def find_open(self, kind: str | None = None, run_id: str | None = None) -> IncidentState | None:
        for incident in self.incidents[self._indexed_count :]:
            for key in {(None, None), (incident.kind, None), (incident.kind, incident.run_id)}:
                self._queues[key].append(incident)
        self._indexed_count = len(self.incidents)
        queue = self._queues.get((kind, run_id))
        while queue and queue[0].closed_at is not None:
            queue.popleft()
        return queue[0] if queue else None


class SlotGap(msgspec.Struct):
    """Consecutive slots without a run. `count` is None if there are too many to enumerate."""

    job_id: int
    first: float
    last: float
    count: int | None
    excused: bool
    sent_at: float | None = None


class Dispatch(msgspec.Struct, array_like=True):
    slot: float
    scheduler: SchedulerRef


class SchedulerState(msgspec.Struct):
    id: str
    integration: str
    source: str
    process: str
    started_at: float
    last_seen_at: float
    live: bool
    stopped: bool = False
    number: int = 0
    complete: bool = False
    suspended: bool = False
    can_lose_entries: bool = False
    # Not stored here: the checker copies it from the source.
    outage_zone: str | None = None


class SentAlert(msgspec.Struct, omit_defaults=True):
    """`is_final` is False if the queue was to retry the run.

    `was_retried` is True if the failure was reported as final, and a retry then succeeded.
    `is_repeat` is True if the same kind and error was also sent in the day before `at`.
    """

    at: float
    incident_id: str
    is_final: bool = True
    was_retried: bool = False
    is_repeat: bool = False


class LatestError(msgspec.Struct):
    """The latest failure of a `failed` incident. `key` is its key in `sent_alerts`."""

    incident_id: str
    key: str
    is_final: bool


class SkipStreak(msgspec.Struct, omit_defaults=True):
    """The skipped runs since the success at `last_success_at`.

    `has_baseline` is True if the job's history shows for how long it normally skips.
    """

    last_success_at: float
    first_at: float
    last_at: float
    max_earlier_duration: float
    has_baseline: bool
    count: int = 0
    is_reported: bool = False


class KeyState(msgspec.Struct, omit_defaults=True):
    """The runs of a job with one key. `retried_at` has failures that "final" does not count."""

    name: str
    seen_at: float
    success_at: float = NEVER
    success_started_at: float = NEVER
    failed_at: list[float] = []
    retried_at: list[float] = []
    retry_error: str = ""
    lost_run: str | None = None
    lost_started_at: float = NEVER
    lost_at: float = NEVER

    @property
    def is_failing(self) -> bool:
        return bool(self.failed_at or self.retried_at or self.lost_run)

    def clear_failures(self) -> None:
        self.failed_at, self.retried_at, self.lost_run = [], [], None


class FailingKeys(msgspec.Struct):
    """The keys that keep the `failed` and the `lost` incident open: a count, and the first few."""

    failed_count: int
    failed_names: list[str]
    lost_count: int
    lost_names: list[str]


class SlotMessages(msgspec.Struct, omit_defaults=True):
    """The messages of a failing job's latest slot: the time of each outcome, by `sent_at`."""

    due: float
    expected_count: int = 0
    failed: dict[float, float] = {}
    succeeded: dict[float, float] = {}


class UnobservedStreak(msgspec.Struct):
    """The child tasks that were only unobserved in the success at `last_success_at`.

    Each maps to the end and the start of the last success in which that was not so.
    """

    last_success_at: float
    previous_successes: dict[str, tuple[float, float]]


class JobExtension(msgspec.Struct, omit_defaults=True):
    """Job state that release 0.1.0 lacks, in a column that its processes leave alone."""

    # Only the store uses this: a copy of the options, if any of the new ones is set.
    options: ResolvedOptions | None = None
    # The time zone of all alerts on a scheduler's outage: its source's, and its jobs' misses.
    outage_zone: str | None = None
    # Copied from the job's `EntryRecord`.
    entry_identity: EntryIdentity | None = None
    option_keys: tuple[str, ...] = ()
    # The last alert by kind or, for `failed`, by "failed:" and the error's fingerprint.
    sent_alerts: dict[str, SentAlert] = {}
    latest_error: LatestError | None = None
    # By the same key, the errors to summarize in the next reminder or recovery.
    unsent_errors: dict[str, str] = {}
    # A slot that is required only because it was dispatched, and the time of that dispatch.
    unpredicted_dispatch: tuple[float, float] | None = None
    # The next fire time to which a running scheduler postponed an interval.
    postponed_until: float | None = None
    # The latest streak, which may have ended.
    skip_streak: SkipStreak | None = None
    # The end of each recent run whose descendants are pending and not stuck, by id.
    pending_roots: dict[str, float] = {}
    # The end of each run whose descendants are stuck, by id, and the run id of their incident.
    stuck_roots: dict[str, float] = {}
    stuck_run_id: str | None = None
    # None unless a key is failing, even if below `failures_before_alert`.
    failing_keys: FailingKeys | None = None
    slot_messages: SlotMessages | None = None
    # While the job is failing, when each child task's latest failure was applied, by task name.
    failing_tasks: dict[str, float] = {}
    unobserved_streak: UnobservedStreak | None = None
    # The key of each of `stuck_roots` that has one.
    stuck_root_keys: dict[str, str] = {}


class JobState(msgspec.Struct, omit_defaults=True, dict=True):
    id: int
    app: str
    name: str
    options: ResolvedOptions = ResolvedOptions()
    schedule: Schedule | None = None
    no_schedule_reason: str | None = None
    declared_at: float = NEVER
    lifecycle: Lifecycle = msgspec.field(name="standing", default="active")

    # The owner is the scheduler whose entry defines the job. `absent_since` is when the job was
    # first found in no scheduler, and `gone_at` is when it will be treated as removed.
    integration: str | None = None
    source: str | None = None
    task: str | None = None
    every_run_counts: bool = False
    owner_scheduler_id: str | None = msgspec.field(name="holder", default=None)
    absent_since: float | None = None
    gone_at: float | None = None

    # `pending_slot` is the oldest required slot that no known run covers. No slot up to
    # `required_after` is required. `anchor` is the phase of an interval schedule.
    pending_slot: float | None = msgspec.field(name="owed", default=None)
    required_after: float = msgspec.field(name="since", default=NEVER)
    anchor: float = NEVER
    covered_until: float = msgspec.field(name="reached", default=NEVER)
    last_slot: float = NEVER
    # Each slot up to this time has a run or is in a slot gap.
    history_until: float = msgspec.field(name="accounted", default=NEVER)
    last_slot_gap: SlotGap | None = msgspec.field(name="last_stretch", default=None)
    # The slot from `expect_at`, and the excused slots, each mapped to whether it is cancelled.
    expected: float | None = None
    expectation_created_at: float = msgspec.field(name="expected_at", default=NEVER)
    excused: dict[float, bool] = {}

    # The latest dispatched slot and the latest dropped slot, which give the cause of a miss.
    sent_due: float = NEVER
    sent_at: float = NEVER
    sent_to: str | None = None
    dropped_due: float = NEVER
    dropped_at: float = NEVER
    drop_reason: str | None = None

    last_success_at: float = msgspec.field(name="last_good_at", default=NEVER)
    last_success_started_at: float = msgspec.field(name="last_good_start", default=NEVER)
    last_ended_at: float = NEVER
    last_run: str = ""
    last_run_at: float = NEVER
    failed_at: list[float] = []
    # The slot and error of a failure that is not counted yet, because it will be retried.
    retrying: tuple[float | None, str] | None = None

    # Bounded history, so that no rule has to query past runs.
    durations: list[float] = []
    metrics: dict[str, list[float]] = {}
    # Each exceeded learned limit, with the number of consecutive successful runs that exceeded it.
    exceeded_limits: dict[str, tuple[float, int]] = msgspec.field(
        name="passed", default_factory=dict
    )
    recent_outcomes: list[tuple[float, int]] = msgspec.field(name="marks", default_factory=list)
    has_recent_failures: bool = msgspec.field(name="is_unsteady", default=False)
    recent_dispatches: list[Dispatch] = msgspec.field(name="fires", default_factory=list)
    last_duplicate_at: float = msgspec.field(name="doubled_at", default=NEVER)
    single_dispatch_count: int = msgspec.field(name="single_fires", default=0)
    down_since: float | None = None

    incidents: list[IncidentState] = []
    open_runs: dict[str, float] = {}
    extension: JobExtension | None = None

    @property
    def zone(self) -> str:
        return self.schedule.times.zone if self.schedule else "UTC"

    @property
    def failing_keys(self) -> FailingKeys | None:
        return self.extension.failing_keys if self.extension else None

    def ensure_extension(self) -> JobExtension:
        self.extension = self.extension or JobExtension()
        return self.extension

    def get_next_slot(self, at: float) -> float | None:
        if self.schedule is None or self.lifecycle != "active":
            return None
        return self.schedule.get_next_slot(at, self.anchor)

    @property
    def incident_index(self) -> IncidentIndex:
        """It is kept in `__dict__`, which is neither stored nor copied."""
        index: IncidentIndex | None = self.__dict__.get("index")
        if index is None or index.incidents is not self.incidents:
            index = self.__dict__["index"] = IncidentIndex(self.incidents)
        return index

    def find_open_incident(self, kind: str, run_id: str | None = None) -> IncidentState | None:
        return self.incident_index.find_open(kind, run_id) if self.incidents else None
