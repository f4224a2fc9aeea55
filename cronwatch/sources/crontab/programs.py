"""Describes a shell command by its program and subcommand.

Any argument can be a secret, so one is used only where a known program expects a program, a
script or a subcommand. An unknown option ends the search, since the next word may be its value.
"""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from cronwatch.sources.crontab.shell import POSIX_SHELLS, split_tokens

_MAX_COMMAND_LENGTH = 1_000  # more than cron accepts
_MAX_PART_LENGTH = 40
_MAX_WRAPPER_DEPTH = 20


class _Syntax(NamedTuple):
    """A program's options, separated by spaces, and the operands that precede its command."""

    flags: str = ""
    value_options: str = ""
    operand_count: int = 0


_CONTAINER_OPTIONS = _Syntax(
    "-d -i -t -T --detach --init --interactive --no-deps --no-TTY --privileged --rm --tty",
    "-e -u -v -w --env --env-file --name --network --user --volume --workdir",
    1,
)
_SHELL_OPTIONS = _Syntax("-e -i -l -u -x --login", "-o")
_USER_SWITCH_OPTIONS = _Syntax("- -l -m --login", "-s --shell", 1)
# Programs that run the program or script in their arguments.
_WRAPPERS = {
    **dict.fromkeys(POSIX_SHELLS, _SHELL_OPTIONS),
    **dict.fromkeys(("chronic", "command", "cronic", "exec", "nohup", "setsid"), _Syntax()),
    **dict.fromkeys(("node", "npx", "perl", "ruby", "run-one", "time"), _Syntax("-p -w")),
    **dict.fromkeys(("bundle exec", "pipenv run", "poetry run"), _Syntax()),
    **dict.fromkeys(("docker exec", "docker run", "podman exec", "podman run"), _CONTAINER_OPTIONS),
    **dict.fromkeys(("docker-compose exec", "docker-compose run"), _CONTAINER_OPTIONS),
    "env": _Syntax("- -i", "-C -u"),
    "flock": _Syntax("-e -n -o -s -x --nb --nonblock", "-E -w --timeout --wait", 1),
    "ionice": _Syntax("-t", "-c -n --class --classdata"),
    "java": _Syntax("-jar -server", "-classpath -cp"),
    "kubectl exec": _Syntax("-i -t", "-c -n --container --namespace", 1),
    "nice": _Syntax("", "-n --adjustment"),
    "php": _Syntax("-f -q", "-c -d --define"),
    "python": _Syntax("-B -E -I -O -m -s -u", "-W -X"),
    "runuser": _Syntax("", "-g -u"),
    "sshpass": _Syntax("-e", "-f -p"),
    "su": _USER_SWITCH_OPTIONS,
    "sudo": _Syntax("-E -H -i -n", "-g -u --group --user"),
    "systemd-cat": _Syntax("", "-p -t"),
    "timeout": _Syntax("-v --foreground --preserve-status", "-k -s --kill-after --signal", 1),
    "uv run": _Syntax("-m -q --frozen --locked --no-sync", "--directory --project --with"),
}
_COMMAND_STRING_PROGRAMS = (*POSIX_SHELLS, "flock", "su")
_SUBCOMMAND_PROGRAM = re.compile(
    r"apt|apt-get|artisan|aws|borg|borgmatic|btrfs|bundle|certbot|composer|console|django-admin"
    r"|dnf|docker|docker-compose|drush|flask|git|kubectl|make|manage\.py|npm|occ|pipenv|podman"
    r"|poetry|rails|rake|rclone|restic|systemctl|uv|wp|yarn|yum|zfs|zpool"
)
_GLOBAL_OPTIONS = _Syntax(
    "-q -v -y --non-interactive --quiet --verbose",
    "-C -f -r --app --config --file --namespace --repo --settings",
)
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9]?[a-z_:-]*\d?")
_ASSIGNMENT = re.compile(r"\w+=.*")
_KEYWORDS = ("!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done")
_SETUP_COMMAND = re.compile(r"\[\[?|[.:]|cd|exit|export|for|set|sleep|source|test|umask|which")
# These name a job only if its command has no other program.
_AUXILIARY_COMMAND = re.compile(r"cat|date|echo|grep|logger|mkdir|mountpoint|pgrep|printf|true")


def is_known_command(word: str) -> bool:
    """Whether `word` is a shell keyword or a standard command, and therefore not a user name."""
    patterns = (_SETUP_COMMAND, _AUXILIARY_COMMAND)
    return (
        word in _KEYWORDS
        or _strip_version(word) in _WRAPPERS
        or any(pattern.fullmatch(word) for pattern in patterns)
    )


def describe_command(command: str) -> str:
    """Return a name such as 'certbot-renew'."""
    candidates = list(_iter_programs(command[:_MAX_COMMAND_LENGTH], _MAX_WRAPPER_DEPTH))
    parts = min(candidates, key=lambda parts: is_known_command(parts[0]), default=[])
    cleaned = (re.sub(r"[^\w.:-]", "", part)[:_MAX_PART_LENGTH].strip("-") for part in parts)
    return "-".join(filter(None, cleaned)) or "job"


def _iter_programs(command: str, depth: int) -> Iterator[list[str]]:
    words: list[str] = []
    is_redirected = False
    for token in split_tokens(command):
        if token.kind == "operator":
            yield from _resolve_program(words, depth)
            words = []
        elif token.kind == "word" and not is_redirected:
            words.append(token.value)
        is_redirected = token.kind == "redirection"
    yield from _resolve_program(words, depth)


def _resolve_program(words: list[str], depth: int) -> Iterator[list[str]]:
    """Yield the program of a simple command, with its subcommand if it has one."""
    index = 0
    while index < len(words) and (words[index] in _KEYWORDS or _ASSIGNMENT.fullmatch(words[index])):
        index += 1
    if index == len(words) or not depth or words[index : index + 2] == ["command", "-v"]:
        return
    if _SETUP_COMMAND.fullmatch(program := PurePath(words[index]).name or "."):
        return
    if re.search(r"[\s=]", program):  # the end of a substitution, which has arguments of its own
        return
    parts, arguments = [program], words[index + 1 :]
    if program == "docker" and arguments[:1] == ["compose"]:
        parts, arguments = ["docker-compose"], arguments[1:]
    if program == "run-parts":
        parts += [PurePath(word).name for word in arguments if word.startswith("/")][:1]
    elif _SUBCOMMAND_PROGRAM.fullmatch(program):
        arguments = _skip_options(arguments, _GLOBAL_OPTIONS)
        if arguments and _SUBCOMMAND.fullmatch(arguments[0]):
            parts.append(arguments.pop(0))
    if (syntax := _WRAPPERS.get(_strip_version(" ".join(parts)))) is not None:
        arguments = _skip_options(arguments, syntax)
        if arguments and not arguments[0].startswith("-"):
            arguments = arguments[syntax.operand_count :]
            if syntax.operand_count and arguments[:1] == ["--"]:
                del arguments[0]
        if program in _COMMAND_STRING_PROGRAMS and re.match(r"-[a-z]*c ", " ".join(arguments)):
            yield from _iter_programs(arguments[1], depth - 1)
        elif arguments and not arguments[0].startswith("-"):
            yield from _resolve_program(arguments, depth - 1)
    yield parts


def _skip_options(words: list[str], syntax: _Syntax) -> list[str]:
    """Return `words` from the first operand or unknown option on."""
    flags, value_options = syntax.flags.split(), syntax.value_options.split()
    index = 0
    while index < len(words) and (word := words[index]).startswith("-"):
        if word == "--":
            return words[index + 1 :]
        is_flag = word in flags or all(f"-{letter}" in flags for letter in word[1:])
        has_value = word[:2] in value_options or re.match(r"--[\w-]+=|-\d+$|-[DX].", word)
        if word in value_options:
            index += 1
        elif not is_flag and not has_value:
            break
        index += 1
    return words[index:]


def _strip_version(program: str) -> str:
    return re.sub(r"^(python|php|ruby|perl)[\d.]+$", r"\1", program)
