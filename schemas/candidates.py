"""A request's candidates. There can be 100,000, so msgspec checks them: it is several times quicker."""

import math
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from slatepace.schemas.fields import MAX_CANDIDATES, MAX_ID_LENGTH, as_text

GivenId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int | float


class Candidate(msgspec.Struct, gc=False):
    # It is read as any id, and made text in place.
    if TYPE_CHECKING:
        item_id: str
    else:
        item_id: GivenId
    score: float | None = None


def _read(given: Any, info: ValidationInfo) -> list[Candidate]:
    """A bare id is short for a candidate with no score."""
    if isinstance(given, list) and len(given) > MAX_CANDIDATES:
        raise ValueError(f"{len(given):,} are more than the limit of {MAX_CANDIDATES:,}")
    try:
        # A Python caller's scores are often numpy's, which have to become plain numbers first.
        plain = given if info.mode == "json" else msgspec.to_builtins(given, enc_hook=methodcaller("tolist"))
        entries = msgspec.convert(plain, list[GivenId | Candidate], strict=False)
    except (msgspec.ValidationError, AttributeError) as error:
        raise ValueError(str(error)) from None
    candidates = [entry if type(entry) is Candidate else Candidate(entry) for entry in entries]  # type: ignore[arg-type]
    for candidate in candidates:
        if type(candidate.item_id) is not str:
            candidate.item_id = as_text(candidate.item_id)
            if type(candidate.item_id) is not str or len(candidate.item_id) > MAX_ID_LENGTH:
                raise ValueError(f"{candidate.item_id!s:.40} is not an id")
    return candidates


def _write(candidates: list[Candidate]) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so those scores go as text."""
    return [
        {"item_id": each.item_id}
        if each.score is None
        else {"item_id": each.item_id, "score": each.score if math.isfinite(each.score) else str(each.score)}
        for each in candidates
    ]


_ID = {"type": ["string", "integer"]}
_OBJECT = {
    "type": "object",
    "required": ["item_id"],
    "properties": {"item_id": _ID, "score": {"type": ["number", "string", "null"]}},
}
Candidates = Annotated[
    list[Candidate],
    PlainValidator(_read),
    PlainSerializer(_write),
    WithJsonSchema({"type": "array", "maxItems": MAX_CANDIDATES, "items": {"anyOf": [_ID, _OBJECT]}}),
]
