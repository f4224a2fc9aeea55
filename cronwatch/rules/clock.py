"""The app's clock: one time that never goes back, although the clocks of its hosts may.

A host whose clock is behind the app's is either correct, after some clock was ahead, or wrong. It
counts as correct if a recorded forward jump accounts for the difference, and the app is rewound.
Otherwise it works with an offset, until no host has confirmed the app's time for a while.
"""

import msgspec

from cronwatch.rules.state import LEASE_SECONDS, MAX_STALL_SECONDS
from cronwatch.schedules.zones import DAY

# Above the largest supported difference between two hosts, each of which may be 30 s off.
CLOCK_TOLERANCE = 2 * LEASE_SECONDS
# A clock that was never set starts in 1970, 1980 or 2000. This is in 2001.
_MIN_PLAUSIBLE_TIME = 1e9
_JUMP_RETENTION = 7 * DAY
_MAX_OFFSETS = 100


class HostOffset(msgspec.Struct, frozen=True):
    """`seconds` is added to the host's clock. `since` is in the app's time."""

    seconds: float
    since: float


class AppClock(msgspec.Struct, omit_defaults=True):
    """Stored in the app's row. `latest_host` is the host that advanced `latest_at`."""

    latest_at: float
    latest_host: str = ""
    # The longest recent interval without a write, which may have been a forward jump.
    jump_from: float = 0.0
    jump_seconds: float = 0.0
    offsets: dict[str, HostOffset] = {}
    # The first write with an offset since the last one without, and the host that made the latter.
    unconfirmed_since: float | None = None
    confirmed_by: str = ""
    confirmed_at: float = 0.0
    is_disputed: bool = False
    # The last rewind. `rewound_from` is set while the clock that caused it may still be wrong.
    rewound_at: float = 0.0
    rewound_from: float | None = None


class Rewind(msgspec.Struct, frozen=True):
    """No clock was ahead before `jump_from`, which is None if no jump accounts for the rewind.

    The host's clock has had its present setting since `since` at the latest.
    """

    latest_at: float
    since: float
    jump_from: float | None


class ClockChange(msgspec.Struct):
    """What a write must do besides adding `offset` to its clock.

    `resume` is an interval that the app's clock skips and in which no slot is required.
    `confirmed_rewind` is an earlier rewind that has lasted long enough to apply to history too.
    `disagreement` is the difference in seconds between two live hosts, when it is first confirmed.
    """

    offset: float = 0.0
    rewind: Rewind | None = None
    confirmed_rewind: Rewind | None = None
    resume: tuple[float, float] | None = None
    disagreement: float | None = None


def is_unset(time: float, reference: float) -> bool:
    """Return whether `time` was read from a clock that was never set, and `reference` was not."""
    return time < _MIN_PLAUSIBLE_TIME <= reference and reference - time > 365 * DAY


def synchronize_clock(clock: AppClock, host: str, host_time: float) -> ClockChange:
    """Update `clock` for a write that `host` makes at `host_time`."""
    change = ClockChange()
    offset = _get_valid_offset(clock, host, host_time)
    if offset is None and host_time < clock.latest_at - CLOCK_TOLERANCE:
        if _is_explained_by_jump(clock, host_time):
            _rewind_jump(clock, host, host_time, change)
        else:
            offset = _set_offset(clock, host, clock.latest_at - host_time, clock.latest_at)
            clock.is_disputed &= host != clock.confirmed_by
    if offset is not None:
        _apply_offset(clock, host, host_time, offset, change)
    now = host_time + change.offset
    if not change.offset:
        clock.unconfirmed_since, clock.confirmed_by, clock.confirmed_at = None, host, now
        clock.is_disputed &= bool(clock.offsets)
    if now > clock.latest_at:
        _advance_clock(clock, host, now, change)
    return change


def _get_valid_offset(clock: AppClock, host: str, host_time: float) -> HostOffset | None:
    """Discard the offset of a host whose clock has been corrected."""
    offset = clock.offsets.pop(host, None)
    if offset is None:
        return None
    earliest = clock.latest_at - CLOCK_TOLERANCE
    if offset.seconds < 0:
        is_valid = host_time + offset.seconds >= earliest
    else:
        is_valid = host_time < earliest
    if not is_valid:
        return None
    # An offset that was measured against an idle app is too small.
    seconds = offset.seconds
    if host_time + seconds < earliest:
        seconds = clock.latest_at - host_time
    return _set_offset(clock, host, seconds, offset.since)


def _set_offset(clock: AppClock, host: str, seconds: float, since: float) -> HostOffset:
    offset = clock.offsets[host] = HostOffset(seconds, since)
    if len(clock.offsets) > _MAX_OFFSETS:
        del clock.offsets[next(iter(clock.offsets))]  # the least recently used
    return offset


def _is_explained_by_jump(clock: AppClock, host_time: float) -> bool:
    earliest = max(clock.jump_from, clock.latest_at - clock.jump_seconds) - CLOCK_TOLERANCE
    return host_time >= earliest and not is_unset(host_time, clock.latest_at)


def _rewind_jump(clock: AppClock, host: str, host_time: float, change: ClockChange) -> None:
    """If another host makes a second rewind necessary, it is live: give it an offset."""
    seconds, other_host = clock.latest_at - host_time, clock.latest_host
    is_repeated = other_host not in (host, "") and abs(host_time - clock.rewound_at) < DAY
    if is_repeated:
        previous = clock.offsets.get(other_host, HostOffset(0.0, host_time))
        _set_offset(clock, other_host, previous.seconds - seconds, host_time)
        _record_dispute(clock, seconds, change)
    change.rewind = Rewind(clock.latest_at, host_time, clock.jump_from)
    _reset_clock(clock, host, host_time, rewound_from=None)


def _apply_offset(
    clock: AppClock, host: str, host_time: float, offset: HostOffset, change: ClockChange
) -> None:
    """Use `offset`, or adopt the host's clock if no other host has the app's any more."""
    now = host_time + offset.seconds
    if clock.unconfirmed_since is None:
        clock.unconfirmed_since = now
    if clock.confirmed_at > offset.since and now > offset.since + MAX_STALL_SECONDS:
        _record_dispute(clock, abs(offset.seconds), change)
    timeout = DAY if clock.is_disputed else MAX_STALL_SECONDS
    if now <= clock.unconfirmed_since + timeout or is_unset(host_time, now):
        change.offset = offset.seconds
        return
    clock.offsets.clear()
    if offset.seconds > 0:
        change.rewind = Rewind(clock.latest_at, clock.latest_at - offset.seconds, None)
        _reset_clock(clock, host, host_time, rewound_from=now)
    else:
        change.resume = (now, host_time)


def _record_dispute(clock: AppClock, seconds: float, change: ClockChange) -> None:
    if not clock.is_disputed:
        clock.is_disputed, change.disagreement = True, seconds


def _reset_clock(clock: AppClock, host: str, now: float, rewound_from: float | None) -> None:
    clock.latest_at = clock.rewound_at = now
    clock.latest_host, clock.rewound_from = host, rewound_from
    clock.jump_from = clock.jump_seconds = 0.0


def _advance_clock(clock: AppClock, host: str, now: float, change: ClockChange) -> None:
    previous, seconds = clock.latest_at, now - clock.latest_at
    if is_unset(previous, now):
        change.resume = (previous, now)
    elif clock.rewound_from is not None and now >= clock.rewound_from - CLOCK_TOLERANCE:
        rewound_seconds = clock.rewound_from - clock.rewound_at
        if seconds >= rewound_seconds - CLOCK_TOLERANCE:  # the clock was behind, and is corrected
            change.resume = (previous, previous + rewound_seconds)
        clock.rewound_from = None
    elif clock.rewound_from is not None and now > clock.rewound_at + DAY:
        change.confirmed_rewind = Rewind(clock.rewound_from, clock.rewound_at, None)
        clock.rewound_from = None
    is_jump_expired = previous > clock.jump_from + clock.jump_seconds + _JUMP_RETENTION
    if seconds > CLOCK_TOLERANCE and (seconds >= clock.jump_seconds or is_jump_expired):
        clock.jump_from, clock.jump_seconds = previous, seconds
    clock.latest_at, clock.latest_host = now, host
