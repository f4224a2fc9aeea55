import logging

import pytest

from cronwatch.channels import Telegram
from tests.support.client import run_successfully, run_with_error
from tests.support.servers import find_free_port
from tests.support.telegram import TOKEN, build_error_response


@pytest.fixture
def cw(make_client, clock, telegram):
    return make_client(clock=clock, alerts=[telegram.create_channel(thread_id=7)])


def test_recovery_replies_in_same_topic(cw, telegram):
    job = cw.job("report")
    run_with_error(job)
    cw.check()
    run_successfully(job)
    cw.check()
    failure, recovery = (request.json for request in telegram.accepted)
    assert (failure["chat_id"], failure["message_thread_id"]) == (-100, 7)
    assert recovery["message_thread_id"] == 7
    assert recovery["reply_parameters"] == {"message_id": 500, "allow_sending_without_reply": True}


@pytest.mark.parametrize("error", ["<b>a & b</i>", "&" * 20_000, "🙂" * 9_000])
def test_markup_is_escaped_and_long_text_is_truncated(cw, telegram, error):
    run_with_error(cw.job("<a href='x'>" + "🙂" * 240), error)
    cw.check()
    [text] = telegram.texts
    assert text.startswith("<a href='x'>🙂")
    assert error[:40] in text


def test_retry_after_delays_retry_without_error_report(cw, telegram, clock):
    telegram.queued_responses = [build_error_response(429, "Too Many Requests", retry_after=30)]
    run_with_error(cw.job("report"))
    cw.check()
    clock.advance(seconds=29)
    cw.check()
    assert len(telegram.requests) == 1
    clock.advance(seconds=2)
    cw.check()
    assert len(telegram.accepted) == 1


def test_migrated_chat_id_is_used(cw, telegram):
    telegram.queued_responses = [
        build_error_response(400, "group chat was upgraded", migrate_to_chat_id=-(1002**5))
    ]
    job = cw.job("report")
    run_with_error(job)
    cw.check()
    run_successfully(job)
    cw.check()
    assert [request.json["chat_id"] for request in telegram.requests] == [
        -100,
        -(1002**5),
        -(1002**5),
    ]


def test_permanent_error_is_reported_once_and_not_retried(cw, telegram, clock):
    telegram.queued_responses = [build_error_response(403, "Forbidden: bot was kicked")] * 2
    for name in ("one", "two"):
        run_with_error(cw.job(name))
        cw.check()
        clock.advance(hours=1)
    cw.check()
    assert len(telegram.requests) == 2
    [error] = cw.take_errors()
    assert "Forbidden: bot was kicked" in error


def test_token_is_absent_from_logs_errors_and_files(make_client, telegram, caplog, state_directory):
    caplog.set_level(logging.DEBUG)
    telegram.queued_responses = [(502, f"<html>no route to /bot{TOKEN}</html>")]
    unreachable_channel = telegram.create_channel(api_url=f"http://127.0.0.1:{find_free_port()}")
    cw = make_client(alerts=[telegram.create_channel(), unreachable_channel])
    run_with_error(cw.job("report"))
    cw.check()
    errors = cw.take_errors()
    assert len(errors) == 2
    files = [path.read_bytes() for path in state_directory.rglob("*") if path.is_file()]
    assert TOKEN.partition(":")[2] not in f"{caplog.text}{errors}{files}{unreachable_channel!r}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": None}, "token"),
        ({"token": "12:hunter2/../x"}, "token"),
        ({"chat_id": "my chat"}, "chat_id"),
        ({"thread_id": "general"}, "thread_id"),
        ({"api_url": "example.com"}, "api_url"),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message) as exception_info:
        Telegram(**{"token": TOKEN, "chat_id": 1} | options)
    assert "hunter2" not in str(exception_info.value)
