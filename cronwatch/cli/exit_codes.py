"""The exit codes that `exec` records as a successful or a skipped run."""

import re

_MAX_EXIT_CODE = 255


def parse_exit_codes(text: str) -> frozenset[int]:
    """Parse codes and inclusive ranges, separated by commas or whitespace: '1, 23-24'."""
    codes: set[int] = set()
    items = re.sub(r" ?(?:-|\.\.) ?", "-", " ".join(text.split())).strip("[]")
    for item in re.findall(r"[^,; ]+", items) or [""]:
        match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _MAX_EXIT_CODE:
            raise ValueError(
                f"{text!r:.100} must list exit codes from 0 to {_MAX_EXIT_CODE}, such as '1,23-24'"
            )
        codes.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(codes)
