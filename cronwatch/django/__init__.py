"""The Django app. `client()` returns the project's client, built from the CRONWATCH setting."""

import atexit
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from cronwatch.client import Cronwatch
from cronwatch.config import get_state_directory, resolve_app_name, resolve_enabled
from cronwatch.django.database import build_store_url
from cronwatch.isolation import get_test_directory

_DJANGO_APP_KEYS = ("DATABASE", "TOKEN")


def load_settings() -> dict[str, Any]:
    """Return the validated CRONWATCH setting, with its keys in upper case."""
    config = getattr(settings, "CRONWATCH", {})
    valid_keys = [*map(str.upper, inspect.signature(Cronwatch).parameters), *_DJANGO_APP_KEYS]
    if not isinstance(config, Mapping):
        raise ImproperlyConfigured(f"CRONWATCH must be a dict, not {type(config).__name__}")
    for name in config:
        if str(name).upper() not in valid_keys:
            raise ImproperlyConfigured(
                f"CRONWATCH has the unknown key {name!r}; the keys are {', '.join(valid_keys)}"
            )
    return {name.upper(): value for name, value in config.items()}


@cache
def client() -> Cronwatch:
    config = load_settings()
    options = {
        name.lower(): value for name, value in config.items() if name not in _DJANGO_APP_KEYS
    }
    project = getattr(settings, "SETTINGS_MODULE", None) or getattr(settings, "ROOT_URLCONF", "")
    try:
        options["app"] = resolve_app_name(options.get("app"), {"__name__": project})
    except ValueError as error:
        raise ImproperlyConfigured(f"{error}; in Django, set CRONWATCH['APP']") from None
    if _is_under_test():
        options |= {"store": _create_temporary_store(), "alerts": (), "heartbeat_url": None}
    elif _uses_project_database(options):
        options["store"] = build_store_url(connections[config.get("DATABASE", "default")])
    return Cronwatch(**options)


def _uses_project_database(options: Mapping[str, Any]) -> bool:
    """Under the pytest plugin it does not, because a SQLite URL would count as explicit."""
    has_store = options.get("store") or os.environ.get("CRONWATCH_STORE", "").strip()
    return not has_store and not get_test_directory() and resolve_enabled(options.get("enabled"))


def _is_under_test() -> bool:
    """Detect the test runner, since a client often exists before Django creates test databases."""
    is_django_command = sys.argv[0].endswith(("manage.py", "django-admin", "django/__main__.py"))
    return (is_django_command and sys.argv[1:2] == ["test"]) or "pytest_django" in sys.modules


def _create_temporary_store() -> str:
    if get_test_directory():  # the store that the tests' subprocesses use
        return f"sqlite:///{get_state_directory()}/cronwatch.db"
    directory = tempfile.mkdtemp(prefix="cronwatch-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return f"sqlite:///{directory}/cronwatch.db"
