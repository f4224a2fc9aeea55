"""One process's services on a database. Importing this module imports SQLAlchemy."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from cronwatch.channels.base import SEND_TIMEOUT
from cronwatch.channels.builtin import LogChannel
from cronwatch.config import ClientConfig
from cronwatch.errors import CronwatchError
from cronwatch.events import Event, ProcessInfo
from cronwatch.model import Alert
from cronwatch.recording.journal_reader import remove_abandoned_journals
from cronwatch.recording.recorder import Recorder
from cronwatch.rules import batching
from cronwatch.runtime.backend import StoreVersion
from cronwatch.runtime.host_clock import HostClock
from cronwatch.runtime.pauses import PauseDetector
from cronwatch.runtime.progress import StallMarkers
from cronwatch.runtime.write_marker import WriteMarker
from cronwatch.services.checker import Checker
from cronwatch.services.commands import CommandService
from cronwatch.services.delivery import ChannelDispatcher
from cronwatch.services.holds import start_lease_hold, start_outage_hold
from cronwatch.services.ingest import ingest_events
from cronwatch.services.isolation import ingest_isolating_failures, may_be_caused_by_data
from cronwatch.services.queries import Queries
from cronwatch.services.retention import RetentionTask
from cronwatch.services.schedulers import review_processes
from cronwatch.services.unit_of_work import UnitOfWork, begin_unit
from cronwatch.store import outbox, processes
from cronwatch.store.database import Database
from cronwatch.system.threads import DeadlineCaller

_CHANNEL_REFRESH_SECONDS = 3_600.0
_MAX_RAISED_ALERTS = 10_000


class DatabaseSession:
    """`on_commit(has_alerts)` is called after each write for this process's app."""

    def __init__(
        self,
        database: Database,
        config: ClientConfig,
        recorder: Recorder,
        pauses: PauseDetector,
        on_commit: Callable[[bool], None],
    ) -> None:
        self._database = database
        self._config = config
        self._pauses = pauses
        self._on_commit = on_commit
        self._process = process = recorder.journal.process_info
        self._now, self._report = recorder.now, recorder.report
        self.clock = HostClock(recorder.now, process, recorder.journal.root)
        now, report = self.clock.get_app_time, recorder.report
        self._raised_alerts: deque[Alert] = deque(maxlen=_MAX_RAISED_ALERTS)
        self._channels_registered_at = 0.0
        # None until this process's lease and channels are in the store.
        self.store_version: StoreVersion | None = None

        journal_root = recorder.journal.root
        self._stall_markers = StallMarkers(journal_root, process.app)
        self._write_marker = WriteMarker(journal_root, process.app)
        self.queries = Queries(database, now)
        self.commands = CommandService(self.queries, self.begin)
        self.checker = Checker(database, self.begin, process, config.channels, now)
        self.retention = RetentionTask(
            partial(self.begin, process.app),
            config.retention,
            now,
            # File ages are measured by this host's clock, which may be ahead of the app's.
            on_start=lambda: remove_abandoned_journals(
                journal_root, config.retention - min(0.0, self.clock.offset)
            ),
        )
        self.dispatchers = {
            name: ChannelDispatcher(
                database,
                self.begin,
                process,
                name,
                channel_config.channel,
                now=now,
                report=report,
                redact=recorder.redact,
                add_link=config.add_dashboard_link,
                send_with_deadline=DeadlineCaller(recorder.now, SEND_TIMEOUT),
            )
            for name, channel_config in config.channels.items()
        }

    def submit(
        self,
        app: str,
        events: Iterable[tuple[ProcessInfo, Event]],
        live_processes: Collection[ProcessInfo],
    ) -> Mapping[str, bool]:
        batch: list[tuple[ProcessInfo, Event]] = []

        def load_batch() -> list[tuple[ProcessInfo, Event]]:
            batch.extend(events)
            return batch

        try:
            with self.begin(app, live_processes, load_batch) as unit:
                ingest_events(unit, batch, self._report)
                return {job.name: batching.is_batchable(job, unit.now) for job in unit.loaded_jobs}
        except Exception as error:
            if not batch or not may_be_caused_by_data(error):
                # Whatever its type, an error that no event has caused is an outage.
                self._database.has_failed |= app == self._process.app
                raise
        with self.begin(app, live_processes):
            pass
        ingest_isolating_failures(partial(self.begin, app), batch, self._report)
        return {}

    def take_raised_alerts(self) -> list[Alert]:
        raised = self._raised_alerts
        return [self._config.add_dashboard_link(raised.popleft()) for _ in range(len(raised))]

    @contextmanager
    def begin(
        self,
        app: str,
        live_processes: Collection[ProcessInfo] = (),
        load_events: Callable[[], list[tuple[ProcessInfo, Event]]] = list,
    ) -> Iterator[UnitOfWork]:
        """A unit of work that first records what this process knows: outages, channels, leases.

        `load_events` is called under the app's lock. Its result is converted to the app's time.
        """
        is_own_app = app == self._process.app
        with begin_unit(
            self._database,
            app,
            self._now,
            log_alert=self._log_unrouted_alert,
            log_all=is_own_app and not self._config.channels,
            report=self._report,
        ) as unit:
            self.clock.begin_write(unit, load_events())
            follows_outage = self._follows_outage()
            if follows_outage:
                start_outage_hold(unit)
            if not is_own_app:
                _renew_leases(unit, live_processes)
                yield unit
                return
            if self._pauses.take_recent_pause():
                start_lease_hold(unit)
            is_counted = self._write_marker.begin_write(unit)
            version = StoreVersion(unit.transaction.store_fingerprint, unit.transaction.generation)
            is_arriving = follows_outage or version != self.store_version
            has_registered = self._register_channels(unit, is_arriving)
            _renew_leases(unit, {*live_processes, self._process} if is_arriving else live_processes)
            yield unit
        self._write_marker.end_write(unit, is_counted)
        self._set_store_version(version)
        self._raised_alerts.extend(pending.alert for pending in unit.alerts)
        if has_registered:
            self._channels_registered_at = unit.now
        if follows_outage:
            self._database.has_failed = False
        self._report.clear_topic("store")
        self._on_commit(bool(unit.alerts) or is_arriving)

    def _log_unrouted_alert(self, alert: Alert) -> None:
        LogChannel.write(self._config.add_dashboard_link(alert))
        # If a channel's row was deleted, registering it again enqueues the open incidents' alerts.
        self._channels_registered_at = 0.0

    def _follows_outage(self) -> bool:
        """A new process learns of an outage from the marker that earlier ones left on this host."""
        is_first_write = self.store_version is None
        return self._database.has_failed or (
            is_first_write and self._stall_markers.exists("shipping")
        )

    def _set_store_version(self, version: StoreVersion) -> None:
        previous, self.store_version = self.store_version, version
        if previous is not None and previous.fingerprint != version.fingerprint:
            self._report(
                CronwatchError(
                    f"the store {self._database.url} was deleted or replaced, so its history is "
                    "gone; monitoring continues in the new one"
                )
            )

    def _register_channels(self, unit: UnitOfWork, is_arriving: bool) -> bool:
        is_stale = abs(unit.now - self._channels_registered_at) > _CHANNEL_REFRESH_SECONDS
        if not is_arriving and not is_stale:
            return False
        for name, channel_config in self._config.channels.items():
            outbox.register_channel(
                unit.transaction, name, channel_config.routes, unit.now, retry_refused=is_arriving
            )
        return True


def _renew_leases(unit: UnitOfWork, live_processes: Collection[ProcessInfo]) -> None:
    review_processes(unit, processes.renew_leases(unit.transaction, live_processes, unit.now))
