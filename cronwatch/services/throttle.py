"""Debouncing and rate limits for a channel that groups alerts."""

import time
from collections import deque

# Slightly longer than the interval between two shipper batches.
_DEBOUNCE_SECONDS = 0.7
# The maximum delay while alerts keep arriving: of the first message, and of later ones.
_MAX_FIRST_DELAY, _MAX_LATER_DELAY = 10.0, 60.0
# Within the rate limits of every supported service.
_MIN_INTERVAL, _MAX_PER_MINUTE = 1.0, 15


class DeliveryThrottle:
    def __init__(self) -> None:
        self._newest_id = self._first_seen_at = self._newest_seen_at = 0.0
        self._grouped_at = float("-inf")
        self._sent_at = deque([float("-inf")] * _MAX_PER_MINUTE, _MAX_PER_MINUTE)

    def get_delay(self, newest_alert_id: int, newest_alert_age: float) -> float:
        now = time.monotonic()
        if newest_alert_id != self._newest_id:
            self._newest_id = newest_alert_id
            self._newest_seen_at = now - max(0, min(newest_alert_age, _DEBOUNCE_SECONDS))
        self._first_seen_at = self._first_seen_at or now
        is_flooding = now < self._grouped_at + 2 * _MAX_LATER_DELAY
        max_delay = _MAX_LATER_DELAY if is_flooding else _MAX_FIRST_DELAY
        ready_at = min(self._newest_seen_at + _DEBOUNCE_SECONDS, self._first_seen_at + max_delay)
        allowed_at = max(self._sent_at[-1] + _MIN_INTERVAL, self._sent_at[0] + 60)
        return max(0.0, ready_at - now, allowed_at - now)

    def record_send(self, *, is_grouped: bool) -> None:
        self._sent_at.append(time.monotonic())
        self._first_seen_at = 0.0
        if is_grouped:
            self._grouped_at = self._sent_at[-1]
