"""SIGKILL at seeded random times."""

import random
import time

from tests.support.client import execute_sql
from tests.support.waiting import wait_until

WRITER = """
    import itertools, os, sys, time
    from cronwatch import Cronwatch

    def record_alert(alert):
        os.write(received_alerts, f"{alert.id}\\n".encode())
        time.sleep(0.002)

    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    received_alerts, completed = (os.open(name, flags) for name in ("received_alerts", "completed"))
    cw = Cronwatch(os.environ["STORE"], app="shop", alerts=[record_alert])
    cw.start()
    cw.flush()
    print("ready")
    if sys.argv[1] == "last":
        sys.exit(print(len(cw.check())))
    job = cw.job("job")
    for number in itertools.count():
        with job.run() as run:
            pass
        os.write(completed, f"{run.id}\\n".encode())
        if number % 100 == 0:
            cw.job(f"{sys.argv[1]} {number}").start().fail("no luck")
            time.sleep(0.005)
"""


def test_kills_lose_no_run_or_alert_and_duplicate_no_run(
    subprocesses, make_client, store_url, tmp_path
):
    generator = random.Random(6)
    for round_index in range(3):
        writers = [
            subprocesses.start(WRITER, args=[f"{round_index}{suffix}"], STORE=store_url)
            for suffix in "ab"
        ]
        for writer in writers:
            writer.wait_for_output("ready")
        for writer in writers:
            time.sleep(generator.uniform(0, 0.4))  # the kill time is the test input
            writer.kill()
    list_stored_alerts = lambda: execute_sql(store_url, "SELECT alert FROM cronwatch_alerts")
    list_received_alerts = lambda: (tmp_path / "received_alerts").read_text().split()
    wait_until(
        lambda: (
            subprocesses.run(WRITER, args=["last"], STORE=store_url)
            and len(set(list_received_alerts())) == len(list_stored_alerts())
        )
    )
    runs = make_client(store_url).runs("job", limit=10**6)
    completed = set((tmp_path / "completed").read_text().split())
    assert completed <= {run.id for run in runs if run.status == "ok"}
    assert len(completed) <= len(runs) <= len(completed) + 6
    assert len(list_stored_alerts()) > 5
