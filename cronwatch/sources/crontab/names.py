"""Names a crontab's entries. A stored name stays with its entry, and never passes to another."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from cronwatch.client import Cronwatch
from cronwatch.events import EntryIdentity, StoredJob
from cronwatch.schedules.formatting import describe_schedule
from cronwatch.schedules.schedule import Schedule
from cronwatch.sources.crontab.parsing import CrontabEntry
from cronwatch.sources.crontab.programs import describe_command
from cronwatch.text import compute_digest, truncate_name

# Release 0.1.0 stored no identity, but ended each name with the command's digest and a number.
_HASHED_NAME = re.compile(r".+-([0-9a-f]{6})(?:-\d+)?")


class NamedEntry(NamedTuple):
    name: str
    entry: CrontabEntry
    identity: EntryIdentity


class _Record(NamedTuple):
    name: str
    identity: EntryIdentity
    is_gone: bool


def assign_names(
    entries: Sequence[CrontabEntry], client: Cronwatch, source: str
) -> list[NamedEntry]:
    stored_jobs = client._runtime.list_stored_jobs()
    records = {job.name: record for job in stored_jobs if (record := _load_record(job, client))}
    identities = [_build_identity(entry, source) for entry in entries]
    names = _select_exec_names(entries, identities, records, client)
    for index, name in names.items():
        if name in records:  # so that the original line still matches the job
            identities[index] = replace(identities[index], entry_id=records[name].identity.entry_id)
    _match_records(names, identities, records.values())
    _add_new_names(names, entries, identities, {job.name for job in stored_jobs})
    return [NamedEntry(names[i], entry, identities[i]) for i, entry in enumerate(entries)]


def _select_exec_names(
    entries: Sequence[CrontabEntry],
    identities: list[EntryIdentity],
    records: Mapping[str, _Record],
    client: Cronwatch,
) -> dict[int, str]:
    """A job has one schedule, so of the lines that share a NAME only the stored one keeps it."""
    indexes_by_name = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.name:
            indexes_by_name[entry.name].append(index)
    names = {}
    for name, indexes in indexes_by_name.items():
        if len(indexes) > 1:
            states = client._runtime.queries.find_jobs(client.app, name)
            stored_times = [_describe_times(state.schedule) for state in states]
            indexes = [index for index in indexes if identities[index].detail in stored_times]
        if len(indexes) > 1 and name in records:
            indexes = [i for i in indexes if identities[i].label == records[name].identity.label]
        if len(indexes) == 1:
            names[indexes[0]] = name
    return names


def _build_identity(entry: CrontabEntry, source: str) -> EntryIdentity:
    """The digests are short, because a command or a setting may contain a password."""
    words = (entry.option + entry.command).split()
    digest = compute_digest(entry.user, words, entry.input.rstrip())[:6]
    return EntryIdentity(
        base=compute_digest(source),
        detail=_describe_times(entry.schedule),
        label=compute_digest(digest, sorted(entry.settings.items()))[:4],
        entry_id=digest,
    )


def _describe_times(schedule: Schedule | None) -> str:
    if schedule is None:
        return ""
    return truncate_name(describe_schedule(schedule).removesuffix(f", {schedule.times.zone}"))


def _load_record(job: StoredJob, client: Cronwatch) -> _Record | None:
    if job.identity is not None:
        return _Record(job.name, job.identity, job.is_gone)
    if job.integration == "crontab" and (match := _HASHED_NAME.fullmatch(job.name)):
        for state in client._runtime.queries.find_jobs(client.app, job.name):
            times = _describe_times(state.schedule)
            identity = EntryIdentity(compute_digest(state.source), times, entry_id=match[1])
            return _Record(job.name, identity, job.is_gone)
    return None


def _match_records(
    names: dict[int, str], identities: list[EntryIdentity], records: Iterable[_Record]
) -> None:
    """Add to `names` the entries that have a stored job, by the best evidence first."""
    records = sorted(records, key=lambda each: (each.is_gone, len(each.name), each.name))
    used_names = set(names.values())
    for fields in (
        ("entry_id", "base", "detail", "label"),
        ("entry_id", "base", "detail"),
        ("entry_id", "base"),  # the time fields were edited
        ("entry_id", "detail"),  # the line was moved from another file
    ):
        get_key = attrgetter(*fields)
        indexes_by_key, records_by_key = defaultdict(list), defaultdict(list)
        for index, identity in enumerate(identities):
            if index not in names:
                indexes_by_key[get_key(identity)].append(index)
        for record in records:
            if record.name not in used_names:
                records_by_key[get_key(record.identity)].append(record)
        for key, indexes in indexes_by_key.items():
            matches = records_by_key[key]
            matches = [record for record in matches if not record.is_gone] or matches
            if "detail" in fields or len(indexes) == len(matches) == 1:
                for index, record in zip(indexes, matches, strict=False):
                    names[index] = record.name
                    used_names.add(record.name)


def _add_new_names(
    names: dict[int, str],
    entries: Sequence[CrontabEntry],
    identities: list[EntryIdentity],
    stored_names: set[str],
) -> None:
    """Use the shortest name that no other job or entry could have."""
    used_names = stored_names | set(names.values())
    candidates = {}
    for index, (entry, identity) in enumerate(zip(entries, identities, strict=True)):
        if index not in names:
            base = entry.name or describe_command(entry.command.replace("\\%", "%"))
            digest = compute_digest(identity.entry_id, identity.detail, identity.label)[:6]
            candidates[index] = [base, truncate_name(f"{base}-{digest}")]
    counts = Counter(base for base, _ in candidates.values())
    numbers: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(2))
    for index, (base, suffixed_name) in candidates.items():
        name = base if counts[base] == 1 and base not in used_names else suffixed_name
        while name in used_names:  # identical lines
            name = truncate_name(f"{suffixed_name}-{next(numbers[suffixed_name])}")
        names[index] = name
        used_names.add(name)
