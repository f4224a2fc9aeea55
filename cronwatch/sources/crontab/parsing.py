"""Parses a crontab, in the dialects of Debian's cron and cronie."""

import pwd
import re
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cronwatch.schedules.crontab import parse_crontab_schedule
from cronwatch.schedules.schedule import AT_BOOT, Schedule
from cronwatch.schedules.zones import parse_zone
from cronwatch.sources.crontab.programs import is_known_command
from cronwatch.sources.crontab.shell import Token, split_tokens

_MAX_SETTINGS = 1_000
_SETTING = re.compile(r"""(?P<name>[A-Za-z_]\w*)\s*=\s*(?P<quote>["']?)(?P<value>.*?)(?P=quote)""")
_ENTRY = re.compile(r"(?P<times>-?(?:@\S+|(?:\S+\s+){4}\S+))(?:\s+(?P<rest>.*))?")
_USER = re.compile(r"[A-Za-z_][\w.-]*\$?")
_RANDOM_MINUTE = re.compile(r"(\d*)~(\d*)")
_COMMAND = re.compile(r"(?:\\.?|[^\\%])*")  # an unescaped % starts the standard input
_MAIL_OPTION = re.compile(r"-n\s+")  # cronie's option to mail only the output of a failure
_CRONWATCH_COMMAND = re.compile(
    r"""(?:^|[\s/])cronwatch(?:\.__main__)?['"]?(?:\s+--[\w-]+[=\s]\S+){0,5}\s+(exec|check)\b"""
)
_EXEC_FLAGS = ("--capture-stdout",)


class CrontabEntry(NamedTuple):
    """`name` is set if the command already runs under `cronwatch exec`.

    `option` is cronie's "-n ", or empty. `settings` are the variables set above the entry.
    """

    line: str
    line_number: int
    times: str
    user: str | None
    option: str
    command: str
    input: str
    settings: Mapping[str, str]
    schedule: Schedule
    name: str | None = None

    @property
    def shell(self) -> str:
        return self.settings.get("SHELL") or "/bin/sh"


class Crontab(NamedTuple):
    entries: list[CrontabEntry]
    problems: list[str]
    has_check: bool
    setting_names: set[str]


def may_have_user_column(text: str) -> bool:
    """Whether every sixth field could be a user name, or one is a local user and no program."""
    rows = [
        (match["rest"] or "").split()
        for line in map(str.strip, text.split("\n"))
        if not line.startswith("#")
        and not _SETTING.fullmatch(line)
        and (match := _ENTRY.fullmatch(line))
        and re.match(r"[-\d*~@]", line)
    ]
    users = [words[0] for words in rows if _may_start_with_user(words)]
    return 0 < len(users) == len(rows) or any(
        _is_user(user) and not shutil.which(user) for user in set(users)
    )


def _may_start_with_user(words: list[str]) -> bool:
    if len(words) < 2 or not _USER.fullmatch(words[0]) or words[0] == "cronwatch":
        return False
    is_command = words[1] == "-n" or not words[1].startswith(("-", "&", "|", ";"))
    return is_command and not is_known_command(words[0])


def _is_user(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError, ValueError:
        return False


def parse_crontab(text: str, zone: str, *, has_users: bool) -> Crontab:
    entries, problems, has_check = [], [], False
    settings: dict[str, str] = {}
    for line_number, line in enumerate(map(str.lstrip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        try:
            if setting := _SETTING.fullmatch(line.rstrip()):
                name = setting["name"]
                settings = settings | {name: _parse_setting(name, setting["value"])}
                if len(settings) > _MAX_SETTINGS:
                    break
                continue
            entry = _parse_entry(line, line_number, settings, zone, has_users)
            match = _CRONWATCH_COMMAND.search(entry.command)
            if match and match[1] == "check":
                has_check = True
            elif token := find_exec_name(entry.command):
                entries.append(entry._replace(name=token.value.replace("\\%", "%")))
            elif match:
                raise ValueError("cronwatch exec has no job name")
            else:
                entries.append(entry)
        except ValueError as error:
            problems.append(f"line {line_number}: {error}")
    if len(settings) > _MAX_SETTINGS:
        raise ValueError(f"the crontab sets more than {_MAX_SETTINGS:,} variables")
    return Crontab(entries, problems, has_check, set(settings))


def find_exec_name(command: str) -> Token | None:
    """Return the NAME argument of `cronwatch exec`, if `command` has one."""
    if (match := _CRONWATCH_COMMAND.search(command)) is None:
        return None
    tokens = iter(split_tokens(" " * match.end() + command[match.end() :].partition(" -- ")[0]))
    for token in tokens:
        if not token.text.startswith("-"):
            return token
        if "=" not in token.text and token.text not in _EXEC_FLAGS:
            next(tokens, None)
    return None


def _parse_setting(name: str, value: str) -> str:
    if name == "RANDOM_DELAY" and not value.isdecimal():
        raise ValueError(f"RANDOM_DELAY must be a number of minutes, not {value!r}")
    return parse_zone(value) if name == "CRON_TZ" and value else value


def _parse_entry(
    line: str, line_number: int, settings: dict[str, str], zone: str, has_users: bool
) -> CrontabEntry:
    match = _ENTRY.fullmatch(line)
    if match is None:
        raise ValueError("expected NAME=VALUE, or five time fields and a command")
    if "\xa0" in match["times"]:
        raise ValueError("the time fields contain a non-breaking space (U+00A0): use spaces")
    fields, rest, user = match["times"].split(), match["rest"] or "", None
    schedule = _parse_time_fields([fields[0].removeprefix("-"), *fields[1:]], settings, zone)
    if has_users:
        words: list[str] = rest.split(None, 1)
        user, rest = [*words, "", ""][:2]
        if not _USER.fullmatch(user) or user in ("if", "cd", "test", "exec"):
            raise ValueError("the sixth field is not a user name; for a user's table, pass --user")
    option = "-n " if _MAIL_OPTION.match(rest) else ""
    rest = rest.removeprefix(option.strip())
    command = _COMMAND.match(rest)[0]  # type: ignore[index]
    if not command.strip():
        raise ValueError("the entry has no command")
    times, stdin = " ".join(fields), rest[len(command) :]
    if not command.rstrip().endswith("\\"):  # an escaped space is part of the last argument
        command = command.rstrip()
    return CrontabEntry(
        line, line_number, times, user, option, command.lstrip(), stdin, settings, schedule
    )


def _parse_time_fields(fields: list[str], settings: dict[str, str], zone: str) -> Schedule:
    if fields[0].lower() == "@reboot":
        return AT_BOOT
    jitter_minutes, cron_tz = int(settings.get("RANDOM_DELAY", 0)), settings.get("CRON_TZ")
    if match := _RANDOM_MINUTE.fullmatch(fields[0]):
        first, last = int(match[1] or 0), int(match[2] or 59)
        fields = [str(first), *fields[1:]]
        jitter_minutes += max(0, last - first)
    try:
        schedule = parse_crontab_schedule(" ".join(fields), cron_tz or zone, cron_tz)
    except ValueError as error:  # drop the quoted text, whose fifth field may be part of a command
        raise ValueError(str(error).split(": ", 1)[-1]) from None
    return replace(schedule, jitter=60.0 * jitter_minutes)
