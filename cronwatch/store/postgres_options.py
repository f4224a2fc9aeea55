"""Translates a PostgreSQL URL's parameters to libpq's, without importing the driver."""

import re
from typing import Any

from cronwatch.store.parameters import (
    BOOLEANS,
    Query,
    build_name_table,
    parse_choice,
    parse_integer,
    parse_port,
    rename_parameters,
)

_LIBPQ_PARAMETERS = """
    application_name channel_binding connect_timeout dbname fallback_application_name gssdelegation
    gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval
    krbsrvname load_balance_hosts max_protocol_version min_protocol_version oauth_client_id
    oauth_client_secret oauth_issuer oauth_scope options passfile password port replication
    require_auth requirepeer requiressl scram_client_key scram_server_key service
    ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl
    sslcrldir sslkey sslkeylogfile sslmode sslnegotiation sslpassword sslrootcert sslsni
    target_session_attrs tcp_user_timeout user
"""
NAMES = build_name_table(
    f"{_LIBPQ_PARAMETERS} assume_role conninfo schema ssl sslaccept sslfactory targetServerType",
    "assumeMinServerVersion reWriteBatchedInserts stringtype supa uselibpqcompat workaround",
    currentSchema="schema",
    database="dbname",
    kerberosServerName="krbsrvname",
    search_path="schema",
    username="user",
)

_SSL_MODES = {
    **{
        mode: mode for mode in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
    },
    "no-verify": "require",
    **{word: "require" if is_on else "disable" for word, is_on in BOOLEANS.items()},
}
_SSL_FACTORIES = {
    "org.postgresql.ssl.LibPQFactory": True,
    "org.postgresql.ssl.NonValidatingFactory": False,
}
_SERVER_TYPES = {
    "any": "any",
    "primary": "primary",
    "master": "primary",
    "preferPrimary": "primary",
    "secondary": "standby",
    "preferSecondary": "prefer-standby",
}
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<host>[^:/]*))(?::(?P<port>\d*))?")


def resolve_options(query: Query) -> dict[str, Any]:
    """Return psycopg's arguments and `assume_role`. Only `host` and `port` may be repeated."""
    pairs = rename_parameters(query, NAMES)
    options: dict[str, Any] = dict(pairs)
    options |= _resolve_hosts(pairs)
    _resolve_tls(options)
    # libpq takes 0 as no timeout, and the store's default is then better.
    for name in options.keys() & {"connect_timeout", "tcp_user_timeout"}:
        if parse_integer(name, options[name]) <= 0:
            del options[name]
    if server_type := options.pop("targetServerType", None):
        target = parse_choice("targetServerType", server_type, _SERVER_TYPES)
        options.setdefault("target_session_attrs", target)
    if (balancing := options.get("load_balance_hosts", "").lower()) in BOOLEANS:
        options["load_balance_hosts"] = "random" if BOOLEANS[balancing] else "disable"
    # Prisma's URLs name the default schema, and PgBouncer would reject it as a startup option.
    if (schema := options.pop("schema", "public")) != "public":
        path = ",".join(f'"{name.strip(' "')}"' for name in schema.split(","))
        escaped_path = re.sub(r"[\s\\]", r"\\\g<0>", path)
        options["options"] = f"{options.get('options', '')} -c search_path={escaped_path}".strip()
    return options


def requires_jdbc_verification(query: Query) -> bool:
    """Whether `ssl=true` implies `verify-full`, as it does in JDBC. In libpq it means `require`."""
    options = dict(rename_parameters(query, NAMES))
    factory = options.get("sslfactory")
    return (
        BOOLEANS.get(options.get("ssl", "").lower(), False)
        and "sslmode" not in options
        and (factory is None or parse_choice("sslfactory", factory, _SSL_FACTORIES))
    )


def _resolve_hosts(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """Accept libpq's `host=a,b&port=1,2` and SQLAlchemy's `host=a:1&host=b:2`."""
    addresses, ports = (
        [item.strip() for name, value in pairs if name == key for item in value.split(",")]
        for key in ("host", "port")
    )
    if len(ports) == 1:
        ports *= len(addresses) or 1
    if addresses and ports and len(addresses) != len(ports):
        raise ValueError(f"the database has {len(addresses)} hosts but {len(ports)} ports")
    hosts, ports = [], ports or [""] * len(addresses)
    for index, address in enumerate(addresses):
        parts = _HOST_AND_PORT.fullmatch(address)  # not a socket directory or bare IPv6 address
        hosts.append(parts["ipv6"] or parts["host"] if parts else address)
        ports[index] = (parts and parts["port"]) or ports[index]
    ports = [port and str(parse_port(port)) for port in ports]
    return {
        name: ",".join(items) for name, items in (("host", hosts), ("port", ports)) if any(items)
    }


def _resolve_tls(options: dict[str, Any]) -> None:
    for name in ("sslmode", "ssl"):
        if name in options:
            options.setdefault("sslmode", parse_choice(name, options.pop(name), _SSL_MODES))
    if factory := options.pop("sslfactory", None):
        parse_choice("sslfactory", factory, _SSL_FACTORIES)
    if policy := options.pop("sslaccept", None):
        # Prisma's `sslcert` is the certificate authority.
        authority = None if "sslkey" in options else options.pop("sslcert", None)
        is_strict = parse_choice(
            "sslaccept", policy, {"strict": True, "accept_invalid_certs": False}
        )
        if is_strict and options.get("sslmode") != "disable":
            options["sslmode"] = "verify-full"
            options.setdefault("sslrootcert", authority or "system")
