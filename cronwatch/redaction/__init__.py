"""Masks secrets in text before it is stored, logged or sent."""

import re
from collections.abc import Callable, Iterable

from cronwatch.errors import reraise_interrupt
from cronwatch.redaction.environment import EnvironmentSecrets
from cronwatch.redaction.matching import MASK, compile_pattern
from cronwatch.redaction.private_keys import PrivateKeyMasker
from cronwatch.redaction.rules import apply_rules
from cronwatch.text import HEAD_BYTES, TAIL_BYTES, TRUNCATION_MARKER, clip_output, sanitize_text

__all__ = ["MASK", "PrivateKeyMasker", "Redactor", "trim_oversized_text"]

# Text is truncated this far beyond its size limits before it is searched. A secret that spans the
# final truncation point is then still matched, and the cost of a search is bounded.
_TRIM_MARGIN = 8 * 1024
# A shorter secret is masked only as a whole word; otherwise the password "a" would mask every "a".
_MIN_SUBSTRING_SECRET_LENGTH = 8
# Raw, or escaped as in a repr or in JSON.
_COLOR_CODE = r"(?:\x1b|\\x1b|\\u001[bB]|\\033)\[[\d;:]{0,40}[mK]"


def trim_oversized_text(text: str) -> str:
    """Remove the middle of `text` before redaction, if it far exceeds the size limit.

    Masking can shrink the text by more than the margin, so both ends move to a delimiter.
    """
    if len(text) <= HEAD_BYTES + TAIL_BYTES + 2 * _TRIM_MARGIN + len(TRUNCATION_MARKER):
        return text
    head, tail = text[: HEAD_BYTES + _TRIM_MARGIN], text[-TAIL_BYTES - _TRIM_MARGIN :]
    head = head[: len(head) - _find_delimiter(head[::-1], ("\n", " ", ","), is_included=False)]
    # A space may separate a name from its secret value, so it is the last choice.
    tail = tail[_find_delimiter(tail, ("\n", ",", " "), is_included=True) :]
    return head + TRUNCATION_MARKER + tail


def _find_delimiter(text: str, delimiters: tuple[str, ...], *, is_included: bool) -> int:
    """Return the length of the prefix of `text` up to a delimiter, or 0 if none is near."""
    for delimiter in delimiters:
        start = 1024 if delimiter == " " else 0  # skips the rest of a value that has spaces
        if (index := text.find(delimiter, start, _TRIM_MARGIN - 1024)) >= 0:
            return index + is_included
    return 0


class Redactor:
    """Masks `secrets`, secret environment variables and common patterns, then applies `custom`."""

    def __init__(self, secrets: Iterable[str], custom: Callable[[str], str] | None = None) -> None:
        self.secrets: list[str] = []
        self.add_secrets(secrets)
        self.custom = custom
        self._environment = EnvironmentSecrets()

    def add_secrets(self, secrets: Iterable[str]) -> None:
        self.secrets = sorted({*self.secrets, *filter(None, secrets)}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        """Return `text` redacted, sanitized and truncated to the size limit."""
        if len(text) > TAIL_BYTES:  # trimming could remove a key's header and keep its body
            text = trim_oversized_text(PrivateKeyMasker().mask(text))
        text = self.mask(text)
        if self.custom is not None:
            try:
                text = str.__str__(self.custom(text))
            except Exception as error:
                reraise_interrupt(error)
                text = f"[withheld: redact raised {type(error).__name__}]\n"
        return clip_output(sanitize_text(text))

    def mask(self, text: str) -> str:
        """Apply only the built-in redaction, without `custom` or truncation."""
        if "[" in text and ("\x1b" in text or "\\" in text):
            plain_text = compile_pattern(_COLOR_CODE).sub("", text)
            if plain_text != text and (masked := self._mask_plain_text(plain_text)) != plain_text:
                return masked
        return self._mask_plain_text(text)

    def _mask_plain_text(self, text: str) -> str:
        for secret in self._environment.get_values():
            text = text.replace(secret, MASK)
        for secret in self.secrets:
            if len(secret) >= _MIN_SUBSTRING_SECRET_LENGTH:
                text = text.replace(secret, MASK)
            elif secret in text:
                text = compile_pattern(rf"(?<!\w){re.escape(secret)}(?!\w)").sub(MASK, text)
        return apply_rules(text)
