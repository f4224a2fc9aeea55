"""The table of alert kinds and job statuses. A new kind is one row of `ALERT_KINDS`.

Ranks are stored in the `rank` column of the jobs table, so a released rank never changes and is
never reused. A lower rank is more severe, and may be negative.
"""

from typing import Literal, NamedTuple

type Severity = Literal["error", "warning", "info"]
type Tone = Literal["bad", "warn", "good", "busy", "idle"]


class JobStatusKind(NamedTuple):
    rank: int
    tone: Tone  # selects the colour on pages and in the terminal


class AlertKind(NamedTuple):
    """`verb` follows a job count in a grouped message, as in "3 jobs did not run".

    `status` is set for a kind whose open incident becomes the job's status.
    """

    verb: str
    severity: Severity = "error"
    status: JobStatusKind | None = None
    is_suppressed_by_flapping: bool = False
    has_recovery: bool = True


ALERT_KINDS = {
    "missed": AlertKind(
        "did not run", "error", JobStatusKind(3, "bad"), is_suppressed_by_flapping=True
    ),
    "failed": AlertKind("failed", "error", JobStatusKind(2, "bad"), is_suppressed_by_flapping=True),
    "lost": AlertKind(
        "lost a run", "error", JobStatusKind(1, "bad"), is_suppressed_by_flapping=True
    ),
    "stuck": AlertKind("got stuck", "error", JobStatusKind(0, "bad")),
    "slow": AlertKind(
        "ran slowly", "warning", JobStatusKind(7, "warn"), is_suppressed_by_flapping=True
    ),
    "budget": AlertKind(
        "went outside a limit", "warning", JobStatusKind(6, "warn"), is_suppressed_by_flapping=True
    ),
    "duplicate": AlertKind("got fired twice", "warning", JobStatusKind(5, "warn")),
    "flapping": AlertKind("began to flap", "error", JobStatusKind(4, "warn")),
    "corrupt": AlertKind("lost its state", "error", JobStatusKind(-2, "bad")),
    "unchecked": AlertKind("could not be checked", "error", JobStatusKind(-3, "bad")),
    "scheduler_down": AlertKind("went down"),
    "store_down": AlertKind("went down"),
    "channel_down": AlertKind("went down"),
    "store_restored": AlertKind("went back in time", "warning", has_recovery=False),
    "clock_skew": AlertKind("had clocks that differ", "warning", has_recovery=False),
    "quarantined": AlertKind("got quarantined", "warning", has_recovery=False),
    "setup_problem": AlertKind("had a set-up problem", "warning", has_recovery=False),
    "skipping": AlertKind("kept skipping", "warning", has_recovery=False),
    "unscheduled": AlertKind("got unscheduled", "info", has_recovery=False),
    "recovered": AlertKind("recovered", "info"),
}
_STATUSES_WITHOUT_INCIDENT = {
    "failing": JobStatusKind(8, "warn"),
    "running": JobStatusKind(9, "busy"),
    "ok": JobStatusKind(10, "good"),
    "new": JobStatusKind(11, "idle"),
    "paused": JobStatusKind(12, "idle"),
    "unscheduled": JobStatusKind(13, "idle"),
}

JOB_STATUSES = _STATUSES_WITHOUT_INCIDENT | {
    name: kind.status for name, kind in ALERT_KINDS.items() if kind.status
}
STATUSES_BY_SEVERITY = tuple(sorted(JOB_STATUSES, key=lambda name: JOB_STATUSES[name].rank))
INCIDENT_STATUSES = tuple(
    name for name in STATUSES_BY_SEVERITY if name not in _STATUSES_WITHOUT_INCIDENT
)
# A filter value that matches each of `INCIDENT_STATUSES`.
ATTENTION = "attention"

_STATUSES_BY_RANK = {status.rank: name for name, status in JOB_STATUSES.items()}


def get_alert_kind(name: str) -> AlertKind:
    """Accept any `name`, since a newer release may have written to the same store."""
    return ALERT_KINDS.get(name) or AlertKind(f"raised {name}")


def get_status_name(rank: int) -> str:
    """Return "unknown" for a `rank` that only a newer release defines."""
    return _STATUSES_BY_RANK.get(rank, "unknown")


def list_ranks(status: str) -> list[int]:
    """Return the ranks that match `status`, which is a job status or `ATTENTION`."""
    names = INCIDENT_STATUSES if status == ATTENTION else (status,)
    return [JOB_STATUSES[name].rank for name in names]
