"""Events in bulk, which are read and held several times more cheaply than pydantic's `Event`."""

from typing import Annotated

import msgspec
from msgspec import Meta

from slatepace.schemas.fields import (
    LARGEST_NUMBER,
    MAX_CANDIDATES,
    MAX_ID_LENGTH,
    MILLISECONDS_FROM,
    EventType,
    ObjectiveName,
)
from slatepace.schemas.inputs import Event

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_Number = Annotated[float, Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Amount = Annotated[float, Meta(ge=0, le=LARGEST_NUMBER)]


class EventRow(msgspec.Struct, kw_only=True, gc=False):
    """The fields of an `Event` that is known to be valid."""

    event_id: str | None = None
    user_id: str | None = None
    item_id: str | None = None
    type: EventType
    timestamp: float
    dwell_ms: float | None = None
    duration_ms: float | None = None
    scroll_speed: float | None = None
    rating: float | None = None
    quantity: float | None = None
    value: float | None = None
    request_id: str | None = None
    position: int | None = None
    propensity: float | None = None
    group: str | None = None
    weights: dict[ObjectiveName, float] | None = None


class _PlainEvent(EventRow, kw_only=True, gc=False, forbid_unknown_fields=True):
    """An event that `Event` would accept as it is written, with no value to convert."""

    event_id: _Id | None = None
    user_id: _Id | None
    item_id: _Id
    type: EventType
    timestamp: Annotated[float, Meta(gt=-MILLISECONDS_FROM, lt=MILLISECONDS_FROM)]
    dwell_ms: _Amount | None = None
    duration_ms: _Amount | None = None
    scroll_speed: _Amount | None = None
    rating: _Number | None = None
    quantity: _Number | None = None
    value: _Number | None = None
    request_id: _Id | None = None
    position: Annotated[int, Meta(ge=0, le=MAX_CANDIDATES)] | None = None
    propensity: Annotated[float, Meta(ge=0, le=1)] | None = None
    group: _Id | None = None
    weights: None = None


AnyEvent = Event | EventRow

_rows = msgspec.json.Decoder(EventRow)
decode_row, decode_rows = _rows.decode, _rows.decode_lines
_decode_plain = msgspec.json.Decoder(_PlainEvent).decode


def as_event(event: AnyEvent) -> Event:
    return Event.model_construct(**msgspec.structs.asdict(event)) if isinstance(event, EventRow) else event


def read_event(payload: bytes) -> AnyEvent:
    """As `Event.model_validate_json`, which reads all that is not plain, and words every refusal."""
    try:
        if (event := _decode_plain(payload)).type != "preference":
            return event
    except ValueError:
        pass
    return Event.model_validate_json(payload)
