"""Real processes, each in its own process group, so that a test can kill its descendants."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Subprocess:
    def __init__(self, command, directory, index, env):
        self._log = directory / f"program-{index}.log"
        paths = os.pathsep.join(map(str, filter(None, (directory, ROOT, os.getenv("PYTHONPATH")))))
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=directory,
                env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"} | env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for_output(self, text, count=1):
        wait_until(lambda: self.process.poll() is not None or self.output.count(text) >= count, 90)
        assert self.output.count(text) >= count, self.output
        return self

    def send_line(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def finish(self, code=0):
        self.process.stdin.close()
        assert self.process.wait(90) == code, self.output
        return self.output

    def send_signal(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()


class Subprocesses:
    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def write_file(self, name, *sources):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(textwrap.dedent, sources)))
        return path

    def start_command(self, *command, **env):
        """Prefer this virtual environment's executable for `command[0]`."""
        installed = Path(sys.executable).with_name(str(command[0]).rpartition("/")[2])
        command = [installed if installed.exists() else command[0], *command[1:]]
        self.started.append(
            Subprocess(list(map(str, command)), self.directory, len(self.started), env)
        )
        return self.started[-1]

    def start(self, *sources, name=None, args=(), **env):
        path = self.write_file(name or f"program_{len(self.started)}.py", *sources)
        return self.start_command(sys.executable, path, *args, **env)

    def run(self, *sources, **options):
        return self.start(*sources, **options).finish()
