import itertools
import logging
import os
import time

import pytest
import time_machine
from hypothesis import HealthCheck, settings

from cronwatch.cli import main
from cronwatch.recording.run import _current_run
from tests.support import servers
from tests.support.client import Client
from tests.support.clock import FakeClock, parse_time
from tests.support.http_server import Service
from tests.support.subprocesses import Result, Subprocesses
from tests.support.telegram import TelegramService

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("CRONWATCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CRONWATCH_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    return tmp_path / "state"


@pytest.fixture(autouse=True)
def restore_log_level(caplog):
    """Celery's worker changes the root logger's level."""
    caplog.set_level(logging.WARNING)
    caplog.handler.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def reset_current_run():
    """A test of a stuck or lost run leaves it open, and so current in this thread."""
    yield
    _current_run.set(None)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def make_client(state_directory):
    """A test fails on any reported error, even one from `close`, that it does not take with `take_errors`."""
    clients = []

    def build_client(store=None, **options):
        clients.append(Client(store, **options))
        return clients[-1]

    yield build_client
    for client in clients:
        client.close()
    errors = [error for client in clients for error in client.errors]
    if errors:
        raise ExceptionGroup("reported through on_error", errors)


@pytest.fixture
def cw(make_client, clock):
    return make_client(clock=clock)


@pytest.fixture
def realtime_client(make_client):
    """A client on the real clock."""
    return make_client()


@pytest.fixture
def subprocesses(tmp_path):
    subprocesses = Subprocesses(tmp_path)
    yield subprocesses
    for index, process in enumerate(subprocesses.started):
        process.kill()
        print(f"--- process {index}\n{process.output[-6000:]}")


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with servers.MariaDB() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/runs.db"
    return request.getfixturevalue(request.param).create_database()


@pytest.fixture
def redis():
    with servers.Redis() as server:
        yield server


@pytest.fixture
def telegram():
    with TelegramService() as service:
        yield service


@pytest.fixture
def time_traveller():
    """A simulated clock for the whole process, with `move_to(time)` and `shift(seconds)`."""
    with time_machine.travel(
        parse_time("2027-06-01T00:00:10").timestamp(), tick=False
    ) as traveller:
        yield traveller


@pytest.fixture
def local_zone():
    """Return a function that sets the process's time zone."""

    def set_zone(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield set_zone
    time.tzset()


@pytest.fixture
def make_remote_client(make_client, monkeypatch, tmp_path):
    """Build clients on separate hosts: they share no journals and no file locks."""
    hosts = itertools.count()

    def build_client(store, **options):
        with monkeypatch.context() as patch:
            patch.setenv("CRONWATCH_DIR", str(tmp_path / f"host-{next(hosts)}"))
            return make_client(store, **options)

    return build_client


@pytest.fixture
def service():
    with Service() as service:
        yield service


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its exit code, output and errors."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return Result(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
