"""Opens a PostgreSQL or MySQL connection with the options of a store's URL."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import Dialect

from cronwatch.store import PREFIX, text_encoding
from cronwatch.store.mysql_options import TlsMode, TlsOptions
from cronwatch.store.url import StoreUrl
from cronwatch.system import forks

_CLIENT_FOUND_ROWS = 1 << 1
_CLIENT_MULTI_STATEMENTS = 1 << 16
_MYSQL_ACCESS_DENIED = 1045
# If the login role itself created the tables, the assumed role may have no privileges on them.
_ASSUME_ROLE = f"""
    SELECT set_config('role', %s, false) WHERE NOT EXISTS (
        SELECT FROM pg_class
        WHERE oid = to_regclass('{PREFIX}meta') AND pg_get_userbyid(relowner) = session_user
    )
"""


def open_connection(
    connect: Callable[..., Any],
    store_url: StoreUrl,
    dialect: Dialect,
    record: object,
    args: object,
    defaults: dict[str, Any],
) -> Any:
    """Handle `do_connect`. Option files and certificates are read each time, as they may rotate."""
    try:
        arguments = defaults | store_url.resolve_options()
    except ValueError as error:  # an option file has changed since set-up
        raise OSError(str(error)) from None
    if store_url.dialect == "mysql":
        return _open_mysql(connect, arguments)
    return _open_postgresql(connect, arguments, dialect)


def _open_postgresql(
    connect: Callable[..., Any], arguments: dict[str, Any], dialect: Dialect
) -> Any:
    role = arguments.pop("assume_role", None)
    # Disable prepared statements, which a transaction pooler may not support.
    connection = connect(**arguments, client_encoding="UTF8", prepare_threshold=None)
    try:
        if role:
            connection.execute(_ASSUME_ROLE, [role])
        text_encoding.select_encoding(connection, dialect)
        connection.commit()
    except BaseException:
        connection.close()
        raise
    return connection


def _open_mysql(connect: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    # SQLAlchemy repeats `SET NAMES` after `init_command`, which therefore cannot change `charset`.
    arguments |= {"charset": "utf8mb4", "client_flag": _CLIENT_FOUND_ROWS}
    if ";" in arguments.get("init_command", ""):
        arguments["client_flag"] |= _CLIENT_MULTI_STATEMENTS
    if path := arguments.pop("server_public_key_path", None):
        arguments["server_public_key"] = Path(path).read_text()
    if public_key := arguments.get("server_public_key"):
        arguments["server_public_key"] = public_key.encode()
    tls = arguments.pop("tls")
    if tls.mode == TlsMode.DISABLED:
        arguments["ssl_disabled"] = True
    elif tls.mode >= TlsMode.REQUIRED:
        with forks.fork_lock:  # a fork meanwhile would copy OpenSSL's held locks
            arguments["ssl"] = _create_tls_context(tls)
    password = arguments.pop("password", "")
    try:
        return connect(**arguments, password=password.encode(errors="surrogateescape"))
    except Exception as error:
        if error.args[:1] != (_MYSQL_ACCESS_DENIED,) or not "\x7f" < max(password or " ") <= "\xff":
            raise
    # The server compares bytes. MySQL's clients send UTF-8, but PyMySQL's users have Latin-1.
    return connect(**arguments, password=password.encode("latin-1"))


def _create_tls_context(tls: TlsOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca, capath=tls.capath)
        if tls.cert:
            # Without a password, OpenSSL would prompt for one.
            context.load_cert_chain(tls.cert, tls.key, tls.key_password or "")
    except OSError as error:
        raise OSError(
            f"cannot load ssl_ca={tls.ca}, ssl_cert={tls.cert} or ssl_key={tls.key}: {error}"
        ) from None
    # The certificates that MySQL generates fail the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = tls.mode == TlsMode.VERIFY_IDENTITY
    if tls.mode < TlsMode.VERIFY_CA:
        context.verify_mode = ssl.CERT_NONE
    if tls.cipher:
        context.set_ciphers(tls.cipher)
    if tls.versions:
        context.minimum_version = min(ssl.TLSVersion[version] for version in tls.versions)
    return context
