"""Delivery and retries, which all channels share."""

from tests.support.client import run_successfully, run_with_error
from tests.support.waiting import wait_until


def test_retries_back_off_and_keep_order(make_client, clock):
    attempt_times, received_alerts = [], []

    def fail_four_times(alert):
        attempt_times.append((clock() - start_time).total_seconds())
        if len(attempt_times) <= 4:
            raise ConnectionError("down")
        received_alerts.append(alert.kind)

    start_time, cw = clock(), make_client(clock=clock, alerts=[fail_four_times])
    job = cw.job("report")
    run_with_error(job)
    cw.check()
    run_successfully(job)
    for _ in range(16):
        clock.advance(seconds=1)
        cw.check()
    assert attempt_times == [0, 1, 3, 7, 15, 15]
    assert received_alerts == ["failed", "recovered"]
    assert len(cw.take_errors()) == 1


def test_blocked_channel_delays_neither_other_channels_nor_jobs(make_client, telegram):
    telegram.may_respond.clear()
    received_alerts = []
    cw = make_client(alerts=[telegram.create_channel(), received_alerts.append])
    job = cw.job("report")
    run_with_error(job)
    wait_until(lambda: telegram.requests)
    run_successfully(job)
    wait_until(lambda: len(received_alerts) == 2)
    assert telegram.accepted == []
    telegram.may_respond.set()
    wait_until(lambda: len(telegram.accepted) == 2)


def test_process_with_channel_delivers_alerts_of_process_without_it(make_client, telegram):
    sender = make_client(alerts=[telegram.create_channel()])
    sender.start()
    sender.flush()
    run_with_error(make_client().job("report"))
    assert "report failed" in wait_until(lambda: telegram.texts)[0]


def test_new_channel_receives_only_open_incidents(cw, make_client, clock, telegram):
    recovered_job = cw.job("recovered")
    run_with_error(recovered_job)
    run_successfully(recovered_job)
    run_with_error(cw.job("broken"))
    cw.check()
    make_client(clock=clock, alerts=[telegram.create_channel()]).check()
    assert [text.splitlines()[0] for text in telegram.texts] == ["broken failed (shop)"]


def test_alerts_are_logged_without_channel(make_client, caplog):
    cw = make_client(alerts=None)
    run_with_error(cw.job("report"))
    cw.check()
    assert "report failed (shop)" in caplog.text


def test_async_callback_is_awaited(make_client):
    received_alerts = []

    async def receive_alert(alert):
        received_alerts.append(alert.kind)

    cw = make_client(alerts=[receive_alert])
    run_with_error(cw.job("report"))
    cw.check()
    assert received_alerts == ["failed"]


def test_read_only_client_does_not_log_old_alerts(cw, make_client, clock, caplog):
    run_with_error(cw.job("report"))
    cw.check()
    reader = make_client(alerts=None, clock=clock)
    assert reader.get_job_names() == ["report"]
    reader.close()
    assert caplog.text == ""
