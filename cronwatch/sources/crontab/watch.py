"""Declares a crontab's entries as jobs."""

from typing import Any, NamedTuple

from cronwatch.adapter import BaseWatch, Entry, EntrySnapshot, Link
from cronwatch.sources.crontab.names import NamedEntry
from cronwatch.text import truncate_name


class Listing(NamedTuple):
    entries: list[NamedEntry]
    is_complete: bool


class Watch(BaseWatch):
    integration = "crontab"

    def validate_target(self, target: Listing) -> Any:
        return target

    def install_hooks(self, target: Listing, link: Link) -> None:
        entries = [
            Entry(truncate_name(name), entry.schedule, every_run_counts=True, identity=identity)
            for name, entry, identity in target.entries
        ]
        snapshot = EntrySnapshot(entries, complete=target.is_complete, can_lose_entries=True)
        link.register_scheduler().push_snapshot(snapshot)
