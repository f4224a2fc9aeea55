import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from cronwatch.schedules.dst import describe_next_dst_effect
from cronwatch.schedules.formatting import describe_schedule
from cronwatch.schedules.parsing import parse_schedule
from tests.support.cases import read_rows
from tests.support.clock import parse_time
from tests.support.subprocesses import ROOT

VECTORS = read_rows(ROOT.parent / "shared/cases/cron_vectors.jsonl")
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Santiago", "Asia/Kolkata"]


def list_slots(text, after, count, zone="UTC"):
    schedule, slot, slots = parse_schedule(text, zone), after.timestamp(), []
    while len(slots) < count and (slot := schedule.get_next_slot(slot)) is not None:
        slots.append(datetime.fromtimestamp(slot, UTC))
    return slots


@pytest.mark.parametrize("row", VECTORS, ids=lambda row: row["source"])
def test_vectors_from_other_projects(row):
    if row.get("invalid"):
        with pytest.raises(ValueError, match="invalid schedule"):
            parse_schedule(row["expr"])
    else:
        slots = list_slots(row["expr"], parse_time(row["after"]), len(row["next"]), row["zone"])
        assert slots == list(map(parse_time, row["next"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10-50/20 3 * * *", ["06-01T03:10", "06-01T03:30", "06-01T03:50"]),
        ("5-5 0 * * *", ["06-01T00:05", "06-02T00:05"]),
        (" 0\t0  * JuL Sun\r\n", ["07-04T00:00", "07-11T00:00"]),
        ("5-5,20-40/20 0 * * *", ["06-01T00:05", "06-01T00:20", "06-01T00:40", "06-02T00:05"]),
        ("0 0 * * 3/2", ["06-02T00:00", "06-04T00:00", "06-06T00:00", "06-09T00:00"]),
        ("0 0 * * wed-thu,fri#1", ["06-02T00:00", "06-03T00:00", "06-04T00:00", "06-09T00:00"]),
        ("0 0 * * 7", ["06-06T00:00"]),
        ("0 0 * * sat-sun", ["06-05T00:00", "06-06T00:00", "06-12T00:00"]),
        ("0 0 13 * fri", ["06-04T00:00", "06-11T00:00", "06-13T00:00"]),
        ("*/20 0 1 * * *", ["06-01T01:00:00", "06-01T01:00:20"]),
        ("0 0 L * *", ["06-30T00:00", "07-31T00:00"]),
        ("0 0 * * mon#2", ["06-14T00:00", "07-12T00:00"]),
        ("0 0 * * 5L", ["06-25T00:00", "07-30T00:00"]),
        ("CRON_TZ=Asia/Tokyo 0 12 * * *", ["06-01T03:00"]),
        ("@Monthly", ["07-01T00:00"]),
        ("@every 5m", ["06-01T00:05:10", "06-01T00:10:10"]),
        ("Every  1h30m", ["06-01T01:30:10"]),
    ],
)
def test_supported_syntax(cw, text, expected):
    cw.job("job", schedule=text)
    assert cw.upcoming("job", len(expected)) == [parse_time(f"2027-{time}") for time in expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("* 24 * * *", "hour field"),
        ("* 5-1 * * *", "hour field has the descending range '5-1'"),
        ("*,61 * * * *", "minute field has '61'"),
        ("* * 0 * *", "day of month field"),
        ("* * * smarch *", "month field"),
        ("* * * * 8", "day of week field"),
        ("60 * * * * *", "second field"),
        ("0 0 30 2 *", "never fire.*day of month"),
        ("@reboot", "nicknames"),
        ("every day", "period"),
        ("CRON_TZ=Mars/Olympus * * * * *", "timezone"),
        ("1," * 600 + "1 * * * *", "1,000 characters"),
    ],
)
def test_error_names_invalid_field(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_schedule(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30 2 * * *", "02:30 daily, Europe/Berlin"),
        ("*/15 * * * *", "every 15 minutes, Europe/Berlin"),
        ("0 9,17 * * 1-5", "09:00 and 17:00 on Monday to Friday, Europe/Berlin"),
        ("5 */6 L 1 *", "00:05, 06:05, 12:05 and 18:05 on the last day in January, Europe/Berlin"),
        ("*/5 9-16 * * *", "every 5 minutes during 09:00-16:59, Europe/Berlin"),
        ("every 90s", "every 1m 30s"),
    ],
)
def test_schedule_description(text, expected):
    assert describe_schedule(parse_schedule(text, "Europe/Berlin")) == expected


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("30 2 * * *", "2027-01-01T00:00", "moves to 03:00 on 28 Mar"),
        ("*/30 2 * * *", "2027-01-01T00:00", "skipped on 28 Mar"),
        ("*/30 2 * * *", "2027-06-01T00:00", "runs twice on 31 Oct"),
        ("30 2 * * *", "2027-06-01T00:00", None),
        ("0 9 * * *", "2027-01-01T00:00", None),
    ],
)
def test_next_dst_effect(text, now, expected):
    assert (
        describe_next_dst_effect(
            parse_schedule(text, "Europe/Berlin"), 0, parse_time(now).timestamp()
        )
        == expected
    )


def test_only_ranges_and_steps_import_croniter():
    program = """
import sys
from cronwatch.schedules.parsing import parse_schedule
for text in ("0,30 2 * jan mon", "@daily", "0 0 L * *", "*/5 * * * *"):
    parse_schedule(text)
    print("croniter" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert output.split() == ["False", "False", "False", "True"]


def build_field_strategy(minimum, maximum):
    number = st.integers(minimum, maximum)
    span = st.tuples(number, number).filter(lambda pair: pair[0] != pair[1]).map(sorted)
    term = st.one_of(
        number.map(str),
        span.map(lambda pair: "{}-{}".format(*pair)),
        st.tuples(span, st.integers(1, 9)).map(lambda pair: "{}-{}/{}".format(*pair[0], pair[1])),
    )
    steps = st.integers(1, maximum).map("*/{}".format)
    return st.one_of(st.just("*"), steps, st.lists(term, min_size=1, max_size=3).map(",".join))


CRONS = st.tuples(
    build_field_strategy(0, 59),
    build_field_strategy(0, 23),
    build_field_strategy(1, 28),
    build_field_strategy(1, 12),
    build_field_strategy(0, 7),
).map(" ".join)
DAILY = st.tuples(build_field_strategy(0, 59), build_field_strategy(0, 3), st.just("* * *")).map(
    " ".join
)
TIMES_BEFORE_TRANSITIONS = [
    "03-27T23:00",
    "10-30T23:00",
    "03-14T05:00",
    "11-07T04:00",
    "04-04T01:00",
    "09-05T02:00",
]
START_TIMES = st.one_of(
    st.datetimes(datetime(2020, 1, 1), datetime(2035, 1, 1), timezones=st.just(UTC)),
    st.sampled_from([parse_time(f"2027-{time}") for time in TIMES_BEFORE_TRANSITIONS]),
)


@settings(max_examples=400)
@given(st.one_of(CRONS, DAILY), st.sampled_from(ZONES), START_TIMES)
def test_times_increase_and_agree_with_cronsim(text, zone, after):
    slots = list_slots(text, after, 12, zone)
    assert all(earlier < later for earlier, later in pairwise([after, *slots]))
    try:
        reference_slots = islice(CronSim(text, after.astimezone(ZoneInfo(zone))), 12)
    except CronSimError:
        return
    assert slots == [slot.astimezone(UTC) for slot in reference_slots]


@settings(max_examples=400)
@given(
    st.one_of(
        st.text(), st.lists(st.text("0123456789*/,-#Lmon@", max_size=5), max_size=7).map(" ".join)
    )
)
def test_arbitrary_text_parses_or_raises_value_error(text):
    try:
        schedule = parse_schedule(text)
    except ValueError as error:
        error_message = str(error)
    else:
        error_message = None
        assert schedule.get_next_slot(1.8e9) > 1.8e9
    assert error_message is None or "schedule" in error_message
