"""Runs of jobs with `once=True` or `overlap=False`, which acquire their guards in the store."""

from collections.abc import Callable
lazy import asyncio

from cronwatch.errors import CronwatchError
from cronwatch.model import OVERLAP_SKIP_REASON, RunStatus
from cronwatch.recording.journal_writer import generate_id
from cronwatch.recording.run import ActiveRun
from cronwatch.recording.run_options import Claim
from cronwatch.schedules.schedule import Interval, Schedule

# Calls at least this fraction of a period apart belong to different slots, even in one bucket.
_MIN_PERIOD_FRACTION = 0.9


class GuardedRun(ActiveRun):
    """`acquire_guards` and `release_lock` block on the store, so async runs use a thread."""

    claim: Claim | None = None  # None for a manual run
    on_failure: Callable[[Claim], None] | None = None
    _holds_lock = False
    _releases_on_end = True

    def acquire_guards(self) -> bool:
        """Return whether the job may run. A replica that loses the slot claim records no run."""
        recorder, options, claim = self._recorder, self._options, self.claim
        self._start_arguments = (
            self._start_arguments[0] or recorder.generate_run_id(),
            *self._start_arguments[1:],
        )
        try:
            if (
                options.once
                and claim is not None
                and not recorder.guards.claim_slot(self.job, claim)
            ):
                return False
            self._holds_lock = not options.overlap and recorder.guards.acquire_lock(
                self.job, self._start_arguments[0]
            )
        except CronwatchError as error:
            recorder.report(CronwatchError(f"job {self.job!r} was not run: {error}"))
            self.begin().end("returned", f"its guard could not be acquired: {error}")
            return False
        if not options.overlap and not self._holds_lock:
            self.begin().end("skipped", OVERLAP_SKIP_REASON)
            return False
        return True

    async def acquire_guards_async(self) -> bool:
        self._releases_on_end = False
        acquisition = asyncio.ensure_future(asyncio.to_thread(self.acquire_guards))
        try:
            return await asyncio.shield(acquisition)
        except asyncio.CancelledError:
            acquisition.add_done_callback(
                lambda _: acquisition.get_loop().run_in_executor(None, self.release_lock)
            )
            raise

    def end(
        self, status: RunStatus, error: BaseException | str | None = None, *, final: bool = True
    ) -> None:
        if status == "failed" and self.claim and self.on_failure:
            self.on_failure(self.claim)
        try:
            super().end(status, error, final=final)
        finally:
            if self._releases_on_end:
                self.release_lock()

    def release_lock(self) -> None:
        """If this fails, the lock is released when the run's `Finished` event is stored."""
        held_lock, self._holds_lock = self._holds_lock, False
        if held_lock:
            with self._recorder.report.report_errors():
                self._recorder.guards.release_lock(self.job, self._start_arguments[0])

    async def __aexit__(
        self, error_type: object, error: BaseException | None, trace: object
    ) -> None:
        self.__exit__(error_type, error, None)
        if self._holds_lock:
            await asyncio.to_thread(self.release_lock)


class SlotClaimTracker:
    """Maps each call of a `once=True` job to the slot that it must claim."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._last_call_at = self._last_slot = 0.0
        self._failed_claim: Claim | None = None

    def get_claim(self, called_at: float) -> Claim:
        slot, times = self._schedule.get_call_slot(called_at), self._schedule.times
        if isinstance(times, Interval) and called_at >= self._last_call_at:
            period = times.period
            is_new_slot = called_at - self._last_call_at >= _MIN_PERIOD_FRACTION * period
            earliest_slot = self._schedule.get_shared_slot(
                self._last_slot + (1.5 if is_new_slot else 0.5) * period
            )
            latest_slot = self._schedule.get_shared_slot(
                called_at + (1 - _MIN_PERIOD_FRACTION) * period
            )
            slot = max(slot, min(earliest_slot, latest_slot))
        self._last_call_at, self._last_slot = called_at, slot
        claim, self._failed_claim = self._failed_claim, None
        return claim if claim and claim.slot == slot else Claim(slot, generate_id())

    def record_failure(self, claim: Claim) -> None:
        """Reuse `claim` for the next call in its slot, so that the claim's owner can retry."""
        self._failed_claim = claim
