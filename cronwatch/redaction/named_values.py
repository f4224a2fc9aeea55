"""Masks the value that follows a secret name: in an assignment, flag, pair or XML element.

Each check that can reject a name reads a bounded span, and each unbounded match is consumed, so
the time is linear.
"""

import re
import string

from cronwatch.redaction.matching import ESCAPED_SHELL_QUOTE, MASK, compile_pattern
from cronwatch.redaction.names import KEYWORDS, is_password_name, is_secret_name
from cronwatch.text import TRUNCATION_MARKER

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_MAX_PREFIX_LENGTH = 64
_QUOTE = r"""\\{0,3}["']"""
# From the keyword in a name to the start of the value.
_NAME_AND_SEPARATOR = rf"""(?x)
    (?P<name>(?ai:{"|".join(KEYWORDS)})[A-Za-z\d_.-]{{0,48}}+)
    (?: (?P<record>(?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?(?i:value)(?:{_QUOTE})?[:=][ ]?
          | {_QUOTE},{_QUOTE}(?i:value){_QUOTE}:)
      | (?P<quote>{_QUOTE})?\]?[ \t]{{0,32}}+
        (?P<operator>=>|%3[dD]|:=|:(?!:)|=(?!=))(?P<gap>[ \t]{{0,32}}+)
      | (?P<pair>{_QUOTE},\s{{0,40}}+(?=b?{_QUOTE}))
      | (?P<element>["']?(?:[ ][^<>\n]{{0,200}}+)?>)
      | [ \t]{{1,8}}+(?!-)
    )"""
# A value continues after the point at which an oversized text was trimmed.
_MARKER = re.escape(TRUNCATION_MARKER)
_STRING = r"""b?(?:'(?:[^'\\\n]|\\.){0,1024}+'|"(?:[^"\\\n]|\\.){0,1024}+")"""
# In each value pattern, the last group that matched is the secret.
_DELIMITED_VALUE = rf"""(?x)
    (?:[A-Za-z][\w.]{{0,40}}+)?\(((?:(?:{_STRING}|[\w.]{{1,60}}+),[ ]?){{1,8}}{_STRING})
    | (?:[A-Z]\w{{0,30}}\(|[bruf])?
    (?: (?:\"\"\"|''')([^\n]+?)(?=\"\"\"|'''|\n|\Z)
      | "((?:{_MARKER}|[^"\\\n]|\\.)*+)
      | '((?:{_MARKER}|{ESCAPED_SHELL_QUOTE}|''|[^'\\\n]|\\.)*+)
      | \\{{1,3}}["']((?:[^\\\n]|\\{{1,7}}+[^"'\\\n])*+) )
    | [|>][-+]?\r?\n(?P<indent>[ ]++)([^\r\n]*+(?:\r?\n(?P=indent)[^\r\n]*+)*+)
    | (\[[^\[\]\n]*+\]|\{{[^{{}}\n]*+\}})(?![^\s,;)\]}}])"""
# A quote or punctuation ends a value only if the enclosing syntax continues after it.
_VALUE_END = r"""\\?["'](?:[,:)\]}>]|\s|\Z)|[,;)](?:\s|\Z)"""
_VARIABLE_VALUE = rf"((?:{_MARKER}|(?!{_VALUE_END})\S)++)"
_PARAMETER_VALUE = rf"((?:{_MARKER}|(?!{_VALUE_END}|&[\w.\[\]-]{{1,40}}=)\S)++)"
_JSON_VALUE = r"([^\s,}\]]++)"
_ELEMENT_VALUE = r"\s*+(?:<!\[CDATA\[((?:(?!\]\]>)[^\n])++)|([^<]{1,4096}+)(?=</))"
_SCHEME = r"(?i:basic|bearer|token|digest|negotiate|ntlm|bot|api-?key|oauth|sso-key)[ ]++(?=\S)"
_AUTHORIZATION_SCHEME = r"[A-Za-z][A-Za-z-]{2,11}[ ]++(?=[^\s=]{8})"
_NON_SECRET_VALUE = rf"""(?x)
    (?:b?{_QUOTE})?
    (?: (?i:none|null|nil|undefined|true|false|yes|no|on|off|ok|n/a|not|required|missing|expired
          |invalid|unset|empty|disabled|enabled|failed|revoked|str|bytes)\.?
      | \*{{1,64}} | {re.escape(MASK)} | <[a-zA-Z _-]{{1,30}}> | %s | %\(\w{{1,40}}\)s
      | \$[A-Z_]{{2,40}} | \$?\{{[A-Za-z_.]{{0,40}}\}} | \[\]
      | [\w.]{{0,41}}+\({re.escape(MASK)}
    )(?:[\s,;`]|\Z|[)\]}}"'](?!\w)|\\["']|&\w{{1,40}}=)"""
# A traceback quotes source code, in which a secret is usually an expression and no literal.
_EXPRESSION = r"""(?xm)
    (?:self|cls|settings|config|os|args|request)\.[A-Za-z_.]{1,60}+(?:[\s,()\[]|\Z)
    | [(\[{]\r?$
    | [a-z]{0,20}+[_.][a-z_.][a-z\d_.]{0,60}+[(\[](?:[)"'\n]|[a-z_.]{1,40}[,)\]])
    | await[ ]"""
# The messages of shells, of `passwd` and of strerror, which follow a name and a colon.
_DIAGNOSTIC = r"""(?x)
    (?: unbound[ ]variable | parameter[ ](?:null[ ]or[ ])?not[ ]set | readonly[ ]variable
      | is[ ]read[ ]only | command[ ]not[ ]found | bad[ ]substitution | Permission[ ]denied
      | No[ ]such[ ]file | Authentication[ ](?:token|failure|service|information)
      | password[ ](?:updated|unchanged|changed|expiry) | all[ ]authentication[ ]tokens
      | user[ ]'[^'\n]{1,64}'[ ]does[ ]not[ ]exist
    )\b"""
# A base64 value may start with a slash too, but has no extension and no such first segment.
_KEY_PATH = r"""(?x)["']?
    (?: (?:~|/(?:etc|home|root|run|var|opt|srv|usr|mnt|tmp))/[\w./@*-]{1,256}
      | \.{0,2}/[\w./@*-]{1,256}\.(?:key|pem|p12|pfx|json)
    )(?:[\s,;)"']|\Z)"""
_WORD = r"(?:[A-Z]?[a-z]{1,14}+)[.,:]?(?=\s|\Z)"
_EXCEPTION_NAME = r"(?:Invalid|Bad|Expired|Missing|Unknown|Unexpected|Malformed|No)[A-Z]"
_RANDOM_VALUE = r"(?=[\w+/-]{0,40}\d[a-zA-Z])[\w+/-]{16}"
_SHORT_NUMBER = r"\d{1,5}(?:[./]\d{1,5})?%?(?:[\s,;)\]}]|\Z)"


def mask_named_values(text: str) -> str:
    pattern = compile_pattern(_NAME_AND_SEPARATOR)
    parts: list[str] = []
    copied_index = search_index = 0
    while match := pattern.search(text, search_index):
        search_index = match.end("name")
        if (value := _match_secret_value(text, match)) and value.lastindex:
            start, end = value.span(value.lastindex)
            if start < end:
                parts += (text[copied_index:start], MASK)
                copied_index = search_index = end
    return "".join(parts) + text[copied_index:]


def _match_secret_value(text: str, match: re.Match[str]) -> re.Match[str] | None:
    """`match` is a name with a keyword, and a separator. Return None if no secret follows it."""
    prefix = text[max(0, match.start() - _MAX_PREFIX_LENGTH) : match.start()]
    context = prefix.rstrip(_NAME_CHARACTERS)
    name, index = prefix[len(context) :] + match["name"], match.end()
    if name.lower() == "key" and context.endswith(" "):  # as in "API key:"
        qualifier = context.rstrip(" ").rpartition(" ")[2].lstrip("\"'([")
        if is_secret_name(qualified_name := f"{qualifier}_key".lower()):
            name = qualified_name
    if not is_secret_name(name) or not _introduces_value(match, name, context):
        return None
    if _is_ordinary_value(text, match, name):
        return None
    if match["element"]:
        return compile_pattern(_ELEMENT_VALUE).match(text, index)
    if value := compile_pattern(_DELIMITED_VALUE).match(text, index):
        return value
    is_authorization = name.lower().endswith("authorization")
    if scheme := compile_pattern(_SCHEME).match(text, index) or (
        is_authorization and compile_pattern(_AUTHORIZATION_SCHEME).match(text, index)
    ):
        index = scheme.end()
    if match["quote"]:
        return compile_pattern(_JSON_VALUE).match(text, index)
    is_variable = name.isupper() and not context.endswith(("?", "&"))
    return compile_pattern(_VARIABLE_VALUE if is_variable else _PARAMETER_VALUE).match(text, index)


def _introduces_value(match: re.Match[str], name: str, context: str) -> bool:
    if match["operator"]:
        # A test result such as "PASS: test_name", a path's end, or a word in a sentence.
        return match["operator"] != ":" or not (
            name in ("PASS", "KEY") or (context.endswith("/") and not name.startswith("_"))
        )
    if match["element"]:
        return (
            compile_pattern(r"""(?:<(?:\w{1,20}:)?| (?:name|key)=["'])\Z""").search(context)
            is not None
        )
    if match["pair"] and not name.startswith("-"):  # a tuple of two, as in a list of headers
        opening = compile_pattern(rf"(?:\(|[\[,] ?\[)b?{_QUOTE}\Z").search(context)
        value = compile_pattern(rf"b?{_QUOTE}[^\n\"']{{0,4096}}+[\"'][)\]]")
        return bool(opening and value.match(match.string, match.end()))
    if match["record"] or (name.startswith("-") and not name.endswith("-")):
        return True
    # Only a space separates the two, as in a sentence.
    return compile_pattern(_RANDOM_VALUE).match(match.string, match.end()) is not None


def _is_ordinary_value(text: str, match: re.Match[str], name: str) -> bool:
    def is_next(pattern: str) -> bool:
        return compile_pattern(pattern).match(text, match.end()) is not None

    if is_next(_NON_SECRET_VALUE) or is_next(_EXPRESSION):
        return True
    if match["pair"]:
        return is_next(rf"{_QUOTE}--")
    if match["operator"] == "=":
        # An empty variable before the next one, or a keyword argument passed on by name.
        if match["gap"] and match.start("operator") == match.end("name"):
            return is_next(r"\w{1,64}=[^=\s]")
        if text.startswith((f"{name},", f"{name})"), match.end()):
            return True
        if name.startswith("self.") and text.startswith(name.rpartition(".")[2], match.end()):
            return True
    if name.upper() in ("PWD", "OLDPWD") and is_next("/"):
        return True
    if match["operator"] == ":" and match["gap"] and is_next(_DIAGNOSTIC):
        return True
    if is_password_name(name):
        return False
    if is_next(_SHORT_NUMBER) or is_next(_KEY_PATH):
        return True
    # An exception's class and message, or a sentence.
    return (
        match["operator"] == ":"
        and not match["quote"]
        and (
            is_next(f"{_WORD} {_WORD}")
            or (is_next(_WORD) and compile_pattern(_EXCEPTION_NAME).search(name) is not None)
        )
    )
