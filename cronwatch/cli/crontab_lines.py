"""Formats the crontab lines that run under `cronwatch exec`, and the one that runs checks."""

import getpass
import os
import re
import shlex
import site
import subprocess
import sys
from collections.abc import Container
from pathlib import Path

import cronwatch
from cronwatch.config import get_state_directory
from cronwatch.sources.crontab.conditions import split_conditions
from cronwatch.sources.crontab.parsing import CrontabEntry, find_exec_name

# The limit of Debian's cron, which includes the command's standard input.
MAX_COMMAND_BYTES = 998
# Python reads this variable despite -I, and then loses its virtual environment.
_EXECUTABLE_VARIABLE = "PYTHONEXECUTABLE"
_DIRECTORY_VARIABLES = ("CRONWATCH_DIR", "XDG_STATE_HOME")


class LineFormatter:
    """`options` select the app and the store. `settings` are the names that the crontab sets."""

    def __init__(self, options: list[str], settings: set[str]) -> None:
        self._options = options
        self._settings = settings
        self._program = _build_program_arguments()
        self._needs_directory = not settings.isdisjoint(("HOME", *_DIRECTORY_VARIABLES)) or any(
            os.environ.get(name) for name in _DIRECTORY_VARIABLES
        )

    def format_check_line(self, has_user_column: bool) -> str:
        arguments = ["check", "--quiet", *self._options, *_build_directory_option(None)]
        users = [getpass.getuser()] * has_user_column
        command = _join_arguments([*_build_env_prefix(self._settings), *self._program, *arguments])
        return " ".join(["*/5 * * * *", *users, command])

    def format_entry(self, entry: CrontabEntry, name: str) -> str | None:
        """Return None if the command would exceed `MAX_COMMAND_BYTES`."""
        if (original := self._find_original_command(entry)) is None:
            token = find_exec_name(entry.command)
            if token is None or name == entry.name:
                return entry.line
            prefix, suffix = entry.command[: token.start], entry.command[token.end :]
            commands = [prefix + _join_arguments([name]) + suffix]
        elif len(original) > MAX_COMMAND_BYTES:
            return None
        else:
            directory_options = [_build_directory_option(entry.user)]
            directory_options += [] if self._needs_directory else [[]]
            commands = [
                self._wrap_command(original, entry, [name, *self._options, *option])
                for option in directory_options
            ]
        for command in commands:
            text = entry.option + command + entry.input
            if len(text.encode("utf-8", "surrogateescape")) <= MAX_COMMAND_BYTES:
                return " ".join(filter(None, (entry.times, entry.user, text)))
        return None

    def _find_original_command(self, entry: CrontabEntry) -> str | None:
        """Return the command to wrap. A line that release 0.1.0 printed is wrapped anew."""
        if entry.name is None:
            return entry.command
        arguments = shlex.join(["exec", entry.name, *self._options, "--", entry.shell, "-c"])
        match = re.fullmatch(
            rf"(?:env CRONWATCH_DIR=\S+ )?/\S+(?:/| -m )cronwatch {re.escape(arguments)} "
            r"""('(?:'"'"'|[^'])*'|[\w./-]+)""",
            entry.command,
        )
        return match and shlex.split(match[1])[0]

    def _wrap_command(self, command: str, entry: CrontabEntry, arguments: list[str]) -> str:
        command, if_condition, unless_condition = split_conditions(command, entry.shell)
        words = [
            "exec",  # or cron's shell would remain, with arguments that a job's `pgrep -f` matches
            *_build_env_prefix(entry.settings),
            _join_arguments([*self._program, "exec", *arguments]),
        ]
        for option, condition in (("--if", if_condition), ("--unless", unless_condition)):
            if condition:
                words += [option, _quote_command(condition)]
        if _EXECUTABLE_VARIABLE in entry.settings:
            value = _join_arguments([entry.settings[_EXECUTABLE_VARIABLE]])
            command = f"export {_EXECUTABLE_VARIABLE}={value}; {command}"
        return " ".join(
            [*words, _join_arguments(["--", entry.shell, "-c"]), _quote_command(command)]
        )


def _build_env_prefix(setting_names: Container[str]) -> list[str]:
    return ["env", "-u", _EXECUTABLE_VARIABLE] if _EXECUTABLE_VARIABLE in setting_names else []


def _build_program_arguments() -> list[str]:
    """With -I, Python ignores PYTHON* variables, the working directory and the user's packages."""
    python = [sys.executable, "-I"]
    probe = [*python, "-c", r"import sys; print(*sys.path, sep='\n')"]
    isolated_path = os.fsdecode(subprocess.check_output(probe)).splitlines()
    directories = dict.fromkeys((str(Path(cronwatch.__file__).parents[1]), site.USER_SITE))
    missing = [path for path in directories if path in sys.path and path not in isolated_path]
    if not missing:
        return [*python, "-m", "cronwatch"]
    return [*python, "-c", f"import sys;sys.path[:0]={missing!a};import cronwatch.__main__"]


def _build_directory_option(user: str | None) -> list[str]:
    """An option, unlike a variable, leaves the job's environment unchanged."""
    if user in (None, getpass.getuser()) or os.environ.get("CRONWATCH_DIR"):
        return ["--state-dir", str(get_state_directory())]
    return ["--state-dir", f"~{user}/.local/state/cronwatch"]


def _join_arguments(arguments: list[str]) -> str:
    """Escape % outside of quotes, where the shell removes the backslash if cron does not."""
    return " ".join(
        "\\%".join(part and _quote_command(part) for part in argument.split("%"))
        for argument in arguments
    )


def _quote_command(text: str) -> str:
    """Quote briefly. Backslashes are never doubled, since cron daemons differ on such pairs."""
    if "'" not in text:
        return shlex.quote(text)
    if re.search(r'["$`!]|\\(?!%)', text):
        return "'" + text.replace("'", r"'\''") + "'"
    return f'"{text}"'
