"""Runs and evaluates seeds, and checks that a set of them has exercised the oracle."""

import uuid
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import create_engine, make_url

from tests.simulation.oracle import evaluate_history
from tests.simulation.scenario import FAULT_KINDS
from tests.simulation.world import simulate

ALERT_KINDS = (
    *("missed", "failed", "lost", "stuck", "slow", "flapping", "duplicate", "unscheduled"),
    *(
        "scheduler_down",
        "store_down",
        "channel_down",
        "store_restored",
        "quarantined",
        "recovered",
        "corrupt",
        "clock_skew",
    ),
)
_MAX_EXEMPT_SHARE = 0.15


class SeedResult(NamedTuple):
    seed: int
    violations: list[str]
    counts: Counter
    trace: list[str]

    def format_trace(self):
        lines = sorted([*self.trace, *self.violations], key=lambda line: line[:9])
        command = f"make simulate ARGS='--trace {self.seed}'"
        return "\n".join([f"Seed {self.seed}; repeat it with: {command}", *lines])


def run_seed(seed, store_url=None):
    history = simulate(seed, store_url)
    evaluation = evaluate_history(history)
    return SeedResult(seed, evaluation.violations, evaluation.counts, history.trace)


@contextmanager
def _create_database(server_url):
    name = f"simulation_{uuid.uuid4().hex}"
    engine = create_engine(server_url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


def run_seed_on_server(server_url, seed):
    with _create_database(server_url) as store_url:
        return run_seed(seed, store_url)


def sum_category(counts, category):
    return sum(count for (each, _), count in counts.items() if each == category)


def list_absent_kinds(counts):
    expected = [("fault", kind) for kind in FAULT_KINDS] + [("alert", kind) for kind in ALERT_KINDS]
    expected += [("met obligation", f"{kind} tasks") for kind in ("failed", "stuck")]
    return [
        f"no {category} of kind {kind} occurred"
        for category, kind in expected
        if not counts[category, kind]
    ]


def list_excessive_exemptions(counts):
    problems = []
    for exempt, checked in (
        ("exempt obligation", "met obligation"),
        ("exempt alert", "alert"),
        ("exempt repetition", "alert"),
        ("exempt run", "stored run"),
        ("exempt task", "stored task"),
    ):
        exempt_count, checked_count = sum_category(counts, exempt), sum_category(counts, checked)
        if exempt_count >= _MAX_EXEMPT_SHARE * checked_count:
            problems.append(f"{exempt}: {exempt_count}, against {checked}: {checked_count}")
    return problems
