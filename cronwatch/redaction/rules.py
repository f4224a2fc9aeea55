"""The formats that are masked. Every pattern runs in linear time."""

from collections.abc import Callable

from cronwatch.redaction.commands import (
    FLAG_KEYWORDS,
    ORACLE_KEYWORDS,
    mask_flag_values,
    mask_oracle_passwords,
)
from cronwatch.redaction.matching import MASK, compile_pattern
from cronwatch.redaction.named_values import mask_named_values
from cronwatch.redaction.names import KEYWORDS
from cronwatch.redaction.private_keys import PrivateKeyMasker

type _Rule = Callable[[str], str]

# A URL's password may have unescaped punctuation, but not the quote that ends a JSON string.
_URL_PASSWORD = r"""(?:(?!["'][,:)\]}>]|://)\S){1,512}"""
# A URL's user is a token if it is long and has digits or mixed case, unlike `git` or `deploy-bot`.
_URL_TOKEN = r"(?=[\w%~+=-]{0,64}(?:\d[a-zA-Z]|[a-z][A-Z]))[\w.%~+=-]{16,512}+"
_TOKEN_FORMATS = (
    r"A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|(?:gh[pousr]_|github_pat_|glpat-|dckr_pat_)[\w-]{20,}"
    r"|sk-(?=[\w-]{0,40}[A-Z\d])[\w-]{20,}|(?:xox[a-z]|xapp)-[\w-]{10,}|SG\.[\w.-]{40,}"
    r"|(?:[sr]k_(?:live|test)_|whsec_)[\w+/=]{10,}|(?:npm|hf|shpat|dop_v1)_[A-Za-z\d]{30,}"
    r"|(?:pypi-AgE|hvs\.|ya29\.|GOCSPX-|AGE-SECRET-KEY-)[\w.-]{20,}"
)
_TOKEN_KEYWORDS = (
    "akia", "asia", "aiza", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "glpat", "xox",
    "xapp-", "k_live", "k_test", "sk-", "sg.", "whsec_", "npm_", "hf_", "shpat_", "dop_v1", "pypi-",
    "hvs.", "ya29.", "gocspx", "age-secret",
)  # fmt: skip


def _build_rule(pattern: str) -> _Rule:
    """Mask all of each match of `pattern`, except group 1."""
    return lambda text: compile_pattern(pattern).sub(rf"\1{MASK}", text)


# A rule runs only if the text, in lower case, contains one of its keywords.
_RULES: tuple[tuple[tuple[str, ...], _Rule], ...] = (
    (("private key",), lambda text: PrivateKeyMasker().mask(text)),
    (
        ("@",),
        _build_rule(rf"(:(?:\\?/){{2}}){_URL_TOKEN}(?=(?::|:x-oauth-basic|:[xX])?@)"),
    ),
    (
        ("@",),
        _build_rule(
            r"""(:(?:\\?/){2}[^\s:/"'\[]{0,256}+:)(?!\d{1,5}(?:[/?"',]|\\/)|\*+@)"""
            rf"{_URL_PASSWORD}(?=@)"
        ),
    ),
    (
        ("bearer",),
        _build_rule(
            r"(\b(?i:bearer) ++)(?![A-Z]?[a-z]{1,14}\.?(?![\w.~+/=-])|[a-z_]{1,30}=\w)"
            r"[\w.~+/=-]{4,}"
        ),
    ),
    (("cookie:",), _build_rule(r"(?i)(\bcookie: )(?=[^\s=]{1,200}=)[^\r\n]+")),
    (KEYWORDS, mask_named_values),
    (FLAG_KEYWORDS, mask_flag_values),
    (ORACLE_KEYWORDS, mask_oracle_passwords),
    (
        ("@tcp", "@unix("),  # the DSN of Go's MySQL driver
        _build_rule(r"((?<![\w.-])[\w.-]{1,64}+:)(?!//)\S{1,256}?(?=@(?:tcp[46]?|unix)\()"),
    ),
    (
        ("chpasswd",),
        _build_rule(
            r"""(\b(?:echo|printf) [^\n:|]{1,100}+:)[^\n]{1,256}?"""
            r"""(?=['"]? {0,8}\| {0,8}(?:sudo )?(?:/usr/sbin/)?chpasswd)"""
        ),
    ),
    (
        ("password", "identified"),
        _build_rule(r"(?i)(\b(?:password|identified (?:with \w{1,40} )?by) ++')[^'\n]+"),  # SQL
    ),
    (("sig=", "key="), _build_rule(r"(?i)([?&](?:sig|key)=)[^\s&'\"]+")),
    ((":",), _build_rule(r"()(?<!\d)\d{6,12}+:[\w-]{30,}")),  # Telegram
    # HTTP clients report a webhook's path apart from its host.
    (
        ("hook", "/services/t"),
        _build_rule(
            r"(hooks\.slack\.com/\w{1,20}/|/services/(?=T[A-Z\d]{1,20}/B[A-Z\d]{1,20}/)"
            r"|/api/(?:v\d\d?/)?webhooks/(?=\d{1,20}/[\w-]{8})|/webhookb2/"
            r"|/hooks/(?=[a-z]{0,30}[A-Z\d])(?=[A-Za-z\d]{16}))[\w/@-]+"
        ),
    ),
    (("eyj",), _build_rule(r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*")),  # JSON Web Token
    (
        _TOKEN_KEYWORDS,
        _build_rule(rf"()\b(?:{_TOKEN_FORMATS})"),
    ),
)
_RULES_BY_KEYWORD = tuple((keyword, rule) for keywords, rule in _RULES for keyword in keywords)


def apply_rules(text: str) -> str:
    lowercase_text, last_rule = text.lower(), None
    for keyword, rule in _RULES_BY_KEYWORD:
        if keyword in lowercase_text and rule is not last_rule:
            text, last_rule = rule(text), rule
    return text
