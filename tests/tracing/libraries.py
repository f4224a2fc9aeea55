"""Sets up each tracing library so that its spans and events only reach a list in this process.

Each function returns a function that starts a span, and one that flushes and returns the records.
"""

import json
import os

lazy import ddtrace
lazy import sentry_sdk
lazy from opentelemetry.instrumentation.celery import CeleryInstrumentor
lazy from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
lazy from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
lazy from opentelemetry.instrumentation.requests import RequestsInstrumentor
lazy from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor
lazy from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import SimpleSpanProcessor
lazy from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
lazy from sentry_sdk.integrations.redis import RedisIntegration


def build_record(name, span_id, parent_id, details):
    return {"name": name, "id": span_id, "parent_id": parent_id, "details": str(details)}


def initialize_sentry():
    records = []

    class MemoryTransport(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                payload = json.loads(item.get_bytes())
                if item.type == "event":
                    records.append(build_record("event", "event", None, payload))
                for span in payload["items"] if item.type == "span" else ():
                    identity = span["name"], span["span_id"], span.get("parent_span_id")
                    records.append(build_record(*identity, span))

    def record_breadcrumb(breadcrumb, hint):
        if breadcrumb.get("category") in ("httplib", "query") or "s3cr3t" in str(breadcrumb):
            name = f"breadcrumb {breadcrumb.get('category')}"
            records.append(build_record(name, "breadcrumb", None, breadcrumb))
        return breadcrumb

    sentry_sdk.init(
        dsn=os.environ["COLLECTOR_URL"].replace("127.0.0.1", "key@localhost") + "/1",
        transport=MemoryTransport,
        traces_sample_rate=1.0,
        before_breadcrumb=record_breadcrumb,
        disabled_integrations=[RedisIntegration()],  # its span names contain random job ids
        release="test",
        spotlight=False,
    )
    return lambda name: sentry_sdk.start_span(name=name), lambda: sentry_sdk.flush() or records


def initialize_opentelemetry():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for instrumentor_class in (
        CeleryInstrumentor,
        HTTPXClientInstrumentor,
        PsycopgInstrumentor,
        RequestsInstrumentor,
        SQLAlchemyInstrumentor,
        SQLite3Instrumentor,
    ):
        instrumentor_class().instrument(tracer_provider=provider)

    def get_records():
        return [
            build_record(
                span.name, span.context.span_id, span.parent and span.parent.span_id, span.to_json()
            )
            for span in exporter.get_finished_spans()
        ]

    return provider.get_tracer("shop").start_as_current_span, get_records


def initialize_ddtrace():
    os.environ.update(
        DD_TRACE_AGENT_URL=os.environ["COLLECTOR_URL"],
        DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
        DD_REMOTE_CONFIGURATION_ENABLED="false",
        DD_CRASHTRACKING_ENABLED="false",
        DD_RUNTIME_METRICS_ENABLED="false",
        DD_TRACE_STATS_COMPUTATION_ENABLED="false",
        DD_CELERY_DISTRIBUTED_TRACING="true",
    )
    records = []

    class MemoryFilter(ddtrace.trace.TraceFilter):
        def process_trace(self, spans):
            """Returns None, which drops the trace before it reaches the writer."""
            for span in spans:
                details = span.resource, span.get_tags()
                records.append(build_record(span.name, span.span_id, span.parent_id, details))

    ddtrace.tracer.configure(trace_processors=[MemoryFilter()])
    names = ("celery", "dramatiq", "httpx", "psycopg", "pymysql", "requests", "rq", "sqlite3")
    ddtrace.patch(**dict.fromkeys(names, True))
    return ddtrace.tracer.trace, lambda: records
