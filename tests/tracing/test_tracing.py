"""The adapters beside real tracing libraries, each in a subprocess."""

import json
import sys
from collections import Counter

import pytest

from tests.support.http_server import Service
from tests.support.optional_packages import build_python_path

ATTEMPT_COUNTS = {"apscheduler_job": 1, "celery_job": 2, "dramatiq_job": 1, "rq_job": 1}


def count_span_edges(records):
    """Count (parent's name, name) pairs, which describe the shape of all traces."""
    names = {record["id"]: record["name"] for record in records}
    return Counter((names.get(record["parent_id"]), record["name"]) for record in records)


@pytest.mark.parametrize("library", ["sentry", "opentelemetry", "ddtrace"])
def test_runs_are_recorded_and_host_traces_are_unchanged(
    library, subprocesses, redis, postgres, service, make_client, tmp_path
):
    stores = {"before": postgres.create_database(), "after": f"sqlite:///{tmp_path}/runs.db"}
    with Service() as collector:
        processes = [
            subprocesses.start_command(
                *(sys.executable, "-m", "tests.tracing.host", library, order),
                PYTHONPATH=build_python_path("tracing"),
                STORE=stores.get(order, ""),
                REDIS_URL=redis.url,
                SERVICE_URL=service.url,
                COLLECTOR_URL=collector.url,
            )
            for order in ("unmonitored", *stores)
        ]
        for process in processes:
            assert "cronwatch:" not in process.finish()

    expected_edges = count_span_edges(json.loads((tmp_path / "unmonitored.json").read_text()))
    assert {f"work of {job}" for job in ATTEMPT_COUNTS} <= {parent for parent, _ in expected_edges}
    for order, store in stores.items():
        client = make_client(store, app="shop")
        runs = {
            job: [(run.status, run.manual) for run in client.runs(job)] for job in ATTEMPT_COUNTS
        }
        assert runs == {job: [("failed", False)] * count for job, count in ATTEMPT_COUNTS.items()}
        records = (tmp_path / f"{order}.json").read_text()
        assert "s3cr3t" not in records
        assert count_span_edges(json.loads(records)) == expected_edges
    paths = {request.path for request in service.requests}
    assert {f"/{name}/s3cr3t" for name in ("webhook", "apprise", "heartbeat")} <= paths
