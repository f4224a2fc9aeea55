"""`once` and `overlap=False` on a database: the only calls for which a job waits on the store."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from cronwatch.errors import StoreError
from cronwatch.recording.journal_reader import get_writer_liveness
from cronwatch.recording.recorder import Recorder
from cronwatch.recording.run_options import Claim
from cronwatch.store.url import StoreUrl
from cronwatch.system import forks
from cronwatch.system.threads import start_call
lazy from cronwatch.store import claims, guards
lazy from cronwatch.store.database import Database, Transaction

# Just under the documented 5 s.
_GUARD_TIMEOUT = 4.8


class DatabaseGuards:
    """The part of the database backend that a pool child needs too.

    Each statement runs on its own thread, which is abandoned if the store does not answer.
    """

    def __init__(
        self,
        store_url: StoreUrl,
        recorder: Recorder,
        before_connect: Callable[[], None] = lambda: None,
    ) -> None:
        self._store_url = store_url
        self._recorder = recorder
        self._before_connect = before_connect
        self._database: Database | None = None

    @property
    def database(self) -> Database:
        if self._database is None:
            with forks.fork_lock:
                if self._database is None:
                    self._before_connect()
                    self._database = Database(self._store_url, self._recorder.now)
        return self._database

    def after_fork(self) -> None:
        """Drop the parent's connections."""
        database, self._database = self._database, None
        if database is not None:
            database.abandon()

    def claim_slot(self, job: str, claim: Claim) -> bool:
        return self._wait(
            self._submit(lambda transaction: claims.claim_slot(transaction, job, *claim))
        )

    def acquire_lock(self, job: str, run: str) -> bool:
        journal = self._recorder.journal
        journal.acquire_ownership()
        process, now = journal.process_info.process, self._recorder.now()
        is_alive = get_writer_liveness(journal.root) | {process: True}
        future = self._submit(
            lambda transaction: guards.acquire_lock(transaction, job, run, process, now, is_alive)
        )
        try:
            return self._wait(future)
        except BaseException:
            # The lock may still be granted after the timeout.
            future.add_done_callback(lambda _: self._submit_release(run))
            raise

    def release_lock(self, job: str, run: str) -> None:
        self._wait(self._submit_release(run))

    def _submit_release(self, run: str) -> Future[None]:
        return self._submit(lambda transaction: guards.release_locks(transaction, [run]))

    def _wait[T](self, future: Future[T]) -> T:
        with suppress(TimeoutError):
            return future.result(_GUARD_TIMEOUT)
        raise StoreError(f"the store {self._store_url} did not answer within 5 s")

    def _submit[T](self, operation: Callable[[Transaction], T]) -> Future[T]:
        def run() -> T:
            try:
                with forks.fork_lock:
                    _ = claims, guards  # resolves the lazy imports
                app = self._recorder.journal.process_info.app
                with self.database.write_without_app_lock(app) as transaction:
                    return operation(transaction)
            except StoreError:
                raise
            except Exception as error:
                raise StoreError(repr(error)) from None

        return start_call("guard", run)
