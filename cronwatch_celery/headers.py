"""cronwatch's message headers. Their names are stored: queued messages carry them."""

from typing import Any

STAMP_HEADER = "cronwatch"
ROOT_HEADER = "cronwatch_root"


def get_header(headers: Any, name: str) -> object:
    """Protocol 1 nests all headers. Sentry and ddtrace nest only their own, under the same key."""
    nested_headers = headers.get("headers")
    return headers.get(name) or (
        nested_headers.get(name) if isinstance(nested_headers, dict) else None
    )
