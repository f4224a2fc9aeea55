"""Splits the arguments of `exec`, so that the command runs despite an invalid option."""

import re
import shutil
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
lazy import difflib

import click

# If one of these is unusable, the run would be recorded in the wrong store or app.
_DESTINATION_OPTIONS = ("store", "app", "client", "state_dir")


@dataclass
class ExecArguments:
    """`values` has each option's values by parameter name. `problems` never quotes a value."""

    name: str = ""
    command: list[str] = field(default_factory=list)
    values: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    is_destination_known: bool = True

    def get_value(self, name: str) -> str | None:
        return self.values.get(name, [None])[-1]

    def add_problem(self, problem: str, option_name: str | None = None) -> None:
        self.problems.append(problem)
        self.is_destination_known &= option_name not in _DESTINATION_OPTIONS


def parse_arguments(
    arguments: Sequence[str], parameters: Iterable[click.Parameter]
) -> ExecArguments:
    """Unlike click's parser, this never reads `--` or an option as the value of another option."""
    options = {
        flag: option
        for option in parameters
        if isinstance(option, click.Option)
        for flag in option.opts
    }
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    words = deque(arguments[:separator_index])
    parsed = ExecArguments(command=list(arguments[separator_index + 1 :]))
    # Each positional argument, with the option whose value directly precedes it.
    positionals: list[tuple[str, click.Option | None]] = []
    unknown_values: list[str] = []
    option: click.Option | None = None
    has_unknown_option_in_command = False
    while words:
        word = words.popleft()
        if word == "-" or not word.startswith("-"):
            positionals.append((word, None if option is None or option.is_flag else option))
            option = None
            continue
        flag, equals_sign, value = word.partition("=")
        if (option := options.get(flag)) is None:
            _add_unknown_option(parsed, flag, options)
            has_unknown_option_in_command |= len(positionals) > 1 or not parsed.command
            if not equals_sign and words and not words[0].startswith("-"):
                unknown_values.append(words.popleft())
        elif option.is_flag and equals_sign:
            parsed.add_problem(f"{flag} is ignored: it takes no value")
        elif option.is_flag or equals_sign:
            parsed.values.setdefault(option.name, []).append(value)
        elif words and words[0].partition("=")[0] not in options:
            parsed.values.setdefault(option.name, []).append(words.popleft())
        else:
            parsed.add_problem(f"{flag} has no value", option.name)
    parsed.name, *extra_words = [word for word, _ in positionals] or unknown_values[-1:] or [""]
    # Extra words start the command, as in `exec job ssh host -- rm file`, unless they are the rest
    # of an unquoted value, as in `--grace 10 minutes -- backup`.
    has_options = parsed.values or parsed.problems
    if extra_words and parsed.command and has_options and not shutil.which(extra_words[0]):
        _discard_unquoted_values(parsed, [option for _, option in positionals])
    elif has_unknown_option_in_command:
        parsed.command = []
    else:
        parsed.command[:0] = extra_words
    return parsed


def _discard_unquoted_values(
    parsed: ExecArguments, preceding_options: list[click.Option | None]
) -> None:
    parsed.add_problem("extra arguments before -- are ignored: quote a value that has spaces")
    if preceding_options[0] or not preceding_options[1]:  # NAME may be a part of a value, or split
        parsed.is_destination_known = False
    for option in filter(None, preceding_options):
        parsed.values.pop(option.name, None)
        parsed.add_problem(f"{option.opts[0]} is ignored", option.name)


def _add_unknown_option(parsed: ExecArguments, flag: str, options: dict[str, click.Option]) -> None:
    flag = re.findall(r"--[\w-]{0,40}|-.", flag, re.DOTALL)[
        0
    ]  # in `-pVALUE`, the rest may be a secret
    matches = difflib.get_close_matches(
        flag.lower().lstrip("-"), [name.lstrip("-") for name in options], n=1, cutoff=0.7
    )
    hint = f"; did you mean --{matches[0]}?" if matches else ""
    parsed.add_problem(
        f"the unknown option {flag} is ignored{hint}", matches[0] if matches else None
    )
