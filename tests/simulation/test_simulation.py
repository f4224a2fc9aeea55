"""A few seeds, and checks of the simulation itself. `make simulate` runs many more."""

import ast
import subprocess
import sys
from copy import copy
from dataclasses import replace
from pathlib import Path

import pytest

from tests.simulation.oracle import evaluate_history
from tests.simulation.report import run_seed
from tests.simulation.world import simulate

DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("seed", range(1, 7))
def test_seed_keeps_the_invariants(seed):
    result = run_seed(seed)
    assert not result.violations, result.format_trace()


@pytest.fixture(scope="module")
def history():
    return simulate(0)


def test_same_seed_gives_the_same_trace_in_another_interpreter(history):
    program = "from tests.simulation.world import simulate; print(*simulate(0).trace, sep='\\n')"
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=DIRECTORY.parents[1], text=True
    )
    assert output.splitlines() == history.trace


def test_oracle_rejects_a_tampered_history(history):
    def list_violated_invariants(**changes):
        violations = evaluate_history(replace(history, **changes)).violations
        return {violation.partition("(")[2].partition(")")[0] for violation in violations}

    miss = next(send for send in history.sends if send.alert.kind == "missed")
    invented = copy(miss)
    invented.alert = replace(miss.alert, kind="failed", id="invented")
    stored_runs = history.stored_runs
    assert list_violated_invariants() == set()
    assert list_violated_invariants(sends=[]) == {"silent failure"}
    assert list_violated_invariants(sends=[*history.sends, invented]) == {"false alert"}
    assert list_violated_invariants(sends=[*history.sends, miss]) == {"doubled"}
    assert list_violated_invariants(heartbeats=[]) == {"false alert"}
    assert list_violated_invariants(stored_runs=stored_runs | {"sync": []}) == {"lost run"}
    assert list_violated_invariants(
        stored_runs=stored_runs | {"sync": stored_runs["sync"] * 2}
    ) == {"doubled"}


def test_oracle_rejects_tampered_child_tasks():
    history = simulate(5)

    def list_violations(**changes):
        return "\n".join(evaluate_history(replace(history, **changes)).violations)

    failure = next(send for send in history.sends if "child tasks failed" in send.alert.text)
    job_name, inflated = failure.alert.job, copy(failure)
    inflated.alert = replace(failure.alert, text=failure.alert.text.replace(" of ", "0 of ", 1))
    other_sends = [send for send in history.sends if "child tasks" not in send.alert.text]
    assert f"has no failed for {job_name}" in list_violations(sends=other_sends)
    assert "(false alert)" in list_violations(sends=[inflated, *history.sends])
    runs = [
        replace(run, children=replace(run.children, failed=0))
        for run in history.stored_runs[job_name]
    ]
    assert "(lost task)" in list_violations(stored_runs=history.stored_runs | {job_name: runs})


def test_oracle_imports_nothing_from_cronwatch():
    modules = {
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for path in [DIRECTORY / "history.py", *DIRECTORY.glob("oracle/*.py")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    others = {name for name in modules if name not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("tests.simulation.oracle")} == {
        "tests.simulation.history"
    }
