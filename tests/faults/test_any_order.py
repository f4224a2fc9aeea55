"""Any order and repetition of the same events ends in the same state."""

import itertools
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from cronwatch.events import Declared, Finished, Progress, Started
from cronwatch.options import parse_options
from tests.support.clock import parse_time

START = parse_time("2027-06-01T00:00").timestamp()
OUTCOMES = st.lists(
    st.sampled_from(["ok", "ok", "failed", "skipped", "running", "absent"]), min_size=1, max_size=7
)


def build_events(job, outcomes, failure_threshold):
    yield Declared(
        START + 1,
        job,
        parse_options(
            {"schedule": "@hourly", "timeout": "1d", "failures_before_alert": failure_threshold}
        ),
    )
    for hour, outcome in enumerate(outcomes, 1):
        due = START + hour * 3_600
        identity = (job, f"{job}-{hour}{'0' * 9}", due + 1, due, None, False, False)
        if outcome != "absent":
            yield Started(due + 1, *identity)
            yield Progress(due + 2, *identity, 1, "one\n")
            yield Progress(due + 3, *identity, 2, "two\n")
        if outcome not in ("absent", "running"):
            yield Finished(due + 4, *identity, outcome, output="one\ntwo\n")


def test_job_state_is_independent_of_event_order(make_client, clock):
    cw = make_client("sqlite://", clock=clock)
    backend, numbers = cw._runtime.backend, itertools.count()

    def ingest_and_get_state(job, events, batch_size):
        process = cw._recorder.journal.process_info
        for first in range(0, len(events), batch_size):
            backend.submit(
                "shop", [(process, event) for event in events[first : first + batch_size]], []
            )
        cw.check()
        status = cw.get_job_status(job)
        runs = [
            (run.status, run.due_at, run.started_at, run.finished_at, run.output)
            for run in cw.runs(job)
        ]
        cw.forget(job)
        return (
            status.status,
            status.next_due,
            sorted(incident.kind for incident in status.incidents),
            runs,
        )

    @settings(max_examples=150)
    @given(OUTCOMES, st.integers(1, 2), st.integers(1, 5), st.integers(0, 2**32))
    def check_order_independence(outcomes, failure_threshold, batch_size, seed):
        random = Random(seed)
        clock.set(parse_time("2027-06-01T00:30").replace(hour=len(outcomes)))
        ordered, shuffled = f"job {next(numbers)}", f"job {next(numbers)}"
        declaration, *events = build_events(shuffled, outcomes, failure_threshold)
        events += random.choices([declaration, *events], k=len(events) // 2)
        random.shuffle(events)
        events.insert(0, declaration)  # every process journals it before its runs
        assert ingest_and_get_state(shuffled, events, batch_size) == ingest_and_get_state(
            ordered, list(build_events(ordered, outcomes, failure_threshold)), 99
        )

    check_order_independence()
