"""Set-up problems: reported once, listed while they last."""

from tests.adapters.custom_watch import attach_watch
from tests.support.health import list_doctor_problems, list_problem_texts


def test_problem_is_reported_once_across_processes_and_restarts(make_client, clock, store_url):
    alert_kinds = []
    for _ in range(2):
        client = make_client(store_url, clock=clock)
        link = attach_watch(client).link
        for _ in range(2):
            link.report_problem("row", "row 7 is disabled", notice=True)
        alert_kinds += [alert.kind for alert in client.check()]
        assert client.take_errors() == list_problem_texts(client) == ["row 7 is disabled"]
        client.close()
        clock.advance(days=1)
    assert alert_kinds == ["setup_problem"]


def test_cleared_problem_disappears_and_is_reported_again_if_it_returns(cw):
    link = attach_watch(cw).link
    for _ in range(2):
        link.report_problem("row", "row 7 is disabled", notice=True)
        assert [alert.kind for alert in cw.check()] == ["setup_problem"]
        assert cw.take_errors() == ["row 7 is disabled"]
        link.clear_problem("row")
        assert list_problem_texts(cw) == []


def test_problem_lasts_while_a_live_process_has_it(cw, clock):
    watch = attach_watch(cw)
    watch.link.report_problem("row", "row 7 is disabled")
    clock.advance(hours=1)
    assert cw.check() == []
    assert list_problem_texts(cw) == cw.take_errors() == ["row 7 is disabled"]
    watch.detach()
    clock.advance(minutes=16)
    cw.check()
    assert list_problem_texts(cw) == []


def test_clearing_in_one_process_repeats_no_notice_from_another(cw, clock):
    links = [attach_watch(cw).link for _ in range(2)]
    for link in links:
        link.report_problem("row", "row 7 is disabled", notice=True)
    links[0].clear_problem("row")
    clock.advance(minutes=6)
    assert [alert.kind for alert in cw.check() + cw.check()] == ["setup_problem"]
    assert list_problem_texts(cw) == cw.take_errors() == ["row 7 is disabled"]


def test_doctor_shows_the_problem_without_secrets(realtime_client, cli):
    link = attach_watch(realtime_client).link
    link.register_secrets(["hunter2-hunter2"])
    link.report_problem("hunter2-hunter2", "cannot use\nhunter2-hunter2")
    realtime_client.check()
    [text] = realtime_client.take_errors()
    assert text.startswith("cannot use ")
    assert "hunter2" not in text
    assert f"shop: {text}" in list_doctor_problems(cli)
