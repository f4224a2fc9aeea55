"""Table, text and JSON output. User text is never interpreted as markup or escape sequences."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
import msgspec
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from cronwatch.durations import format_duration
from cronwatch.rules.kinds import JOB_STATUSES
from cronwatch.text import collapse_whitespace, escape_controls

_TONE_COLOURS = {"bad": "bold red", "warn": "yellow", "good": "green"}
_COLOURS = {"problem": "bold red", "refused": "bold red", "note": "yellow", "sent": "green"} | {
    name: _TONE_COLOURS[status.tone]
    for name, status in JOB_STATUSES.items()
    if status.tone in _TONE_COLOURS
}


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))  # escapes non-ASCII characters


def print_line(text: str = "", *, err: bool = False) -> None:
    click.echo(escape_controls(text), err=err)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], status_column: int = 0
) -> None:
    headings, *cells = (
        [escape_controls(collapse_whitespace(format_value(value))) for value in row]
        for row in (headings, *rows)
    )
    if not sys.stdout.isatty():  # one line per row, for grep
        widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
        lines = (
            "  ".join(map(str.ljust, row, widths, strict=False)).rstrip()
            for row in (headings, *cells)
        )
        click.echo("\n".join(lines))
        return
    table = Table(
        *(Column(Text(heading), overflow="fold") for heading in headings), box=None, pad_edge=False
    )
    for row in cells:
        table.add_row(
            *(
                Text(cell, _COLOURS.get(cell, "") if index == status_column else "")
                for index, cell in enumerate(row)
            )
        )
    Console().print(table)


def format_value(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    return "-" if value is None else str(value)


def format_elapsed(start: datetime | None, end: datetime | None) -> str | None:
    return (
        format_duration(max(0, (end - start).total_seconds()), units=2) if start and end else None
    )
