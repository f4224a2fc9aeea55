import pytest

from cronwatch.model import OVERLAP_SKIP_REASON


def replay_runs(cw, clock, pattern, interval="1d", reason="/backup is not mounted"):
    """`pattern` has a '+' for each successful run and a '-' for each skipped one."""
    job = cw.job("backup")
    for symbol in pattern:
        clock.advance(interval)
        with job.run() as run:
            if symbol == "-":
                run.skip(reason)
    return cw.check_new_alert_kinds()


def test_long_streak_sends_one_notice(cw, clock):
    assert replay_runs(cw, clock, "+++++----") == []
    assert replay_runs(cw, clock, "-") == ["skipping"]
    assert cw.alerts[0].title == "backup has been skipping its runs for 4d (shop)"
    assert "Why: /backup is not mounted" in cw.alerts[0].text
    assert replay_runs(cw, clock, "-" * 5 + "+" * 25) == []
    assert replay_runs(cw, clock, "-" * 27) == []
    assert replay_runs(cw, clock, "-") == ["skipping"]


@pytest.mark.parametrize(
    ("pattern", "interval"),
    [
        ("+----+---+---+----+", "7d"),
        ("-+---+----+", "7d"),
        (("+" + "-" * 30) * 3, "1d"),
        ("+++++--" * 3 + "++++----+", "1d"),
        ("--++++" + "-" * 120, "6h"),
        ("-" * 100, "1d"),
    ],
    ids=["first Sunday", "starts with a skip", "monthly", "weekdays", "one day a month", "never"],
)
def test_usual_skips_send_nothing(cw, clock, pattern, interval):
    assert replay_runs(cw, clock, pattern, interval) == []


@pytest.mark.parametrize(
    ("pattern", "interval"), [("+---+" + "-" * 12, "7d"), ("+" + "-" * 45, "1d")]
)
def test_job_that_rarely_has_work_is_reported_later(cw, clock, pattern, interval):
    assert replay_runs(cw, clock, pattern, interval) == []
    assert replay_runs(cw, clock, "-", interval) == ["skipping"]


def test_overlap_skips_send_nothing(cw, clock):
    assert replay_runs(cw, clock, "+++++" + "-" * 10, reason=OVERLAP_SKIP_REASON) == []


def test_silence_postpones_notice(cw, clock):
    replay_runs(cw, clock, "+++++")
    cw.silence("backup", "7d")
    assert replay_runs(cw, clock, "-" * 6) == []
    assert replay_runs(cw, clock, "--") == ["skipping"]
