"""When each process, host and channel was able to work. A mask is an int with a bit per second."""

import math
from functools import reduce
from operator import or_

from tests.simulation.history import CHANNELS

STORE_FAULTS = ("outage", "store_timeout", "driver_error")
HOST_PAUSES = ("pause", "suspend")
CHANNEL_FAULTS = ("channel_error", "channel_timeout")

# From the documentation.
LEASE_SECONDS = 60
HOLD_SECONDS, MAX_HOLD_SECONDS = 60, 180
STALL_SECONDS = 600
MAX_BACKOFF_SECONDS = 300
TASK_FAILURE_DELAY = 60
SEND_TIMEOUT, CLAIM_SECONDS = 60, 75
# The documented "few seconds", with the simulation's polls of 6 s: a standby's takeover (15 s and
# a poll), its notification or two scans of a journal, and then a check and a delivery.
SHIPPING_SECONDS = 30
REACTION_SECONDS = 45
CRON_CHECK_SECONDS = 60
# Above the largest difference between a correct clock and the true time.
SKEW_SECONDS = 4


def combine_masks(masks):
    return reduce(or_, masks, 0)


class Availability:
    def __init__(self, history):
        self._history = history
        self.always = self.build_mask(0, history.duration)
        self.checkers = [process for process in history.processes if process.is_checking]
        self.has_cron_checker = any(not process.is_long_lived for process in self.checkers)
        self.checking = combine_masks(map(self.get_checking_mask, self.checkers))
        self.channels = {channel: self._build_channel_mask(channel) for channel in CHANNELS}

    def build_mask(self, start, end):
        """Return the seconds that overlap the interval."""
        duration = self._history.duration
        first, last = math.floor(min(max(0, start), duration + 1)), math.floor(min(end, duration))
        return ((1 << last - first + 1) - 1) << first if last >= first else 0

    def find_deadline(self, mask, start, seconds):
        """Return when `mask` has first held for `seconds` without a break, or infinity."""
        if start == math.inf:
            return math.inf
        index = f"{mask & self.always:b}"[::-1].find("1" * seconds, max(0, math.ceil(start)))
        return math.inf if index < 0 else index + seconds

    def list_faults(self, kinds, start=0, end=math.inf, target=None):
        return [
            fault
            for fault in self._history.faults
            if fault.kind in kinds
            and fault.start <= end
            and fault.end >= start
            and target in (None, fault.target)
        ]

    def get_fault_mask(self, kinds, target=None, *, seconds_after=0):
        faults = self.list_faults(kinds, target=target)
        return combine_masks(
            self.build_mask(fault.start, fault.end + seconds_after) for fault in faults
        )

    def get_frozen_mask(self, process, *, seconds_after=0):
        frozen = self.get_fault_mask(["freeze"], process.name, seconds_after=seconds_after)
        return frozen | self.get_fault_mask(HOST_PAUSES, process.host, seconds_after=seconds_after)

    def get_running_mask(self, process):
        """A cron checker stands for the time until the next one."""
        end = process.end
        if process.role == "checker" and not process.was_killed:
            end = process.start + CRON_CHECK_SECONDS
        return self.build_mask(process.start, end) & ~self.get_frozen_mask(process)

    def get_working_mask(self, process):
        """The process runs and can reach the store."""
        return self.get_running_mask(process) & ~self.get_fault_mask(STORE_FAULTS, process.host)

    def get_checking_mask(self, process):
        if not process.is_long_lived and self.list_faults(
            STORE_FAULTS, process.start, process.end, process.host
        ):
            return 0
        return self.get_working_mask(process)

    def _build_channel_mask(self, channel):
        """A retry waits at most as long as the channel has failed; an unfinished send, its claim."""
        intervals = [
            (fault.start, fault.end) for fault in self.list_faults(CHANNEL_FAULTS, target=channel)
        ]
        sends = [send for send in self._history.sends if send.channel == channel]
        masks = []
        for send in filter(self.was_interrupted, sends):
            masks.append(self.build_mask(send.start, send.start + CLAIM_SECONDS))
            if send.end > send.start + SEND_TIMEOUT:
                intervals.append((send.start, send.start + SEND_TIMEOUT))
        for start, end in intervals:
            successes = [
                send.end
                for send in sends
                if send.is_delivered and send.end < start and send.alert.job
            ]
            since = min(each for each, until in intervals if until >= max(successes, default=0))
            masks.append(self.build_mask(start, end + min(MAX_BACKOFF_SECONDS, end - since)))
        return self.always & ~combine_masks(masks)

    def was_interrupted(self, send):
        """The sender hung, died, froze or lost the store before it could record the result."""
        moment = self.build_mask(send.start, send.end + 1)
        if "store_down" in (send.alert.kind, *send.alert.about):  # sent without the store
            is_dead = send.process.end < send.end + 1
            return send.end > send.start + 1 or is_dead
        is_cut_off = moment & ~self.get_working_mask(send.process)
        is_flaky = self.list_faults(
            ["flaky_connection"], send.start, send.end + 1, send.process.name.partition(".")[0]
        )
        is_killed = send.process.was_killed and send.process.end < send.end + 1
        return send.end > send.start + 1 or bool(is_cut_off or is_flaky or is_killed)

    def find_shipping_deadline(self, host, time):
        """Return by when an event that `host` recorded at `time` must be in the store."""
        processes = [process for process in self._history.processes if process.host == host]
        daemons = [process for process in processes if process.is_long_lived]
        deadlines = [
            self.find_deadline(self.get_working_mask(process), time, SHIPPING_SECONDS)
            for process in daemons
        ]
        # A script leaves its journal to the host's active process, if there is one.
        active = combine_masks(
            self.build_mask(each.start, each.end) for each in daemons if each.is_checking
        )
        deadlines += [
            process.end
            for process in processes
            if not process.is_long_lived
            and not process.was_killed
            and process.exit_start >= time
            and not self.build_mask(process.start, process.end)
            & (active | ~self.get_working_mask(process))
        ]
        return min(deadlines, default=math.inf)

    def was_discarded(self, host, time):
        """An event that `host` recorded at `time` may have been on a disk that was discarded."""
        return bool(
            self.list_faults(
                ["discarded_disk"], time, self.find_shipping_deadline(host, time), host
            )
        )

    def list_restores(self, start, end):
        """Return the restores that undid part of the interval."""
        return [fault for fault in self.list_faults(["restore"], start) if fault.value <= end]
