"""Names and values in a store URL's query, which each client library spells differently."""

import re
from collections.abc import Iterable, Mapping

type Query = Iterable[tuple[str, str]]

BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
# These configure another library's pool, statement cache, timeouts or type conversions. The store
# has its own, and always exchanges text as Unicode.
_IGNORED = """
    async_fallback autocommit autoReconnect cachePrepStmts characterEncoding charset client_encoding
    command_timeout conn_max_age connection_limit encoding isolation_level loginTimeout
    max_connection_lifetime max_idle_connection_lifetime pgbouncer plugin pool pool_max_conns
    pool_min_conns pool_size pool_timeout prepare_threshold prepared_statement_cache_size
    prepared_statements reconnect serverTimezone socket_timeout statement_cache_size tcpKeepAlive
    timeout timezone use_unicode
"""
_SECRET_MARKERS = ("passw", "secret", "scram", "conninfo")


def normalize_name(name: str) -> str:
    """Give `ssl_mode`, `ssl-mode` and `sslMode` the same form."""
    return name.strip().lower().replace("_", "").replace("-", "")


def is_secret(name: str) -> bool:
    return any(marker in normalize_name(name) for marker in _SECRET_MARKERS)


def build_name_table(supported: str, ignored: str, **aliases: str) -> dict[str, str | None]:
    """Map each normalized name to its canonical name, or to None if it has no effect."""
    names: dict[str, str | None] = dict.fromkeys(f"{_IGNORED} {ignored}".split())
    names |= {name: name for name in supported.split()} | aliases
    return {normalize_name(name): canonical for name, canonical in names.items()}


def rename_parameters(query: Query, names: Mapping[str, str | None]) -> list[tuple[str, str]]:
    """Return the parameters that have an effect. An unknown one may be a security setting."""
    renamed, label = [], ""
    for name, value in query:
        if normalize_name(name) not in names:
            if not re.fullmatch(r"[\w.-]+", name):  # probably part of a password
                raise ValueError("the store URL is malformed: percent-encode its user and password")
            raise ValueError(f"the database option {label or repr(name)} is not supported")
        if canonical := names[normalize_name(name)]:
            renamed.append((canonical, value))
        # After an unescaped '&', the next name is part of the secret.
        label = f"after {name!r}" if is_secret(name) else ""
    return renamed


def parse_choice[T](name: str, value: str, choices: Mapping[str, T]) -> T:
    for choice, result in choices.items():
        if normalize_name(choice) == normalize_name(value):
            return result
    raise ValueError(f"the database option {name!r} must be one of {', '.join(choices)}")


def parse_integer(name: str, value: str) -> int:
    try:
        return int(float(value))
    except ValueError, OverflowError:
        raise ValueError(f"the database option {name!r} must be a number") from None


def parse_port(value: str) -> int:
    if not value.strip().isdecimal() or int(value) > 65_535:
        raise ValueError("the database option 'port' must be a number from 0 to 65535")
    return int(value)
