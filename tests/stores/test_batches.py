"""Statements that take many keys or rows."""

import time
from contextlib import closing

import pytest
from sqlalchemy import event, select

from cronwatch.store import runs
from cronwatch.store.database import Database, InKeys
from cronwatch.store.tables import open_runs
from cronwatch.store.url import parse_store_url


def open_database(url, directory):
    return closing(Database(parse_store_url(url, directory), time.time))


def test_no_row_or_key_is_lost_between_batches(store_url, tmp_path):
    rows = [
        {"id": f'{number} {{"a,\\', "job_id": number**5, "process": "p"} for number in range(2_345)
    ]
    with open_database(store_url, tmp_path) as database, database.write("shop") as transaction:
        transaction.execute_many(open_runs.insert(), rows)
        for column in (open_runs.c.id, open_runs.c.job_id):
            expected = [row[column.name] for row in rows[1:]]
            selected = transaction.select_by_keys(select(column).where(InKeys(column)), expected)
            assert sorted(value for (value,) in selected) == sorted(expected)


def test_key_longer_than_its_column_is_not_truncated(store_url, tmp_path):
    query = select(open_runs.c.id).where(InKeys(open_runs.c.id))
    with open_database(store_url, tmp_path) as database, database.write("shop") as transaction:
        transaction.execute_many(
            open_runs.insert(), [{"id": "a" * 40, "job_id": 1, "process": "p"}]
        )
        assert transaction.select_by_keys(query, ["a" * 40]) == [("a" * 40,)]
        assert transaction.select_by_keys(query, ["a" * 41]) == []


@pytest.mark.parametrize(
    "run_query",
    [
        pytest.param(lambda transaction: runs.load_runs(transaction, ["a", "b"]), id="by keys"),
        pytest.param(lambda transaction: runs.list_open_ids(transaction, "p"), id="open runs"),
    ],
)
def test_sqlite_query_uses_an_index(tmp_path, run_query):
    url, executed = f"sqlite:///{tmp_path}/runs.db", []
    with open_database(url, tmp_path) as database, database.read() as transaction:
        connection = transaction.connection
        event.listen(connection, "before_cursor_execute", lambda *call: executed.append(call[2:4]))
        run_query(transaction)
        ((statement, parameters),) = executed
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).one()
    assert plan.detail.startswith("SEARCH")
