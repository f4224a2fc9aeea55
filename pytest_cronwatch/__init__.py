"""The pytest plugin, which keeps a test suite's clients away from the real store and channels.

pytest loads it in every project of the environment, so it does not import `cronwatch`. It only
sets environment variables, which `cronwatch.isolation` reads, in subprocesses too.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Generator

import pytest

_OPTION_HELP = "let cronwatch clients use their configured store, channels and heartbeat URL"


def _create_test_directory() -> str:
    """Create a directory that is removed at exit, after the clients created later have closed."""
    directory, creator_pid = tempfile.mkdtemp(prefix="cronwatch-"), os.getpid()

    @atexit.register
    def remove_directory() -> None:
        if os.getpid() == creator_pid:  # a forked child inherits this handler
            shutil.rmtree(directory, ignore_errors=True)

    return directory


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cronwatch").addoption(
        "--no-cronwatch-isolation", action="store_true", help=_OPTION_HELP
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """A wrapper runs before conftest.py, or a plugin such as pytest-django, imports the app."""
    patch = pytest.MonkeyPatch()
    early_config.add_cleanup(patch.undo)
    if early_config.known_args_namespace.no_cronwatch_isolation:
        patch.delenv("CRONWATCH_TEST_DIR", raising=False)
        return (yield)
    directory = _create_test_directory()
    patch.setenv("CRONWATCH_TEST_DIR", directory)
    # Clients keep a SQLite URL, but one that the shell exported names the real store.
    if os.environ.get("CRONWATCH_STORE", "").strip().lower().startswith("sqlite"):
        patch.setenv("CRONWATCH_STORE", f"sqlite:///{directory}/cronwatch.db")
    return (yield)
