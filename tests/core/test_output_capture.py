"""Capture of loguru, structlog and `print`, and the effect of the app's filters on capture."""

import asyncio
import copy
import io
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import loguru
import pytest
import structlog
from celery.utils.log import LoggingProxy

import cronwatch
from tests.support.client import read_stored_bytes

TASK_ARGUMENT = "task-argument"


@pytest.fixture(autouse=True)
def configure_libraries():
    cronwatch.capture_loguru()
    cronwatch.capture_structlog()
    loguru.logger.remove()
    yield
    loguru.logger.remove()
    structlog.reset_defaults()


@pytest.fixture
def logger():
    """A `logging` logger with one handler, which writes to a string."""
    logger = logging.Logger("shop")
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    return logger


@pytest.fixture
def capture_lines(cw):
    def run_function(function, **options):
        cw.job("job", **options)(function)()
        return cw.runs("job")[0].output.splitlines()

    return run_function


def scrub_record(record):
    """A `logging` filter that drops one message, and replaces the record of the others."""
    scrubbed = copy.copy(record)
    scrubbed.msg = record.getMessage().replace("4111", "****")
    return "private" not in scrubbed.msg and scrubbed


def scrub_loguru_record(record):
    record["message"] = record["message"].replace("4111", "****")
    return "private" not in record["message"]


def scrub_event(logger, method_name, event):
    if event["event"] == "private":
        raise structlog.DropEvent
    return event | {"event": event["event"].replace("4111", "****")}


def render_event(logger, method_name, event):
    return event["event"]


def log_messages(log):
    return lambda: (log("card 4111"), log("private"))


def test_concurrent_runs_capture_only_their_own_lines(cw):
    loguru.logger.add(sys.stdout)
    structlog.configure([render_event])
    thread_barrier, task_barrier = threading.Barrier(2), asyncio.Barrier(2)

    def write_lines(name):
        loguru.logger.info("loguru {}", name)
        structlog.get_logger().info(f"structlog {name}")
        print("print", name)

    def run_in_thread(name):
        with cw.job(name, capture_print=True).run():
            thread_barrier.wait()
            write_lines(name)
            thread_barrier.wait()

    async def run_in_task(name):
        async with cw.job(name, capture_print=True).run():
            await task_barrier.wait()
            write_lines(name)
            await task_barrier.wait()

    async def run_tasks():
        await asyncio.gather(run_in_task("c"), run_in_task("d"))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_in_thread, "ab"))
    asyncio.run(run_tasks())
    for name in "abcd":
        expected = [f"INFO {__name__}: loguru {name}", f"structlog {name}", f"print {name}"]
        assert cw.runs(name)[0].output.splitlines() == expected


def test_host_output_is_unchanged(capture_lines, capsys):
    loguru.logger.add(sys.stderr, format="{function}:{line} {message}")
    callsite = structlog.processors.CallsiteParameterAdder(
        [structlog.processors.CallsiteParameter.FUNC_NAME]
    )
    structlog.configure([callsite, structlog.processors.JSONRenderer()])
    streams = (sys.stdout, sys.stderr)

    def write_lines():
        loguru.logger.info("one")
        structlog.get_logger().info("two")
        print("three", sys.stdout.write("four "), (sys.stdout, sys.stderr) == streams)

    write_lines()
    expected = capsys.readouterr()
    assert len(capture_lines(write_lines, capture_print=True)) == 3
    assert capsys.readouterr() == expected


@pytest.mark.parametrize("is_on_handler", [False, True])
def test_logging_filters_apply(capture_lines, logger, is_on_handler):
    (logger.handlers[0] if is_on_handler else logger).addFilter(scrub_record)
    assert capture_lines(log_messages(logger.info)) == ["INFO shop: card ****"]


def test_loguru_levels_and_filters_apply(capture_lines):
    loguru.logger.add(
        io.StringIO(), level="INFO", filter=lambda record: "card" in record["message"]
    )
    loguru.logger.add(io.StringIO(), level="INFO", filter=scrub_loguru_record)
    loguru.logger.add(io.StringIO(), filter="another_package")
    assert capture_lines(log_messages(loguru.logger.info)) == [f"INFO {__name__}: card ****"]
    assert capture_lines(
        lambda: (loguru.logger.debug("card"), print("end")), capture_print=True
    ) == ["end"]


def test_loguru_forwarded_to_logging_is_captured_once(capture_lines, logger):
    logger.addFilter(scrub_record)
    loguru.logger.add(lambda message: logger.info(message.record["message"]))
    assert capture_lines(log_messages(loguru.logger.info)) == ["INFO shop: card ****"]


def test_logging_forwarded_to_loguru_is_captured_once(capture_lines, logger):
    def forward_record(record):
        depth = 1
        while sys._getframe(depth).f_code.co_filename == logging.__file__:
            depth += 1
        loguru.logger.opt(depth=depth).info(record.getMessage())

    logger.handlers[0].emit = forward_record
    loguru.logger.add(io.StringIO(), filter=scrub_loguru_record)
    assert capture_lines(log_messages(logger.info)) == [f"INFO {__name__}: card ****"]
    logger.name = "cronwatch.ignored"
    assert capture_lines(lambda: (logger.info("text"), print("end")), capture_print=True) == ["end"]


@pytest.mark.parametrize("target", ["print", "write", "logging", "formatter"])
def test_structlog_processors_apply(capture_lines, logger, target):
    processors, expected = [scrub_event, render_event], "card ****"
    factory = {"print": structlog.PrintLogger, "write": structlog.WriteLogger}.get(target)
    if target == "logging":
        expected = "INFO shop: card ****"
    elif target == "formatter":
        formatter = structlog.stdlib.ProcessorFormatter(processors=processors)
        logger.handlers[0].setFormatter(formatter)
        logger.handlers[0].handleError = lambda record: None
        processors = [formatter.wrap_for_formatter]
    structlog.configure(processors, logger_factory=factory or (lambda: logger))
    lines = capture_lines(log_messages(structlog.get_logger().info), capture_print=True)
    assert lines == [expected]


@pytest.mark.parametrize("renderer", ["loguru", "console", "json", "logging"])
def test_tracebacks_omit_variables(capture_lines, logger, renderer):
    loguru.logger.add(sys.stderr, diagnose=True)
    json_processors = [structlog.processors.dict_tracebacks, structlog.processors.JSONRenderer()]
    console_processors = [structlog.dev.ConsoleRenderer(colors=True)]
    structlog.configure(json_processors if renderer == "json" else console_processors)
    if renderer == "logging":
        structlog.configure(logger_factory=lambda: logger)

    def log_exception(argument=TASK_ARGUMENT):
        try:
            raise OSError(len(argument))
        except OSError:
            if renderer == "loguru":
                loguru.logger.exception("failed")
            else:
                structlog.get_logger().error("failed", exc_info=True)

    output = "\n".join(capture_lines(log_exception, capture_print=True))
    assert "OSError" in output
    assert TASK_ARGUMENT not in output
    assert "\x1b" not in output


@pytest.mark.parametrize("is_redirected", [False, True])
def test_printed_lines_are_redacted_whole(
    capture_lines, logger, monkeypatch, state_directory, is_redirected
):
    if is_redirected:
        monkeypatch.setattr(sys, "stdout", LoggingProxy(logger))

    def print_lines():
        print("password:", "hunter2")
        print("warning", file=sys.stderr)
        print("done", end="")

    lines = capture_lines(print_lines, capture_print=True, expect="done")
    assert lines == ["password: [redacted]", "warning", "done"]
    assert b"hunter2" not in read_stored_bytes(state_directory)


def test_filters_apply_to_redirected_print(capture_lines, logger, monkeypatch):
    logger.handlers[0].addFilter(scrub_record)
    monkeypatch.setattr(sys, "stdout", LoggingProxy(logger))
    assert capture_lines(log_messages(print), capture_print=True) == ["card ****"]


def test_print_redirected_to_loguru_is_captured_once(capture_lines, monkeypatch):
    class LoguruStream:
        def write(self, text):
            for line in text.rstrip().splitlines():
                loguru.logger.opt(depth=1).info(line)

    loguru.logger.add(io.StringIO(), filter=scrub_loguru_record)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", LoguruStream())
        assert capture_lines(log_messages(print), capture_print=True) == ["card ****"]


def test_print_is_not_hooked_or_captured_by_default(cw, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    cw.job("before")(print)("text")
    assert "write" not in vars(sys.stdout)
    cw.job("capturing", capture_print=True)(print)("text")
    cw.job("after")(print)("text")
    outputs = [cw.runs(name)[0].output for name in ("before", "capturing", "after")]
    assert [output or None for output in outputs] == [None, "text", None]
    with pytest.raises(ValueError, match="capture_print='yes' must be True or False"):
        cw.job("invalid", capture_print="yes")


def test_pool_child_captures_print(subprocesses, realtime_client):
    program = """
        import threading
        from apscheduler.events import EVENT_JOB_ERROR, EVENT_JOB_EXECUTED
        from apscheduler.executors.pool import ProcessPoolExecutor
        from apscheduler.schedulers.background import BackgroundScheduler
        from cronwatch import Cronwatch
        from cronwatch_apscheduler import Watch

        if __name__ == "__main__":
            scheduler = BackgroundScheduler(executors={"default": ProcessPoolExecutor(1)})
            Watch(Cronwatch(app="shop"), defaults={"capture_print": True}).attach(scheduler)
            finished = threading.Event()
            scheduler.add_listener(lambda _: finished.set(), EVENT_JOB_ERROR | EVENT_JOB_EXECUTED)
            scheduler.add_job(print, "interval", ["rows", 3], seconds=1, id="export")
            scheduler.start()
            finished.wait()
            scheduler.shutdown()
    """
    assert "rows 3\n" in subprocesses.run(program)
    assert realtime_client.wait_for_run("export", "ok").output == "rows 3"
