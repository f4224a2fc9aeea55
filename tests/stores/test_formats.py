"""Data that release 0.1.0 stored opens without loss. The fixtures are never regenerated."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.clock import parse_time

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


def test_format_1_store_and_orphaned_journal_are_read(make_client, clock, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMAT_1 / "store.sql").read_text())
    clock.set("2027-06-01T02:00:05")
    cw = make_client(f"sqlite:///{tmp_path}/old.db", clock=clock)
    shutil.copytree(FORMAT_1 / "journal", cw._recorder.journal.root / "old")
    assert cw.check_new_job_alerts() == [("failed", "export"), ("lost", "sync")]
    assert [
        (job.name, job.schedule, [incident.kind for incident in job.incidents]) for job in cw.jobs()
    ] == [
        ("export", "every hour at :00, UTC", ["failed"]),
        ("invoices", "09:30 daily, Europe/Berlin", []),
        ("mailing", None, []),
        ("sync", "every 5m", ["missed", "lost"]),
    ]
    assert [
        (run.status, run.output, run.error, run.metrics, [step.name for step in run.steps])
        for run in cw.runs("export")
    ] == [
        ("failed", "retrying", "the bank refused", {}, []),
        ("ok", "wrote it", None, {"rows": 12}, ["write"]),
    ]
    assert [(run.step, run.output) for run in cw.runs("sync")] == [("fetch", "page 7")]
    assert cw.get_job_status("mailing").next_due == parse_time("2027-06-02T00:00")
    clock.set("2027-06-06T02:30")
    assert cw.get_job_status("export").silenced_until == parse_time("2027-06-06T03:00")
