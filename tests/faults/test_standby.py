"""One process of a group is active, and the others stand by."""

import signal

import pytest

from tests.support.client import execute_sql, run_successfully
from tests.support.waiting import wait_until

CLIENT = """
    import os, sys, time
    from cronwatch import Cronwatch

    def notify(alert):
        print("ALERT", alert.kind, alert.job)

    def list_drivers():
        return sorted({"sqlalchemy", "psycopg", "sqlite3"} & sys.modules.keys())

    def create_client():
        return Cronwatch(os.environ.get("STORE"), app="shop", alerts=[notify])
"""
# Prints its role when that changes, and executes each line of its input.
CHECKER = """
    import threading
    from cronwatch.runtime import group
    group._TAKEOVER_SECONDS = float(os.environ.get("TAKEOVER_SECONDS", 15))
    cw = create_client()
    cw.start()

    def print_role_changes(previous=None):
        coordinator = cw._runtime.start().coordinator
        while True:
            role = "active" if coordinator.group.is_active else coordinator.group.find_active() and "standby"
            if role and role != previous:
                print("ROLE", previous := role)
            time.sleep(0.02)

    threading.Thread(target=print_role_changes, daemon=True).start()
    for line in sys.stdin:
        exec(line)
"""
COUNT_CONNECTIONS = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid != pg_backend_pid() AND backend_type = 'client backend'"
)


def start_checker(subprocesses, role, **environment):
    return subprocesses.start(CLIENT, CHECKER, **environment).wait_for_output(f"ROLE {role}")


def test_fifty_checking_processes_hold_at_most_three_connections(subprocesses, postgres):
    store = postgres.create_database()
    workers = subprocesses.start(
        CLIENT,
        """
        for index in range(50):
            if not os.fork():
                cw = create_client()
                cw.start()
                for _ in range(3):
                    with cw.job("job").run():
                        time.sleep(0.5)
                cw._runtime.get_jobs_by_task()
                os.write(1, f"done {list_drivers()}\\n".encode())
                time.sleep(600)
        time.sleep(600)
        """,
        STORE=store,
    )
    workers.wait_for_output("done", 50)
    count_runs = "SELECT count(*) FROM cronwatch_runs WHERE status = 'ok'"
    wait_until(lambda: execute_sql(store, COUNT_CONNECTIONS)[0][0] == 1)
    wait_until(lambda: execute_sql(store, count_runs) == [(150,)])
    assert execute_sql(store, COUNT_CONNECTIONS)[0][0] <= 3


def test_standby_imports_no_driver_and_releases_a_connection_it_needed(subprocesses, postgres):
    store = postgres.create_database()
    active = start_checker(subprocesses, "active", STORE=store)
    active.send_line("print('flushed', cw.flush())")
    active.wait_for_output("flushed True")
    standby = start_checker(subprocesses, "standby", STORE=store)
    standby.send_line("cw.job('job').start().fail('no luck')")
    active.wait_for_output("ALERT failed job")
    standby.send_line("print('read', cw._runtime.get_comparisons(['x']), list_drivers())")
    standby.wait_for_output("read {} []")
    standby.send_line("print('runs', len(cw.runs('job')), cw.check(), 'psycopg' in sys.modules)")
    standby.wait_for_output("runs 1 [] True")
    wait_until(lambda: execute_sql(store, COUNT_CONNECTIONS) == [(1,)])
    assert "ALERT" not in standby.output


def test_script_beside_an_active_process_exits_without_a_driver(subprocesses, state_directory):
    active = start_checker(subprocesses, "active")
    script = """
        import atexit
        atexit.register(lambda: print("drivers", list_drivers()))
        with create_client().job("script").run():
            1 / int(sys.argv[1])
    """
    assert subprocesses.run(CLIENT, script, args=[1]) == "drivers []\n"
    failing_output = subprocesses.start(CLIENT, script, args=[0]).finish(code=1)
    wait_until(lambda: "ALERT failed script" in failing_output + active.output)
    active.finish()
    statuses = execute_sql(
        f"sqlite:///{state_directory}/cronwatch.db", "SELECT status FROM cronwatch_runs ORDER BY id"
    )
    assert (statuses, list(state_directory.rglob("*.jsonl"))) == ([("ok",), ("failed",)], [])


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_one_standby_takes_over_and_an_extra_active_process_steps_down(subprocesses, signal_number):
    takeover_seconds = "600" if signal_number == signal.SIGKILL else "4"
    environment = {"TAKEOVER_SECONDS": takeover_seconds}
    active = start_checker(subprocesses, "active", **environment)
    active.send_line("from cronwatch.system import forks; cw.flush(); print('flushed')")
    active.wait_for_output("flushed")
    standbys = [start_checker(subprocesses, "standby", **environment) for _ in range(2)]
    # It stops outside a transaction, or it would keep the SQLite store locked.
    active.send_line(f"with forks.fork_lock: os.kill(os.getpid(), {signal_number})")
    [successor] = wait_until(lambda: [each for each in standbys if "ROLE active" in each.output])
    for standby in standbys:
        standby.send_line("cw.job('job', schedule='every 200ms', grace=0.1)")
    successor.wait_for_output("ALERT missed job")
    if signal_number == signal.SIGSTOP:
        active.send_signal(signal.SIGCONT)
        active.wait_for_output("ROLE standby")


def test_processes_with_different_channels_are_separate_groups(make_client):
    clients = [make_client(), make_client(), make_client(alerts=[print])]
    for cw in clients:
        cw.start()
        run_successfully(cw.job("job"))
        cw.flush()
    assert [cw._runtime.has_active_process() for cw in clients] == [False, True, False]


def test_forgotten_job_of_a_standby_returns_with_its_schedule(subprocesses, cli, realtime_client):
    start_checker(subprocesses, "active")
    standby = start_checker(subprocesses, "standby")
    standby.send_line("job = cw.job('job', schedule='@yearly')")
    schedule = wait_until(lambda: realtime_client.get_job_status("job")).schedule
    cli("forget", "job", "--yes")
    assert realtime_client.jobs() == []
    standby.send_line("job(lambda: None)()")
    assert (
        wait_until(lambda: realtime_client.get_job_status("job")).schedule == schedule is not None
    )
    standby.send_line("print('drivers', list_drivers())")
    standby.wait_for_output("drivers []")
