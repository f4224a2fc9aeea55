"""Keeps the clients of a test run away from the real store, journals and network channels.

The pytest plugin turns this on through CRONWATCH_TEST_DIR, which subprocesses inherit.
"""

import os
from collections.abc import Mapping
from pathlib import Path
lazy import tempfile

from cronwatch.channels.registry import ChannelConfig
from cronwatch.store.url import StoreUrl, build_default_store_url, parse_store_url
from cronwatch.text import compute_digest


def get_test_directory() -> Path | None:
    directory = os.environ.get("CRONWATCH_TEST_DIR")
    return Path(directory) if directory else None


def isolate_directory(state_directory: Path) -> Path:
    """Each `state_directory` has its own substitute, so tests can still separate their stores."""
    test_directory = get_test_directory()
    if test_directory is None:
        return state_directory
    return test_directory / compute_digest(str(state_directory))


def isolate_store(store_url: StoreUrl, state_directory: Path) -> StoreUrl:
    if get_test_directory() is None or _is_test_store(store_url):
        return store_url
    return build_default_store_url(state_directory)


def _is_test_store(store_url: StoreUrl) -> bool:
    """CRONWATCH_STORE may have come from a `.env` file, so it counts only for a temporary file."""
    if store_url.dialect != "sqlite" or store_url.database is None:
        return store_url.dialect == "sqlite"
    variable = os.environ.get("CRONWATCH_STORE", "").strip()
    if not variable.lower().startswith("sqlite") or parse_store_url(variable, Path()) != store_url:
        return True
    return Path(store_url.database).resolve().is_relative_to(Path(tempfile.gettempdir()).resolve())


def remove_network_channels(channels: Mapping[str, ChannelConfig]) -> dict[str, ChannelConfig]:
    return {name: config for name, config in channels.items() if not config.channel.uses_network}
