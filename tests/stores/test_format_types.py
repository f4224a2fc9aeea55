"""Every serialized type still reads what release 0.1.0 wrote.

`types.txt` lists that release's tags, keys, field positions, types and defaults, and no Python
name. It is never regenerated. A later release may add a tag, a union member or a last field with
a default.
"""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from cronwatch.adapter.messages import Stamp
from cronwatch.channels.smtp import _Receipt
from cronwatch.events import Event, ProcessInfo
from cronwatch.sources.pg_cron import _Cursor
from cronwatch.store.tables import Json, metadata

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
REQUIRED = " is required"
STORED_TYPES = {
    "event": Event,
    "owner": ProcessInfo,
    "stamp": Stamp,
    "email_receipt": _Receipt,
    "pg_cron_bookmark": _Cursor,
    **{
        f"{table.name}.{column.name}": column.type.value_type
        for table in metadata.tables.values()
        for column in table.columns
        if isinstance(column.type, Json)
    },
}


def describe_type(info, path):
    """Yield one line for each property of `info` that affects stored data."""
    match info:
        case inspect.UnionType():
            for member in info.types:
                yield from describe_type(member, path)
        case inspect.LiteralType():
            yield from (f"{path} accepts {json.dumps(value)}" for value in info.values)
        case inspect.StructType():
            if info.tag is not None:
                path += f"<{info.tag}>" if info.array_like else f"<{info.tag_field}={info.tag}>"
            yield from describe_fields(info.fields, path, is_array=info.array_like)
        case inspect.NamedTupleType() | inspect.DataclassType():
            is_array = isinstance(info, inspect.NamedTupleType)
            yield from describe_fields(info.fields, path, is_array=is_array)
        case inspect.TupleType():
            yield f"{path} accepts array of {len(info.item_types)}"
            for index, item_type in enumerate(info.item_types):
                yield from describe_type(item_type, f"{path}/{index}")
        case inspect.CollectionType():
            yield f"{path} accepts array"
            yield from describe_type(info.item_type, f"{path}/*")
        case inspect.DictType():
            yield f"{path} accepts object"
            yield from describe_type(info.key_type, f"{path}/key")
            yield from describe_type(info.value_type, f"{path}/*")
        case _:
            yield f"{path} accepts {type(info).__name__.removesuffix('Type').lower()}"


def describe_fields(fields, path, *, is_array):
    yield f"{path} has fields"
    for index, field in enumerate(fields):
        # An object's key is pinned with its index, which detects two exchanged `rename` entries.
        field_path = f"{path}/{index}" if is_array else f"{path}/{index}:{field.encode_name}"
        if field.required:
            yield field_path + REQUIRED
        else:
            has_factory = field.default_factory is not msgspec.NODEFAULT
            default = field.default_factory() if has_factory else field.default
            yield f"{field_path} defaults to {msgspec.json.encode(default).decode()}"
        yield from describe_type(field.type, field_path)


def find_incompatibilities(released, current):
    removed = [line for line in released if line not in current and not line.endswith(REQUIRED)]
    newly_required = [
        line
        for line in current
        if line.endswith(REQUIRED)
        and line not in released
        and f"{line.rpartition('/')[0]} has fields" in released
    ]
    return removed + newly_required


def describe_root(root_type, name="root"):
    return list(describe_type(inspect.type_info(root_type), name))


def test_serialized_types_are_compatible_with_format_1():
    released = (FORMAT_1 / "types.txt").read_text().splitlines()
    current = [line for name, root in STORED_TYPES.items() for line in describe_root(root, name)]
    assert find_incompatibilities(released, current) == []


NAME, COUNT = ("name", str), ("count", int, 0)


@pytest.mark.parametrize(
    ("fields", "options", "is_compatible"),
    [
        pytest.param([NAME, COUNT, ("extra", int, 0)], {}, True, id="appended with default"),
        pytest.param([NAME, ("count", int | None, 0)], {}, True, id="widened"),
        pytest.param([NAME, ("total", int, 0)], {"rename": {"total": "count"}}, True, id="mapped"),
        pytest.param([NAME, ("total", int, 0)], {}, False, id="renamed key"),
        pytest.param([NAME], {}, False, id="removed"),
        pytest.param([NAME, ("count", int, 1)], {}, False, id="changed default"),
        pytest.param([NAME, ("count", str, 0)], {}, False, id="changed type"),
        pytest.param([NAME, COUNT, ("extra", int)], {"kw_only": True}, False, id="new required"),
        pytest.param([COUNT, NAME], {"kw_only": True}, False, id="reordered"),
        pytest.param([NAME, COUNT], {"tag": "other"}, False, id="changed tag"),
        pytest.param([NAME, COUNT], {"array_like": True}, False, id="changed to array"),
    ],
)
def test_comparison_accepts_only_compatible_changes(fields, options, is_compatible):
    released = describe_root(msgspec.defstruct("Before", [NAME, COUNT], tag="tag"))
    current = describe_root(msgspec.defstruct("After", fields, **{"tag": "tag", **options}))
    assert (find_incompatibilities(released, current) == []) is is_compatible
