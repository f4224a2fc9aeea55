"""The guards `once=True` and `overlap=False`."""

import asyncio
import signal
import threading

import pytest
from sqlalchemy import event

import cronwatch.runtime.guards
from cronwatch import Cronwatch
from tests.support.clock import FakeClock
from tests.support.servers import Postgres
from tests.support.waiting import wait_until

REPLICA = """
    import os, sys
    from cronwatch import Cronwatch
    from tests.support.clock import FakeClock
    clock = FakeClock()
    cw = Cronwatch(os.environ["STORE"], app="shop", clock=clock)

    @cw.job("once", schedule="@hourly", once=True)
    def run_once():
        print("ran", clock().hour)

    @cw.job("exclusive", overlap=False)
    def run_exclusively():
        print("holding"), input()

    print(cw.flush())
"""


def test_exactly_one_replica_runs_each_slot(subprocesses, make_client, clock, store_url):
    source = "input()\nfor hour in range(1, 10): clock.set(f'2027-06-01T0{hour}:00:0{sys.argv[1]}'); run_once()"
    replicas = [
        subprocesses.start(REPLICA, source, args=[str(lag)], STORE=store_url) for lag in range(3)
    ]
    for replica in replicas:
        replica.wait_for_output("True")
    for replica in replicas:
        replica.send_line()
    lines = [line for replica in replicas for line in replica.finish().splitlines()]
    assert sorted(line for line in lines if line != "True") == [
        f"ran {hour}" for hour in range(1, 10)
    ]
    assert make_client(store_url, clock=clock).get_run_statuses("once") == ["ok"] * 9


@pytest.mark.parametrize("is_same_host", [True, False])
def test_lock_is_released_when_its_process_dies(
    subprocesses, make_client, make_remote_client, clock, store_url, is_same_host
):
    lock_owner = subprocesses.start(REPLICA, "run_exclusively()", STORE=store_url).wait_for_output(
        "holding"
    )
    cw = (make_client if is_same_host else make_remote_client)(store_url, clock=clock)
    run_exclusively = cw.job("exclusive", overlap=False)(lambda: "ran")
    clock.advance(seconds=1)
    assert run_exclusively() is None
    assert cw.runs("exclusive")[0].error == "an earlier run was still going"
    lock_owner.kill()
    if is_same_host:
        cw.flush()
    else:
        assert run_exclusively() is None
        clock.advance(seconds=61)
    assert (run_exclusively(), run_exclusively()) == ("ran", "ran")


def test_interval_replicas_with_different_phases_claim_the_same_slot(make_client):
    clocks, winners = [FakeClock("2027-06-01T00:10"), FakeClock("2027-06-01T00:50")], []
    calls = [
        make_client(clock=clock).job("job", schedule="every 1h", once=True)(winners.append)
        for clock in clocks
    ]
    for _ in range(3):
        for number, (clock, call) in enumerate(zip(clocks, calls, strict=True)):
            clock.advance(hours=1)
            call(number)
    assert winners == [0, 0, 0]


def test_cancelled_slot_does_not_run(cw, clock):
    call = cw.job("job", schedule="@hourly", once=True)(lambda: "ran")
    cw.excuse("job", cancel=True)
    cw.unexcuse("job", cw.excuse("job", cancel=True))
    for hour, expected in ((1, None), (2, "ran")):
        clock.set(f"2027-06-01T0{hour}:00:01")
        assert call() == expected
        clock.advance(minutes=30)
        assert cw.check_new_alert_kinds() == []


def test_event_loop_never_blocks_on_store(cw, monkeypatch):
    blocked_threads, original_wait = [], cronwatch.runtime.guards.DatabaseGuards._wait
    monkeypatch.setattr(
        cronwatch.runtime.guards.DatabaseGuards,
        "_wait",
        lambda *args: (blocked_threads.append(threading.current_thread()), original_wait(*args))[1],
    )

    @cw.job("job", overlap=False)
    async def work(is_outer):
        return ["ran", *([await work(False)] if is_outer else [])]

    assert (asyncio.run(work(True)), asyncio.run(work(False))) == (["ran", None], ["ran"])
    assert len(blocked_threads) == 5
    assert threading.current_thread() not in blocked_threads


def test_guard_timeout_rejects_call_and_reports_error(make_client, monkeypatch):
    monkeypatch.setattr(cronwatch.runtime.guards, "_GUARD_TIMEOUT", 0.5)
    with Postgres() as server:
        cw = make_client(server.url())
        call = cw.job("job", overlap=False)(lambda: "ran")
        cw.flush()
        server.send_signal(signal.SIGSTOP)
        assert call() is None
        server.send_signal(signal.SIGCONT)
        assert "job 'job' was not run" in cw.take_errors()[0]
        wait_until(call)
        assert cw.get_run_statuses("job")[0] == "returned"
        cw.close()


def test_returned_runs_cover_no_earlier_slot(cw, clock):
    job = cw.job("job", schedule="* * * * *", grace="5m")
    kinds = []
    for _ in range(7):
        clock.advance(60)
        run = job.run().begin()
        cw.flush()
        run.end("returned", "its guard could not be acquired")
        kinds += cw.check_new_alert_kinds()
    assert kinds == ["missed"]
    assert "its guard could not be acquired" in cw.alerts[0].cause


@pytest.mark.parametrize("guard", [{"once": True}, {"overlap": False}])
def test_guard_executes_at_most_two_statements(cw, clock, guard):
    call, statements = cw.job("job", schedule="@hourly", **guard)(lambda: None), []
    call()
    engine = cw._recorder.guards._database._engine

    @event.listens_for(engine, "before_cursor_execute")
    def collect_guard_statement(connection, cursor, statement, *arguments):
        if threading.current_thread().name == "cronwatch-guard":
            statements.append(statement)

    clock.advance(hours=1)
    call()
    assert 1 <= len([sql for sql in statements if not sql.startswith("BEGIN")]) <= 2


def test_unenforceable_guard_raises_value_error(cw):
    with pytest.raises(ValueError, match="processes can share"):
        Cronwatch("sqlite://", app="shop").job("job", overlap=False)
    with pytest.raises(ValueError, match="block cannot be skipped"):
        cw.job("job", overlap=False).run()
    with pytest.raises(ValueError, match="needs a schedule"):
        cw.job("job", once=True)(print)


@pytest.mark.parametrize(
    ("schedule", "call_times"),
    [
        ("every 1m", ["31:00.01", "31:59.99", "32:59.99", "34:00.01"]),
        ("* * * * *", ["31:00", "32:35", "33:00", "33:59.9", "35:00"]),
    ],
)
def test_single_replica_with_timer_jitter_runs_every_slot(cw, clock, schedule, call_times):
    work = cw.job("job", schedule=schedule, once=True)(lambda: "ran")
    for call_time in call_times:
        clock.set(f"2027-06-01T00:{call_time}")
        assert [work(), work()] == ["ran", None]


def test_claim_owner_can_retry_after_failure(cw, make_client, clock):
    owner_call, replica_call = (
        client.job("job", schedule="@hourly", once=True)(lambda divisor: 1 // divisor)
        for client in (cw, make_client(clock=clock))
    )
    with pytest.raises(ZeroDivisionError):
        owner_call(0)
    assert [replica_call(1), owner_call(1), owner_call(1)] == [None, 1, None]
