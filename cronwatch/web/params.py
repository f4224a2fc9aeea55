"""Converts request parameters to structs. An invalid one raises a ValueError that names it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, cast

import msgspec
from msgspec import inspect
from werkzeug.wrappers import Request

from cronwatch.services.commands import REQUEST_TYPES
from cronwatch.services.commands.base import CommandRequest

_MAX_LIMIT = 1_000
_MAX_INTEGER_DIGITS = 11

Text = Annotated[str, msgspec.Meta(max_length=1_000)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=_MAX_LIMIT)]
Offset = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class AppParams(msgspec.Struct):
    app: Text | None = None


class JobParams(msgspec.Struct):
    name: Text


class TargetParams(msgspec.Struct):
    name: Text | None = None


class FilterParams(msgspec.Struct):
    status: Text | None = None
    tag: Text | None = None
    scheduler: Text | None = None
    search: Text | None = msgspec.field(default=None, name="q")


class RangeParams(msgspec.Struct):
    offset: Offset = 0
    limit: Limit = 50


class JobRangeParams(RangeParams):
    limit: Limit = _MAX_LIMIT


class LimitParams(msgspec.Struct):
    limit: Limit = 50


class CountParams(msgspec.Struct):
    count: Limit = 10


class PageParams(msgspec.Struct):
    page: Annotated[int, msgspec.Meta(ge=1, le=10**7)] = 1


# Every command accepts the fields of all commands, and ignores those that it does not declare.
_COMMAND_FIELDS = dict.fromkeys(
    ["app", *(name for command in REQUEST_TYPES.values() for name in command.__struct_fields__)]
)
_Scalar = Text | int | float | bool | None
# The value type is not recursive, so the decoder rejects deep nesting without descending into it.
# Unknown fields are rejected, because a mistyped `name` would apply the command to the whole app.
_CommandBody = msgspec.defstruct(
    "_CommandBody",
    [
        (name, _Scalar | list[_Scalar] | dict[str, _Scalar], msgspec.UNSET)
        for name in (*_COMMAND_FIELDS, "action", "csrf")
    ],
    forbid_unknown_fields=True,
)


def read_values(request: Request) -> dict[str, Any]:
    """Merge the query string with the form or JSON body, which takes precedence."""
    if request.method != "POST" or not request.is_json:
        return request.args.to_dict() | request.form.to_dict()
    data = request.get_data()
    try:
        with _translate_errors():
            # Some Windows tools send a byte order mark or UTF-16.
            body = msgspec.json.decode(data.decode(json.detect_encoding(data)), type=_CommandBody)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"the body must be a JSON object: {error}") from None
    return request.args.to_dict() | dict(msgspec.to_builtins(body))


def parse_params[P: msgspec.Struct](values: Mapping[str, Any], params_type: type[P]) -> P:
    """Convert the values that `params_type` declares. A null or empty value counts as omitted."""
    declared = {
        name: _normalize_literal(values[name]) if is_literal else values[name]
        for name, is_literal in _inspect_fields(params_type).items()
        if values.get(name) not in (None, "")
    }
    with _translate_errors():
        return msgspec.convert(declared, params_type, strict=False)


def parse_command(values: Mapping[str, Any], command_name: str) -> CommandRequest[Any]:
    with _translate_errors():
        msgspec.convert(values, _CommandBody)
    for name in ("name", "tag"):
        if values.get(name) == "":
            raise ValueError(f"{name} is empty: omit it to select the whole app")
    return parse_params(values, REQUEST_TYPES[command_name])


@cache
def _inspect_fields(params_type: type) -> dict[str, bool]:
    """Map each parameter name to whether its type is boolean or integer."""
    struct_info = cast(inspect.StructType, inspect.type_info(params_type))
    return {
        field.encode_name: isinstance(field.type, inspect.BoolType | inspect.IntType)
        for field in struct_info.fields
    }


def _normalize_literal(value: object) -> object:
    """Allow padding and leading zeros, which msgspec rejects."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) <= _MAX_INTEGER_DIGITS else text


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Reword msgspec's validation errors so that they name the parameter, not a JSON path."""
    try:
        yield
    except msgspec.ValidationError as error:
        match str(error).split("`"):
            case ["Object missing required field ", name, _]:
                message = f"{name} is missing"
            case ["Object contains unknown field ", name, *_]:
                fields = ", ".join(_COMMAND_FIELDS)
                message = f"there is no field {name!r:.40}; the fields are {fields}"
            case [*reason, path, ""] if path.startswith("$."):
                message = f"{path[2:]} is invalid: {'`'.join(reason).removesuffix(' - at ')}"
            case _:
                message = f"the body must be a JSON object: {error}"
        raise ValueError(message) from None
