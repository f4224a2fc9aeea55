"""Sanitizes, truncates and hashes user-supplied text."""

import hashlib
import re

HEAD_BYTES = 2 * 1024
TAIL_BYTES = 14 * 1024
MAX_NAME_LENGTH = 255
TRUNCATION_MARKER = "\n[... cut ...]\n"

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A hexadecimal digest or a UUID. The group is its first eight digits.
_HASH_PATTERN = r"(?i)([0-9a-f]{8})(?:[0-9a-f]{8,}|(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"


def sanitize_text(text: str) -> str:
    """Escape NUL and lone surrogates, which databases and encoders reject."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def clip_output(text: str, head: int = HEAD_BYTES, tail: int = TAIL_BYTES) -> str:
    """Keep the first `head` and last `tail` bytes (with the marker) of sanitized `text`."""
    data = text.encode()
    if len(data) <= head + tail:
        return text
    start, end = data[:head], data[len(TRUNCATION_MARKER) - tail :]
    return start.decode(errors="ignore") + TRUNCATION_MARKER + end.decode(errors="ignore")


def truncate_text(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def escape_controls(text: str) -> str:
    """Escape control characters for a terminal, except tabs and line feeds."""
    return _CONTROL_CHARACTERS.sub(lambda control: ascii(control[0])[1:-1], text)


def compute_digest(*parts: object) -> str:
    """Return 16 hex digits that are the same in every process."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def abbreviate_hashes(text: str) -> str:
    return re.sub(_HASH_PATTERN, r"\1", text)


def truncate_name(name: str) -> str:
    """Sanitize `name` and limit its length. A digest suffix keeps truncated names distinct."""
    name = sanitize_text(name)
    return (
        name
        if len(name) <= MAX_NAME_LENGTH
        else f"{name[: MAX_NAME_LENGTH - 17]}~{compute_digest(name)}"
    )
