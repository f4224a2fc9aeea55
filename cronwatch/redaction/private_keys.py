"""Masks PEM, OpenSSH and PGP private keys, which may arrive one line at a time."""

from cronwatch.redaction.matching import MASK, compile_pattern

_HEADER = r"-{4,5} ?BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_FOOTER = r"-{4,5} ?END [A-Z\d ]{0,31}-{4,5}"
_BODY = r"[A-Za-z\d+/]{16,}+=*"
# The short last line of a body, or PGP's checksum.
_BODY_END = r"(?<![^\s'\"])=?(?:[A-Za-z\d+/=]{4}){1,4}(?=(?:\\[rn])*['\"]?\s*$|(?<==)[\\'\"])"
# A header without a key, as in an error message, affects no more lines than this.
_MAX_LINES_WITHOUT_BODY = 10


class PrivateKeyMasker:
    """Holds the state of one stream. Log prefixes and interleaved lines are preserved."""

    _remaining_line_count = 0
    _is_after_body = False

    def mask(self, text: str) -> str:
        if not self._remaining_line_count and "PRIVATE KEY" not in text:
            return text
        header_pattern, footer_pattern = compile_pattern(_HEADER), compile_pattern(_FOOTER)
        parts: list[str] = []
        for index, section in enumerate(compile_pattern(f"({_HEADER})").split(text)):
            if header_pattern.fullmatch(section):
                self._remaining_line_count, self._is_after_body = _MAX_LINES_WITHOUT_BODY, False
                parts.append(section)
            elif not self._remaining_line_count:
                parts.append(section)
            elif (footer := footer_pattern.search(section)) is None:
                parts.append(self._mask_body(section))
            else:
                if index:  # the header is in `text` too
                    parts[-1] = MASK + section[footer.end() :]
                else:
                    body, rest = section[: footer.start()], section[footer.start() :]
                    parts.append(self._mask_body(body) + rest)
                self._remaining_line_count = 0
        return "".join(parts)

    def _mask_body(self, text: str) -> str:
        lines = text.splitlines(keepends=True)
        for index, line in enumerate(lines):
            if not self._remaining_line_count:
                break
            line, match_count = compile_pattern(_BODY).subn(MASK, line)
            if match_count:
                self._remaining_line_count, self._is_after_body = _MAX_LINES_WITHOUT_BODY, True
            elif not line.isspace():
                self._remaining_line_count -= 1
                if self._is_after_body:
                    line = compile_pattern(_BODY_END).sub(MASK, line)
                    self._is_after_body = line != lines[index]
            lines[index] = line
        return "".join(lines)
