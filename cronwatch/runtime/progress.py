"""Tracks whether shipping and checking make progress, in this process and on this host.

A stall is recorded in a marker file, whose modification time is the stall's start and whose content
is its cause. So a stall can span short-lived processes, and `doctor` and `/health` can see it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from cronwatch.errors import CronwatchError, describe_error
from cronwatch.rules.clock import is_unset
from cronwatch.rules.state import MAX_STALL_SECONDS
from cronwatch.system.files import replace_file
from cronwatch.text import collapse_whitespace, compute_digest, truncate_text

type Activity = Literal["shipping", "checking"]

# An attempt that has taken this long counts as stalled, although it has not failed.
HANG_SECONDS = 5.0

_MAX_CAUSE_LENGTH = 500


class Stall(NamedTuple):
    """There was no progress from `since` to `until`."""

    activity: Activity
    since: float
    until: float
    cause: str

    @property
    def is_overdue(self) -> bool:
        return self.until > self.since + MAX_STALL_SECONDS and not is_unset(self.since, self.until)

    def extend_to(self, since: float) -> Stall:
        """Start at `since` if that is earlier. Ignore a start that a wrong clock recorded."""
        starts = (start for start in (self.since, since) if not is_unset(start, self.until))
        return self._replace(since=min((self.until, *starts)))


class ProgressTracker:
    """One activity's attempts, which never overlap. Any exception counts as a failure."""

    def __init__(self, activity: Activity, now: Callable[[], float]) -> None:
        self.activity = activity
        self.has_succeeded = False
        self._now = now
        self._failure: Stall | None = None
        # The start of the current attempt, by `now` and by the monotonic clock.
        self._attempt: tuple[float, float] | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._attempt = (self._now(), time.monotonic())
        try:
            yield
        except Exception as error:
            since = self._failure.since if self._failure else self._attempt[0]
            cause = str(error) if isinstance(error, CronwatchError) else describe_error(error)
            stall = Stall(self.activity, self._attempt[0], self._now(), cause)
            self._failure = stall.extend_to(since)
            raise
        else:
            self._failure, self.has_succeeded = None, True
        finally:
            self._attempt = None

    def record_progress(self) -> None:
        """Call this inside an attempt that has more to do."""
        self._failure, self._attempt = None, (self._now(), time.monotonic())

    def reset(self) -> None:
        """Another process has taken over the activity."""
        self._failure, self.has_succeeded = None, False

    def is_hanging(self, min_seconds: float) -> bool:
        attempt = self._attempt
        return attempt is not None and time.monotonic() > attempt[1] + min_seconds

    def get_stall(self, hang_seconds: float = HANG_SECONDS) -> Stall | None:
        failure, attempt = self._failure, self._attempt
        if attempt is None or not self.is_hanging(hang_seconds):
            return failure
        if failure is not None:
            return failure._replace(until=self._now())
        return Stall(self.activity, attempt[0], self._now(), "the current attempt has not returned")


class StallMarkers:
    """No method raises OSError: without the directory, a process knows only its own stalls."""

    def __init__(self, journal_root: Path, app: str | None) -> None:
        """With `app=None`, `list_stalls` covers every app."""
        prefix = journal_root.name
        app_key = "*" if app is None else compute_digest(app)
        self._directory = journal_root.parent
        self._names: dict[Activity, str] = {
            "shipping": f"{prefix}-unreached",
            "checking": f"{prefix}-unchecked-{app_key}",
        }

    def exists(self, activity: Activity) -> bool:
        return (self._directory / self._names[activity]).exists()

    def save(self, stall: Stall) -> Stall:
        """Return `stall`, extended back to the start that another process has recorded."""
        path = self._directory / self._names[stall.activity]
        cause = truncate_text(collapse_whitespace(stall.cause), _MAX_CAUSE_LENGTH)
        with suppress(OSError):
            stall = stall.extend_to(path.stat().st_mtime)
        with suppress(OSError):
            replace_file(path, cause.encode(errors="replace"), stall.since)
        return stall._replace(cause=cause)

    def delete(self, activity: Activity) -> None:
        with suppress(OSError):
            (self._directory / self._names[activity]).unlink()

    def list_stalls(self, now: float) -> list[Stall]:
        stalls = []
        for activity, pattern in self._names.items():
            for path in self._directory.glob(pattern):
                with suppress(OSError):
                    cause = path.read_text(errors="replace") or "the store is unreachable"
                    stalls.append(Stall(activity, path.stat().st_mtime, now, cause))
        return stalls
