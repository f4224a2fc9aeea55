"""The dashboard, called as a WSGI app."""

from functools import partial
from wsgiref.util import setup_testing_defaults

from benchmarks import inputs
from benchmarks.implementations import TOKEN
from benchmarks.measures import measure_median_seconds


def request_page(app, url):
    path, _, query = url.partition("?")
    environ = {"PATH_INFO": path, "QUERY_STRING": query, "HTTP_AUTHORIZATION": f"Bearer {TOKEN}"}
    setup_testing_defaults(environ)
    statuses = []
    body = b"".join(app(environ, lambda status, headers: statuses.append(status)))
    assert statuses == ["200 OK"], body
    return body


def board_and_api(implementation, seed, count):
    inputs.populate_store(implementation, seed, count, runs_per_job=10)
    implementation.cw.check()
    request_board, request_api = (
        partial(request_page, implementation.create_dashboard(), path)
        for path in ("/", "/api/jobs")
    )
    return {
        f"Board, {count:,} jobs": measure_median_seconds(request_board),
        f"Board's size, {count:,} jobs": (len(request_board()) / 1e3, "kB"),
        f"Jobs API, {count:,} jobs": measure_median_seconds(request_api),
    }
