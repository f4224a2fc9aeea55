"""Turns a scheduler's successive snapshots into `EntriesChanged` events."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from cronwatch.adapter.conversion import MAX_EXPLICIT_TIMES, TimingConverter
from cronwatch.adapter.entries import Entry, EntrySnapshot, Timing
from cronwatch.adapter.namer import NameRegistry
from cronwatch.adapter.options import WatchOptions
from cronwatch.errors import CronwatchError
from cronwatch.events import ComparisonsCached, EntriesChanged, EntryRecord, SchedulerInfo
from cronwatch.options import KEEP_SCHEDULE, Declaration
from cronwatch.runtime.lifecycle import Runtime
from cronwatch.schedules.enumeration import ScheduleEvaluationError
from cronwatch.schedules.schedule import SLOT_TOLERANCE, ExplicitTimes, Schedule
from cronwatch.text import abbreviate_hashes, collapse_whitespace, truncate_name, truncate_text

_MAX_TEXT_LENGTH = 500


class EntryDiffer:
    """Serves one start of one scheduler, because each event is relative to the previous one."""

    def __init__(self, runtime: Runtime, options: WatchOptions, names: NameRegistry) -> None:
        self._identities = names.identities
        self._recorder = runtime.recorder
        self._options = options
        self._converter = TimingConverter(runtime.get_comparisons)
        self._records: dict[str, EntryRecord] = {}
        self._event_count = 0
        # Set when the store has lost the earlier events, so that the next one lists every entry.
        self.needs_full_listing = False
        self._flags: tuple[bool, bool] | None = None

    def has_explicit_times(self, name: str) -> bool:
        schedule = _get_schedule(self._records.get(name))
        return schedule is not None and isinstance(schedule.times, ExplicitTimes)

    def diff(
        self, snapshot: EntrySnapshot, scheduler: SchedulerInfo, at: float, conclusive: bool
    ) -> EntriesChanged | None:
        """Return None if nothing has changed, unless `conclusive`."""
        records = self._build_records(snapshot.entries, at)
        is_full, self.needs_full_listing = conclusive or self.needs_full_listing, False
        changed = [
            record
            for name, record in records.items()
            if is_full or _has_changed(record, self._records.get(name), at)
        ]
        removed = [name for name in self._records if snapshot.complete and name not in records]
        self._records |= {record.job: record for record in changed}
        for name in removed:
            del self._records[name]
        previous_flags, self._flags = self._flags, (snapshot.complete, snapshot.suspended)
        if not (changed or removed or is_full or previous_flags != self._flags):
            return None
        self._event_count += 1
        return EntriesChanged(
            at,
            scheduler,
            self._event_count,
            changed,
            removed,
            snapshot.complete,
            conclusive or snapshot.conclusive,
            snapshot.suspended,
            snapshot.can_lose_entries,
        )

    def _build_records(self, entries: Iterable[Entry], now: float) -> dict[str, EntryRecord]:
        groups: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if not self._options.is_excluded(entry.name, entry.aliases):
                groups[entry.name].append(entry)
        converter, timings = self._converter, (group[0].timing for group in groups.values())
        converter.preload_comparisons(
            (timing for timing in timings if isinstance(timing, Timing)), now
        )
        records = {
            name: replace(
                self._build_record(group, now),
                task=group[0].task and truncate_name(group[0].task),
                every_run_counts=group[0].every_run_counts,
                identity=group[0].identity or self._identities.get(name),
                option_keys=self._list_option_keys(group),
            )
            for name, group in groups.items()
        }
        if converter.new_comparisons:
            self._recorder.record(ComparisonsCached(now, converter.new_comparisons))
            converter.new_comparisons = {}
        return records

    def _build_record(self, group: list[Entry], now: float) -> EntryRecord:
        """`group` holds the entries of one name, of which only one-offs can have several."""
        entry, paused = group[0], all(member.paused for member in group)
        name, timing = entry.name, entry.timing
        declaration = self._options.get_declaration(name, entry.aliases)
        options = declaration.options
        if entry.description and not options.description:
            options = replace(options, description=self._clean_text(entry.description))
        if function := _find_unnamed_function(entry):
            function = truncate_name(function)
            options = replace(
                options, function=function, description=options.description or function
            )
        if declaration.schedule != KEEP_SCHEDULE:  # the user's schedule replaces the scheduler's
            return EntryRecord(name, Declaration(options, declaration.schedule), paused=paused)
        if timing is None:
            timing = _build_one_off_schedule(group)
        if isinstance(timing, Schedule):
            return EntryRecord(name, Declaration(options, timing), paused=paused)
        if isinstance(timing, Timing):
            previous = _get_schedule(self._records.get(name))
            try:
                schedule, next_at = self._converter.convert(
                    name, timing, entry.next_at, previous, now
                )
                return EntryRecord(
                    name, Declaration(options, schedule), None if paused else next_at, paused
                )
            except ScheduleEvaluationError as error:
                timing = str(error)
        reason = self._clean_text(timing)
        self._recorder.report(
            CronwatchError(
                f"job {name!r} is watched without a schedule, so a run is missed only if its "
                f"scheduler dispatched it: {reason}"
            )
        )
        return EntryRecord(name, Declaration(options, None), None, paused, reason)

    def _list_option_keys(self, group: list[Entry]) -> tuple[str, ...]:
        if not self._options.jobs:
            return ()
        aliases = {alias for entry in group for alias in entry.aliases}
        aliases -= {group[0].name, group[0].task}
        return tuple(sorted(self._options.list_matching_keys(aliases)))

    def _clean_text(self, text: str) -> str:
        return truncate_text(collapse_whitespace(self._recorder.redact(text)), _MAX_TEXT_LENGTH)


def _find_unnamed_function(entry: Entry) -> str | None:
    """Return the task or first alias of `entry`, if its name has a hash in place of that."""
    function = entry.task or next(iter(entry.aliases), "")
    is_unnamed = function not in entry.name and abbreviate_hashes(entry.name) != entry.name
    return function if is_unnamed else None


def _get_schedule(record: EntryRecord | None) -> Schedule | None:
    schedule = record.declaration.schedule if record else None
    return schedule if isinstance(schedule, Schedule) else None


def _build_one_off_schedule(group: list[Entry]) -> Schedule:
    times = {entry.next_at for entry in group if entry.next_at is not None and not entry.paused}
    earliest = tuple(heapq.nsmallest(MAX_EXPLICIT_TIMES, times))
    return Schedule(ExplicitTimes("one-off", earliest, is_complete=len(times) == len(earliest)))


def _has_changed(record: EntryRecord, previous: EntryRecord | None, now: float) -> bool:
    """A `next_at` that has only advanced along the schedule is not a change."""
    if previous is None or replace(record, next_at=previous.next_at) != previous:
        return True
    schedule = _get_schedule(record)
    if schedule is None or record.next_at is None or record.next_at == previous.next_at:
        return False
    expected = schedule.get_next_slot(now, previous.next_at or record.next_at)
    if expected is None or (previous.next_at or 0) > now:
        return True
    return not -SLOT_TOLERANCE <= record.next_at - expected <= schedule.jitter + SLOT_TOLERANCE
