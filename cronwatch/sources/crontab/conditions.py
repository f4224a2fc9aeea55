"""Separates a command from the conditions under which it runs, where that changes no behaviour."""

import re
from pathlib import PurePath
from typing import NamedTuple

from cronwatch.sources.crontab.shell import POSIX_SHELLS, Token, split_tokens

_CONDITION = re.compile(r"(?:!\s+)?(?:(?:/usr)?/bin/)?(?:\[\[?|test|which|command\s+-v)\s")
_DIRECTORY_CHANGE = re.compile(r"""cd\s+["']?[/~$][^\s`(]*""")
# A condition runs in a shell of its own, so the command must not depend on that shell's state.
_SHELL_STATE = re.compile(r"\$\{\w+:?[=?]|\$\(\([^)]*(?:=|\+\+|--)|\$[$_]|BASH_REMATCH")
_PROCESS_SEARCH = re.compile(r"\b(?:pgrep|pkill|ps)\b")
_BLOCK_ENDS = {"(": ")", "{": "}", "if": "fi", "for": "done", "while": "done", "until": "done"}
_COMMAND_PREFIXES = ("!", "{", "if", "then", "elif", "else", "while", "until", "do", "}", "fi")


class ConditionalCommand(NamedTuple):
    """The last two fields are the values of the `exec` options `--if` and `--unless`."""

    command: str
    if_condition: str | None = None
    unless_condition: str | None = None


class _Pipeline(NamedTuple):
    """`operator` follows the pipeline, and is empty for the last one."""

    tokens: list[Token]
    operator: str


def split_conditions(command: str, shell: str) -> ConditionalCommand:
    """Recognize `[cd DIRECTORY &&] CONDITIONS && COMMAND` and `if CONDITIONS; then ...; fi`."""
    if PurePath(shell).name not in POSIX_SHELLS or _SHELL_STATE.search(command):
        return ConditionalCommand(command)
    condition, command = _split_and_list(command) or (None, command)
    condition = condition and _append_command_comment(condition, command)
    if (parts := _split_if_statement(command)) is None:
        return ConditionalCommand(command, condition)
    # A false `if` statement exits with 0, as `--unless` does.
    negation = _append_command_comment(f"! {{ {parts[0]}; }}", parts[1])
    return ConditionalCommand(parts[1], condition, negation)


def _append_command_comment(condition: str, command: str) -> str:
    """A search of processes also finds the original line's shell, whose arguments have both."""
    return f"{condition} # {command}" if _PROCESS_SEARCH.search(condition) else condition


def _split_and_list(command: str) -> tuple[str, str] | None:
    pipelines = _split_pipelines(split_tokens(command))
    if not pipelines:
        return None
    directory_change = command[: pipelines[0].tokens[-1].end]
    start = int(
        pipelines[0].operator == "&&" and bool(_DIRECTORY_CHANGE.fullmatch(directory_change))
    )
    end = start
    while end < len(pipelines) and _is_condition(pipelines[end], command):
        end += 1
    # After a false condition, `||` and `;` would run more commands.
    if not start < end < len(pipelines) or any(
        pipeline.operator not in ("&&", "") for pipeline in pipelines[end - 1 :]
    ):
        return None
    operators = {pipeline.operator for pipeline in pipelines[:end]}
    if not operators <= ({"&&"} if start else {"&&", "||"}):
        return None
    condition = command[pipelines[start].tokens[0].start : pipelines[end - 1].tokens[-1].end]
    body = command[pipelines[end].tokens[0].start :]
    if start:  # a failed `cd` is left to the command, so that the run fails
        return f"{directory_change} 2>&- || exit 0; {condition}", f"{directory_change} && {body}"
    return condition, body


def _split_if_statement(command: str) -> tuple[str, str] | None:
    pipelines = _split_pipelines(split_tokens(command))
    tokens = pipelines[0].tokens if len(pipelines) == 1 and not pipelines[0].operator else []
    words = [token.text for token in tokens]
    if words[:1] != ["if"] or words[-2:] != [";", "fi"] or "then" not in words:
        return None
    index = words.index("then")
    conditions, body = _split_pipelines(tokens[1:index]), tokens[index + 1 : -2]
    if {"else", "elif"} & set(words) or not conditions or not _split_pipelines(body):
        return None
    if not all(_is_condition(pipeline, command) for pipeline in conditions):
        return None
    condition = command[tokens[1].start : conditions[-1].tokens[-1].end]
    return condition, command[body[0].start : body[-1].end]


def _is_condition(pipeline: _Pipeline, command: str) -> bool:
    is_simple = all(token.kind != "operator" for token in pipeline.tokens)
    text = command[pipeline.tokens[0].start : pipeline.tokens[-1].end]
    # `[[ a && b ]]` is split at its operator.
    is_whole = text.count("[[") == text.count("]]")
    return is_simple and is_whole and bool(_CONDITION.match(text))


def _split_pipelines(tokens: list[Token]) -> list[_Pipeline]:
    """Split at the list operators outside of blocks. Return none for unsupported syntax."""
    pipelines: list[_Pipeline] = []
    block_ends: list[str] = []
    start, is_command_start = 0, True
    for index, (kind, text, _) in enumerate(tokens):
        is_syntax = kind == "operator" or is_command_start
        if is_syntax and block_ends[-1:] == [text]:
            block_ends.pop()
        elif is_syntax and text in _BLOCK_ENDS:
            block_ends.append(_BLOCK_ENDS[text])
        elif is_syntax and text in ("case", *_BLOCK_ENDS.values()):
            return []
        elif not block_ends and text in ("&&", "||", ";", "&"):
            is_terminator = text == ";" and index == len(tokens) - 1
            pipelines.append(_Pipeline(tokens[start:index], "" if is_terminator else text))
            start = index + 1
        is_command_start = kind == "operator" or (is_syntax and text in _COMMAND_PREFIXES)
    if tokens[start:]:
        pipelines.append(_Pipeline(tokens[start:], ""))
    is_valid = not block_ends and all(pipeline.tokens for pipeline in pipelines)
    return pipelines if is_valid else []
