"""Descendants' rows: order and replay of events, compaction, retention and `forget`."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from cronwatch.events import JOURNAL_FORMAT, ProcessExited, ProcessInfo
from cronwatch.store import descendants
from tests.support.client import execute_sql, run_successfully
from tests.support.descendants import Root, register_queue, submit_events

OUTCOMES = ("ok", "ok", "ok", "failed", "lost", "unobserved", "retried", "redelivered")
# Each descendant's outcome, and a number that selects its parent among the earlier ones.
TREES = st.lists(st.tuples(st.sampled_from(OUTCOMES), st.integers(0, 7)), min_size=1, max_size=7)


def count_rows(url):
    return [
        execute_sql(url, f"SELECT count(*) FROM cronwatch_{table}")[0][0]
        for table in ("roots", "descendants")
    ]


def build_events(root, tree):
    parents = [number % (index + 1) - 1 for index, (_, number) in enumerate(tree)]
    events = [root.finish(parents.count(-1))]
    for index, (outcome, _) in enumerate(tree):
        parent = str(parents[index]) if parents[index] >= 0 else None
        events += [root.send(index, parent=parent), root.start(index)]
        attempt = int(outcome == "retried")
        if outcome in ("retried", "redelivered"):
            events += [root.end(index, "retrying"), root.start(index, attempt=attempt)]
            outcome = "ok"
        events.append(root.end(index, outcome, attempt=attempt, sent_count=parents.count(index)))
    return events


def test_order_batching_and_replay_change_no_result(cw, clock):
    register_queue(cw, clock)
    job_numbers = itertools.count()

    @settings(max_examples=25)
    @given(TREES, st.randoms(use_true_random=True))
    def verify_tree(tree, generator):
        name = f"job-{next(job_numbers)}"
        submit_events(cw, Root(clock, name).finish(0, "failed", summary="OSError: earlier"))
        root = Root(clock, name)
        events = build_events(root, tree)
        shuffled = [*events, *generator.choices(events, k=5)]
        generator.shuffle(shuffled)
        for batch in itertools.batched(shuffled, generator.randint(1, 6), strict=False):
            submit_events(cw, *batch)
        report = root.get_report(cw)
        clock.advance("2h")
        cw.check()
        submit_events(cw, *shuffled)
        cw.check()

        outcomes = [outcome for outcome, _ in tree]
        failed_count = outcomes.count("failed") + outcomes.count("lost")
        unobserved_count = outcomes.count("unobserved")
        succeeded_count = len(tree) - failed_count - unobserved_count
        assert root.get_counts(cw) == (
            len(tree),
            succeeded_count,
            failed_count,
            0,
            unobserved_count,
        )
        assert root.get_report(cw) == report
        alerts = [alert for alert in cw.alerts if alert.job == name and not alert.is_reminder]
        assert [alert.kind for alert in alerts] == [
            "failed",
            "failed" if failed_count else "recovered",
        ]
        if failed_count:
            assert f"{failed_count} of {len(tree)} child tasks failed" in alerts[1].text
        cw.forget(name)

    verify_tree()


def test_compaction_retention_and_forget(make_client, clock, store_url):
    cw = make_client(store_url, clock=clock, retention="1d")
    job = cw.job("dispatch")
    register_queue(cw, clock)
    root = Root(clock)
    events = [*root.dispatch(1_150), *map(root.fail, range(120)), *map(root.end, range(120, 1_148))]
    worker = ProcessInfo(JOURNAL_FORMAT, "shop", "worker", "host-a", tracks_descendants=True)
    submit_events(cw, *events, root.start(1_148), live=[worker])
    submit_events(cw, ProcessExited(clock().timestamp()))
    clock.advance("2h")
    assert cw.check_new_alert_kinds() == ["stuck", "failed"]
    assert count_rows(store_url) == [1, 1_150]
    submit_events(cw, root.end(1_149))
    clock.advance("25h")  # a loss delays compaction by a day
    cw.check()
    submit_events(cw, *events)
    assert count_rows(store_url) == [1, 100]
    assert root.get_counts(cw) == (1_150, 1_029, 121, 0, 0)
    assert [each.id for each in root.get_report(cw).failures] == list(map(str, range(100)))

    submit_events(cw, Root(clock, "unknown").start(0))
    assert cw.get_job_names() == ["dispatch"]
    clock.advance("2d")
    for _ in range(10):
        run_successfully(job)
    cw.check()
    clock.advance("2d")
    cw.check()
    assert count_rows(store_url) == [0, 0]

    root = Root(clock)
    events = root.dispatch(2)
    submit_events(cw, *events)
    assert root.get_counts(cw) == (2, 0, 0, 0, 2)  # its queue has expired too
    clock.advance("1s")
    cw.forget("dispatch")
    submit_events(cw, *events)
    assert count_rows(store_url) == [0, 0]
    submit_events(cw, root.fail(0))
    assert cw.get_job_names() == []


def test_successful_run_keeps_no_descendant_rows(make_client, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    cw, root = make_client(url, clock=clock), Root(clock)
    register_queue(cw, clock)
    submit_events(cw, *root.dispatch(2), root.end(0), root.end(1, "skipped"))
    assert count_rows(url) == [1, 0]
    assert root.get_report(cw).counts_by_task["shop.send"].succeeded == 2


def test_large_run_is_compacted_in_several_transactions(make_client, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(descendants, "_PAGE_SIZE", 2)
    url = f"sqlite:///{tmp_path}/runs.db"
    cw, root = make_client(url, clock=clock), Root(clock)
    register_queue(cw, clock)
    submit_events(cw, *root.dispatch(70), root.fail(0), *map(root.end, range(1, 70)))
    assert 1 < count_rows(url)[1] < 70
    cw.check()
    assert count_rows(url) == [1, 1]


def test_corrupt_rows_are_reported_and_do_not_stop_the_checks(make_client, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    cw, first, second = make_client(url, clock=clock), Root(clock), Root(clock)
    register_queue(cw, clock)
    submit_events(cw, *first.dispatch(1), *second.dispatch(1))
    execute_sql(
        url,
        "UPDATE cronwatch_descendants SET state = '{'",
        f"UPDATE cronwatch_roots SET state = '{{' WHERE run_id = '{first.id}'",
    )
    clock.advance("2h")
    assert set(cw.check_new_alert_kinds()) == {"quarantined", "stuck"}
    assert count_rows(url) == [1, 1]
    assert all("child task" in error for error in cw.take_errors())
