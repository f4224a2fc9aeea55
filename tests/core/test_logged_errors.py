"""The count of a run's logged errors, and `failure_log_level`."""

import io
import logging
import sys

import loguru
import pytest
import structlog
from celery.utils.log import LoggingProxy

import cronwatch


def build_standard_logger():
    logger = logging.Logger("shop")
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    return logger


@pytest.fixture(
    params=["logging", "loguru", "loguru to logging", "structlog", "structlog to redirected stream"]
)
def logger(request):
    cronwatch.capture_loguru()
    cronwatch.capture_structlog()
    loguru.logger.remove()
    standard_logger = build_standard_logger()
    is_forwarded = " to " in request.param
    if request.param.startswith("loguru"):
        loguru.logger.add(standard_logger.handlers[0] if is_forwarded else sys.stdout)
        yield loguru.logger
        loguru.logger.remove()
    elif request.param.startswith("structlog"):
        stream = LoggingProxy(standard_logger, logging.WARNING) if is_forwarded else sys.stdout
        renderer = structlog.processors.KeyValueRenderer()
        yield structlog.wrap_logger(structlog.WriteLogger(stream), [renderer])
    else:
        yield standard_logger


def log_at_each_level(logger):
    logger.info("starting")
    logger.warning("slow upstream")
    try:
        raise OSError("reset")
    except OSError:
        logger.exception("row rejected, password=hunter2")
    logger.critical("no rows left")
    return 7


def test_successful_run_counts_its_logged_errors(cw, logger):
    cw.job("job")(log_at_each_level)(logger)
    [run] = cw.runs("job")
    assert (run.status, run.logged_error_count, cw.check()) == ("ok", 2, [])


def test_first_record_at_failure_level_is_the_error(cw, logger):
    assert cw.job("job", failure_log_level="ERROR")(log_at_each_level)(logger) == 7
    [alert], [run] = cw.check(), cw.runs("job")
    assert run.status == "failed"
    assert "row rejected" in alert.cause
    assert "Traceback" not in alert.text
    assert "hunter2" not in run.error + alert.text
    assert "no rows left" not in run.error


@pytest.mark.parametrize(
    ("level", "expected_error"),
    [
        (" warning\n", "WARNING shop: slow upstream"),
        (logging.WARNING, "WARNING shop: slow upstream"),
        ("50", "CRITICAL shop: no rows left"),
        (51, None),
        (None, None),
    ],
)
def test_failure_level_is_a_name_or_a_number(cw, level, expected_error):
    cw.job("job", failure_log_level=level)(log_at_each_level)(build_standard_logger())
    assert cw.runs("job")[0].error == expected_error


@pytest.mark.parametrize("level", ["eror", "", "NOTSET", 0, -1, True, 40.5])
def test_invalid_failure_level_is_rejected(cw, level):
    with pytest.raises(ValueError, match="failure_log_level="):
        cw.job("job", failure_log_level=level)


def test_record_that_a_filter_rejects_is_not_counted(cw):
    logger = build_standard_logger()
    logger.handlers[0].addFilter(lambda record: False)
    cw.job("job", failure_log_level="error")(log_at_each_level)(logger)
    [run] = cw.runs("job")
    assert (run.status, run.logged_error_count) == ("ok", 0)


def test_commands_show_the_count(cli, realtime_client):
    realtime_client.job("job")(log_at_each_level)(build_standard_logger())
    realtime_client.check()
    assert "logged 2 errors" in cli("runs", "job").out
    assert "logged 2 errors" in cli("show", "job").out
    assert cli("runs", "job", "--json").json[0]["logged_error_count"] == 2
