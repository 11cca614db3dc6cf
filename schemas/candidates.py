"""A request's candidates. There can be 100,000, so msgspec checks them and they are kept as columns."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from slatepace.schemas.fields import MAX_CANDIDATES, MAX_ID_LENGTH, as_text

GivenId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int | float


class Candidate(msgspec.Struct, gc=False):
    # It is read as any id, and made text on its way into a list.
    if TYPE_CHECKING:
        item_id: str
    else:
        item_id: GivenId
    score: float | None = None


@dataclass
class CandidateList(Sequence[Candidate]):
    ids: list[str]
    scores: list[float | None]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Candidate]:
        return map(Candidate, self.ids, self.scores)

    def __getitem__(self, index: Any) -> Any:
        kind: Any = CandidateList if isinstance(index, slice) else Candidate
        return kind(self.ids[index], self.scores[index])


_Entries = list[GivenId | Candidate]


def _refuse_too_many(entries: Sequence[Any]) -> None:
    if len(entries) > MAX_CANDIDATES:
        raise ValueError(f"{len(entries):,} are more than the limit of {MAX_CANDIDATES:,}")


def _text_id(given: Any) -> str:
    if type(item_id := as_text(given)) is not str or len(item_id) > MAX_ID_LENGTH:
        raise ValueError(f"{item_id!s:.40} is not an id")
    return item_id


def _as_columns(entries: list[Any]) -> CandidateList:
    """A bare id is short for a candidate with no score."""
    _refuse_too_many(entries)
    if _are_text(entries):
        return CandidateList(entries, [None] * len(entries))
    try:
        ids, scores = [entry.item_id for entry in entries], [entry.score for entry in entries]
    except AttributeError:
        return _as_columns([entry if type(entry) is Candidate else Candidate(entry) for entry in entries])
    return CandidateList(ids if _are_text(ids) else list(map(_text_id, ids)), scores)


def _are_text(values: list[Any]) -> bool:
    try:
        "".join(values)  # several times quicker than asking each for its type
    except TypeError:
        return False
    return True


def candidate_splitter(fields: Iterable[str]) -> Callable[[bytes], tuple[bytes, CandidateList]]:
    """Splits a request into its other fields, as JSON, and its candidates.

    That raises ValueError unless there are candidates and all is plain JSON.
    """
    others = [(name, msgspec.Raw, msgspec.UNSET) for name in fields if name != "candidates"]
    decoder = msgspec.json.Decoder(
        msgspec.defstruct("Parts", [("candidates", _Entries), *others]), strict=False
    )

    def split(request: bytes) -> tuple[bytes, CandidateList]:
        try:
            parts: Any = decoder.decode(request)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None
        entries, parts.candidates = parts.candidates, msgspec.UNSET
        return msgspec.json.encode(parts), _as_columns(entries)

    return split


def _read(given: Any, info: ValidationInfo) -> CandidateList:
    given = list(given) if isinstance(given, CandidateList) else given
    if isinstance(given, list):
        _refuse_too_many(given)
    try:
        # A Python caller's scores are often numpy's, which have to become plain numbers first.
        plain = given if info.mode == "json" else msgspec.to_builtins(given, enc_hook=methodcaller("tolist"))
        return _as_columns(msgspec.convert(plain, _Entries, strict=False))
    except (msgspec.ValidationError, AttributeError) as error:
        raise ValueError(str(error)) from None


def _write(candidates: CandidateList) -> list[dict[str, Any]]:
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
    CandidateList,
    PlainValidator(_read),
    PlainSerializer(_write),
    WithJsonSchema({"type": "array", "maxItems": MAX_CANDIDATES, "items": {"anyOf": [_ID, _OBJECT]}}),
]
