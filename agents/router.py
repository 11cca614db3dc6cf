"""The router: checks incoming messages and says which partition each belongs to."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from slatepace.schemas.errors import MessageError, describe
from slatepace.schemas.events import AnyEvent, EventRow, read_event
from slatepace.schemas.fields import MAX_MESSAGE_BYTES, refuse_future
from slatepace.schemas.inputs import Event, Expire, Forget, Item, ItemUpdate, Request
from slatepace.schemas.policy import Policy

PARTITIONS = 8
READERS: dict[str, Callable[[bytes], Event | Request | Item | ItemUpdate | Policy]] = {
    "events": Event.model_validate_json,
    "requests": Request.from_json,
    "items": Item.model_validate_json,
    "item-updates": ItemUpdate.model_validate_json,
    "policy": Policy.model_validate_json,
}

T = TypeVar("T")
UserMessage = Event | Request | Forget | Expire


def check(topic: str, payload: bytes, received_at: float) -> Event | Request | Item | ItemUpdate | Policy:
    check_time(message := _read(READERS[topic], payload), received_at)
    if type(message) is Request and message.timestamp is None:
        message.timestamp = received_at
    return message


def check_event(payload: bytes, received_at: float) -> AnyEvent:
    """As `check`, for a caller that can do with a row."""
    refuse_future((event := _read(read_event, payload)).timestamp, received_at)
    return event


def _read(reader: Callable[[bytes], T], payload: bytes) -> T:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise MessageError(f"{len(payload):,} bytes are more than the limit of {MAX_MESSAGE_BYTES:,}")
    try:
        return reader(payload)
    except ValidationError as error:
        raise MessageError(describe(error)) from None


def check_time(message: Any, received_at: float) -> None:
    """Refuses a message that is dated far ahead, beside which everything later would look old."""
    if type(message) is Item or type(message) is ItemUpdate:
        refuse_future(message.updated_at or 0, received_at, "updated_at")
    elif isinstance(message, EventRow) or type(message) is Event:
        refuse_future(message.timestamp, received_at)
    elif type(message) is Request:
        refuse_future(message.timestamp or 0, received_at)
        for event in message.events:
            refuse_future(event.timestamp, received_at)


def partition_of(message: UserMessage | EventRow, partitions: int) -> int:
    """By user, whatever key or partitioner the sender used. A guest goes by item, or by request."""
    key = message.user_id or getattr(message, "item_id", None) or getattr(message, "request_id", "")
    return partition_of_key(key, partitions)


def partition_of_key(key: str, partitions: int) -> int:
    return zlib.crc32(key.encode()) % partitions


def builder_of(group: str, partitions: int) -> int:
    return zlib.crc32(group.encode()) % partitions
