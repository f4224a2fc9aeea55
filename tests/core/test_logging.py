"""Capture of `logging` records during a run."""

import logging
import threading

import pytest

WORK = """
    import logging
    def work():
        logging.getLogger("shop").warning("before set-up")
        {setup}
        logging.getLogger("shop").info("%d rows", 3)
        logging.getLogger("shop").error("last")
"""
MONITORED_CALL = """
    from cronwatch import Cronwatch
    with Cronwatch(app="shop").job("job").run():
        work()
"""


@pytest.mark.parametrize(
    ("setup", "expected_lines"),
    [
        ("pass", ["WARNING shop: before set-up", "ERROR shop: last"]),
        (
            "logging.basicConfig(level='DEBUG')",
            ["WARNING shop: before set-up", "INFO shop: 3 rows", "ERROR shop: last"],
        ),
    ],
)
def test_capture_does_not_change_host_log_output(
    subprocesses, realtime_client, setup, expected_lines
):
    work = WORK.format(setup=setup)
    assert subprocesses.run(work, MONITORED_CALL) == subprocesses.run(work, "work()")
    assert realtime_client.runs("job")[0].output.splitlines() == expected_lines


def test_run_captures_only_its_own_records(cw):
    logger = logging.getLogger("non_propagating")
    logger.propagate = False
    logger.addHandler(logging.NullHandler())
    with cw.job("job").run():
        other_thread = threading.Thread(target=logger.warning, args=("another thread",))
        other_thread.start()
        other_thread.join()
        try:
            raise OSError("disk")
        except OSError:
            logger.exception("retrying")
    logger.warning("afterwards")
    output = cw.runs("job")[0].output
    assert output.startswith("ERROR non_propagating: retrying\nTraceback")
    assert output.endswith("OSError: disk")
