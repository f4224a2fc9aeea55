"""Packages that the Makefile installs outside the main environment, for subprocesses only."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.subprocesses import ROOT


def build_python_path(group):
    """Return a PYTHONPATH that includes the dependency group `group`."""
    directory = Path(sys.prefix, group)
    if not directory.is_dir():
        reason = f"the dependency group {group!r} is not installed: `make test` installs it"
        pytest.fail(reason) if os.environ.get("REQUIRE_SERVERS") else pytest.skip(reason)
    return os.pathsep.join(map(str, (ROOT, directory)))
