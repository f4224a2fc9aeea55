"""A job runs inside the application's transaction, on the database that is also the store."""

import json

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.orm import Session

from tests.support.client import execute_sql

CREATE_ORDERS = "CREATE TABLE orders (id INTEGER)"


def assert_only_the_run_is_stored(url):
    """Query through a third connection, which sees only committed rows."""
    assert execute_sql(url, "SELECT count(*) FROM orders") == [(0,)]
    assert execute_sql(url, "SELECT status FROM cronwatch_runs") == [("ok",)]


def test_sqlalchemy_rollback_loses_no_run(make_client, store_url):
    execute_sql(store_url, CREATE_ORDERS)
    client = make_client(store_url)
    assert client.flush(60)
    engine = create_engine(store_url.replace("mysql:", "mysql+pymysql:"))
    with Session(engine) as session:
        with client.job("job").run():
            session.execute(text("INSERT INTO orders VALUES (1)"))
        if engine.name != "sqlite":  # where the session holds the only write lock
            assert client.flush(60)
            assert_only_the_run_is_stored(store_url)
        assert session.scalar(text("SELECT count(*) FROM orders")) == 1
        session.rollback()
    engine.dispose()
    assert client.flush(60)
    assert_only_the_run_is_stored(store_url)


DJANGO_PROJECT = """
    import json, os
    import django
    from django.conf import settings
    from django.db import connection, transaction

    settings.configure(
        DATABASES={"default": json.loads(os.environ["DATABASE"])},
        INSTALLED_APPS=["cronwatch.django"],
        CRONWATCH={"APP": "shop"},
    )
    django.setup()
    from cronwatch.django import client

    assert client().flush(60)
    with transaction.atomic():
        with client().job("job").run():
            connection.cursor().execute("INSERT INTO orders VALUES (1)")
        if connection.vendor != "sqlite":  # where the transaction holds the only write lock
            assert client().flush(60)
        transaction.set_rollback(True)
    assert client().flush(60)
    os._exit(0)  # no exit handler may store the run again
"""


@pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)
def test_django_rollback_loses_no_run(subprocesses, store_url):
    """The client has no store setting: it derives the URL from Django's own connection."""
    execute_sql(store_url, CREATE_ORDERS)
    url = make_url(store_url)
    backend = "sqlite3" if url.drivername == "sqlite" else "postgresql"
    database = {
        "ENGINE": f"django.db.backends.{backend}",
        "NAME": url.database,
        "HOST": url.host or "",
        "PORT": url.port,
        "USER": url.username,
    }
    subprocesses.run(DJANGO_PROJECT, DATABASE=json.dumps(database))
    assert_only_the_run_is_stored(store_url)
