"""The comparison detects a scheduler's DST policy, and rejects incorrect conversions."""

from itertools import product

import pytest
from msgspec.structs import replace

from cronwatch.schedules.comparison import find_match
from cronwatch.schedules.cron import EVERY, Cron, Days
from cronwatch.schedules.enumeration import ScheduleEvaluationError, call_with_timeout, list_times
from cronwatch.schedules.schedule import DstDelay, ExplicitTimes, Interval, Schedule
from tests.support.clock import parse_time

NOW = parse_time("2027-01-02T00:00").timestamp()
NIGHTLY = Cron((30,), (2,), zone="Europe/Berlin")


@pytest.mark.parametrize(
    ("gap", "repeat"), list(product(("skip", "end", "shift"), ("first", "second", "both")))
)
def test_dst_policy_is_detected(gap, repeat):
    actual = replace(NIGHTLY, gap=gap, repeat=repeat)
    assert find_match(NIGHTLY, actual.get_next_time, NOW) == actual


@pytest.mark.parametrize(
    "incorrect_fields",
    [
        {"minutes": (31,)},
        {"zone": "Europe/London"},
        {"zone": "Africa/Lagos"},
        {"days": (Days(of_week=tuple((day, EVERY) for day in range(6))),)},
        {"months": tuple(range(1, 12))},
        {"days": (Days(of_month=tuple(range(1, 31))),)},
    ],
)
def test_incorrect_conversion_is_rejected(incorrect_fields):
    candidate = replace(NIGHTLY, **incorrect_fields)
    assert find_match(candidate, NIGHTLY.get_next_time, NOW) is None


def test_deviation_at_one_transition_four_years_ahead_is_rejected():
    deviating_slot = parse_time("2031-03-30T01:30").timestamp()
    actual = replace(NIGHTLY, gap="shift")
    assert (
        find_match(
            actual,
            lambda at: (
                deviating_slot + 60
                if actual.get_next_time(at) == deviating_slot
                else actual.get_next_time(at)
            ),
            NOW,
        )
        is None
    )


def test_wall_clock_period_does_not_match_elapsed_time_interval():
    daily = Interval(86_400, "Europe/Berlin")
    assert find_match(daily, lambda at: at + 86_400, NOW) == daily
    assert find_match(daily, Cron((0,), (1,), zone="Europe/Berlin").get_next_time, NOW) is None


@pytest.mark.parametrize("get_next_fire", [lambda at: 100.0, lambda at: at - 10_000])
def test_non_increasing_fire_times_raise(get_next_fire):
    with pytest.raises(ScheduleEvaluationError, match="stalls or goes backwards"):
        list_times(100.0, get_next_fire, 5)


def test_infinite_loop_times_out():
    def loop_forever():
        while True:
            pass

    with pytest.raises(ScheduleEvaluationError, match=r"timed out after 0\.05 s"):
        call_with_timeout(loop_forever, 0.05)


@pytest.mark.parametrize(
    ("start", "allowance"), [("2027-10-31T01:10", 3_600), ("2027-12-01T00:00", 0)]
)
def test_dst_delay_applies_to_explicit_times_only_at_transition(start, allowance):
    times = tuple(parse_time(start).timestamp() + 1_800 * index for index in range(9))
    schedule = Schedule(
        ExplicitTimes("irregular", times), dst_delay=DstDelay("Europe/Berlin", "back")
    )
    assert schedule.get_allowance(times[0]) == allowance
