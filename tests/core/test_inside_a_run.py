"""Steps, skips, the deadline, and the stack of a stuck run."""

import asyncio
import threading

import pytest

from tests.support.clock import parse_time
from tests.support.waiting import wait_until


def test_steps_are_timed_and_alert_names_failed_step(cw, clock):
    with pytest.raises(OSError, match="full"), cw.job("job").run() as run:  # noqa: PT012
        with pytest.raises(KeyError), run.step("read"):  # noqa: PT012
            clock.advance(seconds=3)
            raise KeyError
        with run.step("export"), run.step("upload"):
            raise OSError("full")
    [stored_run] = cw.runs("job")
    assert [
        (step.name, (step.finished_at - step.started_at).seconds) for step in stored_run.steps
    ] == [
        ("read", 3),
        ("export", 0),
        ("upload", 0),
    ]
    assert "Step: upload" in cw.check()[0].text


def test_step_count_is_limited(cw):
    with cw.job("job").run() as run:
        for number in range(300):
            with run.step(number):
                pass
    assert len(cw.runs("job")[0].steps) == 200


def test_lost_alert_names_current_step(subprocesses, realtime_client):
    subprocesses.run("""
        import cronwatch, os
        with cronwatch.Cronwatch(app="shop").job("job").run() as run, run.step("export"):
            os._exit(0)
    """)
    assert "Step: export" in realtime_client.check()[0].text


def block_in_thread(job, release):
    with job.run() as run, run.step("export"):
        release.wait()


async def block_in_task(job, release):
    async with job.run() as run:
        with run.step("export"):
            await asyncio.to_thread(release.wait)


@pytest.mark.parametrize(
    ("target", "expected_line"),
    [
        (block_in_thread, "release.wait()"),
        (lambda *args: asyncio.run(block_in_task(*args)), "await asyncio.to_thread"),
    ],
)
def test_stuck_alert_shows_step_and_stack(cw, clock, target, expected_line):
    release = threading.Event()
    thread = threading.Thread(target=target, args=(cw.job("job"), release))
    thread.start()
    try:
        wait_until(lambda: [run for run in cw.runs("job") if run.step])
        clock.advance(minutes=61)
        [alert] = cw.check()
    finally:
        release.set()
        thread.join()
    assert "Step: export" in alert.text
    assert expected_line in alert.detail


def test_skip_covers_slot_but_does_not_hide_failure(cw, clock):
    job = cw.job("job", schedule="@hourly", expect="written", timeout="5m")
    clock.set("2027-06-01T01:00")
    with job.run() as run:
        assert run.deadline == parse_time("2027-06-01T01:05")
        run.skip("nothing new")
    clock.set("2027-06-01T01:30")
    assert (cw.check_new_alert_kinds(), cw.runs("job")[0].error) == ([], "nothing new")
    with pytest.raises(KeyError), job.run() as run:  # noqa: PT012
        run.skip("nothing new")
        raise KeyError
    assert cw.get_run_statuses("job") == ["skipped", "failed"]
