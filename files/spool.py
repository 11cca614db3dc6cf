"""Sorts validated messages by time on disk, so that memory does not grow with the log."""

import math
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, repeat
from typing import Any

import msgspec

from slatepace.files.rows import Frame, Model
from slatepace.schemas.inputs import Event, Request

EVENT, REQUEST, ITEM = range(3)
CACHE_KIB = 32_000
ROWS_PER_INSERT = 128
LINES_PER_FILE = 1 << 40

_EventRecord = msgspec.defstruct("_EventRecord", list(Event.model_fields), array_like=True, gc=False)
_encode = msgspec.msgpack.Encoder(enc_hook=str).encode


class Spool:
    """Order is by time, then events before requests, then file and line."""

    def __init__(self) -> None:
        # An empty name is a private temporary file, which goes when the connection does.
        self._store = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._store.close)
        self._store.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB};"
            "CREATE TABLE spool (time REAL, kind INTEGER, place INTEGER, body BLOB)"
        )

    def add_messages(self, messages: Iterable[Event | Request]) -> None:
        self._insert(_record(message, 0) for message in messages)

    def add_frame(self, model: Model, frame: Frame, file: int) -> None:
        places, fields = [file * LINES_PER_FILE + line for line in frame.lines], frame.fields
        if model is Request:
            self._insert(map(_record, map(Request.model_validate, frame.rows()), places))
        elif model is Event:
            records = map(_EventRecord, *(fields.get(field, repeat(None)) for field in Event.model_fields))
            self._insert(zip(fields["timestamp"], repeat(EVENT), places, map(_encode, records)))
        else:
            changed = {field: values for field, values in fields.items() if field != "updated_at"}
            bodies = map(_encode, map(_change_record(tuple(changed)), *changed.values()))
            self._insert(zip(fields["updated_at"], repeat(ITEM), places, bodies))

    def read(self, *kinds: int) -> Iterator[Any]:
        decode, as_dict = msgspec.msgpack.Decoder(_EventRecord).decode, msgspec.structs.asdict
        new, put, every_field = object.__new__, object.__setattr__, set(Event.model_fields)
        for kind, body in self._sorted("kind", kinds):
            if kind == REQUEST:
                yield Request.from_json(body)
                continue
            # It was validated on the way in. This is `model_construct`, several times faster.
            event = new(Event)
            put(event, "__dict__", as_dict(decode(body)))
            put(event, "__pydantic_fields_set__", every_field)
            put(event, "__pydantic_extra__", None)
            put(event, "__pydantic_private__", None)
            yield event

    def item_changes(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """The item fields that event rows filled in, each with its row's time."""
        decode = msgspec.msgpack.Decoder().decode
        return ((time, decode(body)) for time, body in self._sorted("time", [ITEM]) if time is not None)

    def _insert(self, records: Iterable[tuple[float, int, int, bytes]]) -> None:
        cells = chain.from_iterable(records)
        while some := list(islice(cells, 4 * ROWS_PER_INSERT)):
            self._store.execute(
                "INSERT INTO spool VALUES " + ",".join(["(?,?,?,?)"] * (len(some) // 4)), some
            )

    def _sorted(self, column: str, kinds: Iterable[int]) -> sqlite3.Cursor:
        listed = ", ".join(map(str, kinds))
        return self._store.execute(
            f"SELECT {column}, body FROM spool WHERE kind IN ({listed}) ORDER BY time, kind, place, rowid"
        )


def _record(message: Event | Request, place: int) -> tuple[float, int, int, bytes]:
    if isinstance(message, Event):
        return message.timestamp, EVENT, place, _encode(_EventRecord(**message.__dict__))
    time = math.inf if message.timestamp is None else message.timestamp
    return time, REQUEST, place, message.model_dump_json(exclude_unset=True).encode()


@cache
def _change_record(fields: tuple[str, ...]) -> type[msgspec.Struct]:
    """Encodes as a map of the fields that are not None."""
    names = {f"field{index}": field for index, field in enumerate(fields)}
    return msgspec.defstruct(
        "Change", [(name, Any, None) for name in names], rename=names, omit_defaults=True
    )
