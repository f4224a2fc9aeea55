"""One attachment of a watch to a target: an adapter's interface to the core."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from cronwatch.adapter.entries import Timing
from cronwatch.adapter.keys import KeyValidator
from cronwatch.adapter.messages import DispatchContext, TaskResolver
from cronwatch.adapter.namer import Namer, NameRegistry
from cronwatch.adapter.options import WatchOptions
from cronwatch.adapter.polling import EntryLister, SchedulerPoller
from cronwatch.adapter.problems import ProblemReporter
from cronwatch.adapter.runs import Attempt, RunRecorder
from cronwatch.events import CursorSaved, Quarantined
from cronwatch.recording.journal_writer import generate_id
from cronwatch.recording.run_options import Claim
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.system import forks

type SendRecognizer = Callable[[Any, Sequence[Any]], str | None]


class Link:
    def __init__(
        self, runtime: Runtime, options: WatchOptions, integration: str, module: str, target: object
    ) -> None:
        self._runtime = runtime
        self._recorder = recorder = runtime.recorder
        self._integration = integration
        self._module = module
        self.app = runtime.app
        self.options = options
        self.target = target
        self.now = recorder.now
        self.check = runtime.check
        self.append_only = recorder.append_only
        self.report_error = recorder.report
        self.report_errors = recorder.report.report_errors
        self.clear_error = recorder.report.clear_topic
        self._problems = problems = ProblemReporter(recorder)
        self.report_problem = problems.report_problem
        self.clear_problem = problems.clear_problem
        self.runs = RunRecorder(recorder, runtime.config.store_url, options.get_run_options)
        self.tasks = TaskResolver(runtime, options)
        self.is_watched = self.tasks.is_watched
        self._keys = KeyValidator(runtime, options, self.tasks, problems, integration)
        self._names = NameRegistry(
            lambda: [job for job in runtime.list_stored_jobs() if job.integration == integration],
            recorder.redact,
        )
        self.is_attached = True
        self._recognize_send: SendRecognizer | None = None
        self._cleanups = ExitStack()
        self._pollers: list[SchedulerPoller] = []
        forks.register_handler(self)

    def register_scheduler(
        self, kind: str | None = None, *, list_entries: EntryLister | None = None
    ) -> SchedulerPoller:
        """Without `list_entries`, the adapter calls `push_snapshot` on the result.

        `kind` distinguishes the schedulers of one watch, and replaces the module as the source.
        """
        source = self.options.source
        source = f"{source} ({kind})" if source and kind else source or kind or self._module
        poller = SchedulerPoller(
            self._runtime,
            self.options,
            self.runs,
            self._integration,
            source,
            list_entries,
            self._names,
            self._keys,
            self._problems,
        )
        self._pollers.append(poller)
        return poller

    def create_namer(self) -> Namer:
        """Return a `Namer` that keeps stored names with their entries across restarts."""
        return Namer(self._names)

    def register_queue(
        self,
        *,
        is_task: Callable[[str], bool],
        recognize_send: SendRecognizer,
        list_tasks: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`is_task(name)` says whether a key of `jobs=` names one of the queue's tasks.

        `recognize_send(function, args)` returns the task name if that call only sends a message.
        `list_tasks()` returns the task names that globs match and that are suggested for a typo.
        """
        self.tasks.register_queue(is_task, list_tasks)
        self._recognize_send = recognize_send

    def register_secrets(self, secrets: Iterable[str]) -> None:
        """Mask `secrets` in all output, errors and alerts from now on."""
        self._recorder.redact.add_secrets(list(secrets))

    def patch_method(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        """Until `detach`, a call of `owner.name` becomes `hook(original, *args, **kwargs)`.

        A coroutine method remains one, and its `hook` must return an awaitable.
        """
        original, is_own_attribute = getattr(owner, name), name in vars(owner)

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.is_attached:
                return hook(original, *args, **kwargs)
            return original(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(original)
        wrapper = functools.wraps(original)(call_async if is_async else call)

        def restore() -> None:
            if vars(owner).get(name) is wrapper:  # otherwise a later patch wraps this one
                setattr(owner, name, original) if is_own_attribute else delattr(owner, name)

        setattr(owner, name, wrapper)
        self.on_detach(restore)

    def on_detach(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.callback(cleanup)

    def create_slot_attempt(
        self, name: str, aliases: Sequence[str], due: float, get_timing: Callable[[], Timing] | None
    ) -> Attempt:
        """`get_timing` is called only with `once=True`, where replicas must agree on the slot."""
        claim = None
        if self.options.get_run_options(name, aliases).once:
            claim = Claim(get_timing().get_shared_slot(due) if get_timing else due, generate_id())
        return Attempt(name, due, aliases=tuple(aliases), sent=self.now(), claim=claim)

    def dispatch_slot(
        self,
        name: str,
        aliases: Sequence[str],
        due: float,
        get_timing: Callable[[], Timing] | None = None,
        task: str | None = None,
        *,
        one_off: bool = False,
    ) -> DispatchContext:
        """A context manager for the call, or the `await`, that sends a slot to a queue."""
        attempt = None
        with self.report_errors():
            if self.is_watched(name, aliases):
                attempt = self.create_slot_attempt(name, aliases, due, get_timing)
        return DispatchContext(self.runs, attempt, task, one_off=one_off)

    def has_queue_watch(self) -> bool:
        """Whether any watch of this client has called `register_queue`."""
        return bool(self._list_queue_links())

    def find_sent_task(self, function: Any, args: Sequence[Any]) -> str | None:
        """The task that `function(*args)` sends to any watched queue, if it does nothing else."""
        for link in self._list_queue_links():
            if link._recognize_send and (task := link._recognize_send(function, args)):
                if self._recognize_send is None:
                    self.options.queue_options[task] = link.options
                return task
        return None

    def load_cursor(self, name: str) -> str | None:
        """Read the last stored `save_cursor` value. Blocks, and raises `StoreError`."""
        runtime = self._runtime
        return runtime.backend.get_bookmark(name) if runtime.config.is_enabled else None

    def save_cursor(self, name: str, cursor: str) -> None:
        """`cursor` reaches the store no earlier than the runs that were recorded before it."""
        self._recorder.record(CursorSaved(self.now(), name, cursor))

    def quarantine_cursor(self, name: str, cursor: str, reason: str) -> None:
        """Report a `load_cursor` value that cannot be decoded, and keep its text."""
        self._recorder.record(Quarantined(self.now(), f"the cursor of {name}", reason, cursor))

    def worker_started(self, list_queues: Callable[[], Iterable[str]] = tuple) -> None:
        """`list_queues()` returns the queues, as "integration:name", whose descendants the worker
        reports. It is called now, and every few seconds on a background thread.
        """
        if not self._runtime.config.is_enabled:
            return
        self.tasks.queues.list_queues = list_queues
        self._runtime.start()
        if self.options.check:
            self._runtime.start_checking()
        self.tasks.start_refreshing()
        self._keys.start_timer()

    def worker_stopping(self) -> None:
        """Ship events and deliver alerts now, in a worker that may run no exit handler."""
        self._runtime.drain()

    def flush_before_exit(self) -> None:
        """In a pool child, ship the events that the journal could not take, if there are any."""
        if self._recorder.journal.unwritten_lines:
            self._runtime.drain()

    def wait_until_synced(self, deadline: float, *, force: bool = False) -> bool:
        results = [poller.wait_until_synced(deadline, force=force) for poller in self._pollers]
        return all(results)

    def review_problems(self) -> None:
        self._keys.review_if_due()
        self._problems.renew_problems()

    def resync(self) -> None:
        self._problems.renew_problems(force=True)
        self.tasks.reset_declarations()
        for poller in self._pollers:
            poller.resync()

    def sync(self) -> bool:
        forks.detect_fork()
        results = [poller.sync(self.tasks.register_entries) for poller in self._pollers]
        self.tasks.declare_opted_in_tasks()
        return all(results)

    def detach(self) -> None:
        if self.is_attached:
            self.is_attached = False
            self._runtime.attachments.remove(self)
            with self.report_errors():
                self._cleanups.close()
            self.tasks.stop_refreshing()
            for poller in self._pollers:
                poller.stop_polling()

    def after_fork(self) -> None:
        self._problems.after_fork()
        self._keys.after_fork()
        self.tasks.after_fork()
        for poller in self._pollers:
            poller.after_fork()

    def _list_queue_links(self) -> list[Link]:
        links = (link for link in self._runtime.attachments if isinstance(link, Link))
        return [link for link in links if link._recognize_send]
