"""Masks the arguments that are secret only in certain programs, as in a `set -x` trace."""

from typing import NamedTuple

from cronwatch.redaction.matching import ESCAPED_SHELL_QUOTE, MASK, compile_pattern

# A text that has a flag contains one of these.
FLAG_KEYWORDS = (" -", "'-", '"-', "\t-")
# Separates arguments on a command line, or in the repr of a list.
_SEPARATOR = r"['\", \t]"
_OTHER_ARGUMENTS = r"(?:[^\n|;&]|&(?!&)){0,200}?"
_SINGLE_QUOTED = rf"((?:[^'\n]|{ESCAPED_SHELL_QUOTE})++)(?=')"
_DOUBLE_QUOTED = r'((?:[^"\\\n]|\\.)++)(?=")'


class _Program(NamedTuple):
    """`keywords` are in lower case. `arguments` starts after `name`, and captures the secret."""

    keywords: tuple[str, ...]
    name: str
    arguments: str


def _build_argument(prefix: str) -> str:
    """Match an argument that starts with `prefix`. Quotes may enclose it, or the secret alone."""
    return (
        rf"""(?:(?<='){prefix}{_SINGLE_QUOTED}|(?<="){prefix}{_DOUBLE_QUOTED}|{prefix}"""
        rf"""(?:'(?![,\]\s]){_SINGLE_QUOTED}|"(?![,\]\s]){_DOUBLE_QUOTED}|([^\s'"]++)))"""
    )


def _build_flag(flags: str, delimiter: str = "", skipped: str = _OTHER_ARGUMENTS) -> str:
    """Match `-a SECRET` or, with a `delimiter` such as ":", `-u USER:SECRET`."""
    user = delimiter and rf"""[^\s'"{delimiter}]{{0,256}}+{delimiter}"""
    flag = rf"{_SEPARATOR}(?:{flags})=?+{_SEPARATOR}{{0,8}}+(?!-)"
    return skipped + flag + _build_argument(user)


def _build_attached_flag(flag: str) -> str:
    """Match `-pSECRET`. With a space, the program prompts for the password."""
    return _OTHER_ARGUMENTS + _SEPARATOR + _build_argument(flag)


_LOGIN_PROGRAMS = "docker|podman|buildah|skopeo|nerdctl|oras|registry|az|oc|cf"
_PROGRAMS = (
    _Program(("mysql", "mariadb"), r"(?:mysql|mariadb)[a-z_-]{0,20}", _build_attached_flag("-p")),
    _Program(("7z", "rar"), "7z[arz]?|(?:un)?rar", _build_attached_flag("-h?p")),
    _Program(
        ("curl",),
        "curl",
        _build_flag("-[a-zA-Z]{0,4}[uU]|--(?:proxy-)?user", ":", r"[^\n]{0,500}?"),
    ),
    _Program(("lftp",), "lftp", _build_flag("-u|--user", ",")),
    _Program(
        ("smb", "rpcclient"),
        "smb(?:client|get|cacls|tree)|rpcclient",
        _build_flag("-U|--user", "%"),
    ),
    # A later -p belongs to the program that sshpass runs.
    _Program(
        ("sshpass",), "sshpass", _build_flag("-p", skipped=rf"(?<=sshpass){_SEPARATOR}{{0,8}}")
    ),
    _Program(("-cli",), "(?:redis|valkey)-cli", _build_flag("-a")),
    _Program(("mongo",), "mongo(?:sh|dump|restore|export|import)", _build_flag("-p")),
    _Program(("sqlcmd", "bcp"), "sqlcmd|bcp", _build_flag("-P")),
    _Program(("login",), rf"(?:{_LOGIN_PROGRAMS}){_SEPARATOR}{{1,8}}login", _build_flag("-p")),
    _Program(("zip",), "(?:un)?zip", _build_flag("-[rqjo0-9]{0,4}P")),
    _Program(("ldap",), "ldap(?:search|add|modify|delete|whoami)", _build_flag("-x?w")),
    _Program(("ldappasswd",), "ldappasswd", _build_flag("-x?[was]")),
    _Program(("openssl",), "openssl", _build_flag(r"-[kK](?![a-z])")),
    _Program(("ipmitool",), "ipmitool", _build_flag("-[Pky]")),
    _Program(("snmp",), "snmp(?:bulk)?(?:walk|get|getnext|set|table|trap)", _build_flag("-[AXc]")),
    _Program(("mosquitto_",), "mosquitto_[ps]ub", _build_flag("-P")),
)
ORACLE_KEYWORDS = ("sqlplus", "sqlldr", "expdp", "impdp")
_ORACLE = _Program(
    ORACLE_KEYWORDS,
    "|".join(ORACLE_KEYWORDS),
    # A connect string precedes any other argument that has a slash.
    rf"""(?:{_SEPARATOR}{{1,8}}+-\w{{1,10}}){{0,5}}{_SEPARATOR}{{1,8}}+(?i:userid=)?"""
    r"""[\w$#]{1,128}+/(?:\\?"([^"\n]{1,256}+)"|([^\s'"@]++))""",
)


def mask_flag_values(text: str) -> str:
    if compile_pattern(r"-(?<=[ \t'\"]-)[\w-]").search(text):  # unlike a log's " - INFO - "
        lowercase_text = text.lower()
        for program in _PROGRAMS:
            for keyword in program.keywords:
                if keyword in lowercase_text:
                    text = _mask_arguments(text, program)
                    break
    return text


def mask_oracle_passwords(text: str) -> str:
    return _mask_arguments(text, _ORACLE)


def _mask_arguments(text: str, program: _Program) -> str:
    """Each search for a flag reads a bounded span, so the time is linear."""
    name_pattern = compile_pattern(rf"(?<![\w.])(?:{program.name})\b")
    parts: list[str] = []
    copied_index = search_index = 0
    while name := name_pattern.search(text, search_index):
        search_index = name.end()
        while match := compile_pattern(program.arguments).match(text, search_index):
            start, search_index = match.span(match.lastindex or 0)
            parts += (text[copied_index:start], MASK)
            copied_index = search_index
    return "".join(parts) + text[copied_index:]
