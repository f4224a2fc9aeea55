"""How a run's child tasks decide its job's incidents."""

import pytest
from msgspec.structs import astuple

from cronwatch.events import JOURNAL_FORMAT, ProcessExited, ProcessInfo, Started
from tests.support.descendants import WORKER, Root, register_queue, submit_events

LEGACY_WORKER = ProcessInfo(JOURNAL_FORMAT, "shop", "legacy", "host-b")


@pytest.fixture(autouse=True)
def declare_job(cw, clock):
    cw.job("dispatch", timeout="10m")
    cw.check()
    register_queue(cw, clock)


def run_slot(cw, clock, *, error=None):
    clock.advance("1m")
    root = Root(clock)
    submit_events(cw, *root.dispatch(2))
    kinds = cw.check_new_alert_kinds()
    submit_events(cw, root.end(0), root.fail(1, error) if error else root.end(1))
    return kinds + cw.check_new_alert_kinds()


def check_after(cw, clock, duration):
    clock.advance(duration)
    return cw.check_new_alert_kinds()


def get_status(cw):
    return cw.get_job_status("dispatch").status


def test_failed_children_raise_one_alert_with_their_counts(cw, clock):
    root = Root(clock)
    submit_events(cw, *root.dispatch(199)[:-1], root.send(199, "shop.sync"), root.finish(200))
    for event in (root.fail(0), root.fail(1, "KeyError: 1"), root.fail(199, task="shop.sync")):
        submit_events(cw, event)
        assert cw.check_new_alert_kinds() == []
    assert get_status(cw) == "running"
    submit_events(cw, *map(root.end, range(2, 199)))
    assert cw.check_new_alert_kinds() == ["failed"]
    alert = cw.alerts[0]
    assert "3 of 200 child tasks failed (shop.send: 2, shop.sync: 1)" in alert.text
    assert "ValueError: no address" in alert.text
    assert "sending" in alert.detail
    assert "shop.py" in alert.detail
    assert root.get_counts(cw) == (200, 197, 3, 0, 0)
    assert cw.get_run_statuses("dispatch") == ["ok"]


def test_failure_waits_a_minute_at_most_for_pending_children(cw, clock):
    root = Root(clock)
    submit_events(cw, *root.dispatch(3), root.fail(0))
    assert check_after(cw, clock, "59s") == []
    assert check_after(cw, clock, "2s") == ["failed"]
    assert "1 of 3 child tasks failed (shop.send: 1; 2 still pending)" in cw.alerts[0].text
    submit_events(cw, root.fail(1, "KeyError: 1"), root.end(2))
    assert cw.check_new_alert_kinds() == []
    assert cw.get_job_status("dispatch").incidents[0].cause.startswith("2 of 3 child tasks failed")


def test_only_a_wholly_successful_slot_closes_the_incident(cw, clock):
    kinds = [run_slot(cw, clock, error=f"ValueError: {number}") for number in range(3)]
    assert kinds == [["failed"], [], []]
    assert run_slot(cw, clock, error="KeyError: 1") == ["failed"]
    assert "different error" in cw.alerts[-1].title
    assert run_slot(cw, clock) == ["recovered"]
    assert get_status(cw) == "ok"


def test_earlier_slot_that_ends_later_closes_nothing(cw, clock):
    earlier = Root(clock)
    submit_events(cw, *earlier.dispatch(1))
    assert run_slot(cw, clock, error="ValueError: 1") == ["failed"]
    submit_events(cw, earlier.end(0))
    assert cw.check_new_alert_kinds() == []


def test_threshold_counts_slots(cw, clock):
    cw.job("dispatch", failures_before_alert=2)
    cw.check()
    errors = ["ValueError: 1", None, "ValueError: 1", "ValueError: 1"]
    assert [run_slot(cw, clock, error=error) for error in errors] == [[], [], [], ["failed"]]


def test_run_that_fails_with_its_children_counts_once(cw, clock):
    cw.job("dispatch", failures_before_alert=2)
    cw.check()
    root = Root(clock)
    submit_events(cw, root.send(0), root.fail(0), root.finish(1, "failed", summary="OSError: 1"))
    assert check_after(cw, clock, "2m") == []


def test_alternating_slots_flap(cw, clock):
    kinds = [run_slot(cw, clock, error=error) for error in ["ValueError: 1", None] * 6]
    assert "flapping" in kinds[6]
    assert kinds[8:] == [[]] * 4


def test_silence_defers_the_alert(cw, clock):
    cw.silence("dispatch", "5m")
    assert run_slot(cw, clock, error="ValueError: 1") == []
    assert check_after(cw, clock, "5m") == ["failed"]


def test_duration_and_lock_end_with_the_body(cw, clock):
    job = cw.job("dispatch", max_duration="5s", overlap=False)
    cw.check()
    root = Root(clock, step=1)
    submit_events(cw, *root.dispatch(1))
    assert job(lambda: "ran")() == "ran"
    clock.advance("5m")
    submit_events(cw, root.end(0))
    assert cw.check_new_alert_kinds() == []
    assert root.get_report(cw).elapsed == pytest.approx(303)


def test_retry_is_pending_until_it_has_lasted_a_day(cw, clock):
    root = Root(clock)
    submit_events(cw, *root.dispatch(1))
    kinds = []
    for attempt in range(3):
        retry_at = clock().timestamp() + 10 * 3_600
        submit_events(cw, root.end(0, "retrying", attempt=attempt, not_before=retry_at))
        kinds.append(check_after(cw, clock, "10h"))
    assert kinds == [[], [], ["stuck"]]
    assert "shop.send waits in the queue 'default' for a retry" in cw.alerts[0].text
    submit_events(cw, root.end(0, attempt=3))
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_inactivity_is_stuck_until_the_children_end(cw, clock):
    root = Root(clock)
    submit_events(cw, *root.dispatch(3))
    assert check_after(cw, clock, "9m") == []
    submit_events(cw, root.start(0))
    assert check_after(cw, clock, "9m") == []
    assert check_after(cw, clock, "2m") == ["stuck"]
    assert "shop.send waits in the queue 'default' (2 tasks)" in cw.alerts[0].text
    assert "shop.send is still running on host-a" in cw.alerts[0].text
    submit_events(cw, root.end(0), root.end(1))
    assert check_after(cw, clock, "20m") == []
    submit_events(cw, root.end(2))
    assert cw.check_new_alert_kinds() == ["recovered"]


def test_stuck_slots_share_an_incident_that_a_later_success_closes(cw, clock):
    roots, kinds = [], []
    for _ in range(3):
        roots.append(Root(clock))
        submit_events(cw, *roots[-1].dispatch(1))
        kinds += check_after(cw, clock, "11m")
    submit_events(cw, roots[0].end(0))
    assert kinds + cw.check_new_alert_kinds() == ["stuck"]
    assert run_slot(cw, clock) == ["recovered"]
    elapsed = roots[1].get_report(cw).elapsed
    assert check_after(cw, clock, "1h") == []
    assert get_status(cw) == "ok"
    assert roots[1].get_report(cw).elapsed == elapsed
    assert [run.overall_status for run in cw.runs("dispatch")] == ["ok", "failed", "failed", "ok"]


def test_callback_that_never_runs_is_stuck(cw, clock):
    root = Root(clock)
    callbacks = [
        root.send("sum", "shop.sum", waits_for=["0"]),
        root.send("mail", "shop.mail", waits_for=["sum"]),
    ]
    submit_events(cw, root.send(0), *callbacks, root.finish(3), root.end(0))
    assert check_after(cw, clock, "11m") == ["stuck"]
    assert "shop.sum was never started" in cw.alerts[0].text
    assert "shop.mail" not in cw.alerts[0].text


@pytest.mark.parametrize("waits_for", [["0"], []])
@pytest.mark.parametrize(("status", "kinds"), [("failed", ["failed"]), ("unobserved", [])])
def test_callback_of_an_unsuccessful_task_is_not_awaited(cw, clock, waits_for, status, kinds):
    root = Root(clock)
    callbacks = [root.send("sum", waits_for=waits_for), root.send("mail", waits_for=["sum"])]
    submit_events(cw, root.send(0), *callbacks, root.finish(3), root.end(0, status))
    assert cw.check_new_alert_kinds() == kinds
    assert root.get_report(cw).has_ended
    assert check_after(cw, clock, "1h") == []


@pytest.mark.parametrize("has_exited", [True, False], ids=["exit", "expired lease"])
def test_started_child_of_a_dead_worker_is_lost_until_it_is_redelivered(cw, clock, has_exited):
    root = Root(clock)
    events = [*root.dispatch(1), root.start(0)]
    submit_events(cw, *events, live=[WORKER])
    if has_exited:
        submit_events(cw, ProcessExited(clock().timestamp()))
    assert check_after(cw, clock, "2m") == ["failed"]
    assert root.get_report(cw).failures[0].is_lost
    submit_events(cw, *events)
    assert root.get_counts(cw) == (1, 0, 1, 0, 0)
    submit_events(cw, root.start(0))
    assert root.get_counts(cw) == (1, 0, 0, 1, 0)
    submit_events(cw, root.end(0))
    assert cw.check_new_alert_kinds() == ["recovered"]


@pytest.mark.parametrize(
    "fields", [{"queue": "celery:other"}, {"queue": ""}, {"delay": 601}, {"waits_for": ["foreign"]}]
)
def test_unobserved_message_is_not_awaited_but_its_failure_alerts(cw, clock, fields):
    root = Root(clock)
    submit_events(cw, root.send(0, **fields), root.finish(1))
    assert get_status(cw) == "ok"
    assert check_after(cw, clock, "1h") == []
    assert root.get_counts(cw) == (1, 0, 0, 0, 1)
    failure = root.fail(0)
    submit_events(cw, failure, failure)
    assert cw.check_new_alert_kinds() == ["failed"]
    assert root.get_counts(cw) == (1, 0, 1, 0, 0)


@pytest.mark.parametrize("key", [None, "acme"])
@pytest.mark.parametrize("last_status", ["ok", None])
def test_late_failures_of_delayed_children_are_one_incident(cw, clock, key, last_status):
    assert run_slot(cw, clock) == []
    last_good_at, roots = cw.get_job_status("dispatch").last_good_at, []
    for index in range(8):
        roots.append(root := Root(clock))
        submit_events(cw, root.send(0, delay=900), root.finish(1, key=key))
        clock.advance("5m")
        if index >= 2:
            submit_events(cw, roots[index - 2].fail(0))
        cw.check()
    assert cw.check_new_alert_kinds() == ["failed"]
    assert cw.get_job_status("dispatch").last_good_at == last_good_at
    root = Root(clock)
    submit_events(cw, root.send(0, delay=900), root.finish(1, key=key))
    assert check_after(cw, clock, "24m") == []
    if last_status:
        submit_events(cw, root.end(0, last_status))
    assert check_after(cw, clock, "1s" if last_status else "2m") == ["recovered"]


@pytest.mark.parametrize("task", ["shop.send", "shop.other"])
def test_untracked_queue_postpones_only_the_recovery_of_its_task(cw, clock, task):
    assert run_slot(cw, clock, error="ValueError: 1") == ["failed"]
    root = Root(clock)
    submit_events(cw, root.send(0, task, queue="celery:other"), root.finish(1))
    kinds = [check_after(cw, clock, "9m"), check_after(cw, clock, "2m")]
    assert kinds == ([[], ["recovered"]] if task == "shop.send" else [["recovered"], []])


@pytest.mark.parametrize("is_success_first", [True, False])
def test_stuck_children_of_a_key_need_a_success_with_that_key(cw, clock, is_success_first):
    def run_key(key):
        submit_events(cw, Root(clock).finish(0, key=key))
        return cw.check_new_alert_kinds()

    root = Root(clock)
    submit_events(cw, root.send(0), root.finish(1, key="acme"))
    if is_success_first:
        run_key("globex")
    assert check_after(cw, clock, "11m") == ["stuck"]
    assert [run_key("globex"), run_key(None), run_key("acme")] == [[], [], ["recovered"]]


def test_delay_extends_the_deadline(cw, clock):
    root = Root(clock)
    submit_events(cw, root.send(0, delay=590), root.finish(1))
    assert check_after(cw, clock, "19m") == []
    assert check_after(cw, clock, "1m") == ["stuck"]


def test_queue_is_learned_from_a_reported_child(cw, clock):
    first, second = Root(clock), Root(clock)
    submit_events(cw, first.send(0, queue="celery:other"), first.finish(1))
    submit_events(cw, first.end(0))
    submit_events(cw, second.send(0, queue="celery:other"), second.finish(1))
    assert [first.get_counts(cw), second.get_counts(cw)] == [(1, 1, 0, 0, 0), (1, 0, 0, 1, 0)]


def test_task_that_enqueues_itself_is_awaited_for_a_day(cw, clock):
    cw.job("dispatch", timeout="12h")
    cw.check()
    root = Root(clock)
    submit_events(cw, *root.dispatch(1))
    has_ended = []
    for number in range(3):
        clock.advance("10h")
        submit_events(cw, root.send(number + 1, parent=str(number)), root.end(number, sent_count=1))
        has_ended.append(root.get_report(cw).has_ended)
    assert has_ended == [False, False, True]


def test_child_that_is_a_watched_job_raises_nothing_on_its_root(cw, clock):
    failing, hanging = Root(clock), Root(clock)
    submit_events(cw, *failing.dispatch(1), failing.fail(0, own_job="send"))
    submit_events(cw, *hanging.dispatch(1), hanging.start(0, own_job="send"))
    assert check_after(cw, clock, "1h") == []
    assert failing.get_counts(cw) == (1, 0, 1, 0, 0)
    assert cw.get_job_status("dispatch").last_good_at is None


@pytest.mark.parametrize("is_manual", [True, False], ids=["manual", "track_children=False"])
def test_untracked_root_opens_no_incident(cw, clock, is_manual):
    cw.job("dispatch", track_children=is_manual)
    cw.check()
    root = Root(clock, manual=is_manual)
    submit_events(cw, *root.dispatch(2), root.fail(0))
    assert check_after(cw, clock, "2h") == []
    assert root.get_counts(cw) == (2, 0, 1, 1, 0)


@pytest.mark.parametrize("status", ["ok", "skipped"])
@pytest.mark.parametrize(("outcome", "expected_kind"), [("ok", "recovered"), ("failed", "failed")])
def test_missed_job_does_not_recover_before_its_children_end(
    cw, clock, status, outcome, expected_kind
):
    cw.job("dispatch", schedule="@hourly", timeout="10m")
    cw.check()
    assert check_after(cw, clock, "2h") == ["missed"]
    root = Root(clock)
    submit_events(cw, root.send(0), root.finish(1, status))
    assert cw.check_new_alert_kinds() == []
    submit_events(cw, root.end(0, outcome))
    assert cw.check_new_alert_kinds() == [expected_kind]
    assert "missed" not in [each.kind for each in cw.get_job_status("dispatch").incidents]


@pytest.mark.parametrize("sender", ["run", "child"])
def test_sender_that_was_wrongly_lost_still_has_its_later_children(cw, clock, sender):
    root = Root(clock)
    if sender == "run":
        started = Started(*astuple(root.finish(0))[:8])
        submit_events(cw, started, root.send(0), root.end(0), live=[WORKER])
    else:
        submit_events(cw, *root.dispatch(1), root.start(0), live=[WORKER])
    assert check_after(cw, clock, "2m") == ["lost" if sender == "run" else "failed"]
    assert check_after(cw, clock, "1h") == []
    if sender == "run":
        submit_events(cw, root.send(1), root.finish(2))
    else:
        submit_events(cw, root.send(1, parent="0"), root.end(0, sent_count=1))
    submit_events(cw, root.fail(1))
    assert root.get_counts(cw) == (2, 1, 1, 0, 0)
    cw.check()
    assert get_status(cw) == "failed"


def test_missing_events_delay_the_success_until_the_timeout(cw, clock):
    assert run_slot(cw, clock, error="ValueError: 1") == ["failed"]
    root = Root(clock)
    submit_events(cw, *root.dispatch(1), root.end(0, sent_count=1))
    assert check_after(cw, clock, "9m") == []
    assert check_after(cw, clock, "2m") == ["recovered"]


def test_message_that_a_legacy_worker_may_have_taken_is_unobserved(cw, clock):
    submit_events(cw, live=[LEGACY_WORKER])
    during = Root(clock)
    submit_events(cw, *during.dispatch(1))
    clock.advance("5s")
    submit_events(cw, ProcessExited(clock().timestamp()), process=LEGACY_WORKER)
    assert check_after(cw, clock, "11m") == []
    assert during.get_counts(cw) == (1, 0, 0, 0, 1)
    submit_events(cw, *Root(clock).dispatch(1))
    assert check_after(cw, clock, "11m") == ["stuck"]


@pytest.mark.parametrize(("host", "kinds"), [("host-b", ["failed"]), ("host-a", [])])
def test_legacy_process_may_discard_only_the_events_of_its_host(cw, clock, host, kinds):
    root = Root(clock)
    legacy = ProcessInfo(JOURNAL_FORMAT, "shop", "legacy", host)
    submit_events(cw, *root.dispatch(1), root.start(0), live=[legacy])
    submit_events(cw, ProcessExited(clock().timestamp()))
    assert cw.check_new_alert_kinds() == kinds


def test_slot_with_a_failed_child_is_listed_as_failed(cw, clock):
    cw.job("dispatch", schedule="* * * * *")
    cw.check()
    run_slot(cw, clock, error="ValueError: 1")
    run_slot(cw, clock)
    assert [slot.outcome for slot in cw.slots("dispatch")] == ["ran", "failed"]


def test_deadline_follows_a_corrected_clock(cw, clock):
    correct_time = clock()
    clock.advance("400d")
    register_queue(cw, clock)
    submit_events(cw, *Root(clock).dispatch(1))
    clock.set(correct_time)
    assert "stuck" not in cw.check_new_alert_kinds()
    assert "stuck" in [kind for _ in range(4) for kind in check_after(cw, clock, "5m")]
