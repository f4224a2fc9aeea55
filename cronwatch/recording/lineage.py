"""The header that links a queue message to its root: the watched run that started its work."""

from typing import Annotated

import msgspec

from cronwatch.events import MAX_DESCENDANT_DEPTH, MAX_DESCENDANT_ID_LENGTH, SlotTime
from cronwatch.text import MAX_NAME_LENGTH

_MAX_RUN_ID_LENGTH = 40


class Root(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """`store_fingerprint` is empty if the root's process had not yet reached its store."""

    app: str
    store_fingerprint: str
    job: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    run: Annotated[str, msgspec.Meta(min_length=1, max_length=_MAX_RUN_ID_LENGTH)]
    started: SlotTime
    timeout: Annotated[float, msgspec.Meta(gt=0)]
    capture_print: bool

    @property
    def deadline(self) -> float:
        return self.started + self.timeout


class Lineage(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A stored format: queued messages outlive releases, as journals do.

    `id` is the descendant's id in events. `message_id` is the queue's id of the message, which
    distinguishes this header from a copy on another message.
    """

    root: Root
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_DESCENDANT_ID_LENGTH)]
    message_id: str
    depth: Annotated[int, msgspec.Meta(ge=1, le=MAX_DESCENDANT_DEPTH)]

    def encode(self) -> str:
        return _encode(self).decode()


_encode = msgspec.json.Encoder().encode
decode_lineage = msgspec.json.Decoder(Lineage).decode


def parse_lineage(header: object, message_id: str) -> Lineage | None:
    """Return None if `header` is malformed or belongs to another message than `message_id`."""
    if not isinstance(header, str) or r"\u0000" in header:  # databases reject NUL
        return None
    try:
        lineage = decode_lineage(header)
    except ValueError, RecursionError:
        return None
    return lineage if lineage.message_id == message_id else None
