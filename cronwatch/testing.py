"""Test helpers: a fake clock, a recording channel, and a client and pytest fixture with both."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cronwatch.channels.base import Channel, Message
from cronwatch.client import Cronwatch
from cronwatch.config import get_state_directory
from cronwatch.durations import Duration, to_seconds
from cronwatch.model import Alert, JobStatus


class FakeClock:
    """For `Cronwatch(clock=...)`. Only `set` and `advance` change it. Naive times are UTC."""

    def __init__(self, start: datetime | str | None = None) -> None:
        self.set(start or datetime.now(UTC))

    def __call__(self) -> datetime:
        return self._now

    def set(self, moment: datetime | str) -> None:
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        self._now = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)

    def advance(self, duration: Duration = 0, **units: float) -> None:
        """Advance by a `duration` such as '1h', or by `timedelta` keyword arguments."""
        self._now += timedelta(
            seconds=to_seconds(duration, "duration", allow_zero=True)
        ) + timedelta(**units)


class RecordingChannel(Channel):
    name = "recording"
    uses_network = False

    def __init__(self) -> None:
        self.alerts: list[Alert] = []

    def send(self, message: Message) -> None:
        self.alerts.append(message.alert)

    @property
    def kinds(self) -> list[str]:
        return [alert.kind for alert in self.alerts]


class Rehearsal(Cronwatch):
    """A client with a fake `clock`. It sends alerts to `channel` and errors to `errors`."""

    def __init__(self, store: str = "sqlite://", **options: Any) -> None:
        self.clock, self.channel = FakeClock(), RecordingChannel()
        self.errors: list[Exception] = []
        defaults: dict[str, Any] = {
            "app": "test",
            "alerts": [self.channel],
            "clock": self.clock,
            "on_error": self.errors.append,
            "enabled": True,
        }
        super().__init__(store, **defaults | options)

    def status(self, name: str) -> JobStatus:
        jobs = {job.name: job for job in self.jobs()}
        if name not in jobs:
            raise AssertionError(f"there is no job named {name!r}; the jobs are {list(jobs)}")
        return jobs[name]

    def advance(self, duration: Duration) -> list[Alert]:
        """Advance the clock by `duration`, check, and return the alerts raised."""
        self.flush()
        self.clock.advance(duration)
        return self.check()


if find_spec("pytest"):
    import pytest

    @pytest.fixture
    def rehearsal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Rehearsal]:
        """Yield a `Rehearsal`. Clients created with default arguments share its store and app."""
        for name in ("CRONWATCH_STORE", "CRONWATCH_ALERTS", "CRONWATCH_ENABLED"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("CRONWATCH_DIR", str(tmp_path / "cronwatch"))
        monkeypatch.setenv("CRONWATCH_APP_ID", "test")
        with Rehearsal(f"sqlite:///{get_state_directory()}/cronwatch.db") as client:
            yield client
