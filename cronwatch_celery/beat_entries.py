"""Reads the entries of each beat scheduler into one form, `BeatEntry`.

In django-celery-beat and RedBeat, `scheduler.schedule` holds only the entries that are nearly due,
so their stores are read directly.
"""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from celery.beat import PersistentScheduler, Scheduler
from celery.schedules import maybe_schedule
from kombu.utils.json import loads

# The scheduler that needs a lazy name has already imported its module, so no import runs on the
# polling thread.
lazy from django import db
lazy from django.utils import timezone
lazy from redbeat.schedulers import get_redis

from cronwatch.adapter import Link

_BUILTIN_SCHEDULERS = ("celery.beat.Scheduler", "celery.beat.PersistentScheduler")
# How long a disabled one-off row is still read, to find one that beat disabled without sending it.
_DISABLED_ONE_OFF_WINDOW = timedelta(minutes=10)


class BeatEntry(NamedTuple):
    """`schedule` is a Celery schedule, or the exception that reading it raised.

    `problem` says why beat cannot send the entry. It never quotes the entry's arguments.
    """

    name: str
    task: str
    schedule: Any
    last_run_at: float | None = None
    enabled: bool = True
    one_off: bool = False
    start: float | None = None
    end: float | None = None
    description: str = ""
    countdown: float = 0.0
    problem: str | None = None


def is_builtin_scheduler(class_path: str) -> bool:
    """Celery's own schedulers run the entries of `beat_schedule` and no others."""
    return class_path.replace(":", ".") in _BUILTIN_SCHEDULERS


def has_builtin_listing(scheduler: Any) -> bool:
    """A class that overrides `schedule` may return only the entries that are nearly due."""
    return getattr(type(scheduler), "schedule", None) in (
        Scheduler.schedule,
        PersistentScheduler.schedule,
    )


def inherits_from_package(scheduler: Any, package: str) -> bool:
    return any(base.__module__.startswith(f"{package}.") for base in type(scheduler).__mro__)


def parse_entry(entry: Any) -> BeatEntry:
    """Convert the `ScheduleEntry` of any scheduler."""
    last_run_at = _to_timestamp(entry.last_run_at)
    if row := getattr(entry, "model", None):
        return _parse_row(row)._replace(last_run_at=last_run_at)
    enabled, countdown = getattr(entry, "enabled", True), _get_countdown(entry.options)
    return BeatEntry(
        entry.name, entry.task, entry.schedule, last_run_at, enabled, countdown=countdown
    )


def read_configured_entries(app: Any) -> Iterator[BeatEntry]:
    for name, fields in list(app.conf.beat_schedule.items()):
        is_relative = fields.get("relative", False)
        schedule = _get_result_or_error(maybe_schedule, fields.get("schedule"), is_relative, app)
        countdown = _get_countdown(fields.get("options"))
        yield BeatEntry(name, str(fields.get("task")), schedule, countdown=countdown)


def read_entries_to_store(app: Any) -> list[BeatEntry]:
    """Omit one-offs, which `read_database_entries` does not list after their dispatch."""
    entries, fields = read_configured_entries(app), app.conf.beat_schedule
    return [entry for entry in entries if not fields[entry.name].get("one_off")]


def read_database_entries(scheduler: Any) -> Iterator[BeatEntry]:
    rows = scheduler.Model.objects.select_related("interval", "crontab", "solar", "clocked")
    changed_before = timezone.now() - _DISABLED_ONE_OFF_WINDOW
    try:
        for row in rows.exclude(one_off=True, enabled=False, date_changed__lt=changed_before):
            entry = _parse_row(row)
            problem = _find_row_problem(row, entry.schedule)
            # A one-off row disables itself after its dispatch: it has ended, and is not paused.
            if problem or row.enabled or not row.one_off:
                yield entry._replace(problem=problem)
    except db.Error:
        db.connections[rows.db].close()  # this thread's connection; the next poll reconnects
        raise


def read_redbeat_entries(scheduler: Any, record_loss: Callable[[str], None]) -> Iterator[BeatEntry]:
    """`record_loss` receives the name of each entry whose definition was evicted or deleted."""
    app = scheduler.app
    client, conf = get_redis(app), app.redbeat_conf
    for key in client.zrange(conf.schedule_key, 0, -1):
        name = key.removeprefix(conf.key_prefix)
        try:
            yield parse_entry(scheduler.Entry.from_key(key, app=app))
        except KeyError:
            if client.zscore(conf.schedule_key, key) is not None:  # else deleted since the ZRANGE
                record_loss(name)
        except (ValueError, TypeError) as error:
            problem = f"its definition in Redis cannot be decoded ({type(error).__name__})"
            yield BeatEntry(name, name.partition("(")[0], error, problem=problem)


def observe_redbeat_losses(scheduler: Any, link: Link, record_loss: Callable[[str], None]) -> None:
    """RedBeat removes a due key that has no definition, possibly before any listing sees it.

    That is its only ZREM outside a pipeline.
    """
    conf = scheduler.app.redbeat_conf

    def wrap_zrem(zrem: Callable[..., Any], name: str, *keys: Any) -> Any:
        removed_count = zrem(name, *keys)
        if removed_count and name == conf.schedule_key:
            for key in keys:
                record_loss(str(key).removeprefix(conf.key_prefix))
        return removed_count

    link.patch_method(get_redis(scheduler.app), "zrem", wrap_zrem)


def _find_row_problem(row: Any, schedule: Any) -> str | None:
    """Return why django-celery-beat's `ModelEntry` rejects `row`, or None."""
    for field in ("args", "kwargs", "headers"):
        text = getattr(row, field)
        if text and isinstance(_get_result_or_error(loads, text), ValueError):
            advice = "" if field == "headers" else "; correct it, and enable the row again"
            return f"the field {field!r} is not valid JSON{advice}"
    if isinstance(schedule, Exception):
        return f"its schedule is missing or invalid ({type(schedule).__name__})"
    return None


def _parse_row(row: Any) -> BeatEntry:
    """Convert a `PeriodicTask` of django-celery-beat."""
    # A row that never ran counts from its last change, unless it has a `start_time`.
    default_last_run_at = None if row.start_time else row.date_changed
    expires_at = _to_timestamp(row.expires)
    return BeatEntry(
        name=row.name,
        task=row.task,
        schedule=_get_result_or_error(getattr, row, "schedule"),
        last_run_at=_to_timestamp(row.last_run_at or default_last_run_at),
        enabled=row.enabled and not (row.one_off and row.total_run_count),
        one_off=row.one_off or row.clocked_id is not None,
        start=_to_timestamp(row.start_time),
        end=expires_at and expires_at - 0.001,  # `expires` is exclusive
        description=row.description,
    )


def _get_countdown(options: Any) -> float:
    countdown = (options or {}).get("countdown")
    return max(0.0, countdown) if isinstance(countdown, int | float) else 0.0


def _to_timestamp(value: datetime | None) -> float | None:
    """Celery interprets a naive datetime as UTC."""
    return None if value is None else value.replace(tzinfo=value.tzinfo or UTC).timestamp()


def _get_result_or_error(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error
