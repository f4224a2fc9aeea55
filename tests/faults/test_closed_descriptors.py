"""Hosts that close every descriptor after recording has begun."""

import mmap
import os
import time
from pathlib import Path

import pytest
from apscheduler.schedulers.background import BackgroundScheduler

from cronwatch.recording.journal_reader import JournalReader
from cronwatch.recording.journal_writer import JournalWriter
from cronwatch.system.descriptors import OwnedDescriptor
from cronwatch_apscheduler import Watch
from tests.support.client import execute_sql
from tests.support.waiting import wait_until


@pytest.fixture
def writer(tmp_path):
    writer = JournalWriter(tmp_path / "state" / "journals" / "key", "shop", None, pytest.fail)
    yield writer
    writer.release()


def list_descriptors(directory):
    links = Path("/proc/self/fd").iterdir()
    return [int(link.name) for link in links if link.resolve().is_relative_to(directory)]


def replace_descriptors(directory, host_file):
    """Make each descriptor of a file in `directory` refer to `host_file`, and return them."""
    descriptors = list_descriptors(directory)
    for descriptor in descriptors:
        os.dup2(host_file.fileno(), descriptor)
    return descriptors


@pytest.mark.parametrize("is_inherited", [False, True])
def test_reused_descriptors_are_neither_written_nor_closed(
    writer, tmp_path, monkeypatch, is_inherited
):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)  # no status check becomes due
    writer.append(b"before\n")
    writer.is_inherited = is_inherited
    directory = writer.root / writer.process_info.process
    with open(tmp_path / "host.csv", "wb") as host_file:
        descriptors = replace_descriptors(directory, host_file)
    writer.append(b"after\n")
    writer.release()
    assert len(descriptors) == 3
    for descriptor in descriptors:
        os.close(descriptor)  # raises if it is already closed
    assert (tmp_path / "host.csv").read_bytes() == b""
    assert JournalReader.open(directory).read().lines == [b"before", b"after"]


def test_descriptor_with_the_same_number_and_inode_is_not_owned(tmp_path):
    owned = OwnedDescriptor(tmp_path / "file", os.O_WRONLY | os.O_CREAT)
    number = owned.get_number()
    with open(tmp_path / "file", "wb") as host_file:
        os.dup2(host_file.fileno(), number)
    owned.close()
    assert os.write(number, b"row") == 3
    os.close(number)


def test_owner_lock_outlives_its_descriptors(writer, tmp_path):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    _, file_system = max(
        (path, kind) for _, path, kind, *_ in mounts if tmp_path.is_relative_to(path)
    )
    if file_system == "overlay":
        pytest.skip("a mapping on overlayfs does not hold the locked file")
    writer.append(b"line\n")
    reader = JournalReader.open(writer.root / writer.process_info.process)
    for descriptor in list_descriptors(reader.directory):
        os.close(descriptor)
    assert (reader.has_writer_exited(), writer.repair()) == (False, False)
    writer.release()
    assert reader.has_writer_exited()


def test_idle_process_that_was_considered_dead_is_watched_again(make_client, monkeypatch):
    """Without the mapping, as on macOS, the lock ends with its descriptor."""

    def refuse_mapping(*arguments, **options):
        raise OSError

    monkeypatch.setattr(mmap, "mmap", refuse_mapping)
    cw, observer = make_client(), make_client()
    scheduler = BackgroundScheduler()
    scheduler.add_job(print, "interval", hours=1, id="hourly")
    Watch(cw).attach(scheduler)
    scheduler.start()

    def count_rows(table_and_condition):
        url = f"sqlite:///{os.environ['CRONWATCH_DIR']}/cronwatch.db"
        return execute_sql(url, f"SELECT count(*) FROM cronwatch_{table_and_condition}")[0][0]

    try:
        cw.wait_for_listing()
        journal = cw._recorder.journal
        with journal._lock:  # delays the repair
            for file in journal._owner_locks[0]._files.values():
                file.close()
            observer.flush()
            assert count_rows("schedulers WHERE stopped_at IS NULL") == 0
        wait_until(lambda: count_rows("schedulers WHERE stopped_at IS NULL"), 10)
        job = observer.get_job_status("hourly")
        assert (job.next_due is not None, count_rows("entries")) == (True, 1)
        assert observer.check_new_alert_kinds() == []
    finally:
        scheduler.shutdown()
