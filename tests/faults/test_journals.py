"""Journals that are truncated, full, deleted, cannot be written or are read by two at once."""

import os
import shutil
import time
import tracemalloc

import pytest

import cronwatch.recording.journal_writer
import cronwatch.runtime.session
from cronwatch.events import Finished
from cronwatch.recording.journal_reader import remove_abandoned_journals
from tests.support.client import run_successfully, run_with_error

EXITS_WITHOUT_SHIPPING = """
    import os
    from cronwatch import Cronwatch
    job = Cronwatch(os.environ.get("STORE"), app="shop").job("job")
    for _ in range(3):
        with job.run():
            pass
    os._exit(0)
"""


def test_truncated_last_line_is_skipped(subprocesses, realtime_client, state_directory):
    subprocesses.run(EXITS_WITHOUT_SHIPPING)
    [segment] = state_directory.rglob("*.jsonl")
    with segment.open("ab") as file:
        file.write(b'["started",1800000000.0,"jo')
    assert (realtime_client.get_run_statuses("job"), realtime_client.check_new_alert_kinds()) == (
        ["ok"] * 3,
        [],
    )


def test_unwritable_directory_keeps_events_in_memory(make_client, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CRONWATCH_DIR", str(tmp_path / "file" / "state"))
    cw = make_client(f"sqlite:///{tmp_path}/runs.db")
    run_successfully(cw.job("job"))
    run_with_error(cw.job("job"))
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == (
        ["failed"],
        ["ok", "failed"],
    )
    [error] = cw.take_errors()
    assert "events wait in memory" in error


def test_deleted_journal_is_recreated(make_client, tmp_path, state_directory):
    cw = make_client(f"sqlite:///{tmp_path}/runs.db")
    job = cw.job("job")
    run_successfully(job)
    cw.flush()
    shutil.rmtree(state_directory)
    run_with_error(job)
    assert (cw.check_new_alert_kinds(), cw.get_run_statuses("job")) == (
        ["failed"],
        ["ok", "failed"],
    )


def test_deleted_sqlite_store_is_recreated_with_its_schedules(
    cw, make_client, clock, state_directory
):
    cw.job("job", schedule="@hourly", grace="1m")
    cw.flush()
    shutil.rmtree(state_directory)
    assert cw.check_new_alert_kinds() == []
    [job] = make_client(clock=clock, alerts=[]).jobs()
    assert job.schedule == "every hour at :00, UTC"
    clock.advance(minutes=62)
    assert cw.check_new_alert_kinds() == ["missed"]
    [error] = cw.take_errors()
    assert "cronwatch.db was deleted or replaced" in error


def test_full_disk_loses_no_run(subprocesses, realtime_client):
    """A limit on file sizes causes a short write and then an error, as a full disk does."""
    output = subprocesses.run("""
        import resource, signal
        from cronwatch import Cronwatch
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        errors = []
        cw = Cronwatch(app="shop", on_error=errors.append)
        job = cw.job("job")
        for limit in (1_000, 0, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            for _ in range(50):
                with job.run():
                    pass
        print(cw.flush(), sum("journal" in str(error) for error in errors))
    """)
    assert (
        output,
        realtime_client.get_run_statuses("job"),
        realtime_client.check_new_alert_kinds(),
    ) == ("True 1\n", ["ok"] * 150, [])


def test_full_journal_drops_successful_runs_first_and_counts_them(
    cw, clock, monkeypatch, state_directory
):
    monkeypatch.setattr(cronwatch.recording.journal_writer, "SEGMENT_BYTES", 2_000)
    monkeypatch.setattr(cronwatch.recording.journal_writer, "MAX_JOURNAL_BYTES", 32_000)
    job = cw.job("job", schedule="* * * * *", grace="1m")
    cw.flush()
    with cw._runtime.start().coordinator.shipper._lock:  # as when the store is unreachable
        for minute in range(1_000):
            clock.advance(minutes=1)
            (run_with_error if minute == 900 else run_successfully)(job)
        assert sum(path.stat().st_size for path in state_directory.rglob("*.jsonl")) < 36_000
    assert cw.check_new_alert_kinds() == ["failed"]
    remaining = cw.get_run_statuses("job")
    assert remaining.count("failed") == 1
    assert cw.take_errors() == [
        f"a full journal dropped {1_000 - len(remaining)} successful runs of job 'job'"
    ]


@pytest.mark.parametrize(("line_count", "line_length"), [(1, 50_000_000), (50_000, 1_000)])
def test_fifty_megabytes_of_output_take_bounded_memory(cw, line_count, line_length):
    line = "x" * line_length
    cw.flush()
    tracemalloc.start()
    with cw.job("job").run() as run:
        for _ in range(line_count):
            run.log(line)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000
    assert len(cw.runs("job")[0].output) <= 16 * 1024


def test_only_old_journals_of_other_stores_are_deleted(
    subprocesses, realtime_client, state_directory, tmp_path
):
    for name in ("old", "new"):
        subprocesses.run(EXITS_WITHOUT_SHIPPING, STORE=f"sqlite:///{tmp_path}/{name}.db")
        if name == "old":
            for path in state_directory.rglob("*"):
                os.utime(path, (0, time.time() - 31 * 86_400))
    remove_abandoned_journals(realtime_client._recorder.journal.root, 86_400)
    [remaining] = state_directory.rglob("*.jsonl")
    assert remaining.stat().st_mtime > time.time() - 3_600


def test_events_stored_while_waiting_for_the_app_lock_are_ingested_once(make_client, monkeypatch):
    slow_client, fast_client = make_client(), make_client()
    slow_client.flush()
    session, shipper = (
        slow_client._runtime.backend.session,
        slow_client._runtime.start().coordinator.shipper,
    )
    ingest_events, endings = cronwatch.runtime.session.ingest_events, []

    def count_endings(unit, events, report):
        events = list(events)
        endings.extend(event for _, event in events if isinstance(event, Finished))
        ingest_events(unit, events, report)

    def begin_after_other_client(*arguments, begin=session.begin):
        assert fast_client.flush()
        return begin(*arguments)

    with shipper._lock, monkeypatch.context() as patch:
        patch.setattr(cronwatch.runtime.session, "ingest_events", count_endings)
        patch.setattr(session, "begin", begin_after_other_client)
        run_successfully(slow_client.job("job"))
        shipper.ship()
    assert (len(endings), slow_client.get_run_statuses("job")) == (1, ["ok"])
