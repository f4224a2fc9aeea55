"""Splits a one-line shell command into tokens that keep their source positions."""

import re
import shlex
from typing import NamedTuple

POSIX_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_OPERATOR = re.compile(r"&&|\|\||;;|[;|()]|&(?!>)")
_REDIRECTION = re.compile(r"&>>?|\d*(?:<<<|<<|>>|[<>]&|>\||<>|[<>])")
_LITERAL = re.compile(r"\\.?|'[^']*'|`(?:\\.|[^\\`])*`")
_CLOSERS = {'"': '"', "$(": ")", "${": "}", "(": ")"}


class Token(NamedTuple):
    """`kind` is "word", "operator" or "redirection"."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        """The text without its quotes. Nothing is expanded."""
        try:
            return " ".join(shlex.split(self.text))
        except ValueError:  # quotes inside a substitution
            return self.text


def split_tokens(command: str) -> list[Token]:
    """Return the tokens before any comment, or none if a quote or substitution is unclosed."""
    tokens, index = [], 0
    while index < len(command) and command[index] != "#":
        if command[index] in " \t":
            index += 1
            continue
        if match := _REDIRECTION.match(command, index):
            kind, end = "redirection", match.end()
        elif match := _OPERATOR.match(command, index):
            kind, end = "operator", match.end()
        elif word_end := _find_word_end(command, index):
            kind, end = "word", word_end
        else:
            return []
        tokens.append(Token(kind, command[index:end], index))
        index = end
    return tokens


def _find_word_end(command: str, index: int) -> int | None:
    closers: list[str] = []
    while index < len(command) and (closers or command[index] not in " \t;&|()<>"):
        character, closer = command[index], closers[-1] if closers else None
        opener = command[index : index + 2] if character == "$" else character
        if character == closer:
            closers.pop()
            index += 1
        elif closer == '"' and character in "'(":
            index += 1
        elif opener in _CLOSERS:
            closers.append(_CLOSERS[opener])
            index += len(opener)
        elif character in "\\'`":
            if (literal := _LITERAL.match(command, index)) is None:
                return None
            index = literal.end()
        else:
            index += 1
    return None if closers else index
