"""Decodes a journal's lines, and turns the damaged ones into `Quarantined` events."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

import msgspec

from cronwatch.errors import describe_error
from cronwatch.events import Event, JobEvent, Quarantined
from cronwatch.redaction import Redactor

MAX_QUARANTINED_BYTES = 64 * 1024

_JOB_TAGS = "|".join(event_type.__struct_config__.tag for event_type in get_args(JobEvent))
_JOB_PATTERN = rf'\["(?:{_JOB_TAGS})",[^,]*,"((?:[^"\\]|\\.){{1,400}})"'
_decode = msgspec.json.Decoder(Event).decode


def decode_events(
    lines: Iterable[bytes], journal_name: str, now: float, redact: Redactor
) -> list[Event]:
    """Return the valid events in order, and then one `Quarantined` event for each damaged job."""
    events: list[Event] = []
    damaged: dict[str, list[tuple[str, Exception]]] = defaultdict(list)
    for line in lines:
        try:
            events.append(_decode(line))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if text := line[:MAX_QUARANTINED_BYTES].decode(errors="replace").strip():
                match = re.match(_JOB_PATTERN, text)
                damaged[f"of job '{match[1]}' in" if match else "of"].append((text, error))
    for relation, failures in damaged.items():
        item = redact.mask(f"a line {relation} journal {journal_name}")
        reason = redact(f"it cannot be decoded: {describe_error(failures[0][1])}")
        events.append(Quarantined(now, item, reason, redact("\n".join(t for t, _ in failures))))
    return events
