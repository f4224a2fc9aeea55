"""Any text is stored whole and can be searched, whatever the database's encoding."""

import uuid

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronwatch.rules.state import JobState
from cronwatch.store import jobs, text_encoding
from cronwatch.store.reports import JobFilter, list_apps, list_channels, list_jobs_by_severity
from tests.stores.test_batches import open_database
from tests.stores.test_migrations import create_format_1_store
from tests.stores.test_rolling_deploy import RELEASED_CLIENT, release_directory  # noqa: F401
from tests.support.client import execute_sql, run_successfully, run_with_error

TEXT = "é🎉Ж{u+1f389}"
LONG_NAME = "🎉" * 254
LONG_TAGS = [f"{index}{'🎉' * 500}" for index in range(40)]


def create_encoded_database(postgres, encoding):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(
            f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
        )
    return postgres.url(name)


@pytest.fixture
def url(request):
    if request.param == "mysql":
        query = "?charset=utf8&collation=utf8_general_ci&init_command=SET+NAMES+utf8"
        return request.getfixturevalue("mysql").create_database() + query
    return create_encoded_database(request.getfixturevalue("postgres"), request.param)


@pytest.mark.parametrize(
    ("url", "is_upgraded"),
    [("mysql", False), ("mysql", True), ("LATIN1", False), ("LATIN1", True), ("SQL_ASCII", True)],
    indirect=["url"],
)
def test_text_is_stored_whole_and_found(url, is_upgraded, make_client, monkeypatch, tmp_path):
    if is_upgraded:
        create_format_1_store(url)
    monkeypatch.setattr("cronwatch.recording.journal_writer.get_hostname", lambda: LONG_NAME)

    def reject_alert(alert):
        raise RuntimeError(TEXT)

    reject_alert.__name__ = reject_alert.__qualname__ = TEXT
    alerts = []
    cw = make_client(url, app=LONG_NAME, alerts=[alerts.append, reject_alert])
    run_with_error(cw.job(f"{LONG_NAME}🚀", tags=LONG_TAGS), TEXT)
    run_successfully(cw.job(TEXT, tags=["🚀"]))
    run_successfully(cw.job("other", tags=["🎉"]))
    cw.check()
    assert [(alert.kind, alert.app) for alert in alerts] == [("failed", LONG_NAME)]
    assert TEXT in alerts[0].cause
    assert [run.host for run in cw.runs(TEXT)] == [LONG_NAME]
    with open_database(url, tmp_path) as database, database.read() as transaction:

        def find_names(**criteria):
            found = list_jobs_by_severity(transaction, JobFilter(**criteria), 0, None)
            return [job.name for job in found]

        assert find_names(tag=LONG_TAGS[-1]) == find_names(search="🚀") == [f"{LONG_NAME}🚀"]
        assert find_names(tag="🚀") == find_names(search=TEXT.upper()) == [TEXT]
        (channel,) = [row for row in list_channels(transaction, None) if row.last_error]
        assert TEXT in channel.name
        assert TEXT in channel.last_error
        assert [row.name for row in list_apps(transaction, None)] == [LONG_NAME]
    cw.close()
    assert all(TEXT in error for error in cw.take_errors())


@pytest.mark.parametrize("url", ["mysql", "LATIN1"], indirect=True)
def test_jobs_are_found_by_source_and_task(url, tmp_path):
    common = {"app": "shop", "integration": "Ж", "owner_scheduler_id": "scheduler"}
    states = [
        JobState(id=index, name=emoji, source=emoji, task=emoji, **common)
        for index, emoji in enumerate("🎉🚀")
    ]
    with open_database(url, tmp_path) as database, database.write("shop") as transaction:
        jobs.save_jobs(transaction, states, [])
        assert jobs.count_scheduled(transaction, states[0]) == 1
        assert sorted(jobs.list_task_jobs(transaction)) == [("🎉", "🎉"), ("🚀", "🚀")]


@pytest.mark.parametrize("url", ["LATIN1"], indirect=True)
def test_released_code_shares_a_latin1_store(url, make_client, subprocesses, release_directory):  # noqa: F811
    env = {"STORE": url, "RELEASE_DIRECTORY": str(release_directory)}
    source = "cw.job('café')(lambda: 1)(); assert cw.flush(30); cw.check()"
    subprocesses.run(RELEASED_CLIENT, source, **env)
    cw = make_client(url)
    run_with_error(cw.job("café"), TEXT)
    assert cw.check_new_alert_kinds() == ["failed"]
    assert "alert recovered café" in subprocesses.run(RELEASED_CLIENT, source, **env)
    assert cw.get_run_statuses("café") == ["ok", "failed", "ok"]
    assert execute_sql(url, "SELECT cause FROM cronwatch_incidents") == [
        ("RuntimeError: é{u+1f389}{u+416}{u+7b}u+1f389}",)
    ]


@settings(max_examples=100)
@given(
    st.lists(st.text() | st.sampled_from(["{", "{u+", "7b}", "e9}", "22}", "d800}", "¥"])),
    st.sampled_from(["latin-1", "cp1251", "euc_jp", "ascii"]),
)
def test_escaping_is_reversible(fragments, codec):
    text = "".join(fragments)
    stored = text_encoding._escape_text(codec, text).encode(codec)
    assert text_encoding._unescape_text(stored.decode(codec)) == text
