"""The adapter kit: the only module, besides `cronwatch` itself, that an adapter may import."""

from cronwatch.adapter.context import Link
from cronwatch.adapter.entries import Entry, EntrySnapshot, Timing, parse_cron_candidate
from cronwatch.adapter.messages import DispatchContext, create_stamp, hand_off_slot
from cronwatch.adapter.namer import NameCandidate, Namer
from cronwatch.adapter.naming import OneOffNamer, get_qualified_name
from cronwatch.adapter.options import exclude_task
from cronwatch.adapter.polling import SchedulerPoller
from cronwatch.adapter.runs import Attempt, PicklableAttempt, RunRecorder
from cronwatch.adapter.watch import BaseWatch, require_package
from cronwatch.errors import register_interrupt_exception
from cronwatch.model import EXPIRY_REASON
from cronwatch.recording.log_capture import ignore_logger
from cronwatch.recording.run import call_in_run, call_in_run_async
from cronwatch.recording.sends import OutgoingMessage, is_generated_id, prepare_send
from cronwatch.schedules.comparison import NextFireFunction
from cronwatch.schedules.cron import EVERY, LAST, Cron, Days
from cronwatch.schedules.enumeration import ScheduleEvaluationError
from cronwatch.schedules.io_detection import call_detecting_io
from cronwatch.schedules.schedule import DstDelay, Interval
from cronwatch.schedules.zones import get_local_zone, get_zone_name

__all__ = [
    "EVERY",
    "EXPIRY_REASON",
    "LAST",
    "Attempt",
    "BaseWatch",
    "Cron",
    "Days",
    "DispatchContext",
    "DstDelay",
    "Entry",
    "EntrySnapshot",
    "Interval",
    "Link",
    "NameCandidate",
    "Namer",
    "NextFireFunction",
    "OneOffNamer",
    "OutgoingMessage",
    "PicklableAttempt",
    "RunRecorder",
    "ScheduleEvaluationError",
    "SchedulerPoller",
    "Timing",
    "call_detecting_io",
    "call_in_run",
    "call_in_run_async",
    "create_stamp",
    "exclude_task",
    "get_local_zone",
    "get_qualified_name",
    "get_zone_name",
    "hand_off_slot",
    "ignore_logger",
    "is_generated_id",
    "parse_cron_candidate",
    "prepare_send",
    "register_interrupt_exception",
    "require_package",
]
