"""SQLite files that are deleted, replaced or locked, and descriptors that the host closes."""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from cronwatch.errors import StoreError
from cronwatch.store.database import Database
from cronwatch.store.url import parse_store_url
from tests.support.client import execute_sql

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")

OPEN_DATABASE = """
    import os, sys, time
    from pathlib import Path
    from cronwatch.store.database import Database
    from cronwatch.store.url import parse_store_url

    def open_database():
        return Database(parse_store_url(os.environ["STORE"], Path()), time.time)

    def write(database, app):
        with database.write(app):
            pass
"""


def write_app(database, app):
    with database.write(app):
        pass


def list_apps(url):
    return sorted(name for (name,) in execute_sql(url, "SELECT name FROM cronwatch_apps"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def database(path):
    with closing(Database(parse_store_url(f"sqlite:///{path}", Path()), time.time)) as database:
        yield database


@pytest.mark.parametrize("change", ["delete", "replace"])
def test_processes_meet_in_the_new_file_without_the_old_log(
    subprocesses, database, path, tmp_path, change
):
    url = f"sqlite:///{path}"
    other = subprocesses.start(
        OPEN_DATABASE,
        """
        database = open_database()
        write(database, "old")
        print("ready")
        input()
        write(database, "other")
        """,
        STORE=url,
    ).wait_for_output("ready")
    if change == "delete":
        path.unlink()  # `database` opens it for the first time, beside the old log and index
    else:
        write_app(database, "old")
        sqlite3.connect(tmp_path / "new.db").execute("CREATE TABLE kept (id)").connection.close()
        os.replace(tmp_path / "new.db", path)
    write_app(database, "first")
    other.send_line()
    other.finish()
    write_app(database, "second")
    assert list_apps(url) == ["first", "other", "second"]
    assert execute_sql(url, "PRAGMA integrity_check") == [("ok",)]


@linux_only
@pytest.mark.parametrize(
    "acquire",
    [
        "holder = open_database().write('shop'); holder.__enter__()",
        "import sqlite3; holder = sqlite3.connect('runs.db'); holder.execute('BEGIN IMMEDIATE')",
    ],
    ids=["cronwatch", "foreign"],
)
def test_lock_error_names_the_holder(subprocesses, database, path, monkeypatch, acquire):
    write_app(database, "shop")
    holder = subprocesses.start(
        OPEN_DATABASE, acquire, "print('ready'); input()", args=["secret"], STORE=str(database.url)
    ).wait_for_output("ready")
    monkeypatch.setattr("cronwatch.store.database._SQLITE_LOCK_TIMEOUT", 0.05)
    with pytest.raises(StoreError, match=rf"locked by process {holder.process.pid} \(python\S*\)$"):
        write_app(database, "shop")


@linux_only
def test_reused_descriptors_are_not_written_locked_or_closed(subprocesses, store_url):
    output = subprocesses.run(
        """
        import atexit, ctypes, gc, os, select, socket
        """,
        OPEN_DATABASE,
        """
        def reuse_descriptors():
            os.closerange(3, 256)
            if "sqlite" in os.environ["STORE"]:
                flags = os.O_CREAT | os.O_RDWR | os.O_TRUNC
                return [os.open(f"host-{index}", flags) for index in range(12)]
            return [end.detach() for _ in range(6) for end in socket.socketpair()]

        def verify_descriptors(numbers):
            locks = Path("/proc/locks").read_text()
            for number in numbers:
                status = os.fstat(number)
                assert status.st_size == 0 and f":{status.st_ino} " not in locks
                assert status.st_ino == inodes[number]
            if "sqlite" not in os.environ["STORE"]:
                assert select.select(numbers, [], [], 0)[0] == []

        def run_step(name, step):
            global inodes
            numbers = reuse_descriptors()
            inodes = {number: os.fstat(number).st_ino for number in numbers}
            step()
            gc.collect()
            verify_descriptors(numbers)
            print(name)

        def write_locked(app):
            with database.write(app):
                pass
            with database.write(app):
                verify_descriptors(list(inodes))

        def commit():
            try:
                transaction.__exit__(None, None, None)
            except Exception as error:
                print(type(error).__name__)

        database, second = open_database(), open_database()
        write(database, "before"), write(second, "before")
        run_step("reconnected", lambda: write_locked("after"))
        run_step("collected", lambda: globals().pop("second"))
        if not os.fork():
            run_step("forked", lambda: (database.abandon(), write(open_database(), "child")))
            os._exit(0)
        os.wait()
        transaction = database.write_without_app_lock("after")
        transaction.__enter__().connection.exec_driver_sql("DELETE FROM cronwatch_apps")
        run_step("interrupted", commit)
        write(database, "last")
        run_step("closed", database.close)

        # C's `exit` flushes these streams after the interpreter has destroyed its objects.
        write(database, "last")
        os.closerange(3, 256)
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        for index in range(20):
            libc.fputs(b"row", ctypes.c_void_p(libc.fopen(f"exit-{index}".encode(), b"w")))
        """,
        STORE=store_url,
    )
    steps = ["reconnected", "collected", "forked", "StoreError", "interrupted", "closed"]
    assert output.split() == steps
    assert [path.read_bytes() for path in subprocesses.directory.glob("exit-*")] == [b"row"] * 20
    assert list_apps(store_url) == ["after", "before", "child", "last"]
