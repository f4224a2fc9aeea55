"""The interface between a host process and its store."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

from cronwatch.events import Event, ProcessInfo, StoredJob
from cronwatch.model import Alert
from cronwatch.recording.run_options import Guards
from cronwatch.runtime.progress import ProgressTracker
from cronwatch.schedules.schedule import Times


class StoreVersion(NamedTuple):
    """`fingerprint` identifies the store and app. `generation` counts the restores from backup."""

    fingerprint: str
    generation: int


class Backend(Guards, Protocol):
    """Construction is cheap: a backend imports its drivers and connects on first use.

    Every `deadline` is a `time.monotonic` value.
    """

    @property
    def is_loaded(self) -> bool:
        """Whether the backend has imported what it needs."""

    @property
    def has_failed(self) -> bool:
        """Whether a call has failed since the last successful `submit`."""

    @property
    def store_version(self) -> StoreVersion | None:
        """As of the latest write."""

    @property
    def checked_at(self) -> float | None:
        """The time of this process's latest successful check."""

    def submit(
        self,
        app: str,
        events: Iterable[tuple[ProcessInfo, Event]],
        live_processes: Collection[ProcessInfo],
    ) -> Mapping[str, bool]:
        """Store `events` and renew the leases of `live_processes`.

        Return, by job name, whether successful runs may now be shipped late.
        """

    def get_comparisons(self, fingerprints: Collection[str]) -> dict[str, Times | None]: ...

    def list_stored_jobs(self) -> list[StoredJob]: ...

    def get_jobs_by_task(self) -> dict[str, str]: ...

    def get_bookmark(self, name: str) -> str | None: ...

    def start(self, ship_all: Callable[[], object], checking: ProgressTracker) -> None:
        """Start the backend's threads, unless they are running.

        `ship_all` submits every journal of this host.
        """

    def set_role(self, *, is_checking: bool, is_standby: bool) -> None:
        """A standby checks and delivers only on request."""

    def release_idle_connection(self) -> None: ...

    def check(self, deadline: float) -> bool:
        """Return whether there may be alerts to deliver."""

    def deliver(self, deadline: float) -> None:
        """Deliver the pending alerts now."""

    def can_deliver(self) -> bool:
        """Return False if the app has channels and none of them works."""

    def take_raised_alerts(self) -> list[Alert]:
        """Return the alerts that this process has raised since the previous call."""

    def stop_checking(self) -> None: ...

    def close(self, deadline: float) -> None: ...

    def after_fork(self) -> None:
        """Drop the parent's connections in a forked child."""
