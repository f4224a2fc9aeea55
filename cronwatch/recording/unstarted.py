"""Detects a job whose call only created a coroutine or generator."""

import inspect
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

# By type: a description for the error, and the function that returns an instance's state.
LAZY_TYPES: dict[type, tuple[str, Callable[[Any], str]]] = {
    CoroutineType: ("a coroutine that nothing will await", inspect.getcoroutinestate),
    GeneratorType: ("a generator that nothing will iterate", inspect.getgeneratorstate),
    AsyncGeneratorType: ("an async generator that nothing will iterate", inspect.getasyncgenstate),
}
_UNSTARTED_STATES = (inspect.CORO_CREATED, inspect.GEN_CREATED, inspect.AGEN_CREATED)


def describe_unstarted_result(result: object) -> str | None:
    """Return the run's error if `result` is a coroutine or generator whose body has not started."""
    if type(result) in LAZY_TYPES:
        description, get_state = LAZY_TYPES[type(result)]
        if get_state(result) in _UNSTARTED_STATES:
            return f"the job returned {description}, so its work was not done"
    return None
