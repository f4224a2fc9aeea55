"""The command `crontab`: declares a crontab's entries and prints lines that record their runs."""

import getpass
import os
import sys
from typing import IO, Any

import click

from cronwatch.cli.context import CliContext, context_options
from cronwatch.cli.exec_monitor import require_local_zone, warn_if_unchecked
from cronwatch.cli.output import print_line
from cronwatch.client import Cronwatch
from cronwatch.durations import parse_plain_seconds
from cronwatch.errors import StoreError
from cronwatch.schedules.zones import parse_zone
from cronwatch.text import truncate_name
lazy from cronwatch.cli.crontab_lines import MAX_COMMAND_BYTES, LineFormatter
lazy from cronwatch.sources.crontab.names import assign_names
lazy from cronwatch.sources.crontab.parsing import Crontab, may_have_user_column, parse_crontab
lazy from cronwatch.sources.crontab.watch import Listing, Watch

_MAX_FILE_BYTES = 1024 * 1024


@click.command("crontab")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--system/--user", "has_user_column", default=None, help="Whether lines have a user column."
)
@click.option("--timezone", help="Time zone of the entries. Default: the local time zone.")
@click.option("--grace", metavar="DURATION")
@click.option("--timeout", metavar="DURATION")
@context_options
def watch_crontab(
    context: CliContext,
    file: IO[bytes],
    has_user_column: bool | None,
    timezone: str | None,
    **options: Any,
) -> int:
    """Monitor the entries of the crontab FILE (- for standard input). FILE is never modified.

    The app defaults to the hostname. Exits with 1 if a line cannot be parsed or wrapped.
    """
    context.require_enabled()
    data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"FILE {file.name!r} exceeds {_MAX_FILE_BYTES:,} bytes")
    if b"\0" in data:
        raise ValueError(f"FILE {file.name!r} contains a NUL byte, so it is not UTF-8 text")
    text = data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")
    is_stdin = file is sys.stdin.buffer
    source_name = f"the crontab of {getpass.getuser()}" if is_stdin else os.path.abspath(file.name)
    if has_user_column is None:
        has_user_column = source_name == "/etc/crontab" or source_name.startswith("/etc/cron.d/")
        if not has_user_column and may_have_user_column(text):
            raise ValueError(
                "the sixth field may be a username or a command: pass --system or --user"
            )
    table = parse_crontab(
        text, parse_zone(timezone) if timezone else require_local_zone(), has_users=has_user_column
    )
    client, source = context.open_host_client(), truncate_name(source_name)
    formatter = LineFormatter(_build_store_options(context, client), table.setting_names)
    lines, monitored_entries, warnings = _build_header(context, client, table), [], []
    for named_entry in assign_names(table.entries, client, source):
        entry = named_entry.entry
        line = formatter.format_entry(entry, named_entry.name)
        lines.append(line or entry.line)
        if line is None:
            warnings.append(
                f"line {entry.line_number}: unchanged and not monitored, because the wrapped "
                f"command would exceed the {MAX_COMMAND_BYTES} bytes that Debian's cron accepts: "
                "move the command into a script"
            )
            continue
        monitored_entries.append(named_entry)
        if entry.input and line != entry.line:
            warnings.append(
                f"line {entry.line_number}: an unescaped % starts the standard input, except in "
                "BusyBox's crond, where the printed line would break: there, move the command "
                "into a script"
            )
    defaults: Any = {name: parse_plain_seconds(value) for name, value in options.items() if value}
    listing = Listing(monitored_entries, is_complete=not table.problems)
    if not Watch(client, defaults=defaults, source=source).attach(listing).sync():
        raise StoreError("the entries could not be stored")
    lines.append(formatter.format_check_line(has_user_column))
    click.echo("\n".join(lines).encode("utf-8", "surrogateescape"))
    for message in (*warnings, *table.problems):
        print_line(f"cronwatch: {message}", err=True)
    if table.problems:
        print_line(
            "cronwatch: no job was unscheduled, because some lines could not be parsed", err=True
        )
    if monitored_entries and not table.has_check:
        warn_if_unchecked(client)
    return int(bool(table.problems) or len(monitored_entries) < len(table.entries))


def _build_store_options(context: CliContext, client: Cronwatch) -> list[str]:
    url = context.store_url
    store_option = [] if url.is_default else ["--store", url.render_without_password()]
    return ["--app", client.app, *store_option]


def _build_header(context: CliContext, client: Cronwatch, table: Crontab) -> list[str]:
    store_url, users = context.store_url, {entry.user for entry in table.entries}
    lines = [f"# Replace the entries with these lines. The app is {client.app!r}."]
    if any(store_url.secrets):
        lines.append(
            "# The password is omitted: use ~/.pgpass, or set CRONWATCH_STORE and remove --store."
        )
    if store_url.dialect == "sqlite" and users - {None, getpass.getuser()}:
        lines.append("# Other users' entries cannot share this SQLite file: use a database server.")
    return [*lines, "# Set CRONWATCH_ALERTS above them, or alerts are only sent by cron's mail."]
