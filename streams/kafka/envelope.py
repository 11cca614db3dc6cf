"""A record of the inbox: a run of messages from one source partition, still as their sender wrote them."""

from typing import Literal

import msgspec

# A message's place in its inbox partition is the record's offset times this, plus its index.
MAX_ENTRIES = 4096

Kind = Literal["events", "requests", "forget", "expire", "barrier"]


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    offset: int
    time: float
    payload: bytes


class Envelope(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A `barrier` is empty: it has the worker catch up with the shared topics and save its state."""

    format: Literal[1]
    kind: Kind
    entries: list[Entry]
    partition: int = 0

    @property
    def waiting_since(self) -> float:
        """Only a request has anyone waiting, and whatever else is in front of one must not hold it up."""
        return self.entries[0].time if self.kind == "requests" and self.entries else 0.0


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Envelope).decode
