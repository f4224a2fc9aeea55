"""Stamps messages with their entry and slot, and resolves received messages to jobs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Self

import msgspec

from cronwatch.adapter.entries import Entry
from cronwatch.adapter.options import WatchOptions
from cronwatch.adapter.queues import QueueReporter
from cronwatch.adapter.runs import Attempt, RunRecorder
from cronwatch.events import Declared, StampSeen
from cronwatch.options import KEEP_SCHEDULE, Declaration
from cronwatch.recording.run_options import Claim
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.runtime.periodic import PeriodicThread
from cronwatch.schedules.zones import END_OF_TIME
from cronwatch.text import MAX_NAME_LENGTH

# The stamp of an excluded entry, whose message would otherwise count as a manual run of its task.
UNWATCHED = "-"

# A stamp further in the future is ignored, because it would hide every miss until then.
_MAX_CLOCK_SKEW = 3_600.0
# How soon a worker sees an entry that only the scheduler's process can list.
_REFRESH_SECONDS = 10.0


class Stamp(msgspec.Struct, array_like=True, frozen=True):
    """A stored format: queued messages outlive releases, as journals do."""

    job: Annotated[
        str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")
    ]
    due: Annotated[float, msgspec.Meta(gt=0)]
    store_fingerprint: Annotated[str, msgspec.Meta(max_length=40)] = ""
    sent: Annotated[float, msgspec.Meta(gt=0, lt=END_OF_TIME)] | None = None
    claim: Claim | None = None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


_decode_stamp = msgspec.json.Decoder(Stamp).decode


def parse_stamp(text: object, now: float) -> Stamp | None:
    try:
        stamp = _decode_stamp(text) if isinstance(text, str) else None
    except ValueError, RecursionError:
        return None
    return stamp if stamp and stamp.due <= now + _MAX_CLOCK_SKEW else None


_current_dispatch: ContextVar[DispatchContext | None] = ContextVar(
    "cronwatch_dispatch", default=None
)


class DispatchContext:
    """The first message sent in the block, of `task` if given, carries the slot of `attempt`.

    `attempt` is None for an entry that is not watched. The context variable also passes a slot
    from a scheduler's adapter to a queue's, neither of which imports the other.
    """

    def __init__(
        self,
        runs: RunRecorder,
        attempt: Attempt | None,
        task: str | None = None,
        *,
        one_off: bool = False,
    ) -> None:
        self._runs = runs
        self._attempt = attempt
        self._task = task
        self._one_off = one_off
        self.was_sent = False

    def __enter__(self) -> Self:
        self._token = _current_dispatch.set(self)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        _current_dispatch.reset(self._token)
        # After a cancellation or a shutdown, a message that is already stamped may still arrive.
        if isinstance(error, Exception) or (error is not None and not self.was_sent):
            # Only the type, because the error's message can quote the task's arguments.
            problem = f"the scheduler could not send it ({type(error).__name__}); see its log"
            self._record_dispatch("a queue", problem)

    def _create_stamp(self, task: str, queue: object) -> str | None:
        if self.was_sent or self._task not in (None, task):
            return None
        self.was_sent = True
        self._record_dispatch(f"the queue {str(queue)!r}")
        attempt, runs = self._attempt, self._runs
        if attempt is None or attempt.due is None:
            return UNWATCHED
        stamp = Stamp(attempt.job, attempt.due, runs.store_fingerprint, runs.now(), attempt.claim)
        return stamp.encode()

    def _record_dispatch(self, destination: str, problem: str | None = None) -> None:
        if self._attempt is not None:
            self._runs.record_dispatch(
                self._attempt, destination, one_off=self._one_off, problem=problem
            )


def create_stamp(task: str, queue: object) -> str | None:
    """Return the stamp for an outgoing message, if it carries a slot, and record the dispatch."""
    dispatch = _current_dispatch.get()
    return None if dispatch is None else dispatch._create_stamp(task, queue)


@contextmanager
def hand_off_slot(runs: RunRecorder, attempt: Attempt) -> Iterator[None]:
    """Wrap a job that only sends a message, so that the worker records the slot's run."""
    dispatch = DispatchContext(runs, attempt)
    token = _current_dispatch.set(dispatch)
    try:
        yield
    except BaseException as error:
        runs.end_run(attempt, "failed", error)
        raise
    finally:
        _current_dispatch.reset(token)
    if not dispatch.was_sent:
        runs.end_run(attempt, "skipped", "it sent no message")


class TaskResolver:
    def __init__(self, runtime: Runtime, options: WatchOptions) -> None:
        self._runtime = runtime
        self._recorder = runtime.recorder
        self._options = options
        self._configured_jobs_by_task: dict[str, str] = {}
        self._stored_jobs_by_task: dict[str, str] = {}
        self._entry_names: set[str] = set()
        self._declared_jobs: set[str] = set()
        self._opted_in_tasks: set[str] = set()
        self._seen_fingerprints = {""}
        self._thread: PeriodicThread | None = None
        self.queues = QueueReporter(runtime.recorder)
        self.is_task: Callable[[str], bool] = lambda name: False
        self._list_tasks: Callable[[], Iterable[str]] = tuple

    def register_queue(
        self, is_task: Callable[[str], bool], list_tasks: Callable[[], Iterable[str]]
    ) -> None:
        self.is_task, self._list_tasks = is_task, list_tasks

    def list_task_names(self) -> list[str]:
        return [*self._list_tasks(), *self._opted_in_tasks.copy(), *self._entry_names.copy()]

    def is_watched(self, name: str, aliases: Iterable[str] = ()) -> bool:
        """Whether to record the job. Also declares it, because a run can precede the listing."""
        if self._options.is_excluded(name, aliases):
            return False
        if name not in self._declared_jobs:
            self._declared_jobs.add(name)
            declaration = Declaration(self._options.get_declaration(name, aliases).options)
            self._recorder.record(
                Declared(self._recorder.now(), name, declaration, provisional=True)
            )
        return True

    def register_entries(self, entries: Iterable[Entry]) -> None:
        """Map tasks to jobs by the `entries` in this process's own configuration."""
        is_excluded = self._options.is_excluded
        watched = [entry for entry in entries if not is_excluded(entry.name, entry.aliases)]
        watched.sort(key=lambda entry: entry.name, reverse=True)  # a task's first name wins
        self._configured_jobs_by_task |= {entry.task: entry.name for entry in watched if entry.task}
        self._entry_names.update(entry.name for entry in watched)

    def start_refreshing(self) -> None:
        """Periodically read the store's mapping of tasks to jobs, and declare opted-in tasks."""
        self.stop_refreshing()
        self.queues.report_queues()
        self._thread = PeriodicThread("tasks", self._refresh, self._recorder.report, 0.1)
        self._thread.start()

    def stop_refreshing(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.stop()

    def after_fork(self) -> None:
        self._thread = None

    def reset_declarations(self) -> None:
        """Declare each job again at its next run or refresh."""
        self._declared_jobs, self._opted_in_tasks = set(), set()
        self.queues.reset()

    def declare_opted_in_tasks(self) -> None:
        options = self._options
        tasks = [*options.jobs, *options.tasks]
        if options.has_globs:
            # Without a schedule, a task that only a glob matches is declared at its first run.
            tasks += [
                task
                for task in self._list_tasks()
                if options.get_declaration(task).schedule != KEEP_SCHEDULE
            ]
        for task in tasks:
            is_known = task in self._opted_in_tasks or task in self._entry_names
            is_new = not is_known and not self._find_job(task)
            if is_new and options.is_opted_in(task) and self.is_task(task):
                self._declare_task(task)

    def resolve_attempt(self, task: str, stamp_text: object) -> Attempt | None:
        """Return None, at the cost of a few lookups, for a message that is not watched."""
        recorder = self._recorder
        if stamp_text == UNWATCHED:
            return None
        if stamp_text is not None and (stamp := parse_stamp(stamp_text, recorder.now())):
            if stamp.store_fingerprint not in self._seen_fingerprints:
                self._seen_fingerprints.add(stamp.store_fingerprint)
                recorder.record(StampSeen(recorder.now(), stamp.job, stamp.store_fingerprint))
            return self.create_attempt(
                stamp.job, stamp.due, task, sent=stamp.sent, claim=stamp.claim
            )
        if job := self._find_job(task):
            return self.create_attempt(job, None, task, manual=True)
        if self._options.is_opted_in(task):
            self._declare_task(task)
            return self.create_attempt(task, None, task)
        return None

    def create_attempt(
        self,
        job: str,
        due: float | None,
        task: str,
        *,
        manual: bool = False,
        sent: float | None = None,
        claim: Claim | None = None,
    ) -> Attempt | None:
        """For a message whose job and slot are known without a stamp. None if it is excluded."""
        if not self.is_watched(job, (task,)):
            return None
        return Attempt(job, due, manual, self._recorder.generate_run_id(), (task,), sent, claim)

    def _refresh(self, is_requested: bool) -> float:
        self.queues.report_queues()
        if self._runtime.should_defer_imports():
            return 0.1
        self._stored_jobs_by_task = self._runtime.get_jobs_by_task()
        self.declare_opted_in_tasks()
        return _REFRESH_SECONDS

    def _find_job(self, task: str) -> str | None:
        return self._stored_jobs_by_task.get(task) or self._configured_jobs_by_task.get(task)

    def _declare_task(self, task: str) -> None:
        if task not in self._opted_in_tasks:
            self._opted_in_tasks.add(task)
            declaration = self._options.get_declaration(task)
            self._recorder.record(Declared(self._recorder.now(), task, declaration))
