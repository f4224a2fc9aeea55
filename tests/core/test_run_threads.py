"""One run that several threads use."""

import asyncio
import contextvars
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import cronwatch
from cronwatch.recording.run_data import RunData

THREAD_COUNT = 4


def test_threads_that_start_at_once_lose_no_data(cw, monkeypatch):
    barrier, initialize = threading.Barrier(THREAD_COUNT), RunData.__init__
    logger = logging.Logger("shop")
    logger.addHandler(logging.NullHandler())

    def initialize_concurrently(*args):
        barrier.wait(10)
        initialize(*args)

    def process_shard(index):
        run = cronwatch.current()
        with run.step(f"shard {index}"):
            run.metric(f"rows {index}", index)
            for number in range(50):
                logger.error("%d.%d", index, number)

    monkeypatch.setattr(RunData, "__init__", initialize_concurrently)
    with cw.job("job").run(), ThreadPoolExecutor(THREAD_COUNT) as executor:
        futures = [
            executor.submit(contextvars.copy_context().run, process_shard, index)
            for index in range(THREAD_COUNT)
        ]
    assert [future.exception() for future in futures] == [None] * THREAD_COUNT
    [run] = cw.runs("job")
    assert len(run.steps) == len(run.metrics) == THREAD_COUNT
    assert len(set(run.output.splitlines())) == run.logged_error_count == 50 * THREAD_COUNT


def test_only_a_copied_context_carries_the_run(cw):
    async def get_run_in_thread():
        return await asyncio.to_thread(cronwatch.current)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()  # a new thread may inherit its creator's context
        with cw.job("job").run() as run:
            context = contextvars.copy_context()
            assert executor.submit(cronwatch.current).result() is None
            assert executor.submit(context.run, cronwatch.current).result() is run
            assert asyncio.run(get_run_in_thread()) is run
        assert executor.submit(context.run, cronwatch.current).result() is None
