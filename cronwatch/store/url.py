"""A store's URL, validated without importing SQLAlchemy or a driver and without connecting."""

import os
import re
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from cronwatch.text import compute_digest
lazy from cronwatch.store import mysql_options, parameters, postgres_options

_DIALECTS = {
    **dict.fromkeys(("postgres", "pgsql", "postgis"), "postgresql"),
    **dict.fromkeys(("mariadb", "mysql2"), "mysql"),
}
_DRIVERS = {"postgresql": ("psycopg", "postgres", 5432), "mysql": ("pymysql", "mysql", 3306)}
_EXAMPLES = "'sqlite:///runs.db', 'postgresql://user:password@host/db' or 'mysql://user@host/db'"
# Not urlsplit: a password may contain '#', '?' or '/' unescaped, as SQLAlchemy allows.
_CREDENTIALS = r"(?:(?P<user>[^:/]*?)(?::(?P<password>.*))?@)?"
_DATABASE_AND_QUERY = r"(?:/(?P<database>[^?@]*))?(?:\?(?P<query>.*))?"
_HOST = r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:/?@\s]*))(?::(?P<port>\d{1,5}))?"
_LISTED_HOST = r"(?:\[[^\]]+\]|[^:/?@\s,]+)(?::\d{1,5})?"
_HOST_LIST = rf"(?P<host>{_LISTED_HOST}(?:,{_LISTED_HOST})+)"

_LOCATION_PARAMETERS = ("host", "port", "dbname", "service", "options", "schema", "unix_socket")
_MYSQL_DATABASE_PARAMETERS = ("database", "read_default_file", "read_default_group")


@dataclass(frozen=True)
class StoreUrl:
    """`database` is a file's absolute path for SQLite, or None for SQLite in memory."""

    dialect: str
    database: str | None
    host: str | None = None
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    query: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    is_default: bool = False
    # Includes the passwords in `query` and in a MySQL option file.
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        server = f"{self.host}:{self.port}" if self.host and self.port else self.host or ""
        return f"{self.dialect}://{server}/{self.database or ''}"

    def render_without_password(self) -> str:
        """Return a URL that identifies the same store."""
        if self.dialect == "sqlite":
            return f"sqlite:///{self.database or ''}"
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = quote(self.host or "", safe="")
        if re.fullmatch(r"[^,]*:[^,]*", self.host or ""):
            host = f"[{self.host}]"
        query = urlencode([pair for pair in self.query if not parameters.is_secret(pair[0])])
        port, database = f":{self.port}" if self.port else "", quote(self.database or "", safe="")
        return f"{self.dialect}://{user}{host}{port}/{database}{query and '?'}{query}"

    @property
    def is_in_memory(self) -> bool:
        return self.dialect == "sqlite" and self.database is None

    @property
    def driver(self) -> str:
        return _DRIVERS[self.dialect][0] if self.dialect in _DRIVERS else "pysqlite"

    def resolve_options(self) -> dict[str, Any]:
        """Return a server's validated connection options. `query` overrides the other fields."""
        fields = {
            "host": self.host,
            "port": self.port,
            "user": self.user,
            "password": self.password,
            "database": self.database,
        }
        overridden = {parameters.normalize_name(name) for name, _ in self.query}
        pairs = [
            (name, str(value)) for name, value in fields.items() if value and name not in overridden
        ]
        if self.dialect == "mysql":
            return mysql_options.resolve_options([*pairs, *self.query])
        return postgres_options.resolve_options([*pairs, *self.query])

    def get_journal_key(self) -> str:
        """Return a key that identifies the store, independent of the credentials."""
        if self.dialect == "sqlite":
            return compute_digest(self.database or os.urandom(8))
        location = sorted(pair for pair in self.query if self._is_location(pair[0]))
        port = self.port or _DRIVERS[self.dialect][2]
        return compute_digest(
            self.dialect, (self.host or "").lower(), port, self.database, location
        )

    def _is_location(self, name: str) -> bool:
        """The journal key is a stored format: a URL that 0.1.0 could use must get no new input."""
        canonical = _get_parameter_names(self.dialect).get(parameters.normalize_name(name))
        if self.dialect == "mysql" and self.database is None:
            return canonical in (*_LOCATION_PARAMETERS, *_MYSQL_DATABASE_PARAMETERS)
        return canonical in _LOCATION_PARAMETERS


def _get_parameter_names(dialect: str) -> dict[str, str | None]:
    return mysql_options.NAMES if dialect == "mysql" else postgres_options.NAMES


def build_default_store_url(directory: Path) -> StoreUrl:
    return StoreUrl("sqlite", os.path.realpath(directory / "cronwatch.db"), is_default=True)


def parse_store_url(store: object, directory: Path) -> StoreUrl:
    """Parse the `store` argument. Errors never quote it, since it may contain a password."""
    if store is None:
        store = os.environ.get("CRONWATCH_STORE", "").strip() or None
    if store is None:
        return build_default_store_url(directory)
    scheme, separator, remainder = str(store).strip().partition("://")
    is_jdbc, scheme = scheme.lower().startswith("jdbc:"), scheme.lower().removeprefix("jdbc:")
    if not isinstance(store, str) or not separator or not re.fullmatch(r"[\w+]{1,40}", scheme):
        raise ValueError(f"store must be a database URL, such as {_EXAMPLES}")
    # Ignore the URL's driver, so that a URL written for asyncpg or psycopg2 works unchanged.
    dialect = scheme.partition("+")[0]
    dialect = _DIALECTS.get(dialect, dialect)
    if dialect == "sqlite":
        return _parse_sqlite_url(remainder)
    if dialect not in _DRIVERS:
        raise ValueError(
            f"store has the unsupported scheme {scheme!r}: use a URL such as {_EXAMPLES}"
        )
    return _parse_server_url(dialect, remainder, is_jdbc)


def _parse_sqlite_url(remainder: str) -> StoreUrl:
    path = remainder.partition("?")[0]
    if path in ("", "/", "/:memory:", ":memory:"):
        return StoreUrl("sqlite", None)
    if not path.startswith("/"):
        raise ValueError(
            "a SQLite store URL has three slashes before a relative path ('sqlite:///runs.db') "
            "and four before an absolute one"
        )
    path = os.path.realpath(os.path.expanduser(path[1:]))
    if os.path.isdir(path):
        raise ValueError(f"the SQLite store {path} is a directory: add a file name to the URL")
    return StoreUrl("sqlite", path)


def _split_server_url(dialect: str, remainder: str) -> dict[str, Any] | None:
    """An '@' ends the credentials unless it is in the query, which starts at a parameter's name.

    A password may contain '?name=' too, so the name must be a known one, or follow the URL's only
    possible database name.
    """
    has_final_path = "/" in remainder.rpartition("@")[2]
    for start in re.finditer(r"\?(?=([\w.-]+)=)", remainder):
        if parts := _match_server_url(remainder[: start.start()]):
            is_known = parameters.normalize_name(start[1]) in _get_parameter_names(dialect)
            if parts["query"] is None and (is_known or (parts["database"] and not has_final_path)):
                return parts | {"query": remainder[start.end() :]}
    return _match_server_url(remainder)


def _match_server_url(text: str) -> dict[str, Any] | None:
    """Try a list of hosts last, since part of a password can look like one."""
    for hosts in (_HOST, _HOST_LIST):
        if parts := re.fullmatch(_CREDENTIALS + hosts + _DATABASE_AND_QUERY, text):
            return dict.fromkeys(("ipv6", "port")) | parts.groupdict()
    return None


def _parse_server_url(dialect: str, remainder: str, is_jdbc: bool) -> StoreUrl:
    parts = _split_server_url(dialect, remainder)
    if parts is None or int(parts["port"] or 0) > 65_535:
        raise ValueError(
            f"the store URL's host or port is malformed: write {dialect}://user:password@host:port/db"
        )
    module, extra, _ = _DRIVERS[dialect]
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"a {dialect} store requires the driver {module}: install cronwatch-monitor[{extra}]",
            name=module,
        )
    parts["host"] = parts["ipv6"] or parts["host"]
    host, database, user, password = (
        unquote(parts[name]) if parts[name] else None
        for name in ("host", "database", "user", "password")
    )
    port = int(parts["port"]) if parts["port"] else None
    query = tuple(parse_qsl(parts["query"] or ""))
    if is_jdbc and dialect == "postgresql" and postgres_options.requires_jdbc_verification(query):
        query += (("sslmode", "verify-full"),)
    url = StoreUrl(dialect, database, host, port, user, password, query)
    pairs = [("password", password), *query, *url.resolve_options().items()]
    secrets = (value for name, value in pairs if value and parameters.is_secret(name))
    return replace(url, secrets=tuple(dict.fromkeys(secrets)))
