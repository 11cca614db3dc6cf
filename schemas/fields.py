"""Field types that messages and the policy share, and the limits on them."""

import re
from datetime import UTC, date, datetime
from functools import lru_cache
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, WithJsonSchema

from slatepace.schemas.errors import MessageError

MAX_MESSAGE_BYTES = 8_000_000
MAX_CANDIDATES = 100_000
MAX_K = 200
MAX_ID_LENGTH = 256
LARGEST_NUMBER = 1e15

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
MOST_CLOCK_SKEW = HOUR
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
# As seconds this is the year 5138 and as milliseconds 1973, so the two cannot be confused.
MILLISECONDS_FROM = 1e11
EXACT_INTEGERS_BELOW = 2**53


def as_text(value: Any) -> Any:
    """Reads a number as its digits.

    >>> as_text(17850.0)
    '17850'
    """
    if type(value) is int:
        return str(value)
    if type(value) is float and value.is_integer() and abs(value) < EXACT_INTEGERS_BELOW:
        return str(int(value))
    return value


@lru_cache(4096)
def plain_name(name: str) -> str:
    """A field's or column's name without the case, spaces and marks that people vary.

    >>> plain_name(" User ID"), plain_name("userId"), plain_name("user_id")
    ('userid', 'userid', 'userid')
    """
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def as_optional_text(value: Any) -> Any:
    return None if value == "" else as_text(value)


def as_epoch_seconds(value: Any) -> float:
    """Reads ISO 8601 (UTC unless it says otherwise), epoch seconds or epoch milliseconds.

    >>> as_epoch_seconds("2001-09-09T01:46:40Z"), as_epoch_seconds(1e12)
    (1000000000.0, 1000000000.0)
    """
    if type(value) is float or type(value) is int:
        if not abs(value) < MILLISECONDS_FROM * 1000:
            raise ValueError("is out of range for epoch seconds or milliseconds")
        return value / 1000 if abs(value) >= MILLISECONDS_FROM else float(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number or (isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?", value)):
        return as_epoch_seconds(float(value))
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    except (TypeError, ValueError):
        raise ValueError("should be an ISO 8601 time, or epoch seconds or milliseconds") from None
    # The year 9999, once written as seconds, would be read back as milliseconds in 1978.
    return min(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), MILLISECONDS_FROM - 1)


def refuse_future(timestamp: float, now: float, field: str = "timestamp") -> None:
    """A time far ahead would make everything else look ancient."""
    if timestamp > now + MOST_CLOCK_SKEW:
        raise MessageError(
            f"{field}: {(timestamp - now) / HOUR:,.1f} hours in the future, and the limit is one"
        )


def as_seconds(value: Any) -> Any:
    """Reads a length of time.

    >>> as_seconds("30d")
    2592000.0
    """
    if not isinstance(value, str):
        return value
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)", value)
    if not parts:
        raise ValueError('should be a length of time such as "90s", "15m", "1h", "30d" or "2w"')
    return float(parts[1]) * SECONDS_PER_UNIT[parts[2]]


def as_labels(value: Any) -> Any:
    if value is None:
        return []
    return [label for label in (value if isinstance(value, list | tuple) else [value]) if label != ""]


Text = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Annotated[Text, BeforeValidator(as_text), WithJsonSchema({"type": ["string", "integer"]})]
OptionalId = Annotated[
    Text | None, BeforeValidator(as_optional_text), WithJsonSchema({"type": ["string", "integer", "null"]})
]
Labels = Annotated[list[Id], BeforeValidator(as_labels), Field(max_length=256)]
Time = Annotated[float, BeforeValidator(as_epoch_seconds), WithJsonSchema({"type": ["string", "number"]})]
Duration = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(as_seconds),
    WithJsonSchema({"type": ["string", "number"]}),
]
Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
Amount = Annotated[float, Field(ge=0, le=LARGEST_NUMBER)]
Share = Annotated[float, Field(ge=0, le=1)]

ObjectiveName = Literal["click", "depth", "diversity", "novelty", "value"]
EventType = Literal[
    "impression",
    "click",
    "skip",
    "view",
    "complete",
    "like",
    "favorite",
    "share",
    "purchase",
    "return",
    "dislike",
    "block_author",
    "undo",
    "preference",
]
POSITIVE_TYPES: tuple[EventType, ...] = ("click", "view", "complete", "like", "favorite", "share", "purchase")
