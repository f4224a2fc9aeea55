"""Decides whether a key, flag or variable is named like a secret."""

from functools import lru_cache
from itertools import pairwise

from cronwatch.redaction.matching import compile_pattern

# Every secret name contains one of these, in lower case.
KEYWORDS = (
    "pass", "pw", "secret", "token", "credential", "cookie", "signature", "key", "sess", "auth",
)  # fmt: skip

_SEGMENT = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_PASSWORD_WORDS = ("password", "passwd", "passphrase", "passcode", "pwd")
_KEY_QUALIFIERS = (
    "api access private secret signing routing encryption auth account license licence master "
    "client app application subscription service integration admin deploy hmac shared storage"
)
# These also count at the end of a segment, as in PGPASSWORD and csrftoken.
_SECRET_SUFFIXES = (*_PASSWORD_WORDS, "secret", "token", "sessionid", "sessid")
_SECRET_WORDS = {
    "pass", "sshpass", "dbpass", "storepass", "keypass", "requirepass", "masterauth", "credential",
    "credentials", "cookie", "signature", "authorization", "pw", "passwords", "secrets",
    *(f"{qualifier}key" for qualifier in _KEY_QUALIFIERS.split()),
}  # fmt: skip
_SECRET_PAIRS = {
    ("session", "id"),
    ("api", "keys"),
    *((qualifier, "key") for qualifier in _KEY_QUALIFIERS.split()),
}
# A name that ends in one of these describes a secret, and does not hold it.
_METADATA_WORDS = {
    "count", "length", "len", "size", "limit", "usage", "rate", "file", "filename", "path", "dir",
    "directory", "name", "type", "ttl", "age", "timeout", "lifetime", "expiry", "expires",
    "expiration", "expired", "at", "in", "seconds", "minutes", "hours", "days", "ms", "enabled",
    "required", "valid", "policy", "version", "algorithm", "method", "endpoint", "arn", "stdin",
    "fd", "prompt", "field", "error", "exception", "warning", "status", "failed", "domain",
    "secure", "ref",
}  # fmt: skip
# An upper-case KEY after one of these is no secret.
_PUBLIC_KEY_QUALIFIERS = {
    "public", "publishable", "primary", "foreign", "partition", "sort", "cache", "s", "object",
    "idempotency",
}  # fmt: skip


def split_name(name: str) -> list[str]:
    """Return the lower-case segments of a name in snake, kebab, dotted or camel case."""
    return [segment.lower() for segment in compile_pattern(_SEGMENT).findall(name)]


def is_password_name(name: str) -> bool:
    """A password, unlike a token, may be a plain word or a short number."""
    segments = split_name(name)
    return any(segment.endswith(_PASSWORD_WORDS) for segment in segments) or (
        len(segments) > 1 and "pass" in segments
    )


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    segments = split_name(name)
    if not segments or segments[-1] in _METADATA_WORDS or segments[0] == "no":
        return False
    if segments[-2:] in (["token", "url"], ["token", "uri"], ["key", "id"], ["token", "id"]):
        return False
    if "key" in segments and name.isupper() and _PUBLIC_KEY_QUALIFIERS.isdisjoint(segments):
        return True
    return (
        any(word in _SECRET_WORDS or word.endswith(_SECRET_SUFFIXES) for word in segments)
        or not _SECRET_PAIRS.isdisjoint(pairwise(segments))
        or segments[-1] == "auth"
        or name.lower().endswith(_SECRET_SUFFIXES)  # irregular case, as in PassWord
    )
