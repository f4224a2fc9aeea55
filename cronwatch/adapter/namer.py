"""Job names for entries that may share a name. A name never passes from one entry to another."""

import itertools
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from cronwatch.errors import StoreError
from cronwatch.events import EntryIdentity, StoredJob
from cronwatch.text import collapse_whitespace, compute_digest, truncate_name

_STARTUP_SECONDS = 5.0
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SUFFIXED_NAME = re.compile(r"(.+?) \((.*)\)(?: #(\d+))?", re.DOTALL)


class NameCandidate(NamedTuple):
    """Entries of one `base` are told apart by `label`, then by `detail`, and then by number.

    detail: such as the schedule.
    order: sorts the entries alike at every start. It is never stored.
    label: a name that the user gave the entry.
    entry_id: an id that survives restarts and is not derived from the task's arguments.
    arguments: recognizes an entry that is added again, or in another order. It is never stored.
    """

    key: Hashable
    base: str
    detail: str = ""
    order: str = ""
    label: str = ""
    entry_id: str = ""
    arguments: str | None = None


class _Record(NamedTuple):
    """The entry that has or had a name. `owner` is the scheduler that last listed it, if stored."""

    name: str
    identity: EntryIdentity
    owner: str | None = None
    arguments: str | None = None
    # Stored without an identity, so `identity` is inferred from its name and description.
    is_inferred: bool = False


class NameRegistry:
    """What the namers of one link know of the store, and what they add to it."""

    def __init__(
        self,
        list_jobs: Callable[[], list[StoredJob]] = list,
        redact: Callable[[str], str] = str,
    ) -> None:
        self._list_jobs = list_jobs
        self.redact = redact
        self.is_used = self.has_shared_base = False
        # By the digest of the base, most recently declared first. None until it is loaded.
        self.records: dict[str, list[_Record]] | None = None
        self.identities: dict[str, EntryIdentity] = {}

    @property
    def is_provisional(self) -> bool:
        """Whether a name in use may be that of another entry in the store."""
        return self.has_shared_base and self.records is None

    def load_records(self) -> None:
        if self.is_used and self.records is None:
            with suppress(StoreError):  # the shipper reports it
                records = defaultdict(list)
                for record in map(_build_record, self._list_jobs()):
                    records[record.identity.base].append(record)
                self.records = dict(records)


class Namer:
    """An entry with a unique base is named by it, and entries that share one get a suffix.

    A name that is stored stays with its entry, as does a bare one after `_STARTUP_SECONDS`.
    """

    def __init__(self, registry: NameRegistry | None = None) -> None:
        self._registry = registry or NameRegistry()
        self._registry.is_used = True
        self._lock = threading.Lock()
        self._groups: dict[str, _NameGroup] = {}
        self._names: dict[Hashable, str] = {}
        self._stored_records = self._registry.records

    def get_name(self, key: Hashable) -> str | None:
        return self._names.get(key)

    def assign_names(self, candidates: Iterable[NameCandidate]) -> dict[Hashable, str]:
        """`candidates` must be all of the scheduler's entries. Return their names by key."""
        by_base: dict[str, list[NameCandidate]] = defaultdict(list)
        for candidate in candidates:
            by_base[candidate.base].append(candidate)
        with self._lock:
            registry, groups = self._registry, self._groups
            if self._stored_records is not registry.records:
                self._stored_records = registry.records
                groups.clear()
            names: dict[Hashable, str] = {}
            for base, members in by_base.items():
                if base not in groups:
                    records = (self._stored_records or {}).get(compute_digest(base), [])
                    groups[base] = _NameGroup(base, records, registry)
                names |= groups[base].assign_names(members)
            self._groups = {
                base: group
                for base, group in groups.items()
                if base in by_base or group.has_suffixes
            }
            self._names = names
            return dict(names)


class _NameGroup:
    """The names of one base."""

    def __init__(self, base: str, stored_records: list[_Record], registry: NameRegistry) -> None:
        self._base, self._bare_name = base, truncate_name(base)
        self._registry = registry
        self._stored_records = stored_records
        self._records = {record.name: record for record in stored_records}
        self._startup_ends_at = time.monotonic() + _STARTUP_SECONDS
        self._candidates: list[NameCandidate] = []
        self._names: dict[Hashable, str] = {}
        self._is_shared = False

    @property
    def has_suffixes(self) -> bool:
        return self._is_shared or any(name != self._bare_name for name in self._records)

    def assign_names(self, candidates: list[NameCandidate]) -> dict[Hashable, str]:
        if candidates == self._candidates:
            return self._names
        if len(candidates) == 1 and not self.has_suffixes and not self._records:
            self._candidates, self._names = candidates, {candidates[0].key: self._bare_name}
            return self._names
        if len(candidates) > 1:
            self._is_shared = self._registry.has_shared_base = True
        ordered = sorted(candidates, key=lambda candidate: candidate.order)
        by_arguments = sorted(ordered, key=lambda each: _ADDRESS.sub("", each.arguments or ""))
        indexes = {candidate.key: index for index, candidate in enumerate(by_arguments)}
        identities = {each.key: self._build_identity(each, indexes[each.key]) for each in ordered}
        names = self._find_known_names(ordered, identities) if self.has_suffixes else {}
        bare_record = self._records.get(self._bare_name)
        if not names and not self._is_shared and (not bare_record or bare_record.is_inferred):
            names = {candidates[0].key: self._bare_name}
        self._add_new_names(names, identities)
        for candidate in ordered:
            name, identity = names[candidate.key], identities[candidate.key]
            if self._is_shared or name != self._bare_name:
                self._registry.identities[name] = identity
                self._records[name] = _Record(name, identity, "", candidate.arguments)
        self._candidates, self._names = candidates, names
        return names

    def _build_identity(self, candidate: NameCandidate, index: int) -> EntryIdentity:
        label = candidate.label and collapse_whitespace(self._registry.redact(candidate.label))
        return EntryIdentity(
            compute_digest(self._base),
            truncate_name(candidate.detail),
            truncate_name(label),
            truncate_name(candidate.entry_id),
            index,
        )

    def _find_known_names(
        self, candidates: list[NameCandidate], identities: Mapping[Hashable, EntryIdentity]
    ) -> dict[Hashable, str]:
        names: dict[Hashable, str] = {}
        is_starting = time.monotonic() < self._startup_ends_at
        if not self._is_shared and _is_only_entry(self._stored_records, self._bare_name):
            return {candidates[0].key: self._bare_name}
        previous_names = {key: name for key, name in self._names.items() if key in identities}
        if is_starting:
            # An earlier listing may have shown only some of the entries that the store knows.
            if previous_names.keys() == self._names.keys():
                _match_records(names, identities, self._stored_records)
            # The order of registration must not decide which entry gets the bare name.
            bare_record = self._records.get(self._bare_name)
            if self._is_shared and (bare_record is None or bare_record.is_inferred):
                previous_names = {
                    key: name for key, name in previous_names.items() if name != self._bare_name
                }
        used_names = set(names.values())
        names = {
            key: name for key, name in previous_names.items() if name not in used_names
        } | names
        # In this process the arguments are known, so they decide where they can.
        used_names = set(names.values())
        free_names: dict[Hashable, list[str]] = defaultdict(list)
        for name, identity, _, arguments, _ in self._records.values():
            if arguments is not None and name not in used_names:
                free_names[identity.label, identity.detail, arguments].append(name)
        for key, *_, arguments in candidates:
            signature = (identities[key].label, identities[key].detail, arguments)
            if key not in names and free_names[signature]:
                names[key] = free_names[signature].pop(0)
        _match_records(names, identities, self._records.values())
        return names

    def _add_new_names(
        self, names: dict[Hashable, str], identities: Mapping[Hashable, EntryIdentity]
    ) -> None:
        details_by_label = defaultdict(set)
        for identity in identities.values():
            details_by_label[identity.label].add(identity.detail)
        numbers: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
        for key, identity in identities.items():
            suffix = identity.label or identity.detail
            if identity.label and len(details_by_label[identity.label]) > 1:
                suffix += f", {identity.detail}"
            while key not in names:
                number = next(numbers[suffix])
                name = truncate_name(f"{self._base} ({suffix})" + f" #{number}" * (number > 1))
                if name not in self._records:
                    names[key] = name


def _build_record(job: StoredJob) -> _Record:
    if job.identity is not None:
        return _Record(job.name, job.identity, job.owner)
    base, detail, number = job.name, "", None
    if match := _SUFFIXED_NAME.fullmatch(job.name):
        base, detail, number = match.groups()
    label = truncate_name(job.description)
    identity = EntryIdentity(compute_digest(base), detail, label, index=int(number or 1))
    return _Record(job.name, identity, job.owner, is_inferred=True)


def _is_only_entry(records: Iterable[_Record], bare_name: str) -> bool:
    return [record.name for record in records if record.owner] == [bare_name]


def _match_records(
    names: dict[Hashable, str],
    identities: Mapping[Hashable, EntryIdentity],
    records: Collection[_Record],
) -> None:
    """Add to `names` each entry that can be matched with a record, by the best evidence first."""
    _match_by_signature(names, identities, records, lambda identity: identity.entry_id or None)
    _match_by_signature(
        names, identities, records, lambda identity: (identity.label, identity.detail)
    )
    _match_by_signature(names, identities, records, lambda identity: identity.label or None)
    inferred = [record for record in records if record.is_inferred]
    # A `description` option hides the labels, and gives all records the same one.
    labels = Counter(record.identity.label for record in inferred)
    if len(labels) == 1 and labels.keys().isdisjoint(each.label for each in identities.values()):
        _match_by_signature(names, identities, inferred, lambda identity: identity.detail)


def _match_by_signature(
    names: dict[Hashable, str],
    identities: Mapping[Hashable, EntryIdentity],
    records: Iterable[_Record],
    get_signature: Callable[[EntryIdentity], Hashable],
) -> None:
    """Several entries of one signature match by index, if one scheduler had just as many."""
    keys_by_signature, records_by_signature = defaultdict(list), defaultdict(list)
    for key, identity in identities.items():
        if key not in names and (signature := get_signature(identity)) is not None:
            keys_by_signature[signature].append(key)
    for record in records:
        records_by_signature[get_signature(record.identity)].append(record)
    used_names = set(names.values())
    for signature, keys in keys_by_signature.items():
        matches, by_owner = records_by_signature[signature], defaultdict(list)
        for record in matches:
            is_comparable = record.owner is not None and record.arguments is None
            if record.name not in used_names and (is_comparable or len(matches) == 1):
                by_owner[record.owner].append(record)
        if owned := next((each for each in by_owner.values() if len(each) == len(keys)), None):
            owned.sort(key=lambda record: record.identity.index)
            if not owned[0].is_inferred:  # an inferred index follows `NameCandidate.order`
                keys.sort(key=lambda key: identities[key].index)
            names.update(zip(keys, (record.name for record in owned), strict=True))
