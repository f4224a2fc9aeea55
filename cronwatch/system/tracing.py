"""Keeps cronwatch's SQL and HTTP requests out of the host's spans and breadcrumbs.

A URL can contain a token, and each background query would be a trace of its own. A tracing library
is used only if the host has imported it.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

_is_suppressed = ContextVar("cronwatch_tracing_suppressed", default=False)


@contextmanager
def suppress_tracing() -> Iterator[None]:
    """Affects only the calling thread or task, and only until the block ends."""
    with ExitStack() as stack:
        for module_name, suppress_library in _SUPPRESSORS:
            if module := sys.modules.get(module_name):
                # Another thread may still be importing the module, or its API may have changed.
                with suppress(AttributeError):
                    suppress_library(module, stack)
        yield


def _suppress_sentry(sentry_sdk: Any, stack: ExitStack) -> None:
    """Each integration does nothing unless the current scope's client lists it."""
    client = _create_empty_client(sentry_sdk.client.NonRecordingClient)
    stack.enter_context(sentry_sdk.new_scope()).client = client


@cache
def _create_empty_client(client_class: Any) -> Any:
    client = client_class()
    client.is_active = lambda: True  # a scope with an inactive client uses the global one
    return client


def _suppress_opentelemetry(utils: Any, stack: ExitStack) -> None:
    stack.enter_context(utils.suppress_instrumentation())


class _DatadogFilter:
    """ddtrace calls this on the thread that finishes a trace's last span."""

    @staticmethod
    def process_trace(spans: list[Any]) -> list[Any] | None:
        return None if _is_suppressed.get() else spans


def _suppress_datadog(ddtrace: Any, stack: ExitStack) -> None:
    """ddtrace cannot suppress spans, so they form separate traces, which a filter drops."""
    # The public `tracer.configure(trace_processors=)` would replace the host's filters.
    processors = ddtrace.tracer._span_aggregator.dd_processors
    if _DatadogFilter not in processors:
        processors.append(_DatadogFilter)
    provider = ddtrace.tracer.context_provider
    stack.callback(provider.activate, provider.active())
    provider.activate(None)
    stack.enter_context(_is_suppressed.set(True))


_SUPPRESSORS = (
    ("sentry_sdk", _suppress_sentry),
    ("opentelemetry.instrumentation.utils", _suppress_opentelemetry),
    ("ddtrace.trace", _suppress_datadog),
)
