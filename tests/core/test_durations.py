"""Durations as people type them."""

import pytest

from cronwatch.durations import to_seconds


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        (0.5, ["500ms", "0.5 seconds", "PT0.5S"]),
        (300, ["5m", "5min", "5 Minutes", "\t5 mins\r\n", "PT5M", "pt5m", "300 sec"]),
        (5_400, ["1h30m", "1.5 hours", "1 hr 30 min", "1 hour and 30 minutes", "1 hour, 30 min"]),
        (86_400, ["1d", "1 day", "24 HOURS", "P1D"]),
        (1_209_600, ["2w", "2 weeks", "2 wks", "14 days"]),
    ],
)
def test_spellings_are_equal(expected, texts):
    assert [to_seconds(text, "grace") for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize(
    "text",
    ["", "5", "1 5m", "1:30", "1,5 hours", "1 month", "P1M", "5mm", "-5 min", "-PT5M", "day"],
)
def test_ambiguous_text_is_refused_by_option_name(text):
    with pytest.raises(ValueError, match=r"^grace=.* is not a usable duration"):
        to_seconds(text, "grace")


def test_number_in_text_is_refused_with_suggested_units():
    with pytest.raises(ValueError, match=r"it has no unit; write '90s' or '90m'$"):
        to_seconds(" 90", "duration")
