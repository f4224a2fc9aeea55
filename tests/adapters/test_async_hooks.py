"""The kit in a scheduler that runs on an asyncio event loop."""

import asyncio
import inspect
import threading

import pytest

import cronwatch
from cronwatch import CronwatchError
from cronwatch.adapter import Attempt, call_in_run_async, create_stamp
from tests.adapters.custom_watch import attach_watch, build_snapshot
from tests.support.waiting import wait_until


@pytest.fixture
def watch(cw):
    return attach_watch(cw, check=False)


class Scheduler:
    async def fire(self, name):
        await asyncio.sleep(0)
        if run := cronwatch.current():
            run.log(name)
        return name


def test_patched_coroutine_method_records_concurrent_runs_until_detach(cw, watch):
    def record_run(original, scheduler, name):
        run = watch.link.runs.create_run(Attempt(name, None))
        return call_in_run_async(run, original, (scheduler, name), {})

    async def fire_both():
        return await asyncio.gather(Scheduler().fire("first"), Scheduler().fire("second"))

    original = Scheduler.fire
    watch.link.patch_method(Scheduler, "fire", record_run)
    bound_before_detach = Scheduler().fire
    assert inspect.iscoroutinefunction(bound_before_detach)
    assert asyncio.run(fire_both()) == ["first", "second"]
    watch.detach()
    assert (Scheduler.fire, asyncio.run(bound_before_detach("first"))) == (original, "first")
    for name in ("first", "second"):
        assert [(run.status, run.output) for run in cw.runs(name)] == [("ok", name)]


def test_cancelled_run_fails_and_cancellation_propagates(cw, watch):
    async def main():
        run = watch.link.runs.create_run(Attempt("job", None))
        async with asyncio.timeout(0):
            await call_in_run_async(run, asyncio.Event().wait, (), {})

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    [run] = cw.runs("job")
    assert (run.status, "CancelledError" in run.error) == ("failed", True)


def test_concurrent_dispatches_stamp_only_their_own_first_message(watch):
    link = watch.link
    due = link.now()

    async def send(name, barrier):
        with link.dispatch_slot(name, (), due):
            await barrier.wait()
            return create_stamp("task", "default"), create_stamp("task", "default")

    async def send_manually(barrier):
        await barrier.wait()
        return create_stamp("task", "default")

    async def main():
        barrier = asyncio.Barrier(3)
        return await asyncio.gather(send("a", barrier), send("b", barrier), send_manually(barrier))

    (stamp_a, extra_a), (stamp_b, extra_b), manual_stamp = asyncio.run(main())
    attempts = [link.tasks.resolve_attempt("task", stamp) for stamp in (stamp_a, stamp_b)]
    assert [(attempt.job, attempt.due) for attempt in attempts] == [("a", due), ("b", due)]
    assert (extra_a, extra_b, manual_stamp) == (None, None, None)


@pytest.mark.parametrize(
    ("is_stamped", "expected"),
    [(False, "could not send it (CancelledError)"), (True, "sent to the queue 'default'")],
)
def test_cancelled_dispatch_is_the_cause_of_a_miss_unless_stamped(cw, clock, is_stamped, expected):
    watch = attach_watch(cw, check=False, jobs={"job": {"schedule": "@hourly"}})
    poller = watch.link.register_scheduler()
    poller.push_snapshot(build_snapshot("job"))
    poller.started()
    due = cw.get_job_status("job").next_due.timestamp()
    clock.advance(seconds=due - watch.link.now())

    async def main():
        async with asyncio.timeout(0):
            with watch.link.dispatch_slot("job", (), due):
                if is_stamped:
                    create_stamp("task", "default")
                await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    clock.advance(minutes=11)
    assert cw.check_new_alert_kinds() == ["missed"]
    assert expected in cw.alerts[0].text


def test_async_listing_runs_on_scheduler_loop_and_never_blocks_it(cw, watch):
    loops, names = set(), ["first"]

    async def list_entries():
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return build_snapshot(*names)

    async def main():
        poller = watch.link.register_scheduler(list_entries=list_entries)
        with poller.running():
            assert await asyncio.to_thread(cw.get_job_names) == ["first"]
            names.append("second")
            poller.changed()
            # Waiting here for the listing would deadlock until the timeout.
            assert await asyncio.wait_for(flush_on_loop(), 20) is False
            with pytest.raises(CronwatchError, match="to_thread"):
                watch.sync()
            assert await asyncio.to_thread(watch.sync)
        assert loops == {asyncio.get_running_loop()}

    async def flush_on_loop():
        has_flushed = cw.flush(30)
        await asyncio.sleep(0.01)  # lets an expired timeout fire
        return has_flushed

    asyncio.run(main())
    assert cw.get_job_names() == ["first", "second"]


def test_sync_lists_a_stopped_async_scheduler_on_a_new_loop(cw, watch):
    async def list_entries():
        return build_snapshot("job")

    poller = watch.link.register_scheduler(list_entries=list_entries)
    assert watch.sync()
    assert cw.get_job_status("job").schedule == "every 1h"
    with pytest.raises(CronwatchError, match="on the scheduler's event loop"):
        poller.started()


def test_loop_shutdown_during_listing_reports_and_unschedules_nothing(cw, watch):
    should_hang, is_hanging = threading.Event(), asyncio.Event()

    async def list_entries():
        if should_hang.is_set():
            is_hanging.set()
            await asyncio.Event().wait()
        return build_snapshot("job")

    async def main():
        poller = watch.link.register_scheduler(list_entries=list_entries)
        poller.started()
        assert await asyncio.to_thread(cw.flush)
        should_hang.set()
        poller.changed()
        await is_hanging.wait()

    asyncio.run(main())
    assert cw.flush()
    assert (cw.get_job_status("job").schedule, cw.take_errors()) == ("every 1h", [])


def test_hung_async_listing_is_cancelled_and_reported(cw, watch, monkeypatch):
    monkeypatch.setattr("cronwatch.adapter.event_loop._LISTING_TIMEOUT", 0.1)
    was_cancelled = asyncio.Event()

    async def list_entries():
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.set()

    async def main():
        with watch.link.register_scheduler(list_entries=list_entries).running():
            await asyncio.wait_for(was_cancelled.wait(), 40)

    asyncio.run(main())
    assert wait_until(cw.take_errors) == ["list_entries did not return within 0.1 s"]
