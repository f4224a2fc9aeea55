import sqlite3
from contextlib import ExitStack, closing

import pytest

from cronwatch.channels import Email
from cronwatch.channels.urls import parse_channel_url
from tests.support.client import execute_sql, run_successfully, run_with_error
from tests.support.mail import MailServer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


@pytest.fixture
def start_mail_server(tmp_path, monkeypatch):
    with ExitStack() as stack:

        def start_server(tls="none", is_trusted=True, **options):
            server = stack.enter_context(MailServer(tls, **options))
            if is_trusted:
                server.authority.cert_pem.write_to_path(tmp_path / "authority.pem")
                monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
            return server

        yield start_server


@pytest.mark.parametrize("tls", ["starttls", "implicit", "none"])
def test_failure_and_recovery_share_email_thread(make_client, start_mail_server, tls):
    server = start_mail_server(tls)
    cw = make_client(alerts=[server.create_channel()])
    job = cw.job("Bericht\r\nBcc: x@example.com ✓")
    run_with_error(job, "<script>ü</script>")
    cw.check()
    run_successfully(job)
    cw.check()
    failure, recovery = server.mails
    assert failure["Subject"] == "Bericht Bcc: x@example.com ✓ failed (shop)"
    assert server.recipients == [["ops@example.com"]] * 2
    assert "RuntimeError: <script>ü</script>" in failure.get_body("plain").get_content()
    assert "&lt;script&gt;ü" in failure.get_body("html").get_content()
    assert "<script>" not in failure.get_body("html").get_content()
    assert recovery["In-Reply-To"] == recovery["References"] == failure["Message-ID"]
    assert failure["Date"]


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize(
    "server_options", [{"is_trusted": False}, {"certificate_hostname": "other.example.com"}]
)
def test_invalid_certificate_prevents_delivery(make_client, start_mail_server, tls, server_options):
    server = start_mail_server(tls, **server_options)
    cw = make_client(alerts=[server.create_channel()])
    run_with_error(cw.job("report"))
    cw.check()
    assert server.mails == []
    assert "CERTIFICATE_VERIFY_FAILED" in cw.take_errors()[0]


@pytest.mark.parametrize(
    ("options", "reason"), [({"tls": "starttls"}, "STARTTLS"), ({"password": "wrong-one"}, "535")]
)
def test_missing_starttls_or_wrong_password_prevents_delivery(
    make_client, start_mail_server, options, reason
):
    server = start_mail_server("none")
    cw = make_client(alerts=[server.create_channel(**options)])
    run_with_error(cw.job("report"))
    cw.check()
    assert server.mails == []
    assert reason in cw.take_errors()[0]


def test_only_temporarily_refused_recipients_are_retried(make_client, start_mail_server, clock):
    server = start_mail_server()
    server.refusals = {"busy@example.com": ["451 later"], "gone@example.com": ["550 unknown"] * 9}
    to = "ops@example.com, busy@example.com; gone@example.com"
    cw = make_client(alerts=[server.create_channel(to=to)], clock=clock)
    run_with_error(cw.job("report"))
    for _ in range(3):
        cw.check()
        clock.advance(minutes=10)
    assert server.recipients == [["ops@example.com"], ["busy@example.com"]]
    assert "gone@example.com: 550 unknown" in cw.take_errors()[-1]


@pytest.mark.parametrize(
    "options", [{"to": []}, {"to": "ops"}, {"tls": "ssl"}, {"port": "smtp"}, {"host": "smtp://x"}]
)
def test_invalid_settings_raise(options):
    with pytest.raises(ValueError, match=f"Email's {next(iter(options))}"):
        Email(**{"host": "localhost", "sender": "a@example.com", "to": "b@example.com"} | options)


def test_recovery_is_sent_despite_corrupt_receipt(make_client, start_mail_server, state_directory):
    server = start_mail_server()
    cw = make_client(alerts=[server.create_channel()])
    run_with_error(job := cw.job("job"))
    cw.check()
    url = f"sqlite:///{state_directory}/cronwatch.db"
    execute_sql(url, "UPDATE cronwatch_deliveries SET receipt = substr(receipt, 1, 9)")
    run_successfully(job)
    cw.check()
    assert server.mails[1]["Subject"] == "job recovered (shop)"
    assert "quarantined a receipt of channel email" in cw.take_errors()[0]


@pytest.mark.parametrize(
    "name", ["[cron] billing", "cron: billing", "cron@web (prod", '"Billing, Inc."', "Büro [1]"]
)
def test_display_name_may_have_punctuation(make_client, start_mail_server, name):
    server = start_mail_server()
    channel = server.create_channel(sender=f"{name} <a@example.com>", to=f"{name} <b@example.com>")
    cw = make_client(alerts=[channel])
    run_with_error(cw.job("job"))
    cw.check()
    assert (server.senders, server.recipients) == (["a@example.com"], [["b@example.com"]])
    for header in ("From", "To"):
        [address] = server.mails[0][header].addresses
        assert address.display_name == name.strip('"')


@pytest.mark.parametrize("has_smtputf8", [False, True])
def test_non_ascii_address_does_not_affect_others(make_client, start_mail_server, has_smtputf8):
    server = start_mail_server(enable_SMTPUTF8=has_smtputf8)
    to = "ops@example.com, ops@Straße.example, jörg@example.com"
    cw = make_client(alerts=[server.create_channel(sender="cron@büro.example", to=to)])
    run_with_error(cw.job("job"))
    cw.check()
    expected = ["ops@example.com", "ops@xn--strae-oqa.example", "jörg@example.com"]
    assert server.senders == ["cron@xn--bro-hoa.example"]
    assert server.recipients == [expected if has_smtputf8 else expected[:2]]
    assert ["lacks SMTPUTF8" in error for error in cw.take_errors()] == [True] * (not has_smtputf8)


@pytest.mark.parametrize(
    ("authority", "host", "port"),
    [("[::1]:2525", "::1", 2525), ("u:p@[FD00::1]", "fd00::1", 587), ("mail:25", "mail", 25)],
)
def test_url_host_may_be_ipv6_literal(authority, host, port):
    channel, _ = parse_channel_url(f"smtp://{authority}?from=a@example.com&to=b@example.com")
    assert channel.name == Email(host=host, port=port, sender="a@b", to="b@example.com").name


@pytest.mark.parametrize("character", "/?#")
def test_error_names_unencoded_password_character(character):
    with pytest.raises(ValueError, match=f"percent-encode any .*[{character}].* in its password"):
        parse_channel_url(f"smtp://u:Zq7v{character}K2@mail?from=a@example.com&to=b@example.com")


def test_slow_acceptance_is_awaited(make_client, start_mail_server, monkeypatch):
    monkeypatch.setattr("cronwatch.channels.smtp_connection.CONNECT_TIMEOUT", 1)
    server = start_mail_server("implicit")
    server.acceptance_delay = 1.8
    cw = make_client(alerts=[server.create_channel()])
    run_with_error(cw.job("job"))
    cw.check()
    assert (len(server.mails), cw.take_errors()) == (1, [])


def test_unconfirmed_email_is_sent_three_times(make_client, start_mail_server, clock):
    server = start_mail_server()
    server.acceptance_delay = None
    cw = make_client(alerts=[server.create_channel()], clock=clock)
    run_with_error(cw.job("first"))
    for _ in range(4):
        cw.check()
        clock.advance(seconds=61)
    assert "will not repeat an alert" in cw.take_errors()[-1]
    cw.close()
    server.acceptance_delay = 0
    restarted = make_client(alerts=[server.create_channel()], clock=clock)
    run_with_error(restarted.job("second"))
    restarted.check()
    assert [mail["Subject"].split()[0] for mail in server.mails] == ["first"] * 3 + ["second"]
    assert len({mail["Message-ID"] for mail in server.mails}) == 2


def test_attempts_of_processes_that_exit_before_acceptance_count(
    make_client, monkeypatch, clock, state_directory
):
    def read_attempts():
        with closing(sqlite3.connect(state_directory / "cronwatch.db")) as connection:
            return connection.execute("SELECT max(attempts) FROM cronwatch_deliveries").fetchone()[
                0
            ]

    monkeypatch.setattr("cronwatch.channels.smtp_connection._SLOW_REPLY_SECONDS", 0.01)
    scripts = []
    with MailServer("none") as server:
        server.acceptance_delay = 600
        for attempt in (1, 2, 3):
            script = make_client(alerts=[server.create_channel()], clock=clock)
            run_with_error(script.job("first"))
            script.flush()
            wait_until(lambda count=attempt: read_attempts() == len(server.mails) == count)
            script._runtime.close(timeout=0.1)
            scripts.append(script)
            clock.advance(seconds=80)
        server.acceptance_delay = 0
        cw = make_client(alerts=[server.create_channel()], clock=clock)
        run_with_error(cw.job("second"))
        cw.check()
        assert [mail["Subject"].split()[0] for mail in server.mails] == ["first"] * 3 + ["second"]
        assert "will not repeat an alert" in cw.take_errors()[0]
    for script in scripts:  # stopping the server ends their abandoned sends
        wait_until(script.take_errors)
