"""Values that release 0.1.0 wrote keep their content and their meaning.

That release wrote the files in `complete/`, and they are never regenerated. `values.jsonl` sets
every field of every serialized type. `store.sql` has rows in every table, and `journal/` has every
event tag. `expected.json` is what that release's public API returned for them.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from cronwatch.adapter.messages import UNWATCHED, Stamp
from cronwatch.channels import Apprise, Discord, Email, PagerDuty, Slack, Telegram, Webhook
from cronwatch.channels.base import Message
from cronwatch.model import Alert
from tests.stores.test_format_types import FORMAT_1, STORED_TYPES

COMPLETE = FORMAT_1 / "complete"
# Sentences that are composed at run time are not a stored format.
MESSAGE_KEYS = {"cause", "clock_change", "description", "schedule"}


def assert_preserved(stored, encoded):
    """Allow `encoded` to have further object keys and trailing array items."""
    if isinstance(stored, dict):
        assert stored.keys() <= encoded.keys()
        for key, value in stored.items():
            assert_preserved(value, encoded[key])
    elif isinstance(stored, list):
        for value, encoded_value in zip(stored, encoded[: len(stored)], strict=True):
            assert_preserved(value, encoded_value)
    else:
        assert stored == encoded


def assert_round_trip(type_name, text):
    decoded = msgspec.json.decode(text, type=STORED_TYPES[type_name])
    assert_preserved(json.loads(text), json.loads(msgspec.json.encode(decoded)))


def select_fields(value, expected=None):
    """Drop `MESSAGE_KEYS`, and keys that are newer than `expected`."""
    if isinstance(value, dict):
        keys = value.keys() - MESSAGE_KEYS if expected is None else expected.keys() & value.keys()
        return {key: select_fields(value[key], expected and expected[key]) for key in keys}
    if isinstance(value, list):
        items = expected if expected and len(expected) == len(value) else [None] * len(value)
        return [select_fields(*pair) for pair in zip(value, items, strict=True)]
    return value


def read_public_state(client):
    state = {
        job.name: {
            "job": job,
            "runs": client.runs(job.name),
            "slots": client.slots(job.name),
            "upcoming": client.upcoming(job.name, 3),
        }
        for job in client.jobs()
    }
    return json.loads(msgspec.json.encode(state))


def assert_public_state(client, section):
    expected = json.loads((COMPLETE / "expected.json").read_text())[section]
    state = read_public_state(client)
    assert state.keys() == expected.keys()
    assert select_fields(state, expected) == expected


@pytest.fixture
def database_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "complete.db")) as connection:
        connection.executescript((COMPLETE / "store.sql").read_text())
    return tmp_path / "complete.db"


def test_every_field_survives_decoding_and_encoding():
    for line in (COMPLETE / "values.jsonl").read_text().splitlines():
        type_name, value = json.loads(line)
        assert_round_trip(type_name, json.dumps(value))


def test_stored_json_columns_survive_decoding_and_encoding(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        for table_name in table_names & {name.partition(".")[0] for name in STORED_TYPES}:
            cursor = connection.execute(f"SELECT * FROM {table_name}")
            type_names = [f"{table_name}.{column[0]}" for column in cursor.description]
            for row in cursor:
                for type_name, text in zip(type_names, row, strict=True):
                    if type_name in STORED_TYPES and text is not None:
                        assert_round_trip(type_name, text)


@pytest.mark.parametrize("app", ["shop", "archive"])
def test_store_reads_as_in_format_1(make_client, clock, database_path, app):
    clock.set("2027-06-01T03:00:30")
    assert_public_state(make_client(f"sqlite:///{database_path}", app=app, clock=clock), app)


def test_journal_has_the_same_effect_as_in_format_1(make_client, clock, database_path):
    clock.set("2027-06-01T03:30:00")
    # A callback's name determines its channel id, and the store has one for `list.append`.
    client = make_client(f"sqlite:///{database_path}", alerts=[[].append], clock=clock)
    shutil.copytree(COMPLETE / "journal", client._recorder.journal.root / "old")
    client.check()
    assert_public_state(client, "journal")
    # The stamp has this store's fingerprint, so only the dropped runs are reported.
    (error,) = client.take_errors()
    assert "17" in error
    assert "'sync'" in error
    with closing(sqlite3.connect(database_path)) as connection:
        expected = json.loads((COMPLETE / "rows.json").read_text())
        for query, rows in expected.items():
            assert sorted(map(list, connection.execute(query)), key=str) == rows, query


def test_stamp_fields_keep_their_positions():
    stamp = msgspec.json.decode('["export",10.5,"fingerprint",11.5,[9.5,"owner"]]', type=Stamp)
    assert (stamp.job, stamp.due, stamp.store_fingerprint, stamp.sent) == (
        "export",
        10.5,
        "fingerprint",
        11.5,
    )
    assert (stamp.claim.slot, stamp.claim.owner) == (9.5, "owner")
    assert msgspec.json.decode('["export",10.5,"",11.5,null]', type=Stamp).claim is None
    assert UNWATCHED == "-"


def test_telegram_receipt_is_chat_id_and_message_id(telegram, clock):
    alert = Alert("recovered", "export", "title", "text", clock())
    receipt = telegram.create_channel().send(Message(alert, reply_to="-100 77"))
    assert receipt == "-100 500"
    assert telegram.accepted[0].json["reply_parameters"]["message_id"] == 77


def build_channels():
    return [
        Apprise("json://127.0.0.1/alerts"),
        Discord("https://127.0.0.1/discord"),
        Email(host="127.0.0.1", sender="cron@example.com", to=["b@example.com", "a@example.com"]),
        PagerDuty("routing-key"),
        Slack("https://127.0.0.1/slack"),
        Telegram(token="123:secret", chat_id=-100, thread_id=7),
        Webhook("https://127.0.0.1/hook"),
    ]


def test_channel_names_match_those_of_queued_deliveries():
    expected = (COMPLETE / "channel-names.txt").read_text().split()
    assert [channel.name for channel in build_channels()] == expected
