"""What the app's handlers keep out of its logs stays out of a run's output."""

import copy
import io
import json
import logging
import logging.handlers
import queue
import threading

import pytest


class ScrubbingFilter(logging.Filter):
    call_count = 0

    def filter(self, record):
        self.call_count += 1
        if "copied" in record.msg:
            record = copy.copy(record)
        record.msg, record.args = record.getMessage().replace("4111", "****"), None
        return "private" not in record.msg and record


class ScrubbingFormatter(logging.Formatter):
    def format(self, record):
        return "app: " + super().format(record).replace("4111", "****")


@pytest.fixture
def handler():
    return logging.StreamHandler(io.StringIO())


@pytest.fixture
def capture_lines(cw):
    def log_messages(handler, messages=("card 4111", "copied 4111", "private", "done"), **options):
        logger = logging.Logger("shop")
        logger.addHandler(handler)
        with cw.job("job", **options).run() as run:
            for message in messages:
                logger.info(message, exc_info=isinstance(message, Exception) and message)
            run.log("end")
        return [line for line in cw.runs("job")[0].output.splitlines() if line != "end"]

    return log_messages


@pytest.fixture
def start_listener(monkeypatch):
    monkeypatch.setattr("cronwatch.recording.run_output._LISTENER_TIMEOUT_SECONDS", 30)
    listeners = []

    def create_queue_handler(handler):
        listeners.append(logging.handlers.QueueListener(queue.SimpleQueue(), handler))
        listeners[-1].start()
        return logging.handlers.QueueHandler(listeners[-1].queue)

    yield create_queue_handler
    for listener in listeners:
        listener.stop()


@pytest.mark.parametrize("route", ["direct", "queue", "memory", "override"])
def test_filter_applies_and_is_called_once_per_record(
    capture_lines, handler, start_listener, route
):
    scrubber = ScrubbingFilter()
    if route == "override":
        handler.__class__ = type("Handler", (type(handler),), {"filter": scrubber.filter})
    else:
        handler.addFilter(scrubber)
    if route == "queue":
        handler = start_listener(handler)
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    elif route == "memory":
        handler = logging.handlers.MemoryHandler(1, target=handler)
    lines = capture_lines(handler)
    assert [line.rpartition(":")[2].strip() for line in lines] == [
        "card ****",
        "copied ****",
        "done",
    ]
    assert lines[-1] == "INFO shop: done"
    assert scrubber.call_count == 4


def test_record_buffered_ahead_of_a_filter_is_omitted(capture_lines, handler):
    handler.addFilter(ScrubbingFilter())
    memory_handler = logging.handlers.MemoryHandler(4, target=handler)
    assert capture_lines(memory_handler) == ["INFO shop: done"]


@pytest.mark.parametrize("route", ["direct", "queue", "level"])
def test_scrubbing_formatter_applies(capture_lines, handler, start_listener, route):
    handler.setFormatter(ScrubbingFormatter())
    if route == "queue":
        handler = start_listener(handler)
    elif route == "level":
        handler.setLevel(logging.ERROR)
    lines = capture_lines(handler, ["card 4111", "done", OSError("4111")])
    assert lines == ["app: card ****", "INFO shop: done", "app: ****", "OSError: ****"]


def test_json_formatter_adds_no_fields(capture_lines, handler):
    class JsonFormatter(logging.Formatter):
        def format(self, record):
            return json.dumps({"message": record.getMessage(), "user": "jane"})

    handler.setFormatter(JsonFormatter())
    assert capture_lines(handler, ['"café"']) == ['INFO shop: "café"']


def test_record_below_handler_level_is_captured_unless_handler_has_filter(capture_lines, handler):
    handler.setLevel(logging.ERROR)
    assert capture_lines(handler, ["card 4111"]) == ["INFO shop: card 4111"]
    handler.addFilter(scrubber := ScrubbingFilter())
    assert capture_lines(handler, ["card 4111"]) == []
    assert scrubber.call_count == 0


def test_blocked_listener_neither_blocks_nor_fails_the_run(
    cw, capture_lines, handler, start_listener, monkeypatch
):
    monkeypatch.setattr("cronwatch.recording.run_output._LISTENER_TIMEOUT_SECONDS", 0.01)
    released = threading.Event()
    handler.addFilter(lambda record: released.wait())
    try:
        lines = capture_lines(start_listener(handler), expect="done")
    finally:
        released.set()
    assert lines == ["[log records still in the queue, omitted: 4]"]
    assert cw.runs("job")[0].status == "ok"
