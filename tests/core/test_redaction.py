"""Secrets are masked before text is written or sent."""

import logging
import re
import stat

import pytest

from tests.support.client import read_stored_bytes, run_with_error
from tests.support.telegram import TOKEN

SECRET = "hunter2hunter2"


@pytest.mark.parametrize(
    "text",
    [
        f"postgres://app:{SECRET}@db/shop",
        f"redis://:{SECRET}@cache:6379",
        f"Authorization: Bearer {SECRET}",
        f"{{'Authorization': 'Basic {SECRET}'}}",
        f"password={SECRET}&user=a",
        f'{{"api_key": "{SECRET}"}}',
        f"DB_PASSWORD: {SECRET}",
        f"client_secret = '{SECRET} and more'",
        f"['pg_dump', '--password', '{SECRET}']",
        f"['pg_dump','--password','{SECRET}']",
        f"Command '['mysqldump', '-uroot', '-p{SECRET}']' failed",
        f"curl -s -u ops:{SECRET} https://example.com",
        f"['curl', '--user', 'ops:{SECRET}']",
        f"sshpass -p {SECRET} ssh host",
        f"['redis-cli', '-h', 'cache', '-a', '{SECRET}']",
        f"ALTER ROLE app PASSWORD '{SECRET}'",
        f"CREATE USER app IDENTIFIED BY '{SECRET}'",
        f"https://example.com/blob?sv=1&sig={SECRET}",
        f"Cookie: a=b; session={SECRET}",
        f"ghp_{SECRET}{SECRET}",
        f"https://hooks.slack.com/services/T1/B2/{SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secret_is_masked_in_journal_store_and_alerts(cw, state_directory, text):
    job = cw.job("job")
    with job.run() as run:
        run.log(text)
    run_with_error(job, text)
    journal = b"".join(path.read_bytes() for path in state_directory.rglob("*.jsonl"))
    assert b"[redacted]" in journal
    assert cw.check_new_alert_kinds() == ["failed"]
    assert SECRET not in repr((cw.alerts, cw.runs("job"), journal))


@pytest.mark.parametrize(
    "text", ["12 passed, 0 failed", "https://example.com:8080/a@b", "read 5 tokens", "bypass=on"]
)
def test_text_without_secrets_is_unchanged(cw, text):
    with cw.job("job").run() as run:
        run.log(text)
    assert cw.runs("job")[0].output == text


def test_channel_secrets_and_custom_redact_both_apply(make_client, telegram):
    cw = make_client(
        alerts=[telegram.create_channel()], redact=lambda text: text.replace("4111", "****")
    )
    with cw.job("job").run() as run:
        run.log(f"{TOKEN.partition(':')[2]} card 4111")
    assert cw.runs("job")[0].output == "[redacted] card ****"


def test_text_is_withheld_if_custom_redact_raises(make_client):
    cw = make_client(redact=lambda text: 1 / 0)
    run_with_error(cw.job("job"), "card 4111")
    assert cw.runs("job")[0].error == "[withheld: redact raised ZeroDivisionError]\n"


def test_state_files_are_accessible_only_to_owner(cw, state_directory):
    run_with_error(cw.job("job"))
    cw.flush()
    files = [path for path in state_directory.rglob("*") if path.is_file()]
    assert len(files) >= 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


KEY_LINES = [
    "-----BEGIN PGP PRIVATE KEY BLOCK-----",
    "",
    *["lQOYBF+Zq8xW3vK9mT2pL7n/" * 3] * 150,
    "Zq8x9w==",
    "=Zq8x",
    "-----END PGP PRIVATE KEY BLOCK-----",
]


@pytest.mark.parametrize("ending", ["", "\r\n"])
@pytest.mark.parametrize("method", ["log", "logging", "print"])
def test_private_key_logged_line_by_line_is_masked(cw, state_directory, method, ending):
    with cw.job("job", capture_print=True).run() as run:
        write = {"log": run.log, "logging": logging.Logger("shop").info, "print": print}[method]
        for line in [*KEY_LINES, "commit 0123456789abcdef0123"]:
            write(line + ending)
    assert b"Zq8x" not in read_stored_bytes(state_directory)
    output = cw.runs("job")[0].output
    assert "Zq8x" not in output
    assert "commit 0123456789abcdef0123" in output


def test_key_header_without_body_does_not_hide_later_output(cw):
    lines = [f"expected {KEY_LINES[0]}", *["retrying"] * 10, "commit 0123456789abcdef0123"]
    with cw.job("job").run() as run:
        for line in lines:
            run.log(line)
    assert cw.runs("job")[0].output.splitlines() == lines


@pytest.mark.parametrize("is_detached", [False, True])
@pytest.mark.parametrize(
    "expect",
    ["token=a1b2c3\ndone", re.compile(r"=a1\w+\sdone"), lambda text: text == "token=a1b2c3\ndone"],
)
def test_expect_sees_unmasked_output(cw, expect, is_detached):
    job = cw.job("job", expect=expect)
    with job.start() if is_detached else job.run() as run:
        run.log("token=a1b2c3")
        run.log("done")
    stored_run = cw.runs("job")[0]
    assert (stored_run.status, stored_run.output) == ("ok", "token=[redacted]\ndone")


def test_expect_does_not_see_the_mask(cw):
    with cw.job("job", expect="redacted").run() as run:
        run.log("token=a1b2c3")
    assert cw.runs("job")[0].status == "failed"


def test_resumed_run_meets_expect_with_line_that_redact_removes(make_client):
    cw = make_client(redact=lambda text: "")
    job = cw.job("job", expect="card")
    run = job.start()
    run.log("card 4111")
    job.resume(run.id).finish()
    assert cw.runs("job")[0].status == "ok"
