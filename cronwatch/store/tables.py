"""Table definitions. Times are Unix seconds.

Apps, jobs and channels are keyed by a hash of their names, so that an id needs no lookup and no
collation can treat two names as equal. Column names are a stored format; `key=` gives the Python
name where it differs. Every addition also needs an entry in `migrations.MIGRATIONS`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)
from sqlalchemy.dialects import mysql

from cronwatch.events import EntryRecord
from cronwatch.model import Alert
from cronwatch.routing import RouteFilter
from cronwatch.rules.descendants import DescendantState, RootState
from cronwatch.rules.state import JobExtension, JobState, KeyState, RunDetail
from cronwatch.schedules.schedule import Times
from cronwatch.silences import Silence
from cronwatch.store import PREFIX
from cronwatch.store.text_encoding import UserString, UserText, add_escaping, add_unescaping
from cronwatch.text import compute_digest

SORT_NAME_LENGTH = 100

metadata = MetaData()


def compute_key(*names: str) -> int:
    return int(compute_digest(*names), 16) >> 1


class CorruptValue(NamedTuple):
    text: str
    reason: str


class Json(TypeDecorator[Any]):
    """Text that cannot be decoded is read as a `CorruptValue`, so the other rows stay readable."""

    impl = Text().with_variant(mysql.LONGTEXT(), "mysql")
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self.value_type = value_type

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], str | None]:
        encode = msgspec.json.Encoder().encode
        return add_escaping(
            dialect, lambda value: None if value is None else encode(value).decode()
        )

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        decode = msgspec.json.Decoder(self.value_type).decode

        def decode_column(text: str | bytes | None) -> Any:
            if text is None:
                return None
            try:
                return decode(text)
            except (ValueError, RecursionError) as error:
                if isinstance(text, bytes):  # SQLite allows a blob in any column
                    text = text.decode(errors="backslashreplace")
                return CorruptValue(text, f"it cannot be decoded: {error}")

        return add_unescaping(dialect, decode_column)


# In SQLite, only a primary key of type INTEGER is an alias of the rowid.
Key = BigInteger().with_variant(Integer(), "sqlite")
Id = String(40)
ShortString = String(20)
Name = UserString(255)


def _define_table(name: str, *elements: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *elements, mysql_charset="utf8mb4", **options)


def _define_primary_key(name: str, column_type: Any) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False)


def _define_required(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type, nullable=False) for name in names]


def _define_nullable(column_type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, column_type) for name in names]


meta = _define_table("meta", _define_primary_key("name", Id), *_define_required(Name, "value"))

# Each write locks its app's row, which serializes that app's state changes and alerts.
apps = _define_table(
    "apps",
    _define_primary_key("id", Key),
    *_define_required(Name, "name"),
    *_define_required(Double, "hold_until", "cleaned_at"),
    *_define_nullable(Double, "checked_at"),
    *_define_nullable(Boolean, "checks_in_background"),
    *_define_required(Json(tuple[Silence, ...]), "silences"),
    *_define_nullable(Double, "lease_hold_until", "restored_until"),
    *_define_nullable(Integer, "hold_count", "generation"),
    *_define_nullable(BigInteger, "write_count"),
    *_define_nullable(Text, "clock"),  # `AppClock` as JSON
)

# `rank` encodes the status, most severe first. It is NULL for the pseudo-job of a source.
jobs = _define_table(
    "jobs",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(UserText, "name", "tags"),
    *_define_required(UserString(SORT_NAME_LENGTH), "sort_name"),
    Column("standing", ShortString, key="lifecycle", nullable=False),
    *_define_nullable(Integer, "rank"),
    *_define_nullable(UserString(40), "integration"),
    Column("holder", Id, key="owner_scheduler_id"),
    *_define_nullable(UserText, "source", "task"),
    *_define_nullable(Double, "deadline"),
    *_define_required(Json(JobState), "state"),
    *_define_nullable(Json(JobExtension), "extension"),
    Index(f"{PREFIX}jobs_by_deadline", "app_id", "deadline"),
    Index(f"{PREFIX}jobs_by_rank", "rank", "sort_name", "app_id", "id"),
)

runs = _define_table(
    "runs",
    _define_primary_key("id", Id),
    *_define_required(Key, "job_id"),
    *_define_required(ShortString, "status"),
    *_define_required(Double, "started_at"),
    *_define_nullable(Double, "due_at", "sent_at", "finished_at"),
    *_define_required(Boolean, "manual", "is_repeat"),
    *_define_required(Name, "host"),
    *_define_required(Id, "process"),
    *_define_nullable(Json(RunDetail), "detail"),
    Index(f"{PREFIX}runs_by_job", "job_id", "started_at", "status"),
)

slot_gaps = _define_table(
    "stretches",
    _define_primary_key("job_id", Key),
    _define_primary_key("first", Double),
    *_define_required(Double, "last"),
    *_define_nullable(BigInteger, "count"),
    *_define_required(Boolean, "excused"),
    *_define_nullable(Double, "sent_at"),
)

bookmarks = _define_table(
    "bookmarks",
    _define_primary_key("id", Key),
    Column("place", UserText, key="cursor", nullable=False),
)

claims = _define_table(
    "claims",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(Double, "slot"),
    *_define_required(Id, "owner"),
    *_define_nullable(Key, "job_id"),
)

tombstones = _define_table(
    "tombstones",
    _define_primary_key("job_id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(Double, "at", "next_slot"),
    *_define_required(Json(JobState), "state"),
    *_define_nullable(Json(JobExtension), "extension"),
)

locks = _define_table(
    "locks",
    _define_primary_key("job_id", Key),
    *_define_nullable(Id, "run"),
    *_define_required(Id, "process"),
    *_define_required(Double, "at"),
)

# Separate from `runs`, so that runs that are inserted already finished update no further index.
open_runs = _define_table(
    "open_runs",
    _define_primary_key("id", Id),
    *_define_required(Key, "job_id"),
    *_define_required(Id, "process"),
)
open_runs_by_process = Index(f"{PREFIX}open_runs_by_process", open_runs.c.process)

incidents = _define_table(
    "incidents",
    _define_primary_key("id", Id),
    *_define_required(Key, "app_id", "job_id"),
    *_define_required(ShortString, "kind"),
    *_define_required(UserText, "cause"),
    *_define_required(Double, "at", "opened_at"),
    *_define_nullable(Double, "closed_at"),
    Column("settled", Boolean, key="is_finalized", nullable=False),
    Index(f"{PREFIX}incidents_by_job", "job_id"),
    Index(f"{PREFIX}incidents_by_app", "app_id", "is_finalized"),
)

alerts = _define_table(
    "alerts",
    Column("id", Key, primary_key=True),
    *_define_required(Key, "app_id"),
    *_define_required(Double, "at"),
    *_define_nullable(Id, "incident", "follows"),
    *_define_required(Json(Alert), "alert"),
    Index(f"{PREFIX}alerts_by_incident", "incident"),
    Index(f"{PREFIX}alerts_by_follows", "follows"),
    sqlite_autoincrement=True,
)

channels = _define_table(
    "channels",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(UserText, "name"),
    *_define_required(Json(list[RouteFilter]), "routes"),
    *_define_required(Double, "seen_at"),
    *_define_nullable(Id, "claimed_by"),
    *_define_nullable(Double, "claimed_at", "failing_since", "down_alerted_at"),
    *_define_nullable(UserText, "error"),
)

deliveries = _define_table(
    "deliveries",
    _define_primary_key("alert_id", Key),
    _define_primary_key("channel_id", Key),
    Column("state", ShortString, nullable=False, server_default="pending"),
    Column("attempts", Integer, nullable=False, server_default="0"),
    *_define_nullable(Double, "retry_at"),
    *_define_nullable(UserText, "receipt", "error"),
    Index(f"{PREFIX}deliveries_by_state", "channel_id", "state", "alert_id"),
)

processes = _define_table(
    "processes",
    _define_primary_key("id", Id),
    *_define_required(Key, "app_id"),
    *_define_required(Name, "host"),
    Column("heard_at", Double, key="last_seen_at", nullable=False),
    *_define_nullable(Double, "checked_at"),
    Column("lapsed", Boolean, key="is_expired", nullable=False),
    *_define_nullable(Boolean, "tracks_descendants"),  # True, or NULL for release 0.1.0
    Index(f"{PREFIX}processes_by_lease", "app_id", "is_expired", "last_seen_at"),
)

schedulers = _define_table(
    "schedulers",
    _define_primary_key("id", Id),
    *_define_required(Key, "app_id"),
    *_define_required(UserString(40), "integration"),
    *_define_required(Id, "process"),
    *_define_required(UserText, "source"),
    *_define_required(Double, "started_at"),
    *_define_nullable(Double, "stopped_at"),
    *_define_required(Integer, "number"),
    *_define_required(Boolean, "complete", "suspended", "can_lose_entries"),
    Index(f"{PREFIX}schedulers_by_app", "app_id", "stopped_at"),
)

entries = _define_table(
    "entries",
    _define_primary_key("job_id", Key),
    _define_primary_key("scheduler", Id),
    *_define_required(Json(EntryRecord), "entry"),
    Index(f"{PREFIX}entries_by_scheduler", "scheduler"),
)

comparisons = _define_table(
    "comparisons",
    _define_primary_key("app_id", Key),
    _define_primary_key("fingerprint", Id),
    *_define_nullable(Json(Times), "times"),
    *_define_required(Double, "at"),
)

quarantine = _define_table(
    "quarantine",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(UserText, "item", "reason"),
    *_define_required(UserText().with_variant(mysql.LONGTEXT(), "mysql"), "data"),
    *_define_required(Integer, "occurrences"),
    *_define_required(Double, "at"),
    *_define_nullable(Double, "alerted_at"),
)

# `at` is the time of the last report or clearing.
problems = _define_table(
    "problems",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(UserText, "text"),
    *_define_required(Double, "at"),
    *_define_required(Boolean, "is_cleared", "is_alerted"),
)

# A root has its own deadline, because release 0.1.0 would recompute the job's without it.
# `status` is "failed" or "running" while its descendants are no success, for the timelines.
roots = _define_table(
    "roots",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id", "job_id"),
    *_define_required(Id, "run_id"),
    *_define_required(Double, "updated_at"),
    *_define_nullable(Double, "deadline"),
    *_define_nullable(ShortString, "status"),
    *_define_required(Json(RootState), "state"),
    Index(f"{PREFIX}roots_by_deadline", "app_id", "deadline"),
    Index(f"{PREFIX}roots_by_job", "job_id", "status"),
)

# `process` is set only while the descendant is running. Rows are clustered by `number`, in about
# the order in which they run: clustered by the hash `id`, each batch would rewrite every page.
descendants = _define_table(
    "descendants",
    Column("number", Key, primary_key=True),
    *_define_required(Key, "id", "root_id"),
    *_define_required(ShortString, "status"),
    *_define_nullable(Id, "process"),
    *_define_nullable(Double, "failed_at"),
    *_define_required(Json(DescendantState), "state"),
    Index(f"{PREFIX}descendants_by_root", "root_id", "status", "number"),
    Index(f"{PREFIX}descendants_by_id", "id", unique=True),
    Index(f"{PREFIX}descendants_by_process", "process"),
)

queues = _define_table(
    "queues",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_required(Double, "seen_at"),
)

# `absent_since` is NULL while the host has a process of release 0.1.0.
legacy_hosts = _define_table(
    "legacy_hosts",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id"),
    *_define_nullable(Double, "absent_since"),
)

# One row for each key of `run.set_key`. Those that succeed have one too: a failure may arrive late.
run_keys = _define_table(
    "run_keys",
    _define_primary_key("id", Key),
    *_define_required(Key, "app_id", "job_id"),
    *_define_required(Double, "seen_at"),
    *_define_required(Boolean, "is_failing"),
    *_define_required(Json(KeyState), "state"),
    Index(f"{PREFIX}run_keys_by_job", "job_id", "is_failing"),
)
