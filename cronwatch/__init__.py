"""Monitoring for the schedulers that Python apps already run."""

from cronwatch.client import Cronwatch
from cronwatch.errors import CronwatchError, StoreError
from cronwatch.model import Alert, Incident, JobStatus, Run, Slot, Step
from cronwatch.recording.detached import DetachedRun
from cronwatch.recording.job import Job
from cronwatch.recording.run import ActiveRun, current
lazy from cronwatch.recording.loguru_capture import capture_loguru
lazy from cronwatch.recording.structlog_capture import capture_structlog

__all__ = [
    "ActiveRun",
    "Alert",
    "Cronwatch",
    "CronwatchError",
    "DetachedRun",
    "Incident",
    "Job",
    "JobStatus",
    "Run",
    "Slot",
    "Step",
    "StoreError",
    "capture_loguru",
    "capture_structlog",
    "current",
]
