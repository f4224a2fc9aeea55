"""URLs and Django's database settings against real servers, with and without TLS."""

import os
import shutil
import ssl
import uuid
from types import SimpleNamespace

import psycopg
import pytest
import trustme
from django.core.exceptions import ImproperlyConfigured
from sqlalchemy.exc import OperationalError

from cronwatch.django.database import build_store_url
from tests.stores.test_migrations import open_store
from tests.support import servers
from tests.support.client import execute_sql

SELECT_CIPHER = "SHOW SESSION STATUS LIKE 'Ssl_cipher'"


def write_certificates(server):
    """The server's certificate names 127.0.0.1, and not localhost."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(server.directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(server.directory / "other.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "client.example")):
        path = server.directory / f"{name}.pem"
        authority.issue_cert(identity).private_key_and_cert_chain_pem.write_to_path(path)
        path.chmod(0o600)
        shutil.chown(path, server.user or os.getuid())


class SecuredMariaDB(servers.MariaDB):
    def build_command(self):
        write_certificates(self)
        (self.directory / "accounts.sql").write_text(
            "SET NAMES utf8mb4;\nCREATE DATABASE shop;\nDELETE FROM mysql.global_priv WHERE user = '';\n"
            "FLUSH PRIVILEGES;\nGRANT ALL ON shop.* TO plain IDENTIFIED BY 'pw';\n"
            "GRANT ALL ON shop.* TO certified IDENTIFIED BY 'pw' REQUIRE X509;\n"
            "GRANT ALL ON shop.* TO utf8 IDENTIFIED BY 'pä€';\n"
            "SET NAMES latin1;\nSET @hash = PASSWORD(x'70e4');\n"
            "EXECUTE IMMEDIATE CONCAT('GRANT ALL ON shop.* TO latin1 IDENTIFIED BY PASSWORD ', QUOTE(@hash));\n"
        )
        files = {
            "ssl-ca": "ca.pem",
            "ssl-cert": "server.pem",
            "ssl-key": "server.pem",
            "init-file": "accounts.sql",
        }
        command = [word for word in super().build_command() if word != "--skip-grant-tables"]
        return command + [f"--{option}={self.directory / name}" for option, name in files.items()]


@pytest.fixture(scope="module")
def secured_mysql():
    with SecuredMariaDB() as server:
        yield server


@pytest.fixture(scope="module")
def secured_postgres():
    server = servers.Postgres("ssl=on", "ssl_cert_file=../server.pem", "ssl_key_file=../server.pem")
    write_certificates(server)
    with server:
        yield server


def build_django_url(vendor, driver="MySQLdb", **settings):
    defaults = dict.fromkeys(("NAME", "USER", "PASSWORD", "HOST", "PORT"), "") | {"OPTIONS": {}}
    connection = SimpleNamespace(
        vendor=vendor,
        alias="default",
        settings_dict=defaults | settings,
        Database=SimpleNamespace(__name__=driver),
        is_in_memory_db=lambda: False,
    )
    return build_store_url(connection)


def build_mysql_url(server, **settings):
    defaults = {"NAME": "shop", "USER": "plain", "PASSWORD": "pw", "HOST": "127.0.0.1"}
    return build_django_url("mysql", **defaults | {"PORT": server.port} | settings)


def describe_mysql_connection(url):
    try:
        return "encrypted" if execute_sql(url, SELECT_CIPHER)[0][1] else "plain"
    except OperationalError as error:
        if "CERTIFICATE_VERIFY_FAILED" not in str(error):
            raise
        return "refused"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"OPTIONS": {"ssl_mode": "DISABLED"}}, "plain"),
        ({"OPTIONS": {"ssl_mode": "REQUIRED"}}, "encrypted"),
        ({"OPTIONS": {"ssl_mode": "VERIFY_CA"}}, "refused"),
        ({"OPTIONS": {"ssl": {"ca": "other.pem"}}}, "refused"),
        ({"OPTIONS": {"ssl": {"ca": "ca.pem"}}, "HOST": "localhost"}, "encrypted"),
        (
            {"OPTIONS": {"ssl": {"ca": "ca.pem"}}, "HOST": "localhost", "driver": "pymysql"},
            "refused",
        ),
        ({"OPTIONS": {"ssl": {"ca": "ca.pem"}, "ssl_mode": "VERIFY_IDENTITY"}}, "encrypted"),
        (
            {
                "OPTIONS": {"ssl": {"ca": "ca.pem"}, "ssl_mode": "VERIFY_IDENTITY"},
                "HOST": "localhost",
            },
            "refused",
        ),
        (
            {"OPTIONS": {"ssl_ca": "ca.pem", "ssl_verify_identity": True}, "driver": "pymysql"},
            "encrypted",
        ),
        (
            {"OPTIONS": {"ssl": {"cert": "client.pem", "key": "client.pem"}}, "USER": "certified"},
            "encrypted",
        ),
        ({"OPTIONS": {"ssl": False}, "driver": "pymysql"}, "encrypted"),
        ({"USER": "utf8", "PASSWORD": "pä€"}, "encrypted"),
        ({"USER": "latin1", "PASSWORD": "pä"}, "encrypted"),
    ],
)
def test_django_mysql_settings(secured_mysql, monkeypatch, settings, expected):
    monkeypatch.chdir(secured_mysql.directory)
    assert describe_mysql_connection(build_mysql_url(secured_mysql, **settings)) == expected


def test_required_tls_is_not_downgraded(mysql):
    url = mysql.create_database()
    assert describe_mysql_connection(f"{url}?reconnect=true") == "plain"
    with pytest.raises(OperationalError, match="SSL is required"):
        execute_sql(f"{url}?ssl-mode=REQUIRED", "SELECT 1")


@pytest.mark.parametrize(("authority", "expected"), [("ca", "encrypted"), ("other", "refused")])
def test_option_file_supplies_every_setting(secured_mysql, tmp_path, authority, expected):
    (tmp_path / "my.cnf").write_text(
        "[client]\ndatabase=shop\nuser=utf8\npassword=pä€\nhost=127.0.0.1\n"
        f"port={secured_mysql.port}\nssl-ca={secured_mysql.directory}/{authority}.pem\n"
    )
    url = build_django_url("mysql", OPTIONS={"read_default_file": tmp_path / "my.cnf"})
    assert describe_mysql_connection(url) == expected


def test_mysqlclient_localhost_uses_the_socket_and_init_command(secured_mysql, monkeypatch):
    monkeypatch.setenv("MYSQL_UNIX_PORT", str(secured_mysql.directory / "socket"))
    options = {"init_command": "SET @a = 1; SET @b = 2", "conv": {}, "compress": True}
    url = build_mysql_url(secured_mysql, HOST="", PORT="", OPTIONS=options)
    assert execute_sql(url, "SELECT @a + @b") == [(3,)]


@pytest.mark.parametrize(
    ("vendor", "options", "message"),
    [
        ("mysql", {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "'ssl' cannot have type"),
        ("mysql", {"ssl": {"crl": "revoked.pem"}}, "'ssl_crl' is not supported"),
        ("mysql", {"auth_plugin": "authentication_kerberos_client"}, "'auth_plugin' must be"),
        ("postgresql", {"use_iam_auth": True}, "'use_iam_auth' is not supported"),
    ],
)
def test_unsupported_django_option_is_refused(vendor, options, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        build_django_url(vendor, NAME="shop", OPTIONS=options)


def test_django_sqlite_uri_names_its_file(tmp_path):
    url = build_django_url("sqlite", NAME=f"file:{tmp_path}/a%20b.db?mode=rwc")
    assert url == f"sqlite:///{tmp_path}/a b.db"


@pytest.mark.parametrize(
    ("host", "query", "error"),
    [
        ("127.0.0.1", "ssl=verify-full&sslrootcert=ca.pem", None),
        ("127.0.0.1", "ssl=verify-ca&sslrootcert=other.pem", "certificate verify failed"),
        ("127.0.0.1", "sslaccept=strict", "certificate verify failed"),
        ("localhost", "sslaccept=strict&sslcert=ca.pem", "does not match host name"),
    ],
)
def test_postgresql_verifies_the_server(secured_postgres, monkeypatch, host, query, error):
    monkeypatch.chdir(secured_postgres.directory)
    url = f"postgresql+asyncpg://tester@{host}:{secured_postgres.port}/postgres?{query}"
    statement = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    if error is None:
        assert execute_sql(url, statement) == [(True,)]
    else:
        with pytest.raises(OperationalError, match=error):
            execute_sql(url, statement)


def test_postgresql_tries_each_host(postgres):
    hosts = f"127.0.0.1:{servers.find_free_port()},127.0.0.1:{postgres.port}"
    url = f"postgresql://tester@{hosts}/postgres?application_name=web@prod&schema=My+App"
    statement = "SELECT current_setting('application_name'), current_setting('search_path')"
    assert execute_sql(url, statement) == [("web@prod", '"My App"')]


@pytest.mark.parametrize("is_created_by_login", [False, True])
def test_assumed_role_owns_new_tables(postgres, is_created_by_login):
    name, owner = postgres.create_database().rpartition("/")[2], f"Owner {uuid.uuid4().hex}"
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f'CREATE ROLE "{owner}"; CREATE ROLE {name} LOGIN IN ROLE "{owner}"')
        connection.execute(f'ALTER DATABASE {name} OWNER TO "{owner}"')
    settings = {"NAME": name, "USER": name, "HOST": "127.0.0.1", "PORT": postgres.port}
    if is_created_by_login:
        open_store(build_django_url("postgresql", **settings))
    options = {"assume_role": owner, "prepare_threshold": 5, "pool": {"max_size": 4}}
    url = build_django_url("postgresql", **settings, OPTIONS=options)
    open_store(url)
    owners = execute_sql(
        url, "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'"
    )
    assert owners == [(name if is_created_by_login else owner,)]


def test_dashboard_writes_under_atomic_requests(subprocesses):
    source = """
        import django
        from django.conf import settings
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "ATOMIC_REQUESTS": True}
        settings.configure(
            SECRET_KEY="made-up",
            ROOT_URLCONF="cronwatch.django.urls",
            ALLOWED_HOSTS=["testserver"],
            INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
            MIDDLEWARE=[
                "django.contrib.sessions.middleware.SessionMiddleware",
                "django.contrib.auth.middleware.AuthenticationMiddleware",
            ],
            DATABASES={"default": {"ENGINE": database["ENGINE"]}, "main": database | {"OPTIONS": {"transaction_mode": "IMMEDIATE"}}},
            CRONWATCH={"APP": "shop", "DATABASE": "main", "TOKEN": "for-the-scraper"},
        )
        django.setup()
        from django.test import Client
        from cronwatch.django import client
        client().job("report", schedule="@daily")
        assert client().flush()
        browser = Client(headers={"Authorization": "Bearer for-the-scraper"})
        print(browser.post("/api/silence", {"name": "report", "duration": "1h"}, "application/json").status_code)
    """
    assert subprocesses.run(source) == "200\n"
