"""Translates a Django database's settings to the URL with which the store connects to it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from django.core.exceptions import ImproperlyConfigured

from cronwatch.store.url import parse_store_url

# These affect only Django's own cursors and transactions.
_IGNORED_OPTIONS = (
    "context",
    "conv",
    "cursor_factory",
    "cursorclass",
    "isolation_level",
    "pool",
    "row_factory",
    "server_side_binding",
)
_SQLITE_URI_DEFAULTS = {("mode", "rw"), ("mode", "rwc"), ("cache", "shared"), ("cache", "private")}


def build_store_url(connection: Any) -> str:
    try:
        if connection.vendor == "sqlite":
            return _build_sqlite_url(connection)
        url = _build_server_url(connection)
        parse_store_url(url, Path())
    except ValueError as error:
        raise ImproperlyConfigured(
            f"DATABASES[{connection.alias!r}] cannot be the store: {error}. "
            "Change it, or set CRONWATCH['STORE']"
        ) from None
    return url


def _build_sqlite_url(connection: Any) -> str:
    if connection.is_in_memory_db():
        return "sqlite://"
    path = os.fspath(connection.settings_dict["NAME"])
    # Release 0.1.0 took a URI for a file name, and that file has the history.
    if path.startswith("file:") and not os.path.isfile(path.partition("?")[0]):
        uri = urlsplit(path)
        for name, value in set(parse_qsl(uri.query)) - _SQLITE_URI_DEFAULTS:
            raise ValueError(f"the parameter {name}={value} in NAME is not supported")
        path = unquote(uri.path)
    return f"sqlite:///{os.path.abspath(path)}"


def _build_server_url(connection: Any) -> str:
    if connection.vendor not in ("postgresql", "mysql"):
        raise ValueError(f"database vendor {connection.vendor!r} is not supported")
    database = connection.settings_dict
    options = {
        name: value for name, value in database["OPTIONS"].items() if name not in _IGNORED_OPTIONS
    }
    fields = {
        name: os.fsdecode(value) if isinstance(value, bytes) else str(value or "")
        for name in ("user", "password", "host", "port", "name")
        for value in [database[name.upper()]]
    }
    if connection.vendor == "mysql":
        _adapt_mysql_options(fields, options, connection.Database.__name__)
    else:
        _adapt_postgresql_options(fields, options)
        if database["NAME"] is None:
            fields["name"] = "postgres"
    query = urlencode(
        {name: _format_value(name, value) for name, value in options.items() if value is not None}
    )
    user, password, host, name = (
        quote(fields[name], safe="") for name in ("user", "password", "host", "name")
    )
    port = fields["port"] and f":{fields['port'].strip()}"
    return f"{connection.vendor}://{user}:{password}@{host}{port}/{name}?{query}"


def _adapt_postgresql_options(fields: dict[str, str], options: dict[str, Any]) -> None:
    # In this backend, USER, PASSWORD, HOST and PORT override OPTIONS.
    for name in options.keys() & {"user", "password", "host", "port"}:
        options[name] = fields[name] or options[name]
    if fields["host"].startswith("/"):
        options["host"], fields["host"] = fields["host"], ""
    if "," in fields["port"]:
        options["port"], fields["port"] = fields["port"], ""


def _adapt_mysql_options(fields: dict[str, str], options: dict[str, Any], driver: str) -> None:
    if fields["host"].startswith("/"):
        options.setdefault("unix_socket", fields["host"])
        fields["host"] = ""
    if isinstance(tls := options.get("ssl"), Mapping):
        options["ssl"] = True if tls else None
        options |= {f"ssl_{name}": value for name, value in tls.items() if name != "verify_mode"}
        # PyMySQL's `verify_mode` is a boolean, "none", "optional" or "required".
        if (verify_mode := tls.get("verify_mode")) is not None:
            verifies = str(verify_mode).lower() not in ("none", "0", "false", "no")
            if not (verifies and (tls.get("ca") or tls.get("capath"))):
                options["ssl_verify_cert"] = verifies
    if driver == "MySQLdb":
        # mysqlclient checks the host name only under VERIFY_IDENTITY, and reaches "localhost"
        # through the Unix socket.
        options.setdefault("ssl_check_hostname", False)
        options["prefer_socket"] = True
    elif not options.get("ssl"):  # only mysqlclient takes `ssl=False` to disable TLS
        options["ssl"] = None


def _format_value(name: str, value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"the database option {name!r} cannot have type {type(value).__name__}")
    return str(value)
