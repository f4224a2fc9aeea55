import urllib.request

import pytest

from tests.support.servers import find_free_port
from tests.support.waiting import wait_until

CLIENT = """
    import multiprocessing, os, sys, threading, time
    from cronwatch import Cronwatch
    cw = Cronwatch(os.environ.get("STORE"), app="shop")
    cw.start()

    def run_job(name):
        with cw.job(name).run():
            pass
"""


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
def test_hundred_forks_while_background_threads_are_busy(subprocesses, make_client, store_url):
    source = """
        def run_until_stopped():
            while not stop.is_set():
                run_job("parent"), cw.check()

        stop = threading.Event()
        (busy := threading.Thread(target=run_until_stopped)).start()
        for _ in range(100):
            if not (pid := os.fork()):
                run_job("child")
                os._exit(0 if cw.flush(30) else 1)
            assert os.waitpid(pid, 0)[1] == 0
        stop.set(), busy.join()
    """
    assert subprocesses.run(CLIENT, source, STORE=store_url, PYTHONWARNINGS="ignore") == ""
    cw = make_client(store_url)
    assert (
        cw.get_run_statuses("child"),
        set(cw.get_run_statuses("parent")),
        cw.check_new_alert_kinds(),
    ) == (
        ["ok"] * 100,
        {"ok"},
        [],
    )


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_multiprocessing(subprocesses, realtime_client, method):
    subprocesses.run(
        CLIENT,
        f"""
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                pool.map(run_job, ["job"] * 10)
    """,
    )
    assert (realtime_client.get_run_statuses("job"), realtime_client.check_new_alert_kinds()) == (
        ["ok"] * 10,
        [],
    )


def test_gevent(subprocesses, realtime_client):
    output = subprocesses.run(
        "from gevent import monkey, joinall, spawn; monkey.patch_all()",
        CLIENT,
        """
        import cronwatch
        def run_interleaved(number):
            with cw.job("job").run():
                time.sleep(0.01)
                cronwatch.current().log(number)
        joinall([spawn(run_interleaved, number) for number in range(20)], raise_error=True)
        print(cw.flush())
    """,
    )
    assert output == "True\n"
    assert sorted(int(run.output) for run in realtime_client.runs("job")) == list(range(20))


@pytest.mark.parametrize("worker_class", ["sync", "gevent"])
def test_gunicorn_with_preload(subprocesses, realtime_client, worker_class):
    subprocesses.write_file(
        "site_.py",
        CLIENT,
        """
        run_job("master"), cw.flush()
        def app(environ, respond):
            run_job("request")
            respond("200 OK", [])
            return [b""]
    """,
    )
    subprocesses.write_file("gunicorn.conf.py", "def post_worker_init(worker): print('serving')")
    port = find_free_port()
    server = subprocesses.start_command(
        "gunicorn",
        "--preload",
        "-w",
        "2",
        "-k",
        worker_class,
        "-b",
        f"127.0.0.1:{port}",
        "site_:app",
        HOME=str(subprocesses.directory),
    )
    server.wait_for_output("serving", 2)
    for _ in range(10):
        urllib.request.urlopen(f"http://127.0.0.1:{port}").close()
    server.process.terminate()
    assert "cronwatch" not in server.finish()
    wait_until(lambda: realtime_client.get_run_statuses("request") == ["ok"] * 10)
    assert (
        realtime_client.get_run_statuses("master"),
        realtime_client.check_new_alert_kinds(),
    ) == (["ok"], [])


def test_a_fork_waits_without_holding_loggings_lock(subprocesses):
    subprocesses.run("""
        import cronwatch, logging, os, threading
        lock_held, forking, loggers = threading.Event(), threading.Event(), []
        os.register_at_fork(before=forking.set)

        def simulate_import():
            with cronwatch.system.forks.fork_lock:
                lock_held.set(), forking.wait()
                loggers.append(logging.getLogger("library"))

        threading.Thread(target=simulate_import).start()
        lock_held.wait()
        if not os.fork():
            os._exit(0 if loggers else 1)
        assert os.wait()[1] == 0
    """)


DECLARING_MASTER = """
    import os, sys, warnings
    from cronwatch import Cronwatch
    from cronwatch.runtime import lifecycle
    lifecycle._SUSPEND_TIMEOUT = 60  # importing the driver is slow under load
    warnings.simplefilter("error")
    cw = Cronwatch(sys.argv[1], app="shop", alerts=[print])
    cw.job("never", schedule="@hourly")

    def fork_child():
        with warnings.catch_warnings(record=True, action="always") as caught:
            if (pid := os.fork()) == 0:
                os._exit(0)
        os.waitpid(pid, 0)
        assert not caught, caught[0]

    for _ in range(20):
        fork_child()
    print("forked")
    input()
    for _ in range(20):
        fork_child()
"""


def test_process_that_only_declares_forks_without_threads(
    subprocesses, make_remote_client, tmp_path
):
    store = f"sqlite:///{tmp_path}/shared.db"
    master = subprocesses.start(DECLARING_MASTER, args=[store]).wait_for_output("forked")
    reader = make_remote_client(store)
    wait_until(lambda: reader.get_job_names() == ["never"])
    master.send_line()
    master.finish()


def test_fork_server_survives_warnings_as_errors(subprocesses, realtime_client):
    subprocesses.run(
        """
        import multiprocessing, threading
        from cronwatch import Cronwatch

        @Cronwatch(app="shop").job("job")
        def run_job():
            pass

        if __name__ == "__main__":
            process = multiprocessing.get_context("forkserver").Process(target=run_job)
            process.start()
            process.join()
            assert process.exitcode == 0
        else:
            assert threading.active_count() == 1
        """,
        PYTHONWARNINGS="error",
    )
    assert realtime_client.get_run_statuses("job") == ["ok"]
