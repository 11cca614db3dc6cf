"""Sorts messages by time on disk, so that memory does not grow with the log."""

import math
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from slatepace.schemas.inputs import Event, Item, Request

EVENT, REQUEST, ITEM = range(3)
CACHE_KIB = 32_000
UNSET_EVENT = dict.fromkeys(Event.model_fields)

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Spool:
    """Order is by time, then events before requests, then arrival."""

    def __init__(self) -> None:
        # An empty name is a private temporary file, which goes when the connection does.
        self._store = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._store.close)
        self._store.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB};"
            "CREATE TABLE spool (time REAL, kind INTEGER, body BLOB)"
        )

    def extend(self, messages: Iterable[Event | Request | Item]) -> None:
        with self._store:
            self._store.executemany("INSERT INTO spool VALUES (?, ?, ?)", map(_record, messages))

    def read(self, *kinds: int) -> Iterator[Any]:
        """Events and requests as models; items as their time and the fields that their row gave."""
        marks = ", ".join("?" * len(kinds))
        query = f"SELECT kind, body FROM spool WHERE kind IN ({marks}) ORDER BY time, kind, rowid"
        new, put = Event.__new__, object.__setattr__
        for kind, body in self._store.execute(query, kinds):
            if kind == EVENT:
                # It was validated on the way in. This is `model_construct`, several times faster.
                fields, event = _decode(body), new(Event)
                put(event, "__dict__", UNSET_EVENT | fields)
                put(event, "__pydantic_fields_set__", set(fields))
                put(event, "__pydantic_extra__", None)
                put(event, "__pydantic_private__", None)
                yield event
            else:
                yield Request.model_validate_json(body) if kind == REQUEST else msgspec.json.decode(body)


def _record(message: Event | Request | Item) -> tuple[float, int, bytes]:
    if type(message) is Event:
        values = message.__dict__
        return (
            message.timestamp,
            EVENT,
            _encode({name: values[name] for name in message.__pydantic_fields_set__}),
        )
    body = message.__pydantic_serializer__.to_json(message, exclude_unset=True)
    if isinstance(message, Item):
        return message.updated_at or 0.0, ITEM, body
    return math.inf if message.timestamp is None else message.timestamp, REQUEST, body
