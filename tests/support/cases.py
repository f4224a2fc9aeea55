"""Fire times that were recorded from the real schedulers on a simulated clock."""

import json

from cronwatch import ActiveRun
from cronwatch.recording.run_options import RunOptions
from tests.support.clock import parse_time
from tests.support.subprocesses import ROOT


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def load_fire_times(*schedulers):
    rows = read_rows(ROOT / "tests/data/fire_times.jsonl")
    return [row for row in rows if row["scheduler"] in schedulers]


def format_row_id(row):
    return f"{row['kind']} {row['zone']} {row['note']}"


def replay_fires(cw, time_traveller, row, name):
    """Record the row's fires as runs of job `name`. Return the first line of each missed alert."""
    for fire in [*row["fires"], row["to"]]:
        time_traveller.move_to(parse_time(fire).timestamp())
        cw.check()
        if fire != row["to"]:
            with ActiveRun(cw._recorder, name, RunOptions(), parse_time(fire).timestamp()):
                pass
    return [
        alert.text.splitlines()[0]
        for alert in cw.alerts
        if alert.kind == "missed" and not alert.is_reminder
    ]


def list_upcoming_fires(cw, row, name):
    """Return the slots of job `name` before the row's end, formatted like the row's fires."""
    slots = cw.upcoming(name, len(row["fires"]) + 2)
    return [
        slot.isoformat().replace("+00:00", "Z") for slot in slots if slot < parse_time(row["to"])
    ]
