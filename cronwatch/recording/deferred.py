"""Extends a run over the coroutine or generator that a decorated function returned.

Only the function's caller decides whether that object executes, so the run stays open until the
object completes, or is discarded without having started.
"""

import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from cronwatch.recording.run import ActiveRun


def defer_run(run: ActiveRun, result: Any) -> Any:
    """Return an equivalent of the unstarted `result` that ends `run`."""

    @contextmanager
    def continue_run() -> Iterator[None]:
        finalizer.detach()
        run.result, run.is_deferred = None, False
        try:
            yield
        except BaseException as error:
            # A generator's consumer may stop early.
            is_closed = isinstance(error, GeneratorExit) and type(result) is not CoroutineType
            run.__exit__(None, None if is_closed else error, None)
            raise
        run.end("ok")

    async def await_coroutine() -> Any:
        with continue_run():
            run.activate()
            run.result = value = await result
            return value

    # A generator shares its consumer's context, so the run does not become the current one.
    def iterate_generator() -> Generator[Any, Any, Any]:
        with continue_run():
            return (yield from result)

    async def iterate_async_generator() -> AsyncGenerator[Any, Any]:
        with continue_run():
            step = result.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = result.asend((yield item))
                except BaseException as error:
                    step = result.athrow(error)

    wrapper_functions: dict[type, Callable[[], Any]] = {
        CoroutineType: await_coroutine,
        GeneratorType: iterate_generator,
        AsyncGeneratorType: iterate_async_generator,
    }
    wrapper = wrapper_functions[type(result)]()
    wrapper.__name__, wrapper.__qualname__ = result.__name__, result.__qualname__
    finalizer = weakref.finalize(wrapper, _end_unstarted_run, run, result)
    run.is_deferred = True
    run.deactivate()
    return wrapper


def _end_unstarted_run(run: ActiveRun, result: Any) -> None:
    run.end("ok")  # recorded as failed, because `run.result` has not started
    if type(result) is CoroutineType:
        result.close()  # Python has already warned about the wrapper, under the same name
