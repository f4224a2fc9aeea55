"""Records one attempt of a descendant, in the worker that executes it or in its pool's parent."""

from typing import NamedTuple

from cronwatch.events import (
    BaseDescendantEnded,
    BaseFinished,
    DescendantEnded,
    DescendantOutcome,
    DescendantStarted,
)
from cronwatch.model import EXPIRY_REASON
from cronwatch.recording.lineage import decode_lineage
from cronwatch.recording.recorder import Recorder

# After this many retries and the root's deadline, a further retry no longer counts as progress.
_MAX_TRACKED_RETRIES = 100


class Descendant(NamedTuple):
    """A received message with a valid `header`. It survives pickle and, as a list, JSON."""

    header: str
    task: str
    retry_count: int


class DescendantRecorder:
    """`own_job` names a job that alerts on this attempt itself, so that the root does not."""

    # The earliest start of the retry that the attempt has requested.
    retry_at: float | None = None
    # Whether the queue starts a further attempt if this one's process dies.
    is_retried_on_loss = False
    # The number of `DescendantSent` events that the attempt wrote.
    sent_count = 0
    # The job and the error of a failed run inside the attempt.
    inner_failure: tuple[str, object] | None = None

    def __init__(self, recorder: Recorder, descendant: Descendant, own_job: str | None) -> None:
        header, task, self._retry_count = descendant
        self._recorder = recorder
        self.own_job = own_job
        self.lineage = lineage = decode_lineage(header)
        self._identity = (lineage.root.job, lineage.root.run, lineage.id, task)
        self._exceeds_retry_limit = (
            self._retry_count > _MAX_TRACKED_RETRIES and recorder.now() > lineage.root.deadline
        )

    def record_start(self, at: float) -> None:
        if not self._exceeds_retry_limit:
            fields = (self._retry_count, self.own_job, self.is_retried_on_loss)
            self._recorder.record(DescendantStarted(at, *self._identity, *fields))

    def record_end(self, finished: BaseFinished, error: object) -> None:
        """Convert the `finished` event that a run with this outcome and `error` would write."""
        inner_failure, self.inner_failure = self.inner_failure, None
        outcome = _get_outcome(finished)
        if self.sent_count:
            self._recorder.flush_sends()
        if outcome == "retrying" and self._exceeds_retry_limit:
            if finished.status != "returned":
                return  # it fails without end, so its root must become stuck
            outcome = "unobserved"  # it polls through retries
        fields = (finished.at, *self._identity, outcome, self._retry_count, self.sent_count)
        if outcome in ("ok", "skipped", "unobserved"):
            self._recorder.record(BaseDescendantEnded(*fields))
            return
        own_job = inner_failure[0] if inner_failure and inner_failure[1] is error else self.own_job
        if finished.summary == EXPIRY_REASON:  # its own job does not alert on a returned run
            own_job = None
        event = DescendantEnded(
            *fields, finished.summary, finished.error, finished.output, own_job, self.retry_at
        )
        self._recorder.record(event, urgent=outcome != "retrying")


def _get_outcome(finished: BaseFinished) -> DescendantOutcome:
    if not finished.final:
        return "retrying"
    match finished.status:
        case "ok" | "skipped" | "failed" | "lost" as status:
            return status
        case "returned" if finished.summary == EXPIRY_REASON:
            return "failed"
        case _:
            return "unobserved"
