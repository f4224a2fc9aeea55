"""Derived names and numbers that processes of different releases must agree on.

Release 0.1.0 computed the expected values.
"""

from contextlib import suppress

import pytest

from cronwatch.errors import StoreError
from cronwatch.rules.kinds import JOB_STATUSES
from cronwatch.store.url import parse_store_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sqlite:////var/lib/shop/runs.db", "d139734db2f0b442"),
        ("postgresql://user:secret@DB.example.com/shop", "e1d07536df47d0f7"),
        ("postgresql://user@/shop?host=/run/postgresql&sslmode=disable", "38b86cf5df55ac80"),
        ("mysql://user:secret@db.example.com:3307/shop", "fc110080ad163c88"),
    ],
)
def test_journal_directory_key_is_unchanged(url, expected, tmp_path):
    assert parse_store_url(url, tmp_path).get_journal_key() == expected


def test_status_ranks_are_unchanged():
    expected = [
        "stuck",
        "lost",
        "failed",
        "missed",
        "flapping",
        "duplicate",
        "budget",
        "slow",
        "failing",
        "running",
        "ok",
        "new",
        "paused",
        "unscheduled",
    ]
    assert [JOB_STATUSES[status].rank for status in expected] == list(range(len(expected)))


def test_outage_marker_file_names_are_unchanged(make_client, clock, tmp_path):
    (tmp_path / "file").touch()
    client = make_client(f"sqlite:///{tmp_path}/file/runs.db", alerts=[], clock=clock)
    for _ in range(2):
        with suppress(StoreError):
            client.check()
        clock.advance("1h")
    journal_root = client._recorder.journal.root
    markers = journal_root.parent.glob(f"{journal_root.name}-*")
    suffixes = {path.name.removeprefix(journal_root.name) for path in markers}
    client.close()
    client.take_errors()
    assert suffixes >= {"-unreached", "-down-15d5d84f63f28c67"}
