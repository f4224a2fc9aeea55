"""The signals that do not go through the store: `store_down` and the heartbeat.

A marker file for each channel records that `store_down` was sent, and for which activity. So one
process per host sends the alert, and any process that succeeds at that activity sends the recovery.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from cronwatch.channels.base import Channel, Message
from cronwatch.channels.builtin import LogChannel
from cronwatch.channels.http import HttpClient, check_response
from cronwatch.config import ClientConfig
from cronwatch.durations import format_duration
from cronwatch.errors import CronwatchError, ErrorReporter, describe_error
from cronwatch.model import Alert
from cronwatch.recording.recorder import Recorder
from cronwatch.routing import matches_any_route
from cronwatch.rules.messages import build_app_alert
from cronwatch.runtime.progress import HANG_SECONDS, ProgressTracker, Stall, StallMarkers
from cronwatch.schedules.formatting import format_datetime
from cronwatch.schedules.zones import DAY
from cronwatch.system.threads import start_call
from cronwatch.text import compute_digest

_HEARTBEAT_SECONDS = 60.0
_SEND_WAIT_SECONDS = 10.0
_CLAIM_SECONDS = 120.0
# A longer time between two evaluations means that this process was paused.
_PAUSE_SECONDS = 60.0


class Heartbeat:
    def __init__(self, url: str | None, report: ErrorReporter) -> None:
        self._url = url
        self._report = report
        self._http = HttpClient()
        self._pinged_check_at = float("-inf")

    def ping(self, checked_at: float | None, can_deliver: Callable[[], bool]) -> None:
        """`checked_at` is the time of the latest successful check."""
        if self._url is None or checked_at is None:
            return
        if abs(checked_at - self._pinged_check_at) < _HEARTBEAT_SECONDS:
            return
        self._pinged_check_at = checked_at
        if not can_deliver():
            return
        try:
            request = start_call("heartbeat", partial(self._http.request, "GET", self._url))
            check_response(request.result(_HEARTBEAT_SECONDS / 2), "heartbeat_url")
            self._report.clear_topic("heartbeat")
        except Exception as error:
            self._report(
                CronwatchError(f"the heartbeat failed: {str(error) or 'timed out'}"),
                topic="heartbeat",
            )


class StoreOutageMonitor:
    """Sends `store_down` when a tracked activity is overdue, and again daily."""

    def __init__(
        self, config: ClientConfig, recorder: Recorder, trackers: Sequence[ProgressTracker]
    ) -> None:
        self._config = config
        self._recorder = recorder
        self._trackers = trackers
        self._process = recorder.journal.process_info
        self._journal_root = recorder.journal.root
        self.markers = StallMarkers(self._journal_root, self._process.app)
        self._channels = {name: each.channel for name, each in config.channels.items()}
        self._channels = self._channels or {"log": LogChannel()}
        # Kept in memory too, since a process that does make progress deletes the markers.
        self._alerted: dict[str, tuple[float, str]] = {}
        self._sends: dict[str, Future[None]] = {}
        self._lock = threading.Lock()
        self._evaluated_at = time.monotonic()
        self.overdue_stall: Stall | None = None

    def evaluate(
        self, hang_seconds: float = HANG_SECONDS, timeout: float = _SEND_WAIT_SECONDS
    ) -> None:
        """Update the markers, and wait up to `timeout` seconds for the alerts that result."""
        with self._lock:
            was_paused = time.monotonic() > self._evaluated_at + _PAUSE_SECONDS
            self._evaluated_at = time.monotonic()
            self._sends = {name: send for name, send in self._sends.items() if not send.done()}
            stalls, healthy_activities = [], set[str]()
            for tracker in self._trackers:
                if stall := tracker.get_stall(float("inf") if was_paused else hang_seconds):
                    cause = self._recorder.redact.mask(stall.cause)
                    stalls.append(self.markers.save(stall._replace(cause=cause)))
                elif tracker.has_succeeded:
                    self.markers.delete(tracker.activity)
                    healthy_activities.add(tracker.activity)
            self.overdue_stall = next((stall for stall in stalls if stall.is_overdue), None)
            if self.overdue_stall is not None:
                self._send_outage_alert(self.overdue_stall)
            elif healthy_activities:
                self._send_recovery(healthy_activities)
            sends = list(self._sends.values())
        if sends:
            wait(sends, timeout)

    def _send_outage_alert(self, stall: Stall) -> None:
        duration = format_duration(stall.until - stall.since, units=2)
        cause = f"{stall.activity} has made no progress for {duration}: {stall.cause}"
        lines = [
            f"Why: {cause}",
            f"Store: {self._config.store_url}",
            "Jobs run as usual, but failures and misses may go unreported until this is fixed.",
            f"Since: {format_datetime('UTC', stall.since)}",
        ]
        alert = self._build_alert("store_down", "is down", lines, cause)
        configs = self._config.channels
        routed = [name for name in configs if matches_any_route(configs[name].routes, alert)]
        # Routes that match no channel must not hide that monitoring is down.
        for name in routed or self._channels:
            if name not in self._sends and self._claim_alert(name, stall.activity):
                on_success = partial(self._confirm_alert, name)
                self._start_send(name, alert, on_success, partial(self._release_alert, name))

    def _send_recovery(self, healthy_activities: set[str]) -> None:
        for name in self._channels.keys() - self._sends.keys():
            activity = self._get_alerted_activity(name)
            if activity and activity in healthy_activities and self._release_alert(name):
                lines = ["Monitoring works again.", "Was: store_down"]
                alert = self._build_alert("recovered", "recovered", lines)
                self._start_send(name, alert, None, partial(self._claim_alert, name, activity))

    def _build_alert(self, kind: str, headline: str, lines: list[str], cause: str = "") -> Alert:
        app = self._process.app
        return build_app_alert(
            app,
            kind,
            f"The store {headline}",
            [*lines, f"Host: {self._process.host}"],
            self._recorder.now(),
            cause=cause,
            about=None if cause else "store_down",
            subject=compute_digest(app, "store"),
        )

    def _start_send(
        self,
        name: str,
        alert: Alert,
        on_success: Callable[[], None] | None,
        on_failure: Callable[[], object],
    ) -> None:
        """Each channel has its own thread, so one that hangs delays no other."""
        channel: Channel = self._channels[name]

        def send() -> None:
            try:
                channel.send(Message(alert))
            except (Exception, SystemExit) as error:
                on_failure()
                failure = CronwatchError(f"{channel} failed: {describe_error(error)}")
                self._recorder.report(failure, topic=name)
            else:
                if on_success is not None:
                    on_success()

        self._sends[name] = start_call("send", send)

    def _get_marker(self, channel_name: str) -> Path:
        key = compute_digest(self._process.app, channel_name)
        return self._journal_root.with_name(f"{self._journal_root.name}-down-{key}")

    def _get_alerted_activity(self, channel_name: str) -> str | None:
        with suppress(OSError):
            return self._get_marker(channel_name).read_text() or "shipping"
        return self._alerted.get(channel_name, (0, None))[1]

    def _claim_alert(self, channel_name: str, activity: str) -> bool:
        """Return whether this process must send today's alert to the channel."""
        now, marker = self._recorder.now(), self._get_marker(channel_name)
        if abs(now - self._alerted.get(channel_name, (-DAY,))[0]) < DAY:
            return False
        with suppress(OSError):  # without a shared directory, every process sends its own
            if marker.exists() and abs(now - marker.stat().st_mtime) > DAY:
                marker.unlink(missing_ok=True)
            try:
                marker.touch(0o600, exist_ok=False)
            except FileExistsError:
                return False
            marker.write_text(activity)
            # Backdated, so that the claim expires if this process exits in mid-send.
            os.utime(marker, (now, now - DAY + _CLAIM_SECONDS))
        self._alerted[channel_name] = (now, activity)
        return True

    def _confirm_alert(self, channel_name: str) -> None:
        with suppress(OSError):
            now = self._recorder.now()
            os.utime(self._get_marker(channel_name), (now, now))

    def _release_alert(self, channel_name: str) -> bool:
        """Return whether this process must send the recovery to the channel."""
        has_alerted = self._alerted.pop(channel_name, None) is not None
        with suppress(OSError):
            self._get_marker(channel_name).unlink()
            return True
        return has_alerted and not os.access(self._journal_root.parent, os.W_OK)
