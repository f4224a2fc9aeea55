"""Reports the queues that a worker consumes. A descendant in any other queue is not awaited."""

from collections.abc import Callable, Iterable

from cronwatch.events import QUEUE_RENEWAL_INTERVAL, QueuesConsumed
from cronwatch.recording.recorder import Recorder
from cronwatch.text import truncate_name


class QueueReporter:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.list_queues: Callable[[], Iterable[str]] = tuple
        self.reset()

    def reset(self) -> None:
        self._reported_queues: set[str] = set()
        self._reported_at = 0.0

    def report_queues(self) -> None:
        """Record the queues if one is new, or if `QUEUE_RENEWAL_INTERVAL` has passed."""
        with self._recorder.report.report_errors():
            now, queues = self._recorder.now(), set(map(truncate_name, self.list_queues()))
            if not 0 <= now - self._reported_at < QUEUE_RENEWAL_INTERVAL:
                self.reset()
            if not queues <= self._reported_queues:
                self._reported_queues, self._reported_at = queues, now
                self._recorder.record(QueuesConsumed(now, sorted(queues)))
