"""Slow imports stay off the job's thread, and a fork never copies one that is in progress."""

import pytest

from tests.support.mail import MailServer
from tests.support.telegram import TOKEN
from tests.support.waiting import wait_until

CLIENT = f"""
    from cronwatch import Cronwatch
    from cronwatch.channels import Email, Telegram, Webhook

    async def print_alert(alert):
        print("alert", alert.job)

    service_url = os.environ["SERVICE_URL"]
    cw = Cronwatch(
        os.environ["STORE"],
        app="shop",
        heartbeat_url=service_url + "/heartbeat",
        alerts=[
            Telegram(token="{TOKEN}", chat_id=1, api_url=os.environ["TELEGRAM_URL"]),
            Webhook(service_url + "/webhook"),
            Email(host="127.0.0.1", port=os.environ["SMTP_PORT"], tls="none", sender="a@example.com", to="b@example.com"),
            print_alert,
        ],
    )

    def record_failure(name):
        try:
            with cw.job(name, schedule="0 2 * * *").run() as run:
                run.log("page 1")
                raise RuntimeError
        except RuntimeError:
            pass
"""

# `on_import` is called on the importing thread, with the module already in `sys.modules`.
IMPORT_HOOK = """
    import os, sys, threading

    def audit(event, arguments):
        if event == "exec" and arguments[0].co_filename.endswith(".py"):
            on_import(arguments[0].co_filename, threading.current_thread())
"""


@pytest.fixture
def mail_server():
    with MailServer("none") as server:
        yield server


@pytest.fixture
def environment(store_url, telegram, service, mail_server):
    return {
        "STORE": store_url,
        "TELEGRAM_URL": telegram.url,
        "SERVICE_URL": service.url,
        "SMTP_PORT": str(mail_server._controller.port),
        "PYTHONWARNINGS": "ignore:This process:DeprecationWarning",
    }


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_job_thread_imports_no_slow_package(subprocesses, environment):
    hook = """
        import_threads = {}

        def on_import(path, thread):
            for package in ("sqlalchemy", "alembic", "httpx", "asyncio", "smtplib", "croniter", "difflib"):
                if path.endswith((f"/{package}/__init__.py", f"/{package}.py")):
                    import_threads[package] = thread.name

        sys.addaudithook(audit)
    """
    source = """
        with cw.job("first", schedule="0 2 * * *").run():
            assert import_threads == {}, import_threads
        record_failure("second")
        cw.check()
        assert import_threads.keys() >= {"sqlalchemy", "httpx", "asyncio", "smtplib"}, import_threads
        assert all(name.startswith("cronwatch-") for name in import_threads.values()), import_threads
    """
    assert subprocesses.run(IMPORT_HOOK, hook, CLIENT, source, **environment) == "alert second\n"


def test_fork_never_copies_partial_import(
    subprocesses, make_client, store_url, environment, telegram, service, mail_server
):
    source = """
        import select, signal, time
        from cronwatch.system import forks

        forks._FORK_LOCK_TIMEOUT = 60  # an import can exceed the default on a loaded machine
        parent_pid, fork_requested, unlocked_imports = os.getpid(), threading.Event(), []

        def on_import(path, thread):
            if os.getpid() == parent_pid and thread.name.startswith("cronwatch-"):
                if not forks.fork_lock._is_owned():
                    unlocked_imports.append(path)
                if not fork_requested.is_set():
                    fork_requested.set()
                    time.sleep(0.05)  # holds the import open while the main thread forks

        def run_child():
            signal.alarm(80)
            partial_modules = [
                name for name, module in list(sys.modules.items())
                if getattr(vars(module).get("__spec__"), "_initializing", False)
            ]
            assert not partial_modules, partial_modules
            # Wait, or this child could deliver the alert and the parent would import no channel.
            os.close(write_end), os.read(read_end, 1)
            with cw.job("child").run():
                pass
            os._exit(0 if cw.flush(60) else 1)

        read_end, write_end = os.pipe()
        sys.addaudithook(audit)
        cw.start()
        record_failure("parent")
        child_pids = []
        while not select.select([sys.stdin], [], [], 0)[0]:
            if fork_requested.wait(0.02):
                child_pids.append(os.fork() or run_child())
                fork_requested.clear()
        os.close(write_end)
        statuses = [os.waitpid(pid, 0)[1] for pid in child_pids]
        assert not unlocked_imports, unlocked_imports
        assert not any(statuses), statuses
        print("forks", len(child_pids))
    """
    program = subprocesses.start(IMPORT_HOOK, CLIENT, source, **environment)
    program.wait_for_output("alert parent")
    wait_until(lambda: telegram.accepted and mail_server.mails)
    wait_until(lambda: "/webhook" in [request.path for request in service.accepted])
    fork_count = int(program.finish().rpartition("forks ")[2])
    assert fork_count >= 2  # at least the store's imports and the channels'
    assert make_client(store_url).get_run_statuses("child") == ["ok"] * fork_count
