"""Store URLs as hosting providers and other libraries write them."""

from pathlib import Path

import pytest
from psycopg import pq

from cronwatch.store.mysql_options import TlsMode
from cronwatch.store.url import parse_store_url

DEFAULTS = {"host": "db", "dbname": "shop", "user": "u", "password": "pw"}


def parse_url(url):
    return parse_store_url(url, Path())


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("application_name=web@prod", {"application_name": "web@prod"}),
        ("ApplicationName=a@b/c", {"application_name": "a@b/c"}),
        ("pgbouncer=true&connection_limit=1&schema=public&supa=base-pooler.x", {}),
        ("prepared_statement_cache_size=0&connect_timeout=0&client_encoding=latin1", {}),
        ("ssl=verify-full", {"sslmode": "verify-full"}),
        ("ssl=true", {"sslmode": "require"}),
        ("ssl=true&sslmode=VERIFY_CA", {"sslmode": "verify-ca"}),
        ("sslaccept=strict&sslcert=ca.pem", {"sslmode": "verify-full", "sslrootcert": "ca.pem"}),
        ("options=endpoint%3Da&schema=My App", {"options": r'endpoint=a -c search_path="My\ App"'}),
        ("host=a:1&host=[::1]:2&host=c", {"host": "a,::1,c", "port": "1,2,"}),
        ("host=a,/run/b&port=1,2", {"host": "a,/run/b", "port": "1,2"}),
        ("targetServerType=primary", {"target_session_attrs": "primary"}),
    ],
)
def test_postgresql_query_is_translated(query, expected):
    url = parse_url(f"postgresql://u:pw@db/shop?{query}")
    assert url.resolve_options() == DEFAULTS | expected


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://u:pw@a:1,[::1]:2/shop", {"host": "a,::1", "port": "1,2"}),
        ("postgres://u:pw@a,b:2/shop", {"host": "a,b", "port": "2,2"}),
        ("postgres://u:pw@[::1]:2/shop", {"host": "::1", "port": "2"}),
        ("postgres://u:p@s/s?w=r#d@db/shop", {"password": "p@s/s?w=r#d"}),
        ("postgres://u@a:1,b?c@db/shop", {"user": "u@a", "password": "1,b?c"}),
        ("postgres://u:1?a=b@db/shop", {"password": "1?a=b"}),
        ("postgres://db:1/shop?user=u&password=p@w", {"password": "p@w", "port": "1"}),
        ("jdbc:postgresql://db/shop?user=u&password=pw&ssl=true", {"sslmode": "verify-full"}),
    ],
)
def test_postgresql_url_is_split_and_rendered(url, expected):
    expected, parsed = DEFAULTS | expected, parse_url(url)
    assert parsed.resolve_options() == expected
    assert parsed.secrets == (expected.pop("password"),)
    rendered = parse_url(parsed.render_without_password())
    assert rendered.resolve_options() == expected
    assert rendered.get_journal_key() == parsed.get_journal_key()


def test_every_libpq_parameter_is_passed_on():
    names = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    for name in names - {"client_encoding"}:
        assert (
            name
            in parse_url(
                f"postgresql://?{name}=2".replace("sslmode=2", "sslmode=allow")
            ).resolve_options()
        )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("reconnect=true&serverTimezone=UTC", TlsMode.PREFERRED),
        ("ssl-mode=DISABLED", TlsMode.DISABLED),
        ("useSSL=false&verifyServerCertificate=false", TlsMode.DISABLED),
        ("ssl_ca=ca.pem&ssl_verify_cert=false", TlsMode.REQUIRED),
        ("ssl_disabled=false&ssl-mode=required", TlsMode.REQUIRED),
        ("ssl=true", TlsMode.REQUIRED),
        ("useSSL=true&verifyServerCertificate=true", TlsMode.VERIFY_CA),
        ("ssl_ca=ca.pem&ssl_check_hostname=false", TlsMode.VERIFY_CA),
        ("ssl=true&ssl_ca=ca.pem", TlsMode.VERIFY_IDENTITY),
        ("sslMode=VERIFY_IDENTITY", TlsMode.VERIFY_IDENTITY),
        ("sslaccept=strict", TlsMode.VERIFY_IDENTITY),
        ('ssl={"rejectUnauthorized":true}', TlsMode.VERIFY_IDENTITY),
    ],
)
def test_mysql_tls_mode(query, expected):
    assert parse_url(f"mysql://u@db/shop?{query}").resolve_options()["tls"].mode == expected


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgres://u:hunter2@db/shop?sslmdoe=a@b", "'sslmdoe' is not supported"),
        ("postgres://db/shop?password=a&hunter2=b", "after 'password' is not supported"),
        ("postgres://u:hunter2@db/shop?sslmode=always", "'sslmode' must be one of"),
        ("postgres://db/shop?host=a,b,c&port=1,2", "3 hosts but 2 ports"),
        ("postgres://u@a:1?hunter2@db/shop?sslmode=require", "percent-encode"),
        ("postgres://a:1,b:99999/shop", "'port' must be"),
        ("mysql://u:hunter2@db/shop?sslidentity=a.p12", "'sslidentity' is not supported"),
        ("mysql://u:hunter2@a:1,b:2/shop", "has one host"),
        ("mysql://u:hunter2@db", "names no database"),
    ],
)
def test_unusable_url_is_refused_without_its_password(url, message):
    with pytest.raises(ValueError, match=message) as raised:
        parse_url(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", ["sslpassword", "PASSWORD", "oauth_client_secret"])
def test_secret_parameter_is_masked_and_not_rendered(name):
    url = parse_url(f"postgres://db/shop?{name}=hunter2")
    assert url.secrets == ("hunter2",)
    assert "hunter2" not in f"{url.render_without_password()} {url} {url!r}"


def test_schemas_have_separate_journals():
    keys = {parse_url(f"postgres://db/shop?schema={name}").get_journal_key() for name in "ab"}
    assert len(keys) == 2


def test_option_file_is_read_as_mysql_reads_it(tmp_path):
    (tmp_path / "extra.cnf").write_text("[client]\nssl-mode=VERIFY_CA\nuser=second\n")
    (tmp_path / "my.cnf").write_text(
        "[mysqld]\r\nport=1\r\n[Client]\r\n  user = first\r\nhost=db # primary\r\npager=less\r\n"
        f'password="a#b\\sc"\r\nsocket=/run/other\r\n!include {tmp_path}/extra.cnf\r\ndatabase=shop'
    )
    url = parse_url(f"mysql://?read_default_file={tmp_path}/my.cnf")
    options = url.resolve_options()
    assert options.pop("tls").mode == TlsMode.VERIFY_CA
    expected = {"user": "second", "host": "db", "port": 3306, "database": "shop"}
    assert options == expected | {"password": "a#b c"}
    assert url.secrets == ("a#b c",)
