"""Checks incoming messages and says which partition each belongs to."""

import zlib
from collections.abc import Callable

from pydantic import ValidationError

from slatepace.schemas.errors import MessageError, describe
from slatepace.schemas.fields import MAX_MESSAGE_BYTES, refuse_future
from slatepace.schemas.inputs import Event, Expire, Forget, Item, Request
from slatepace.schemas.policy import Policy

PARTITIONS = 8
READERS: dict[str, Callable[[bytes], Event | Request | Item | Policy]] = {
    "events": Event.model_validate_json,
    "requests": Request.from_json,
    "items": Item.model_validate_json,
    "policy": Policy.model_validate_json,
}

UserMessage = Event | Request | Forget | Expire


def check(topic: str, payload: bytes, received_at: float) -> Event | Request | Item | Policy:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise MessageError(f"{len(payload):,} bytes are more than the limit of {MAX_MESSAGE_BYTES:,}")
    try:
        message = READERS[topic](payload)
    except ValidationError as error:
        raise MessageError(describe(error)) from None
    if type(message) is Event or type(message) is Request:
        check_time(message, received_at)
    if type(message) is Item and message.updated_at is not None:
        # Every later version of the item would look older, and be ignored.
        refuse_future(message.updated_at, received_at, "updated_at")
    if type(message) is Request and message.timestamp is None:
        message.timestamp = received_at
    return message


def check_time(message: Event | Request, received_at: float) -> None:
    if message.timestamp is not None:
        refuse_future(message.timestamp, received_at)
    if type(message) is Request:
        for event in message.events:
            check_time(event, received_at)


def partition_of(message: UserMessage, partitions: int) -> int:
    """By user, whatever key or partitioner the sender used. A guest's event goes by its item."""
    key = message.user_id or getattr(message, "item_id", "")
    return zlib.crc32(key.encode()) % partitions


def builder_of(group: str, partitions: int) -> int:
    return zlib.crc32(group.encode()) % partitions
