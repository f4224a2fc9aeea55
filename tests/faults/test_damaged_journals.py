"""A damaged journal is repaired or quarantined by name, and blocks nothing else."""

import errno
import json
import os
import time

import pytest
from msgspec.json import encode

from cronwatch.errors import StoreError
from cronwatch.events import Finished
from cronwatch.recording import journal_reader
from cronwatch.recording.journal_reader import JournalReader, remove_abandoned_journals
from cronwatch.recording.journal_writer import JournalWriter
from cronwatch.runtime import journal_discovery
from tests.support.client import execute_sql, run_successfully, run_with_error

DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:20]),
    "deleted": lambda path: path.unlink(),
    "garbage": lambda path: path.write_bytes(b"\xff\x00" * 500),
    "nested": lambda path: path.write_bytes(b'{"a":' + b"[" * 60_000),
}


def encode_run(job, now, run="1"):
    return encode(Finished(now, job, job + run, now, None, None, False, False, "ok")) + b"\n"


@pytest.fixture
def write_journal(cw, clock):
    """Return a function that leaves an exited writer's journal, with `extra_lines` and one run.

    `cw` starts no thread before its first use, so a test can damage the journal first.
    """

    def write(*extra_lines, job="job", app="shop"):
        writer = JournalWriter(cw._recorder.journal.root, app, None, pytest.fail)
        for line in (*extra_lines, encode_run(job, clock().timestamp())):
            writer.append(line)
        directory = writer.root / writer.process_info.process
        writer.release()
        return directory

    return write


def check_alert_titles(cw):
    cw.check()
    return [alert.title.removesuffix(" (shop)") for alert in cw.alerts]


def backdate(directory, seconds):
    for path in (directory, *directory.iterdir()):
        os.utime(path, (0, time.time() - seconds))


def read_quarantined_data(state_directory):
    url = f"sqlite:///{state_directory}/cronwatch.db"
    return "".join(data for (data,) in execute_sql(url, "SELECT data FROM cronwatch_quarantine"))


@pytest.mark.parametrize("damage", DAMAGE)
def test_exited_writer_is_identified_by_the_owner_copy(cw, write_journal, damage):
    directory = write_journal()
    DAMAGE[damage](directory / "owner")
    assert (check_alert_titles(cw), cw.get_run_statuses("job")) == ([], ["ok"])
    assert not directory.exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_live_writer_repairs_its_owner_files(cw, damage):
    with cw.job("job").run():
        cw.flush()
        journal = cw._recorder.journal
        directory = journal.root / journal.process_info.process
        content = (directory / "owner").read_bytes()
        for name in ("owner", "owner-copy"):
            DAMAGE[damage](directory / name)
        cw.flush()
        assert (directory / "owner").read_bytes() == content
        assert not JournalReader.open(directory).has_writer_exited()
    assert (check_alert_titles(cw), cw.get_run_statuses("job")) == ([], ["ok"])


@pytest.mark.parametrize("damage", ["emptied", "deleted"])
def test_journal_of_an_unknown_app_is_quarantined(cw, write_journal, state_directory, damage):
    directory = write_journal(job="stranded")
    (directory / "owner-copy").unlink()  # as version 0.1.0 writes it
    DAMAGE[damage](directory / "owner")
    backdate(directory, 60)
    assert check_alert_titles(cw) == [f"Quarantined journal {directory.name}"]
    assert (cw.get_job_names(), directory.exists(), len(cw.take_errors())) == ([], False, 1)
    assert "stranded" in read_quarantined_data(state_directory)
    [segment] = state_directory.glob("journals/*-quarantine/*/*.jsonl")
    remove_abandoned_journals(directory.parent, 86_400)
    assert b"stranded" in segment.read_bytes()
    backdate(segment.parent, 31 * 86_400)
    remove_abandoned_journals(directory.parent, 86_400)
    assert not segment.exists()


DAMAGED_LINES = {
    "nested": b'["declared",1.8e9,"bad",{"unknown":' + b"[" * 400_000,
    "huge": encode_run("bad", 1.8e9).replace(b'"ok",null', b'"ok","' + b"x" * 3_000_000 + b'"')[
        :-1
    ],
    "infinite": encode_run("bad", 1.5).replace(b"1.5", b"1e999")[:-1],
    "not a number": encode_run("bad", float("nan"))[:-1],
    "far future": encode_run("bad", 1e18)[:-1],
    "negative": encode_run("bad", -1e18)[:-1],
    "not UTF-8": b'["started",1.8e9,"bad","\xff\xfe"',
}


@pytest.mark.parametrize("kind", DAMAGED_LINES)
def test_damaged_line_is_quarantined_by_job(cw, write_journal, monkeypatch, kind):
    monkeypatch.setattr(journal_reader, "MAX_LINE_BYTES", 1_000_000)
    directory = write_journal(DAMAGED_LINES[kind] + b"\n")
    title = f"Quarantined a line of job 'bad' in journal {directory.name}"
    assert (check_alert_titles(cw), len(cw.take_errors())) == ([title], 1)
    assert (cw.get_job_names(), cw.get_run_statuses("job")) == (["job"], ["ok"])


def test_data_of_damaged_lines_is_kept_redacted(cw, write_journal, state_directory):
    directory = write_journal(b"first password=s3cr3t\n", b"\r\n", b"second\n")
    assert check_alert_titles(cw) == [f"Quarantined a line of journal {directory.name}"]
    data = read_quarantined_data(state_directory)
    assert ("first" in data, "second" in data, "s3cr3t" in data) == (True, True, False)
    assert directory.name in cw.take_errors()[0]


@pytest.mark.parametrize(
    "cursor", [b"\xff", b"1 999999", b"7 10", b"1 5", b"1 -5", b"1 " + b"9" * 40]
)
def test_invalid_cursor_causes_a_replay(cw, write_journal, cursor):
    (write_journal() / "cursor").write_bytes(cursor)
    assert (check_alert_titles(cw), cw.get_run_statuses("job")) == ([], ["ok"])


def test_truncated_segment_of_a_live_writer_is_read_from_its_start(cw, state_directory):
    job = cw.job("job")
    run_successfully(job)
    cw.flush()
    [segment] = state_directory.rglob("*.jsonl")
    segment.write_bytes(b"")
    cw.flush()
    run_with_error(job)
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == (
        ["failed"],
        ["ok", "failed"],
    )


@pytest.mark.parametrize("create", [os.mkdir, os.mkfifo, lambda path: os.symlink(path, path)])
def test_unreadable_segment_is_moved_and_the_others_are_shipped(cw, write_journal, create):
    directory = write_journal()
    (directory / "00000001.jsonl").rename(directory / "00000002.jsonl")
    create(directory / "00000001.jsonl")
    title = f"Quarantined segment 00000001.jsonl of journal {directory.name}"
    assert (check_alert_titles(cw), cw.get_run_statuses("job")) == ([title], ["ok"])
    [error] = cw.take_errors()
    assert os.path.lexists(error.rpartition("moved to ")[2])


def test_live_writer_leaves_a_segment_that_a_directory_replaced(cw, state_directory):
    job = cw.job("job")
    cw.flush()
    [segment] = state_directory.rglob("*.jsonl")
    segment.unlink()
    segment.mkdir()
    run_successfully(job)
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == (["quarantined"], ["ok"])
    assert "not a regular file" in cw.take_errors()[0]


def test_journal_of_a_newer_format_is_kept_and_reported_once_abandoned(cw, write_journal):
    directory = write_journal()
    for name in ("owner", "owner-copy"):
        (directory / name).write_text(json.dumps({"format": 2}))
    assert check_alert_titles(cw) == []
    backdate(directory, 3_600)
    assert check_alert_titles(cw) == [f"Quarantined journal {directory.name}"]
    assert (directory / "00000001.jsonl").exists()
    assert ["format 2" in error for error in cw.take_errors()] == [True, True]


def test_persistent_read_error_blocks_no_other_journal(cw, write_journal, monkeypatch):
    directory = write_journal(job="blocked")
    write_journal()

    def read_segment(reader, number, original=JournalReader._read_segment):
        if reader.directory == directory:
            raise OSError(errno.ENOMEM, "no memory")
        return original(reader, number)

    with monkeypatch.context() as patch:
        patch.setattr(JournalReader, "_read_segment", read_segment)
        assert (check_alert_titles(cw), cw.get_job_names()) == ([], ["job"])
        patch.setattr(journal_discovery, "_FAILURE_SECONDS", 0)
        assert check_alert_titles(cw) == [f"Quarantined journal {directory.name}"]
    assert cw.get_run_statuses("blocked") == ["ok"]
    assert all(directory.name in error for error in cw.take_errors())


def test_failure_of_one_app_blocks_no_other_app(cw, write_journal, monkeypatch):
    directories = [write_journal(app=app, job=app) for app in ("failing", "other", "shop")]

    def submit(app, *arguments, original=cw._runtime.backend.submit):
        if app == "failing":
            raise StoreError("its lock is held")
        return original(app, *arguments)

    monkeypatch.setattr(cw._runtime.backend, "submit", submit)
    assert cw.flush()
    assert [directory.exists() for directory in directories] == [True, False, False]
    assert cw.take_errors() == ["the journals of app 'failing' cannot be shipped: its lock is held"]
