"""Translates a MySQL URL's parameters and option file to PyMySQL's, without importing it."""

import os
import sys
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from cronwatch.store.mysql_option_files import read_options
from cronwatch.store.parameters import (
    BOOLEANS,
    Query,
    build_name_table,
    normalize_name,
    parse_choice,
    parse_integer,
    parse_port,
    rename_parameters,
)


class TlsMode(IntEnum):
    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


@dataclass(frozen=True)
class TlsOptions:
    mode: TlsMode
    ca: str | None
    capath: str | None
    cert: str | None
    key: str | None
    cipher: str | None
    versions: list[str]
    key_password: str | None = field(repr=False)


def _map_booleans(if_true: TlsMode | None, if_false: TlsMode | None) -> dict[str, TlsMode | None]:
    return {word: if_true if is_on else if_false for word, is_on in BOOLEANS.items()}


_MODES = {
    **TlsMode.__members__,
    "disable": TlsMode.DISABLED,
    "prefer": TlsMode.PREFERRED,
    **dict.fromkeys(("require", "trust", "skip-verify"), TlsMode.REQUIRED),
    "verify-full": TlsMode.VERIFY_IDENTITY,
}
# The mode that each value of a parameter selects. The strictest of these applies.
_MODE_PARAMETERS: dict[str, dict[str, TlsMode | None]] = {
    "ssl_mode": {**_MODES},
    "ssl": {
        **_MODES,
        **_map_booleans(None, TlsMode.DISABLED),
        '{"rejectUnauthorized":true}': TlsMode.VERIFY_IDENTITY,
        '{"rejectUnauthorized":false}': TlsMode.REQUIRED,
    },
    "tls": {**_MODES, **_map_booleans(TlsMode.VERIFY_IDENTITY, TlsMode.DISABLED)},
    "sslaccept": {"strict": TlsMode.VERIFY_IDENTITY, "accept_invalid_certs": TlsMode.REQUIRED},
    "ssl_verify_cert": {
        **_map_booleans(TlsMode.VERIFY_CA, None),
        **dict.fromkeys(("required", "optional"), TlsMode.VERIFY_CA),
        "none": None,
    },
    "ssl_verify_identity": _map_booleans(TlsMode.VERIFY_IDENTITY, None),
}
_TLS_VERSIONS = {f"TLSv{version}": f"TLSv{version.replace('.', '_')}" for version in ("1.2", "1.3")}
_TIMEOUTS = ("connect_timeout", "read_timeout", "write_timeout")
_TEXT_OPTIONS = """
    bind_address database host init_command password program_name server_public_key
    server_public_key_path sql_mode unix_socket user
"""
NAMES = build_name_table(
    f"""{_TEXT_OPTIONS} {" ".join((*_MODE_PARAMETERS, *_TIMEOUTS))} auth_plugin client_flag port
    prefer_socket read_default_file read_default_group requireSSL ssl_ca ssl_capath ssl_cert
    ssl_check_hostname ssl_cipher ssl_disabled ssl_key ssl_key_password tls_version""",
    """allowMultiQueries allowPublicKeyRetrieval binary_prefix collation compress
    connectionTimeZone defer_connect local_infile local_infile_dir max_allowed_packet
    multi_statements parseTime raise_on_warnings rewriteBatchedStatements use_pure
    useLegacyDatetimeCode useServerPrepStmts zeroDateTimeBehavior""",
    db="database",
    default_auth="auth_plugin",
    enabledTLSProtocols="tls_version",
    passwd="password",
    serverSslCert="ssl_ca",
    skip_ssl="ssl_disabled",
    socket="unix_socket",
    socketPath="unix_socket",
    ssl_password="ssl_key_password",
    ssl_verify_server_cert="ssl_verify_identity",
    tlsVersions="tls_version",
    username="user",
    useSSL="ssl",
    verifyServerCertificate="ssl_verify_cert",
)
# The server selects the plugin, and PyMySQL implements these.
_AUTH_PLUGINS = """
    caching_sha2_password client_ed25519 dialog mysql_clear_password mysql_native_password
    sha256_password
"""
_CLIENT_SSL = 1 << 11
_DEFAULT_SOCKETS = (
    ("/tmp/mysql.sock",)
    if sys.platform == "darwin"
    else ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock")
)


def resolve_options(query: Query) -> dict[str, Any]:
    """Return PyMySQL's arguments, `server_public_key_path`, and `tls`, a `TlsOptions`."""
    # JDBC's `connectTimeout` is in milliseconds.
    given = dict(rename_parameters((pair for pair in query if pair[0] != "connectTimeout"), NAMES))
    in_file = _read_option_file(given)
    file_socket = in_file.pop("unix_socket", None)
    values = in_file | given
    options: dict[str, Any] = {
        name: values[name] for name in _TEXT_OPTIONS.split() if name in values
    }
    options |= {"port": parse_port(values.get("port", "3306")), "tls": _resolve_tls(values)}
    for name in values.keys() & _TIMEOUTS:
        if (seconds := parse_integer(name, values[name])) > 0:
            options[name] = seconds
    if plugin := values.get("auth_plugin"):
        parse_choice("auth_plugin", plugin, dict.fromkeys(_AUTH_PLUGINS.split()))
    if options.get("host", "localhost") == "localhost":
        if not file_socket and _parse_flag(values, "prefer_socket") and options["port"] == 3306:
            candidates = (os.environ.get("MYSQL_UNIX_PORT", ""), *_DEFAULT_SOCKETS)
            file_socket = next(filter(os.path.exists, candidates), None)
        options.setdefault("unix_socket", file_socket)
    if "database" not in options:
        path = given.get("read_default_file")
        raise ValueError(
            f"the option file {path} cannot be read or names no database"
            if path
            else "the store URL names no database: write mysql://user:password@host/db"
        )
    if "," in options.get("host", ""):
        raise ValueError("a MySQL store has one host: name the primary, or a proxy in front of it")
    return options


def _read_option_file(given: dict[str, str]) -> dict[str, str]:
    group = given.get("read_default_group")
    if not (path := given.get("read_default_file", group and "/etc/my.cnf")):
        return {}
    groups = {"client", "client-server", "client-mariadb", (group or "client").lower()}
    # Other programs share the file, so only an unknown TLS option is an error.
    pairs = [
        (name, value)
        for name, value in read_options(Path(path), groups)
        if value and (normalize_name(name) in NAMES or name.lower().startswith(("ssl", "tls")))
    ]
    return dict(rename_parameters(pairs, NAMES))


def _parse_flag(values: dict[str, str], name: str, default: str = "false") -> bool:
    return parse_choice(name, values.get(name, default), BOOLEANS)


def _resolve_tls(values: dict[str, str]) -> TlsOptions:
    ca, capath, cert, key, cipher = (
        values.get(f"ssl_{name}") for name in ("ca", "capath", "cert", "key", "cipher")
    )
    if "sslaccept" in values and not (ca or key):  # Prisma's `sslcert` is the authority
        ca, cert = cert, None
    versions = [
        parse_choice("tls_version", version, _TLS_VERSIONS)
        for version in values.get("tls_version", "").split(",")
        if version.strip() not in ("", "TLSv1", "TLSv1.1")
    ]
    modes = [
        mode
        for name, choices in _MODE_PARAMETERS.items()
        if name in values and (mode := parse_choice(name, values[name], choices)) is not None
    ]
    if not modes and (ca or capath):
        if "ssl_verify_cert" in values:  # it is false, or it would have selected a mode
            modes.append(TlsMode.REQUIRED)
        elif _parse_flag(values, "ssl_check_hostname", "true"):
            modes.append(TlsMode.VERIFY_IDENTITY)
        else:
            modes.append(TlsMode.VERIFY_CA)
    if (
        BOOLEANS.get(values.get("ssl", "").strip().lower())
        or _parse_flag(values, "requireSSL")
        or parse_integer("client_flag", values.get("client_flag", "0")) & _CLIENT_SSL
    ):
        modes.append(TlsMode.REQUIRED)
    mode = max(modes, default=TlsMode.PREFERRED)
    if _parse_flag(values, "ssl_disabled"):
        mode = TlsMode.DISABLED
    elif mode == TlsMode.PREFERRED and (cert or cipher or versions):
        mode = TlsMode.REQUIRED  # PyMySQL takes no settings for optional TLS
    return TlsOptions(mode, ca, capath, cert, key, cipher, versions, values.get("ssl_key_password"))
