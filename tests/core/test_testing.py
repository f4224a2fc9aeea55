"""The public test helpers in `cronwatch.testing`."""

import pytest

from cronwatch import Cronwatch
from cronwatch.testing import rehearsal  # noqa: F401
from tests.support.clock import parse_time


def test_rehearsal_fixture_simulates_time_and_shares_its_store(rehearsal):  # noqa: F811
    rehearsal.clock.set("2027-06-01T00:30")
    rehearsal.job("report", schedule="@hourly")
    assert rehearsal.status("report").next_due == parse_time("2027-06-01T01:00")
    assert rehearsal.advance("39m") == []
    assert [alert.job for alert in rehearsal.advance("2m")] == ["report"]
    assert (rehearsal.channel.kinds, rehearsal.errors) == (["missed"], [])
    with pytest.raises(AssertionError, match="there is no job named 'other'"):
        rehearsal.status("other")
    with Cronwatch() as app_client:
        app_client.job("other")
    assert rehearsal.status("other").status == "new"
