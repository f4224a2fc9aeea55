"""The mask, and the compilation of patterns on first use."""

import re
from functools import cache

MASK = "[redacted]"
# A single quote inside single quotes, as written by `set -x` and by `shlex.quote`.
ESCAPED_SHELL_QUOTE = r"""'\\''|'"'"'"""


@cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)
