"""Applies descendants' events, losses and deadlines to their roots, in bulk and in flat memory."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from cronwatch.events import (
    DescendantEnded,
    DescendantEvent,
    DescendantSent,
    DescendantStarted,
    ProcessInfo,
)
from cronwatch.options import ResolvedOptions
from cronwatch.rules import descendants as rules
from cronwatch.rules import roots as root_rules
from cronwatch.rules.clock import CLOCK_TOLERANCE
from cronwatch.rules.context import RuleContext
from cronwatch.rules.descendants import DescendantState, RootState
from cronwatch.rules.state import JobState, RunState
from cronwatch.services.forgotten_jobs import is_forgotten_since
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import consumers, jobs
from cronwatch.store import descendants as store

type DescendantEvents = Sequence[tuple[ProcessInfo, DescendantEvent]]

_DEFAULT_TIMEOUT = ResolvedOptions().timeout
_RETRY_SECONDS = 60.0
_MAX_DESCRIPTIONS = 1_000


def ingest_descendants(
    unit: UnitOfWork, events: DescendantEvents, finished_ids: Collection[str]
) -> None:
    """`finished_ids` are the loaded runs that sent messages. No job is created here."""
    app = unit.transaction.app
    job_ids = {name: jobs.compute_job_id(app, name) for name in {each.job for _, each in events}}
    last_events = {(event.job, event.run): event for _, event in events}
    keys = {(job_ids[name], run_id) for name, run_id in last_events}
    keys |= {(unit.runs[run_id].job_id, run_id) for run_id in finished_ids}
    root_ids = {key: store.compute_root_id(*key) for key in keys}
    batch = _RootBatch(unit, root_ids.values(), unit.context)
    unit.load_runs({run_id for _, run_id in keys})
    for (name, run_id), event in last_events.items():
        if run_id not in unit.runs and is_forgotten_since(unit, name, event.at):
            del root_ids[job_ids[name], run_id]
    for (job_id, run_id), root_id in root_ids.items():
        batch.ensure_root(root_id, job_id, run_id)
    batch.apply_events(
        [
            (batch.roots[root_id], process, event)
            for process, event in events
            if (root_id := root_ids.get((job_ids[event.job], event.run), -1)) >= 0
        ]
    )
    batch.evaluate_and_save()


def mark_descendants_lost(unit: UnitOfWork, process_id: str, reason: str, at: float) -> None:
    if not (root_ids := store.list_running_ids(unit.transaction, process_id)):
        return
    batch = _RootBatch(unit, set(root_ids.values()), unit.context)
    states = store.load_descendants(unit.transaction, root_ids)
    for row_id, state in states.items():
        if (root := batch.roots.get(root_ids[row_id])) and state.status == "running":
            if batch.may_have_ended_unreported(state):
                rules.mark_unobserved(root, state)
            else:
                rules.mark_lost(root, state, reason, at)
    store.update_descendants(unit.transaction, states)
    batch.evaluate_and_save()


def check_roots(unit: UnitOfWork, root_ids: Collection[int], now: float) -> list[int]:
    """Return the ids of the roots whose compaction needs another transaction."""
    batch = _RootBatch(unit, root_ids, unit.context.with_time(now))
    batch.evaluate_and_save(is_check=True)
    due_roots = (root for root in batch.roots.values() if root.deadline and root.deadline <= now)
    return [root.id for root in due_roots if root.has_excess_rows]


def shift_pending_roots(unit: UnitOfWork, seconds: float) -> None:
    """The app's clock skips `seconds`, although no time has passed."""
    batch = _RootBatch(unit, store.list_due_root_ids(unit.transaction, unit.now), unit.context)
    for root in batch.roots.values():
        root.created_at += seconds
        root.active_at = unit.now
    batch.evaluate_and_save()


class _RootBatch:
    """The roots that one step of a transaction changes."""

    def __init__(self, unit: UnitOfWork, root_ids: Collection[int], context: RuleContext) -> None:
        self._unit, self._transaction, self._context = unit, unit.transaction, context
        loaded = store.load_roots(unit.transaction, root_ids)
        self.roots = {root_id: root for root_id, root in loaded.items() if root is not None}
        self._stored_ids = set(self.roots)
        if corrupt_ids := loaded.keys() - self._stored_ids:
            store.delete_roots(unit.transaction, corrupt_ids)

    def ensure_root(self, root_id: int, job_id: int, run_id: str) -> None:
        if root_id not in self.roots:
            self.roots[root_id] = RootState(root_id, job_id, run_id, self._context.now)

    def apply_events(self, events: list[tuple[RootState, ProcessInfo, DescendantEvent]]) -> None:
        transaction, timeouts = self._transaction, self._load_timeouts()
        sends = [(root, event) for root, _, event in events if isinstance(event, DescendantSent)]
        keys = {(root.id, event.id) for root, _, event in events}
        keys |= {(root.id, event.parent) for root, event in sends if event.parent is not None}
        row_ids = {key: store.compute_row_id(*key) for key in keys}
        stored = store.load_descendants(transaction, row_ids.values())
        new: dict[int, DescendantState] = {}
        consumed = consumers.filter_consumed(transaction, {_get_queue(each) for _, each in sends})
        if sends:
            consumers.sample_legacy_hosts(transaction, self._unit.now)

        def ensure_state(root: RootState, descendant_id: str) -> DescendantState:
            row_id = row_ids[root.id, descendant_id]
            return stored.get(row_id) or new.setdefault(row_id, DescendantState(descendant_id))

        for root, process, event in events:
            if root.is_compacted:
                row_id = row_ids[root.id, event.id]
                if isinstance(event, DescendantSent):
                    continue
                if row_id not in stored and row_id not in new:
                    if not (restored := rules.restore_unobserved(root, event)):
                        continue
                    new[row_id] = restored
            state = ensure_state(root, event.id)
            if isinstance(event, DescendantSent):
                parent = None if event.parent is None else ensure_state(root, event.parent)
                # An announcement may not know the queue yet.
                is_observable = _get_queue(event) in consumed or (
                    event.waits_for is not None and not event.queue
                )
                timeout = timeouts.get(root.job_id, _DEFAULT_TIMEOUT)
                rules.apply_send(
                    root, state, parent, event, is_observable=is_observable, timeout=timeout
                )
            elif isinstance(event, DescendantStarted):
                rules.apply_start(root, state, process, self._verify_own_job(event))
            elif isinstance(event, DescendantEnded):
                rules.apply_end(root, state, process.host, self._verify_own_job(event))
        store.update_descendants(transaction, stored)
        store.insert_descendants(transaction, new, {row_ids[key]: key[0] for key in keys})
        # A worker that reports a message consumes its queue, whatever name the sender had for it.
        reported_queues = {
            _get_queue(state)
            for state in (stored | new).values()
            if state.is_sent and state.status in ("running", "succeeded", *rules.FAILED)
        }
        consumers.record_consumed(transaction, reported_queues, self._unit.now)

    def evaluate_and_save(self, *, is_check: bool = False) -> None:
        unit, now = self._unit, self._context.now
        unit.load_runs({root.run_id for root in self.roots.values()})
        jobs_by_id = {job.id: job for job in unit.load_jobs(self._get_job_ids())}

        def get_order(root: RootState) -> float:
            run = unit.runs.get(root.run_id)
            return (run and run.finished_at) or now

        for root in sorted(self.roots.values(), key=get_order):
            job, run = jobs_by_id.get(root.job_id), unit.runs.get(root.run_id)
            if job is None or run is None or run.job_id != job.id:
                root.deadline = None if is_check else now + _DEFAULT_TIMEOUT
            elif run.status == "running":
                # It may be lost, or its end be stored by release 0.1.0, which skips this module.
                root.deadline = now + max(_RETRY_SECONDS, job.options.timeout)
            else:
                root.deadline = now + _RETRY_SECONDS  # if the block raises
                with unit.isolate_job(job):
                    self._evaluate_root(job, root, run, is_check)
        store.save_roots(
            self._transaction,
            new=[root for root in self.roots.values() if root.id not in self._stored_ids],
            existing=[self.roots[root_id] for root_id in self._stored_ids],
            now=unit.now,
        )

    def may_have_ended_unreported(self, state: DescendantState) -> bool:
        """Return whether release 0.1.0 may have run `state`, or its events may be discarded."""
        since = state.get_position()[1] or state.sent_at or 0.0
        host = state.host if state.status == "running" else None
        return since < self._transaction.restored_until or self._legacy.was_present(since, host)

    @cached_property
    def _legacy(self) -> consumers.LegacyPresence:
        return consumers.sample_legacy_hosts(self._transaction, self._unit.now)

    def _get_job_ids(self) -> set[int]:
        return {root.job_id for root in self.roots.values()}

    def _load_timeouts(self) -> dict[int, float]:
        return {job.id: job.options.timeout for job in self._unit.load_jobs(self._get_job_ids())}

    def _verify_own_job[E: (DescendantStarted, DescendantEnded)](self, event: E) -> E:
        """If the job's scheduler stamps its runs, this one is manual there and raises no alert."""
        if event.own_job is not None:
            for job in self._unit.load_jobs(
                [jobs.compute_job_id(self._transaction.app, event.own_job)]
            ):
                if job.owner_scheduler_id is not None and not job.every_run_counts:
                    return replace(event, own_job=None)
        return event

    def _evaluate_root(self, job: JobState, root: RootState, run: RunState, is_check: bool) -> None:
        context, now, timeout = self._context, self._context.now, job.options.timeout
        if max(root.last_event_at, root.active_at - timeout) > now + CLOCK_TOLERANCE and is_check:
            # The clock was ahead, and has been corrected.
            root.last_event_at = root.active_at = root.retry_at = now
        inactivity_deadline = root_rules.get_inactivity_deadline(job, root, run)
        is_inactive = is_check and inactivity_deadline <= now
        if is_inactive:
            root.has_timed_out = True
            self._release_unreported(root)
        has_ready = self._review_waiting(root, run)
        if is_inactive and not root.is_stuck and (pending := self._describe(root, has_ready)):
            root_rules.record_stuck(job, root, run, pending, context)
        load_first_failure = partial(self._load_first_failure, root)
        root_rules.evaluate_outcome(job, root, run, load_first_failure, context, is_check=is_check)
        deadlines = [root_rules.get_failure_deadline(job, root)]
        if not root_rules.has_ended(root, run):
            if not root.is_stuck:
                deadlines.append(now + timeout if is_inactive else inactivity_deadline)
        elif root.postponed_until is not None:
            deadlines.append(root.postponed_until)
        elif not root.is_compacted and not root_rules.count_missing(root, run):
            compaction_time = root_rules.plan_compaction(job, root, run, now)
            if compaction_time is None or (is_check and compaction_time <= now):
                root.is_compacted = root.has_excess_rows = True
            else:
                deadlines.append(compaction_time)
        if root.has_excess_rows:
            root.has_excess_rows = store.compact_root(self._transaction, root)
            deadlines.append(min(now, root.created_at) if root.has_excess_rows else None)
        root.deadline = min(filter(None, deadlines), default=None)

    def _load_first_failure(self, root: RootState) -> DescendantState | None:
        return next(iter(store.load_failures(self._transaction, root.id, 1).values()), None)

    def _release_unreported(self, root: RootState) -> None:
        if not (root.has_expiring or self._legacy.absent_since or self._transaction.restored_until):
            return
        for status in rules.PENDING:
            for page in store.iter_pages(self._transaction, root.id, status):
                changed = {}
                for row_id, state in page.items():
                    has_expired = state.has_expired(self._context.now)
                    # The `ttl` of an announced message may not have started yet.
                    if self.may_have_ended_unreported(state) or (has_expired and not state.is_sent):
                        rules.mark_unobserved(root, state)
                    elif has_expired:
                        rules.mark_expired(root, state)
                    else:
                        continue
                    changed[row_id] = state
                store.update_descendants(self._transaction, changed)

    def _release(self, root: RootState, states: dict[int, DescendantState]) -> None:
        for state in states.values():
            rules.mark_unobserved(root, state)
        store.update_descendants(self._transaction, states)

    def _review_waiting(self, root: RootState, run: RunState) -> bool:
        """Once only announced tasks are pending, return whether one of them is due to be sent.

        If none is, each depends on a task that did not succeed, so none is awaited any longer.
        """
        counts = root.count_statuses()
        is_incomplete = root_rules.count_missing(root, run) and not root.has_timed_out
        if not counts["waiting"] or counts["queued"] or counts["running"] or is_incomplete:
            return False
        for page in store.iter_pages(self._transaction, root.id, "waiting"):
            if self._list_ready(root, page.values()):
                return True
        for page in store.iter_pages(self._transaction, root.id, "waiting"):
            self._release(root, page)
        return False

    def _list_ready(
        self, root: RootState, waiting: Collection[DescendantState]
    ) -> list[DescendantState]:
        """Return those whose predecessors have succeeded. Unknown ones may be any descendant."""
        predecessor_ids = {each for state in waiting for each in state.waits_for}
        row_ids = [store.compute_row_id(root.id, each) for each in predecessor_ids]
        predecessors = store.load_descendants(self._transaction, row_ids).values()
        succeeded_ids = {each.id for each in predecessors if each.status == "succeeded"}
        if self._unit.runs[root.run_id].status == "ok":
            succeeded_ids.add(root.run_id)
        have_all_succeeded = not root.count_descendants(*rules.FAILED, "unobserved")
        return [
            state
            for state in waiting
            if (
                succeeded_ids.issuperset(state.waits_for) if state.waits_for else have_all_succeeded
            )
        ]

    def _describe(self, root: RootState, has_ready: bool) -> Counter[str]:
        """Count the descendants that block `root`, except those on which their own job alerts."""
        pending = Counter[str]()
        for status in filter(lambda each: (each == "waiting") == has_ready, rules.PENDING):
            for page in store.iter_pages(self._transaction, root.id, status):
                for state in self._list_ready(root, page.values()) if has_ready else page.values():
                    if not (state.status == "running" and state.own_job):
                        text = root_rules.describe_pending(state)
                        has_room = text in pending or len(pending) < _MAX_DESCRIPTIONS
                        pending[text if has_room else "other tasks"] += 1
        return pending


def _get_queue(message: DescendantSent | DescendantState) -> str:
    """Where the queue is unknown, the task stands for it."""
    return message.queue or f"task {message.task}"
