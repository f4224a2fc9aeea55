"""Records slots and runs, in the scheduler's process or in a pool child."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from cronwatch.adapter import children
from cronwatch.errors import CronwatchError
from cronwatch.events import ChildExited, Finished, SchedulerRef, SlotDispatched, Started
from cronwatch.model import RunStatus
from cronwatch.recording.descendant_run import DescendantRun
from cronwatch.recording.descendants import Descendant, DescendantRecorder
from cronwatch.recording.guards import GuardedRun
from cronwatch.recording.lineage import parse_lineage
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run import ActiveRun, build_task_info, format_error
from cronwatch.recording.run_options import Claim, RunOptions
from cronwatch.store.url import StoreUrl
from cronwatch.text import collapse_whitespace, truncate_name, truncate_text

_MAX_PROBLEM_LENGTH = 500
_MAX_RETRY_COUNT = 2**31 - 1


class Attempt(NamedTuple):
    """A run before it starts. With an `id`, a parent can end a run that its child began.

    `job` is empty if the message is only a `descendant`, and no run of a watched job.
    """

    job: str
    due: float | None
    manual: bool = False
    id: str = ""
    aliases: tuple[str, ...] = ()
    sent: float | None = None
    claim: Claim | None = None
    descendant: Descendant | None = None


class RunRecorder:
    """Its methods report errors to `on_error` instead of raising them."""

    def __init__(
        self,
        recorder: Recorder,
        store_url: StoreUrl,
        get_run_options: Callable[[str, Iterable[str]], RunOptions],
    ) -> None:
        self._recorder = recorder
        self._store_url = store_url
        self._get_run_options = get_run_options
        self.now = recorder.now
        self.scheduler: SchedulerRef | None = None

    @property
    def store_fingerprint(self) -> str:
        return self._recorder.store_fingerprint

    def initialize_parent(self) -> str:
        """Return the process id that a pool child passes to `initialize_child`."""
        self._recorder.initialize_parent()
        return self._recorder.journal.process_info.process

    def initialize_child(self, parent: str) -> None:
        """From now on, only append to a journal, which the process `parent` ships."""
        self._recorder.initialize_child(parent)

    def share_journal_with_child(self) -> AbstractContextManager[None]:
        """A short-lived child that this thread forks in the block appends to this journal."""
        return self._recorder.journal.share_with_child()

    def resolve_descendant(
        self,
        attempt: Attempt | None,
        header: object,
        task: str,
        message_id: str,
        retry_count: object = 0,
    ) -> Attempt | None:
        """Extend the result of `resolve_attempt`, if `header` makes the message a descendant.

        A `header` that is malformed, or is from another app, store or message, is ignored.
        """
        if header is None or (lineage := parse_lineage(header, message_id)) is None:
            return attempt
        root, fingerprint = lineage.root, self.store_fingerprint
        if root.app != self._recorder.journal.process_info.app or (
            fingerprint and root.store_fingerprint not in ("", fingerprint)
        ):
            return attempt
        if type(retry_count) is not int or not 0 <= retry_count <= _MAX_RETRY_COUNT:
            retry_count = 0
        descendant = Descendant(str(header), truncate_name(task), retry_count)
        if attempt is None:
            return Attempt("", None, descendant=descendant)
        return attempt._replace(descendant=descendant)

    def create_run(self, attempt: Attempt) -> ActiveRun:
        """Call the job only if the run's `acquire_guards` returns True."""
        job, due, manual, run_id, aliases, sent, claim, descendant = attempt
        descendant_recorder = self._create_descendant_recorder(attempt) if descendant else None
        if descendant_recorder and not job:
            return DescendantRun(self._recorder, descendant_recorder)
        options = self._get_run_options(job, aliases)
        run: ActiveRun
        if options.is_guarded:
            run = GuardedRun(self._recorder, job, options, due, sent, manual, run_id)
            run.claim = claim and Claim(*claim)
        else:
            run = ActiveRun(self._recorder, job, options, due, sent, manual, run_id)
        run.descendant = descendant_recorder
        return run

    def _create_descendant_recorder(self, attempt: Attempt) -> DescendantRecorder | None:
        """A manual run raises no alert, so its failure and its messages belong to the root."""
        own_job = None if attempt.manual else attempt.job or None
        descendant = attempt.descendant
        return descendant and DescendantRecorder(self._recorder, descendant, own_job)

    def record_dispatch(
        self,
        attempt: Attempt,
        destination: str,
        *,
        one_off: bool = False,
        problem: str | None = None,
    ) -> None:
        """The scheduler sent a slot to `destination`. `problem` says why no run will follow."""
        recorder = self._recorder
        try:
            if problem:
                problem = collapse_whitespace(recorder.redact(problem))
                problem = truncate_text(problem, _MAX_PROBLEM_LENGTH)
            elif recorder.journal.is_full:
                return
            now = recorder.now()
            event = SlotDispatched(
                now, attempt.job, attempt.due or now, destination, one_off, problem, self.scheduler
            )
            recorder.record(event, urgent=bool(problem))
        except Exception as error:
            recorder.report(error)

    def end_run(
        self,
        attempt: Attempt,
        status: RunStatus,
        error: BaseException | str,
        *,
        final: bool = True,
        task_id: str | None = None,
    ) -> None:
        """End a run from outside, even one that never began. An earlier ending takes precedence."""
        recorder = self._recorder
        with recorder.report.report_errors():
            job, due, manual, run_id, _, sent, *_ = attempt
            now, run_id = recorder.now(), run_id or recorder.generate_run_id()
            event = Finished(now, job, run_id, now, due, sent, manual, False, status, final=final)
            event.error, event.summary = format_error(recorder, error)
            event.task = build_task_info(recorder, task_id)
            if job:
                recorder.record(event, urgent=True)
            if descendant_recorder := self._create_descendant_recorder(attempt):
                descendant_recorder.record_end(event, error)

    def record_past_run(
        self,
        attempt: Attempt,
        started: float,
        finished: float | None = None,
        status: RunStatus = "ok",
        *,
        output: str = "",
        error: BaseException | str | None = None,
    ) -> None:
        """Record a run from a scheduler's own history. Without `finished`, it is still running.

        Calls with the same `attempt.id` describe one run. The run belongs to no process, so it is
        not lost when this one exits.
        """
        recorder = self._recorder
        with recorder.report.report_errors():
            job, due, manual, run_id, _, sent, *_ = attempt
            if not run_id:
                raise CronwatchError(f"record_past_run needs an attempt.id for job {job!r}")
            identity = (job, run_id, started, due, sent, manual, True)
            if finished is None:
                recorder.record(Started(started, *identity))
                return
            event = Finished(finished, *identity, status, output=recorder.redact(output))
            if error is not None:
                event.error, event.summary = format_error(recorder, error)
            recorder.record(event, urgent=status != "ok")

    def record_child_exit(self, attempt: Attempt, reason: str) -> None:
        """Mark the run as lost if it began and has not ended. A descendant needs `end_run`."""
        with self._recorder.report.report_errors():
            if attempt.job:
                self._recorder.record(ChildExited(self.now(), attempt.job, attempt.id, reason))


class PicklableAttempt(NamedTuple):
    """Unpickled in a pool child, `runs` records `attempt` in a journal that this process ships."""

    runs: RunRecorder
    attempt: Attempt

    def __reduce__(self) -> tuple[Callable[..., PicklableAttempt], tuple[Any, ...]]:
        runs, attempt = self
        options = runs._get_run_options(attempt.job, attempt.aliases)
        try:
            pickle.dumps(options)
        except Exception:
            options = options._replace(expect=None)
            runs._recorder.report(
                CronwatchError(
                    f"expect of job {attempt.job!r} cannot be pickled for a pool process and is "
                    "ignored: use a string, a pattern or a module-level function"
                )
            )
        parent = children.build_parent_config(runs._recorder, runs._store_url)
        return _restore_attempt, (parent, options, runs.scheduler, attempt)


def _restore_attempt(
    parent: children.ParentConfig,
    options: RunOptions,
    scheduler: SchedulerRef | None,
    attempt: Attempt,
) -> PicklableAttempt:
    runs = RunRecorder(children.get_child_recorder(parent), parent.store_url, lambda *_: options)
    runs.scheduler = scheduler
    return PicklableAttempt(runs, attempt)
