"""Reports set-up problems, and renews them in the store for as long as they last."""

from msgspec.structs import replace

from cronwatch.errors import CronwatchError
from cronwatch.events import PROBLEM_TTL, ProblemCleared, ProblemReported
from cronwatch.recording.recorder import Recorder
from cronwatch.text import collapse_whitespace, compute_digest, escape_controls, truncate_text

# How long an app may take to add its entries before their absence is a problem.
STARTUP_TIMEOUT = 300.0

_MAX_TEXT_LENGTH = 1_000
_RENEWAL_INTERVAL = PROBLEM_TTL / 3


class ProblemReporter:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._events: dict[str, ProblemReported] = {}
        self._renewed_at = recorder.now()

    def report_problem(self, key: str, text: str, *, notice: bool = False) -> None:
        """Pass `text` to `on_error`, and store it for `doctor`. With `notice`, also alert.

        `key` identifies the problem in all processes of the app. Until `clear_problem(key)`,
        another call with that `key` costs one lookup and does nothing.
        """
        if key in self._events:
            return
        recorder = self._recorder
        with recorder.report.report_errors():
            text = escape_controls(collapse_whitespace(recorder.redact(text)))
            text = truncate_text(text, _MAX_TEXT_LENGTH)
            event = ProblemReported(recorder.now(), compute_digest(key), text, notice)
            if self._events.setdefault(key, event) is event:
                recorder.record(event)
                recorder.report(CronwatchError(text), topic=event.key)

    def clear_problem(self, key: str) -> None:
        """Do nothing unless this process has reported `key`."""
        if event := self._events.pop(key, None):
            self._recorder.report.clear_topic(event.key)
            self._recorder.record(ProblemCleared(self._recorder.now(), event.key))

    def renew_problems(self, *, force: bool = False) -> None:
        # Read first, so that a concurrent `clear_problem` has the later time.
        now = self._recorder.now()
        if force or abs(now - self._renewed_at) >= _RENEWAL_INTERVAL:
            self._renewed_at = now
            for event in list(self._events.values()):
                self._recorder.record(replace(event, at=now, is_renewal=True))

    def after_fork(self) -> None:
        self._events = {}  # the child would not see the parent clear them
