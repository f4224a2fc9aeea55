"""Slack, Discord, PagerDuty, webhooks and Apprise."""

import logging

import pytest

from cronwatch import Cronwatch
from cronwatch.channels import Discord, Slack, Webhook
from cronwatch.channels.urls import parse_channel_url
from tests.support.client import read_stored_bytes, run_successfully, run_with_error
from tests.support.mail import PASSWORD, MailServer
from tests.support.services import (
    SECRET,
    DiscordService,
    PagerDutyService,
    SlackService,
    WebhookService,
)
from tests.support.telegram import TOKEN

MARKUP_TEXT = "<!channel> @everyone ```*a*``` <@U1> & [x](y)\r\n"


@pytest.fixture(params=[SlackService, DiscordService, PagerDutyService, WebhookService])
def mock_service(request):
    with request.param() as service:
        yield service


def test_long_text_with_markup_is_accepted_with_link(make_client, mock_service):
    cw = make_client(
        alerts=[mock_service.create_channel()], dashboard_url="https://ops.example.com/cron/"
    )
    job = cw.job((MARKUP_TEXT * 6)[:255])
    run_with_error(job, MARKUP_TEXT * 1_000)
    run_successfully(job)
    cw.check()
    assert len(mock_service.accepted) == len(mock_service.requests) == 2
    assert b"https://ops.example.com/cron/job?app=shop" in mock_service.accepted[0].body


def test_rate_limit_and_transient_error_are_retried(
    make_client, clock, mock_service, caplog, state_directory
):
    caplog.set_level(logging.DEBUG)
    mock_service.queued_responses = [
        mock_service.rate_limit_response,
        (503, f"no upstream for {SECRET}"),
    ]
    cw = make_client(alerts=[mock_service.create_channel()], clock=clock)
    run_with_error(cw.job("job"))
    for seconds, expected_count in ((0, 1), (29, 1), (2, 2), (3, 3), (600, 3)):
        clock.advance(seconds=seconds)
        cw.check()
        assert len(mock_service.requests) == expected_count
    assert len({request.headers["webhook-id"] for request in mock_service.requests}) == 1
    [error] = cw.take_errors()
    assert (
        isinstance(mock_service, WebhookService)
        or SECRET not in f"{error}{caplog.text}{read_stored_bytes(state_directory)}"
    )


def test_only_chat_channels_group_alerts(make_client, clock, mock_service):
    mock_service.queued_responses = [mock_service.rate_limit_response]
    cw = make_client(alerts=[mock_service.create_channel()], clock=clock)
    for name in "abc":
        run_with_error(cw.job(name))
    cw.check()
    clock.advance(seconds=31)
    cw.check()
    is_chat = isinstance(mock_service, SlackService | DiscordService)
    assert len(mock_service.accepted) == (1 if is_chat else 3)


def test_channel_url_from_environment(make_client, mock_service, monkeypatch):
    monkeypatch.setenv("CRONWATCH_ALERTS", f" {mock_service.get_channel_url()},\r\n")
    cw = make_client(alerts=None)
    run_with_error(cw.job("job"))
    cw.check()
    assert len(mock_service.accepted) == 1


@pytest.mark.parametrize(
    ("service_class", "status"), [(DiscordService, 404), (WebhookService, 410)]
)
def test_gone_destination_is_not_retried(make_client, caplog, service_class, status):
    with service_class() as mock_service:
        mock_service.queued_responses = [(status, "gone")]
        cw = make_client(alerts=[mock_service.create_channel()])
        for name in ("one", "two"):
            run_with_error(cw.job(name))
            cw.check()
    assert (len(mock_service.requests), len(cw.take_errors())) == (1, 1)
    assert "two failed" in caplog.text


@pytest.mark.parametrize("url", ["http://localhost:8787", "http://[::1]:8787"])
def test_link_to_host_without_dot_is_shown_as_text(make_client, telegram, url):
    with DiscordService() as discord:
        cw = make_client(
            alerts=[discord.create_channel(), telegram.create_channel()], dashboard_url=url
        )
        run_with_error(cw.job("job"))
        cw.check()
    [request] = discord.requests
    assert request.json["embeds"][0]["fields"][-1]["value"].startswith(f"{url}/job?")
    assert f"{url}/job?" in telegram.texts[0]


def test_discord_message_is_resent_without_rejected_link(make_client):
    with DiscordService() as discord:
        cw = make_client(alerts=[discord.create_channel()], dashboard_url="http://ops.x")
        run_with_error(cw.job("job"))
        cw.check()
    assert (len(discord.requests), len(discord.accepted)) == (2, 1)


@pytest.mark.parametrize(
    ("host", "channel_class"),
    [
        ("canary.discord.com", Discord),
        ("PTB.discordapp.com", Discord),
        ("hooks.slack-gov.com", Slack),
    ],
)
def test_alternate_host_keeps_its_stored_name(host, channel_class):
    url = f"https://{host}/api/webhooks/1/{SECRET}"
    channel, _ = parse_channel_url(url)
    assert (type(channel), channel.name) == (channel_class, Webhook(url).name)


def test_pagerduty_recovery_resolves_same_dedup_key(make_client):
    with PagerDutyService() as mock_service:
        cw = make_client(alerts=[mock_service.create_channel()])
        for name in "abc":
            run_with_error(cw.job(name))
        run_successfully(cw.job("b"))
        cw.check()
    events = [
        (request.json["event_action"], request.json["dedup_key"])
        for request in mock_service.accepted
    ]
    assert (len({key for _, key in events}), events[3]) == (3, ("resolve", events[1][1]))


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_telegram_email_and_apprise_urls(make_client, telegram, service, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with MailServer("none") as mail:
        urls = [
            f"telegram://{TOKEN}@-100?api_url={telegram.url}#kinds=missed",
            f"smtp://ops:{PASSWORD}@127.0.0.1:{mail._controller.port}?from=a@example.com&to=b+x@example.com,c@example.com&tls=none",
            f"{service.url.replace('http', 'json')}/{SECRET}",
        ]
        monkeypatch.setenv("CRONWATCH_ALERTS", ",".join(urls))
        cw = make_client(alerts=None)
        run_with_error(cw.job("job"))
        cw.check()
    assert (telegram.texts, mail.recipients) == ([], [["b+x@example.com", "c@example.com"]])
    assert service.accepted[0].json["title"] == "job failed (shop)"
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        SECRET,
        f"telegram://{SECRET}",
        f"telegram://1:{SECRET}@1?topic=2",
        f"smtp://ops:{SECRET}/x@mail",
        f"https://[{SECRET}",
        f"https://example.com/{SECRET}#secret={SECRET}!",
        f"https://example.com/{SECRET}#kinds=broken",
        f"carrierpigeon://{SECRET}",
    ],
)
def test_malformed_url_error_omits_secret(url):
    with pytest.raises(ValueError, match=r"URL|must be|kinds are") as exception_info:
        Cronwatch(app="shop", alerts=[url])
    assert SECRET not in f"{exception_info.value} {exception_info.value.__cause__}"
