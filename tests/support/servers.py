"""Private servers on free loopback ports. They also start when the tests run as root."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.waiting import wait_until


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_program(name, package, *directories):
    path = os.pathsep.join([*directories, os.environ["PATH"], "/usr/sbin"])
    if path_to_program := shutil.which(name, path=path):
        return path_to_program
    return skip_missing_program(name, package)


def skip_missing_program(name, package):
    reason = f"{name} is not installed: it is in the Debian package {package}"
    return pytest.fail(reason) if os.environ.get("REQUIRE_SERVERS") else pytest.skip(reason)


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="cronwatch-test-"))
        self.user = "nobody" if os.getuid() == 0 else None
        if self.user:
            shutil.chown(self.directory, self.user)
        self.process = None
        self.env = {}

    def spawn(self, *command):
        with (self.directory / "log").open("a") as log:
            return subprocess.Popen(
                list(map(str, command)),
                user=self.user,
                cwd=self.directory,
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run(self, *command):
        assert self.spawn(*command).wait() == 0, (self.directory / "log").read_text()

    def start(self):
        self.process = self.spawn(*self.build_command())
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), 120)
        assert self.process.poll() is None, (self.directory / "log").read_text()

    def is_ready(self):
        return is_listening(self.port)

    def send_signal(self, number):
        """Postgres gives each child a process group of its own."""
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        os.killpg(self.process.pid, number)
        for pid in map(int, children.read_text().split() if children.exists() else ()):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.send_signal(signal.SIGCONT)
            os.killpg(self.process.pid, self.stop_signal)
            self.process.wait(60)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)


class Postgres(Server):
    stop_signal = signal.SIGINT

    def __init__(self, *settings, durable=False):
        self.settings = [f"fsync={durable}", "listen_addresses=127.0.0.1", *settings]
        directories = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        if config := shutil.which("pg_config"):
            result = subprocess.run([config, "--bindir"], capture_output=True, text=True)
            directories.insert(0, result.stdout.strip())
        self.bin_directory = (
            Path(find_program("initdb", "postgresql", *directories)).resolve().parent
        )
        super().__init__()
        self.run(
            self.bin_directory / "initdb",
            "-D",
            "data",
            "-U",
            "tester",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        )

    def build_command(self):
        settings = [word for setting in self.settings for word in ("-c", setting)]
        return [
            self.bin_directory / "postgres",
            "-D",
            "data",
            "-p",
            self.port,
            "-k",
            self.directory,
            *settings,
        ]

    def url(self, database="postgres"):
        return f"postgresql://tester@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=2):
            return True
        return False

    def create_database(self):
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class MariaDB(Server):
    def __init__(self):
        self.server = find_program("mariadbd", "mariadb-server")
        super().__init__()
        self.options = [
            "--no-defaults",
            f"--datadir={self.directory}/data",
            f"--tmpdir={self.directory}",
        ]
        self.options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        self.run(
            find_program("mariadb-install-db", "mariadb-server"), *self.options, "--skip-test-db"
        )

    def build_command(self):
        address_options = [
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            f"--socket={self.directory}/socket",
        ]
        return [self.server, *self.options, *address_options, "--skip-grant-tables"]

    def create_database(self):
        import pymysql

        name = f"test_{uuid.uuid4().hex}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"


class Redis(Server):
    def __init__(self):
        self.server = find_program("redis-server", "redis-server")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def build_command(self):
        return [self.server, "--port", self.port, "--bind", "127.0.0.1", "--save", ""]


class RabbitMQ(Server):
    """Starts its own epmd, since the one that Erlang starts would outlive the test."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.server = find_program("rabbitmq-server", "rabbitmq-server", "/usr/lib/rabbitmq/bin")
        super().__init__()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        settings = {
            "NODENAME": "test@localhost",
            "NODE_IP_ADDRESS": "127.0.0.1",
            "NODE_PORT": self.port,
            "DIST_PORT": find_free_port(),
            "LOGS": "-",
            "SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        for name in (
            "MNESIA_BASE",
            "LOG_BASE",
            "ENABLED_PLUGINS_FILE",
            "CONF_ENV_FILE",
            "CONFIG_FILE",
        ):
            settings[name] = self.directory / name.lower()
        self.env = {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
        self.env |= {"HOME": str(self.directory), "ERL_EPMD_PORT": str(find_free_port())}

    def build_command(self):
        return ["sh", "-c", f"epmd -address 127.0.0.1 & exec {self.server}"]


class PgBouncer(Server):
    """In transaction mode, with one connection to the server for all its clients."""

    def __init__(self, postgres):
        self.server = find_program("pgbouncer", "pgbouncer")
        super().__init__()
        (self.directory / "users").write_text('"tester" ""\n')
        (self.directory / "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )

    def build_command(self):
        return [self.server, "settings.ini"]
