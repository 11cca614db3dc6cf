"""Tells a misspelt name from one that is simply unknown."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError
from rapidfuzz import process
from rapidfuzz.distance import OSA

from slatepace.schemas.fields import MAX_ID_LENGTH, plain_name

# Shorter names, such as "pdp" and "plp", differ by one letter on purpose.
ONE_SLIP_FROM, TWO_SLIPS_FROM = 4, 9


def near_spelling(given: str, names: Iterable[str]) -> str | None:
    """The name that `given` is a slip of the hand away from, if any.

    >>> near_spelling("filters", ["k", "filter"]), near_spelling("trace_id", ["user_id"])
    ('filter', None)
    """
    plain = plain_name(given[:MAX_ID_LENGTH])
    for name in names:
        real = plain_name(name)
        slips = (len(real) >= ONE_SLIP_FROM) + (len(real) >= TWO_SLIPS_FROM)
        if OSA.distance(plain, real, score_cutoff=slips) <= slips:
            return name
    return None


def nearest(given: str, names: Collection[str], most: int = 3) -> str:
    """The names most like `given`, however unlike it they are, quoted for a message.

    >>> nearest("Indy", ["rock", "indie", "india pale ale"], 2)
    "'indie', 'india pale ale'"
    """
    found = process.extract(
        given[:MAX_ID_LENGTH], names, scorer=OSA.normalized_similarity, processor=str.casefold, limit=most
    )
    return ", ".join(f"{name!r:.60}" for name, _, _ in found)


def refuse_unknown_keys(given: Any, keys: Collection[str]) -> None:
    """For a validator: fails at the first unknown key of a table, and names the nearest valid one."""
    for key in map(str, given if isinstance(given, dict) else ()):
        if key not in keys:
            advice = {"nearest": nearest(key, list(keys), 1)}
            fault = PydanticCustomError("unknown_key", "unknown key (the nearest is {nearest})", advice)
            raise ValidationError.from_exception_data(
                "keys", [InitErrorDetails(type=fault, loc=(key,), input=None)]
            )
