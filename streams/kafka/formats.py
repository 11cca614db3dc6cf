"""The records of the internal topics: the inbox's envelopes, withdrawn items, and values stored in parts."""

import zlib
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

# A message's place in its inbox partition is the record's offset times this, plus its index.
MAX_ENTRIES = 4096
PACK_BYTES = 128_000
# Stands in `checked-items` for a withdrawn item, before its last `updated_at`. A tombstone would not last.
WITHDRAWN = b"withdrawn "
PART_PREFIX = "part:"
# No stored record begins with this byte.
IN_PARTS = b"\xff"

Kind = Literal["events", "requests", "served", "forget", "expire", "barrier"]


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One message as its sender wrote it, with its offset and append time in the topic it came from."""

    offset: int
    time: float
    payload: bytes


class Envelope(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A record of the inbox: a run of messages from one source partition.

    `served` holds requests that were answered over HTTP, with their effects.
    A `barrier` is empty: it has the worker catch up with the shared topics and save its state.
    """

    format: Literal[1]
    kind: Kind
    entries: list[Entry]
    partition: int = 0

    @property
    def waiting_since(self) -> float:
        """Only a request has anyone waiting, and whatever else is in front of one must not hold it up."""
        return self.entries[0].time if self.kind == "requests" and self.entries else 0.0


encode_envelope = msgspec.msgpack.Encoder().encode
decode_envelope = msgspec.msgpack.Decoder(Envelope).decode


def packs(entries: list[Entry], most: int) -> Iterator[list[Entry]]:
    """Splits a run so that only a single message can make a pack larger than PACK_BYTES."""
    pack: list[Entry] = []
    size = 0
    for entry in entries:
        size += len(entry.payload)
        if pack and (size > PACK_BYTES or len(pack) == most):
            yield pack
            pack, size = [], len(entry.payload)
        pack.append(entry)
    if pack:
        yield pack


def encode_withdrawal(updated_at: float | None) -> bytes:
    return WITHDRAWN + msgspec.json.encode(updated_at)


def decode_withdrawal(value: bytes) -> float | None:
    updated_at: float | None = msgspec.json.decode(value.removeprefix(WITHDRAWN))
    return updated_at


def part_key(key: str, number: int) -> str:
    return f"{PART_PREFIX}{number}:{key}"


def split_value(key: str, value: bytes, largest: int) -> dict[str, bytes]:
    """The records that store a value too large for one: its parts, then their count and checksum.

    >>> stored = split_value("k", b"abcde", 2)
    >>> list(stored)
    ['part:0:k', 'part:1:k', 'part:2:k', 'k']
    >>> join_value("k", stored["k"], stored.get)
    b'abcde'
    """
    starts = range(0, len(value), largest)
    parts = {part_key(key, number): value[start : start + largest] for number, start in enumerate(starts)}
    return parts | {key: IN_PARTS + msgspec.msgpack.encode((len(parts), zlib.crc32(value)))}


def join_value(key: str, stored: bytes, part: Callable[[str], bytes | None]) -> bytes | None:
    """The value that `stored` is or stands for, or None if its parts are not all there."""
    if not stored.startswith(IN_PARTS):
        return stored
    count, checksum = msgspec.msgpack.decode(stored[1:])
    value = b"".join(part(part_key(key, number)) or b"" for number in range(count))
    return value if zlib.crc32(value) == checksum else None


class StoredPolicies:
    """The live records of `checked-policy`. A key is a surface's name in lower case.

    The first release kept the name's own case, so a surface can have several keys. The latest counts.

    >>> stored = StoredPolicies()
    >>> stored.put("Kids", b"1"), stored.put("kids", b"2"), stored.put("Kids", None), stored.put("kids", None)
    (b'1', b'2', b'2', None)
    """

    def __init__(self) -> None:
        self._by_surface: dict[str, dict[str, bytes]] = {}

    def put(self, key: str, value: bytes | None) -> bytes | None:
        """Takes in a record, and returns the policy that its surface then has."""
        own = self._by_surface.setdefault(key.casefold(), {})
        own.pop(key, None)
        if value is not None:
            own[key] = value
        return next(reversed(own.values()), None)

    def keys_to_remove(self, surface: str) -> list[str]:
        """Oldest first, so that no older policy is in force on the way."""
        name = surface.casefold()
        return [*(key for key in self._by_surface.get(name, ()) if key != name), name]
