"""Stores any text in a PostgreSQL database whose encoding is not UTF-8.

A character that the encoding lacks is stored as `{u+1f389}`. This is a stored format. JSON has it
too instead of its own escapes, which release 0.1.0 would decode and then fail to write back.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import ColumnElement, Dialect, String, Text, TypeDecorator

from cronwatch.system import forks

type _Processor = Callable[[Any], Any]

# A code point that is neither ASCII nor a surrogate, or "{". None of these can break JSON.
_ESCAPE_BODY = r"u\+(7b|[89a-f][0-9a-f]|(?!d[89a-f]..\})(?:[1-9a-f][0-9a-f]{2,4}|10[0-9a-f]{4}))\}"
_ESCAPE = re.compile(rf"\{{{_ESCAPE_BODY}")
_NEEDS_CHECK = re.compile(rf"[^\x00-\x7f]|\{{(?={_ESCAPE_BODY})")

# Each engine has its own dialect, and connects before it asks a column type for its processors.
_codecs: WeakKeyDictionary[Dialect, str] = WeakKeyDictionary()


def select_encoding(connection: Any, dialect: Dialect) -> None:
    """Choose the encoding for a new psycopg `connection`, whose client encoding is UTF-8."""
    encoding = connection.info.parameter_status("server_encoding")
    if encoding in ("UTF8", "SQL_ASCII"):  # SQL_ASCII stores the bytes unchanged
        return
    if encoding == "EUC_TW":  # Python has no codec for it
        _codecs[dialect] = "ascii"
        return
    # The server then converts nothing, so the codec alone determines what can be stored.
    connection.execute("SELECT set_config('client_encoding', %s, false)", [encoding])
    _codecs[dialect] = connection.info.encoding
    forks.load_codec(_codecs[dialect])


@lru_cache(maxsize=4_096)
def _escape_character(codec: str, character: str) -> str:
    # Some codecs substitute a similar character.
    is_storable = character.encode(codec, "ignore").decode(codec) == character
    return character if is_storable and character != "{" else f"{{u+{ord(character):x}}}"


def _escape_text(codec: str, text: str | None) -> str | None:
    return text and _NEEDS_CHECK.sub(lambda match: _escape_character(codec, match[0]), text)


def _unescape_text(text: str | None) -> str | None:
    return text and _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def add_escaping(dialect: Dialect, encode: _Processor) -> _Processor:
    codec = _codecs.get(dialect)
    return encode if codec is None else lambda value: _escape_text(codec, encode(value))


def add_unescaping(dialect: Dialect, decode: _Processor) -> _Processor:
    return (lambda text: decode(_unescape_text(text))) if dialect in _codecs else decode


class UserString(TypeDecorator[str]):
    """A column for text that users supply. In a UTF-8 database it adds no work per value."""

    impl: Any = String
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> _Processor | None:
        return partial(_escape_text, _codecs[dialect]) if dialect in _codecs else None

    def result_processor(self, dialect: Dialect, coltype: object) -> _Processor | None:
        return _unescape_text if dialect in _codecs else None

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return UserString().with_variant(_BinaryComparedText(), "mysql")


class UserText(UserString):
    impl = Text
    cache_ok = True


class _BinaryComparedText(TypeDecorator[str]):
    """Under MariaDB's and older MySQL's default collation, all emoji are equal."""

    impl = String
    cache_ok = True

    def bind_expression(self, bindparam: Any) -> ColumnElement[str]:
        expression: ColumnElement[str] = bindparam.collate("utf8mb4_bin")
        return expression
