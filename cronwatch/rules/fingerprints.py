"""Identifies an error by its type and location, from the text that a run's events already carry."""

import re

from cronwatch.text import collapse_whitespace, compute_digest

# The margin of "|" belongs to an exception group.
_FRAME = re.compile(r'^[ |]+File "([^"\n]+)", line (\d+), in (.+)$', re.MULTILINE)
_STANDARD_LIBRARY_PATH = re.compile(r"^<frozen |/lib(?:64)?/python[\d.]+t?/|/Lib/")
_PACKAGE_PATH = re.compile(r"/(?:site|dist)-packages/([^/.]+)")
# In a traceback that release 0.1.0 recorded, their frames precede those of the job's function.
_RUNNER_PACKAGE = re.compile(r"cronwatch\w*|apscheduler|celery|dramatiq|rq|sentry_sdk|ddtrace")
# Not indented, unlike the source excerpt that precedes the type of a SyntaxError.
_EXCEPTION_TYPE = re.compile(r"^[\w.<>]+(?=:|$)", re.MULTILINE)
_ERROR_LINE = re.compile(r"^(?: +\| )?([^\s|].*)", re.MULTILINE)
_VARIABLE_PART = re.compile(
    r"""(?P<code>\b(?:code|status|signal)\ -?\d{1,3}\b)  # the type of a command's error
    | (?<!\w)(?:"[^"]*"|'[^']*') | \([^()]*\)            # a quoted or parenthesized value
    | (?<!\S)[^\s\d/@=]*[\d/@=]\S*                       # a number, id, path, address or parameter
    """,
    re.VERBOSE,
)


def compute_fingerprint(summary: str, traceback: str | None) -> str:
    """Without a frame in `traceback`, use the first line of `summary` less its variable parts."""
    if location := _find_location(traceback or ""):
        return compute_digest(find_exception_type(summary), location)
    first_line = summary.strip().partition("\n")[0]
    template = _VARIABLE_PART.sub(lambda part: part["code"] or "", first_line)
    return compute_digest(collapse_whitespace(template.replace(",", " ")))


def find_exception_type(summary: str) -> str | None:
    match = _EXCEPTION_TYPE.search(summary)
    return match and match[0]


def find_error_line(error: str) -> str:
    """Return the first line of the last exception in a traceback, or of a plain `error`."""
    frames = list(_FRAME.finditer(error))
    if frames and (match := _ERROR_LINE.search(error, frames[-1].end())):
        return match[1]
    return error.strip().partition("\n")[0]


def _find_location(traceback: str) -> tuple[str, str, str] | None:
    """Return the file name, line and function of the app's innermost frame.

    The directory is omitted because it differs between hosts and releases.
    """
    frames = [
        (path.replace("\\", "/"), line, function)
        for path, line, function in _FRAME.findall(traceback)
    ]
    if not frames:
        return None
    frames_by_package: dict[str | None, tuple[str, str, str]] = {}
    for frame in frames:
        if match := _PACKAGE_PATH.search(frame[0]):
            if not _RUNNER_PACKAGE.fullmatch(match[1]):
                frames_by_package[match[1]] = frame
        elif not _STANDARD_LIBRARY_PATH.search(frame[0]):
            frames_by_package[None] = frame
    # An app that is installed as a package is the first one that the runner calls.
    fallback = next(iter(frames_by_package.values()), frames[-1])
    path, line, function = frames_by_package.get(None, fallback)
    return path.rpartition("/")[2], line, function
