"""Finds the events that make a batch fail, quarantines them, and stores the rest."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress

import msgspec

from cronwatch.errors import DataRejectedError, ErrorReporter, StoreError, describe_error
from cronwatch.events import Declared, Event, Finished, ProcessInfo
from cronwatch.options import Declaration, ResolvedOptions
from cronwatch.services.ingest import ingest_events, quarantine_event
from cronwatch.services.unit_of_work import UnitOfWork
from cronwatch.store import outbox

type _Events = Sequence[tuple[ProcessInfo, Event]]
type _Begin = Callable[[], AbstractContextManager[UnitOfWork]]

_PROBE_NAME = "cronwatch write probe"
_DETAILS_QUARANTINED = "its details could not be stored, and were quarantined"


class _Rollback(Exception):
    pass


def may_be_caused_by_data(error: Exception) -> bool:
    return isinstance(error, DataRejectedError) or not isinstance(error, StoreError)


def ingest_isolating_failures(begin: _Begin, events: _Events, report: ErrorReporter) -> None:
    """Raise, and quarantine nothing, if the store rejects a valid run too."""
    _probe_store(begin, events[0][0], report)
    _ingest_by_halves(begin, events, report)


def _probe_store(begin: _Begin, process: ProcessInfo, report: ErrorReporter) -> None:
    with suppress(_Rollback), begin() as unit:
        now, name = unit.now, _PROBE_NAME
        events: list[Event] = [
            Declared(now, name, Declaration(ResolvedOptions())),
            Finished(now, name, name, now, None, None, False, False, "failed", name, name),
        ]
        ingest_events(unit, [(process, event) for event in events], report)
        unit.save()
        outbox.enqueue_alerts(unit.transaction, unit.alerts, now)
        raise _Rollback


def _ingest_by_halves(begin: _Begin, events: _Events, report: ErrorReporter) -> None:
    error = _try_ingest(begin, events, report)
    if error is None:
        return
    if len(events) > 1:
        _ingest_by_halves(begin, events[: len(events) // 2], report)
        _ingest_by_halves(begin, events[len(events) // 2 :], report)
        return
    [(process, event)] = events
    with begin() as unit:
        reason = str(error) if isinstance(error, StoreError) else describe_error(error)
        quarantine_event(unit, process, event, report.mask(reason))
    if isinstance(event, Finished):  # the outcome matters more than the text
        summary = None if event.status == "ok" else _DETAILS_QUARANTINED
        outcome = msgspec.structs.replace(
            event, error=summary, summary=summary, output="", metrics=None, step=None, steps=None
        )
        _try_ingest(begin, [(process, outcome)], report)


def _try_ingest(begin: _Begin, events: _Events, report: ErrorReporter) -> Exception | None:
    try:
        with begin() as unit:
            ingest_events(unit, events, report)
    except Exception as error:
        if not may_be_caused_by_data(error):
            raise
        return error
    return None
