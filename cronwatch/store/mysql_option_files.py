"""Reads MySQL option files. PyMySQL's reader omits `ssl-mode`, and fails on `!include`."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

_MAX_INCLUDE_DEPTH = 10
_OPTION = re.compile(
    r"""(?:loose[-_])?(?P<name>[\w-]+)\s*(?:=\s*(?P<value>"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|.*?))?"""
    r"\s*(?:#.*)?"
)
_ESCAPES = dict(zip("btnrs\\'\"", "\b\t\n\r \\'\"", strict=True))


def read_options(path: Path, groups: Collection[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the options in `groups`. As in MySQL's client, an unreadable file has none."""
    try:
        text = path.expanduser().read_text("utf-8-sig", "surrogateescape")
    except OSError:
        return
    group = None
    for line in map(str.strip, text.split("\n")):
        if include := re.fullmatch(r"!include(dir)?\s+(.+)", line):
            target = Path(include[2])
            for included in sorted(target.glob("*.cnf")) if include[1] else [target]:
                if depth < _MAX_INCLUDE_DEPTH:
                    yield from read_options(included, groups, depth + 1)
        elif line.startswith("["):
            group = line[1:].partition("]")[0].strip().lower()
        elif group in groups and (option := _OPTION.fullmatch(line)):
            if option["value"] is not None:
                yield option["name"], _unquote_value(option["value"])
            elif option["name"] != "password":  # without a value, it requests a prompt
                yield option["name"], "true"


def _unquote_value(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
