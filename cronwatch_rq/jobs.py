"""Reads an RQ job, if possible without unpickling it, which imports the app into the parent."""

import pickletools
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rq.exceptions import DeserializationError

from cronwatch.adapter import Link, get_qualified_name

# Stored names: keys of `job.meta`.
STAMP_KEY = "cronwatch"
HEADER_KEY = "cronwatch_root"
# The header, task and retry count of each pending descendant that this job has overwritten.
OVERWRITTEN_KEY = "cronwatch_overwritten"
# RQ keeps only `retries_left`, so the first failure saves it under this key.
MAX_RETRIES_KEY = "cronwatch_max_retries"

_CALL_PATTERN = re.compile(r"([\w.<>]+)\(")


def get_display_name(job: Any) -> str:
    """The default `description` is the text of the call. Stored job names derive from it."""
    call = _CALL_PATTERN.match(job.description or "")
    return call[1] if call else read_function_name(job)


def get_task_name(job: Any, link: Link) -> str:
    """Return the dotted name of the job's function, whatever its `description`.

    RQ names a method without its class. Reading the class imports it, so that is done only if a
    key of `jobs=` could match.
    """
    name, options = read_function_name(job), link.options
    if "." in name:
        return name
    if options.has_globs or any(key.endswith(f".{name}") for key in options.jobs):
        with suppress(DeserializationError):
            receiver = job.instance
            receiver_class = receiver if isinstance(receiver, type) else type(receiver)
            dotted_name = f"{get_qualified_name(receiver_class)}.{name}"
            if receiver is not None and options.list_matching_keys([dotted_name]):
                return dotted_name
    return name


def read_function_name(job: Any) -> str:
    """`job.data` is a serialized tuple that starts with the name."""
    with suppress(ValueError, TypeError):  # another serializer than pickle
        for _, argument, _ in pickletools.genops(job.data if job.data[:1] == b"\x80" else b""):
            if isinstance(argument, str):
                return argument
    try:
        return str(job.func_name)
    except DeserializationError:
        call = _CALL_PATTERN.match(job.description or "")
        return call[1] if call else "an unreadable job"


def count_retries(job: Any) -> int:
    """`retries_left` counts the retries after an exception, and `number_of_retries` the others."""
    max_retries = job.meta.get(MAX_RETRIES_KEY)
    failure_count = max_retries - (job.retries_left or 0) if type(max_retries) is int else 0
    return int(max(0, failure_count) + (job.number_of_retries or 0))


def to_timestamp(value: datetime) -> float:
    """RQ interprets a naive datetime as UTC."""
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
