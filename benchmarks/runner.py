"""Runs each measure in a new process, on a new store."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.support.servers import Postgres

ROOT = Path(__file__).parents[1]

# The checkout is last on sys.path, so that the peer's process imports the peer's `cronwatch`.
_STEP_PROGRAM = f"""
import json, pkgutil, sys
sys.path.append({str(ROOT)!r})
from benchmarks import implementations
class_name, store_url, seed, (name, *arguments) = json.loads(sys.argv[1])
measure = pkgutil.resolve_name("benchmarks.measures." + name)
implementation = getattr(implementations, class_name)(store_url)
print(json.dumps(measure(implementation, seed, *arguments)), flush=True)
"""


class BenchmarkRunner(ExitStack):
    def __init__(self, peer_python, seed):
        super().__init__()
        self._pythons = {"Project": sys.executable, "Peer": peer_python}
        self._seed = seed

    @cached_property
    def _postgres(self):
        return self.enter_context(Postgres(durable=True))

    def run_steps(self, implementation, store_type, steps):
        """Run `steps` in order on one store, and return their merged results."""
        results = {}
        with tempfile.TemporaryDirectory() as directory:
            is_sqlite = store_type == "SQLite"
            store_url = (
                f"sqlite:///{directory}/bench.db" if is_sqlite else self._postgres.create_database()
            )
            for step in steps:
                request = json.dumps([implementation, store_url, self._seed, step])
                process = subprocess.run(
                    [self._pythons[implementation], "-c", _STEP_PROGRAM, request],
                    cwd=directory,
                    env=os.environ | {"CRONWATCH_DIR": directory, "C_FORCE_ROOT": "1"},
                    capture_output=True,
                    text=True,
                )
                if process.returncode:
                    sys.exit(process.stderr)
                results |= json.loads(process.stdout.splitlines()[-1])
        return results
