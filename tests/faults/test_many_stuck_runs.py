"""The work for a job's stuck runs is linear in their number. It is counted, not timed."""

import sys
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from cronwatch.events import Finished, ProcessExited, Started
from tests.support.clock import FakeClock


@contextmanager
def count_lines(counts, label):
    """Count the lines of cronwatch that this thread executes."""

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("cronwatch."):
            return None
        counts[label] = counts.get(label, 0) + 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def measure_work(make_client, run_count, ending):
    clock, counts = FakeClock(), {}
    cw = make_client("sqlite://", clock=clock)
    cw.job("job", schedule="@yearly", timeout="10s")
    cw.check()
    session, own = cw._runtime.backend.session, cw._recorder.journal.process_info
    processes = [replace(own, process=f"process-{index}") for index in range(run_count)]
    started_at = clock().timestamp()

    def build_identity(process, prefix):
        return "job", f"{prefix}-{process.process}", started_at, None, None, False, False

    def build_endings(prefix, status):
        return [
            (each, Finished(started_at + 20, *build_identity(each, prefix), status))
            for each in processes
        ]

    starts = [(each, Started(started_at, *build_identity(each, "stuck"))) for each in processes]
    session.submit("shop", starts, [])
    clock.advance(seconds=20)
    with count_lines(counts, "check"):
        session.checker.check(started_at + 20)
    assert len(cw.get_job_status("job").incidents) == run_count
    with count_lines(counts, "other runs"):
        session.submit("shop", build_endings("other", "ok"), [])
    with count_lines(counts, "read"):
        session.queries.list_jobs_by_name("shop")
    if ending == "lost":
        endings = [(each, ProcessExited(started_at + 20)) for each in processes]
    else:
        endings = build_endings("stuck", ending)
    with count_lines(counts, "endings"):
        session.submit("shop", endings, [])
    kinds = [incident.kind for incident in cw.get_job_status("job").incidents]
    assert kinds == ([] if ending == "ok" else [ending])
    return counts


@pytest.mark.parametrize("ending", ["ok", "failed", "lost"])
def test_work_is_linear_in_stuck_runs(make_client, ending):
    small, large = (measure_work(make_client, run_count, ending) for run_count in (50, 200))
    ratios = {label: large[label] / small[label] for label in small}
    assert len(ratios) == 4
    assert {label: ratio for label, ratio in ratios.items() if ratio > 4.3} == {}


def test_stuck_runs_share_one_snapshot_of_the_threads(cw, clock, monkeypatch):
    job = cw.job("job", timeout="10s")
    runs = [job.run().__enter__() for _ in range(5)]
    cw.check()
    get_frames, callers = sys._current_frames, []

    def count_call():
        callers.append(sys._getframe(1).f_code.co_name)
        return get_frames()

    monkeypatch.setattr(sys, "_current_frames", count_call)
    clock.advance(seconds=20)
    assert cw.check_new_alert_kinds() == ["stuck"] * 5
    assert callers.count("format_stack") == 1
    for run in reversed(runs):
        run.__exit__(None, None, None)
