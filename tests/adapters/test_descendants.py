"""The events that the kit writes for child tasks, with a minimal queue in place of an adapter."""

import contextlib
import json
import logging
import uuid
from typing import NamedTuple

import msgspec
import pytest

import cronwatch
from cronwatch import events
from cronwatch.adapter import prepare_send
from tests.adapters.custom_watch import attach_watch


class Message(NamedTuple):
    task: str
    id: str
    header: str | None


def send_message(task="render", message_id=None, waits_for=None, **options):
    message_id = message_id or str(uuid.uuid4())
    if outgoing := prepare_send(task, "custom:default", message_id, **options):
        outgoing.record_send(waits_for)
    return Message(task, message_id, outgoing and outgoing.header)


class Worker:
    """Executes messages, and decodes each line that its client appends to the journal."""

    def __init__(self, client, monkeypatch, **options):
        self.link, self.lines = attach_watch(client, **options).link, []
        monkeypatch.setattr(client._recorder.journal, "append", self.lines.append)

    def list_events(self, event_type):
        decoded = msgspec.json.Decoder(events.Event).decode_lines(b"".join(self.lines))
        return [event for event in decoded if isinstance(event, event_type)]

    def list_endings(self):
        return [(end.task, end.status) for end in self.list_events(events.DescendantEnded)]

    def resolve_attempt(self, message, retry_count=0):
        task, message_id, header = message
        attempt = self.link.tasks.resolve_attempt(task, None)
        return self.link.runs.resolve_descendant(attempt, header, task, message_id, retry_count)

    def create_run(self, message, retry_count=0):
        run = self.link.runs.create_run(self.resolve_attempt(message, retry_count))
        run.task_id = message.id
        return run


@pytest.fixture
def worker(cw, monkeypatch):
    return Worker(cw, monkeypatch, jobs={"watched": {}})


@pytest.fixture
def message(cw, worker):
    with cw.job("root", timeout="1h").run():
        return send_message()


def test_descendants_name_their_root_and_senders_count_them(cw, worker):
    assert send_message().header is None
    with cw.job("root").run() as root:
        child = send_message()
        send_message("callback", waits_for=[child.id])
        prepare_send("never sent", "custom:default", "1")
    with worker.create_run(child):
        send_message("upload")
    sends = worker.list_events(events.DescendantSent)
    assert [(sent.job, sent.run, sent.task, sent.parent, sent.waits_for) for sent in sends] == [
        ("root", root.id, "render", None, None),
        ("root", root.id, "callback", None, [child.id]),
        ("root", root.id, "upload", child.id, None),
    ]
    [finished], [ended] = map(worker.list_events, (events.Finished, events.DescendantEnded))
    assert (finished.sent_count, ended.id, ended.status, ended.sent_count) == (2, child.id, "ok", 1)


def test_failed_descendant_has_redacted_output_and_writes_no_run_event(worker, message):
    worker.lines.clear()
    with contextlib.suppress(OSError), worker.create_run(message):
        with cronwatch.current().step("upload"):
            logging.getLogger("shop").warning("password=hunter2")
        assert cronwatch.current().job == "root"
        raise OSError("disk full")
    [started, ended] = worker.list_events(object)
    assert isinstance(started, events.DescendantStarted)
    assert (ended.status, ended.summary, ended.own_job) == ("failed", "OSError: disk full", None)
    assert ended.output.startswith("WARNING shop: password=")
    assert "hunter2" not in ended.output


@pytest.mark.parametrize(
    ("status", "final", "expected_outcome"),
    [
        ("failed", False, "retrying"),
        ("returned", False, "retrying"),
        ("returned", True, "unobserved"),
        ("lost", True, "lost"),
        ("skipped", True, "skipped"),
    ],
)
def test_parent_process_ends_descendant(worker, message, status, final, expected_outcome):
    worker.lines.clear()
    worker.link.runs.end_run(worker.resolve_attempt(message, 2), status, "reason", final=final)
    [ended] = worker.list_events(object)
    assert (ended.id, ended.status, ended.attempt) == (message.id, expected_outcome, 2)


def test_retry_and_announced_message_are_not_sent_again(worker, message):
    with worker.create_run(message):
        callback = send_message("callback", waits_for=())
        assert prepare_send("render", "", message.id) is None
        assert prepare_send("callback", "", callback.id, header=callback.header) is None
        copy = send_message("copy", header=message.header)
        replacement = send_message("replacement", message.id, revision=1)
    ids = [sent.id for sent in worker.list_events(events.DescendantSent)]
    assert ids == [message.id, callback.id, copy.id, f"{message.id}/revision-1"]
    assert worker.resolve_attempt(replacement) is not None


def test_watched_descendant_is_the_root_of_its_own_messages(cw, worker):
    with cw.job("root").run():
        child = send_message("watched")
    with worker.create_run(child) as run:
        send_message("upload")
        send_message("next step", is_continuation=True)
        run.fail("no rows")
    sends = worker.list_events(events.DescendantSent)
    assert [sent.job for sent in sends] == ["root", "watched", "root"]
    [ended], finished = (
        worker.list_events(events.DescendantEnded),
        worker.list_events(events.Finished)[-1],
    )
    assert (ended.status, ended.own_job, ended.sent_count) == ("failed", "watched", 1)
    assert (finished.job, finished.status, finished.sent_count) == ("watched", "failed", 1)


def test_decorated_function_inside_descendant_owns_its_failure(cw, worker, message):
    with contextlib.suppress(OSError), worker.create_run(message), cw.job("inner").run():
        raise OSError("disk full")
    assert worker.list_events(events.DescendantEnded)[0].own_job == "inner"


@pytest.mark.parametrize(
    ("delay", "is_continuation", "expected_count"),
    [(1, False, 100), (60, False, 60), (1_800, False, 10), (1_800, True, 150)],
)
def test_task_that_reenqueues_itself_is_tracked_up_to_a_limit(
    worker, message, clock, delay, is_continuation, expected_count
):
    clock.advance(delay)
    tracked_count = 0
    while message.header and tracked_count < 150:
        tracked_count += 1
        with worker.create_run(message):
            message = send_message(
                not_before=clock().timestamp() + delay, is_continuation=is_continuation
            )
        clock.advance(delay)
    assert tracked_count == expected_count
    assert worker.list_endings().count(("render", "unobserved")) == (not is_continuation)


def test_endless_retries_stop_counting_as_progress(worker, message, clock):
    worker.create_run(message, 101).begin().end("failed", "down", final=False)
    clock.advance(3_601)
    worker.create_run(message, 102).begin().end("failed", "down", final=False)
    worker.create_run(message, 103).begin().end("returned", "not ready", final=False)
    assert worker.list_endings() == [("render", "retrying"), ("render", "unobserved")]
    assert len(worker.list_events(events.DescendantStarted)) == 1


def test_opted_out_job_and_disabled_client_add_no_header(cw, make_client):
    for job in (cw.job("root", track_children=False), make_client(enabled=False).job("root")):
        with job.run():
            assert send_message().header is None


def test_malformed_or_foreign_header_makes_an_unwatched_task(cw, worker, message):
    root, *fields = json.loads(message.header)

    def replace_root_field(index, value):
        return json.dumps([[*root[:index], value, *root[index + 1 :]], *fields])

    cw._recorder.store_fingerprint = "own"
    assert worker.resolve_attempt(message._replace(header=replace_root_field(1, "own")))
    headers = [7, {}, b"[]", "", "[]", "\ud800", message.header[:-1] + "," + "[" * 1_000_000]
    headers += map(replace_root_field, (0, 1, 2, 3), ("blog", "other", "\0", "x" * 41), strict=True)
    assert not any(worker.resolve_attempt(message._replace(header=header)) for header in headers)
    assert worker.resolve_attempt(message._replace(id="another message")) is None
    assert cw.errors == []


@pytest.mark.parametrize("message_id", ["sync password=hunter2", "hunter2" * 20])
def test_unstorable_message_id_is_replaced_by_its_digest(cw, worker, message_id):
    with cw.job("root").run():
        message = send_message(message_id=message_id)
    worker.create_run(message).begin().end("ok")
    assert len({event.id for event in worker.list_events(events.DescendantEvent)}) == 1
    assert b"hunter2" not in b"".join(worker.lines)


def test_queues_are_reported_when_one_is_added_and_every_hour(worker, clock):
    reporter, queues = worker.link.tasks.queues, ["custom:a"]
    reporter.list_queues = lambda: queues
    for added_queues, elapsed in (([], 0), ([], 10), (["custom:b"], 10), ([], 3_599), ([], 1)):
        queues += added_queues
        clock.advance(elapsed)
        reporter.report_queues()
    assert [len(event.queues) for event in worker.list_events(events.QueuesConsumed)] == [1, 2, 2]
