"""A request's candidates. There can be 100,000, so msgspec checks them and they are kept packed."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from slatepace.schemas.fields import MAX_CANDIDATES, MAX_ID_LENGTH, as_text

# Read in pieces of this size, candidates stay in the processor's cache for as long as they are objects.
PIECE_BYTES = 8000

pack_ids: Callable[[Iterable[str]], bytes] = msgspec.json.Encoder().encode_lines
unpack_ids: Callable[[bytes], list[str]] = msgspec.json.Decoder(str).decode_lines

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
    """Ids as JSON Lines, scores as doubles, and a byte for each. Where that is 0, NaN stands for no score."""

    packed_ids: bytes
    packed_scores: bytes
    is_scored: bytes

    @classmethod
    def of(cls, ids: list[str], scores: Sequence[Any] | None = None) -> "CandidateList":
        if scores is None:
            return cls(pack_ids(ids), struct.pack("d", math.nan) * len(ids), bytes(len(ids)))
        try:
            return cls(pack_ids(ids), struct.pack(f"{len(ids)}d", *scores), b"\1" * len(ids))
        except struct.error:
            filled = struct.pack(f"{len(ids)}d", *(math.nan if score is None else score for score in scores))
            return cls(pack_ids(ids), filled, bytes(score is not None for score in scores))

    @classmethod
    def joined(cls, parts: Sequence["CandidateList"]) -> "CandidateList":
        columns = zip(*((part.packed_ids, part.packed_scores, part.is_scored) for part in parts), strict=True)
        return cls(*map(b"".join, columns))

    @cached_property
    def ids(self) -> list[str]:
        return unpack_ids(self.packed_ids)

    @cached_property
    def scores(self) -> list[float | None]:
        given = zip(memoryview(self.packed_scores).cast("d"), self.is_scored, strict=True)
        return [score if is_scored else None for score, is_scored in given]

    def __len__(self) -> int:
        return len(self.is_scored)

    def __iter__(self) -> Iterator[Candidate]:
        return map(Candidate, self.ids, self.scores)

    def __getitem__(self, index: Any) -> Any:
        make: Any = CandidateList.of if isinstance(index, slice) else Candidate
        return make(self.ids[index], self.scores[index])

    def __repr__(self) -> str:
        return repr(list(self))


_Entries = list[GivenId | Candidate]
_decode_entries = msgspec.json.Decoder(_Entries, strict=False).decode


def _refuse_too_many(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise ValueError(f"{count:,} are more than the limit of {MAX_CANDIDATES:,}")


def _text_id(given: Any) -> str:
    if type(item_id := as_text(given)) is not str or len(item_id) > MAX_ID_LENGTH:
        raise ValueError(f"{item_id!s:.40} is not an id")
    return item_id


def _packed(entries: list[Any]) -> CandidateList:
    """A bare id is short for a candidate with no score."""
    if _are_text(entries):
        return CandidateList.of(entries)
    try:
        ids, scores = [entry.item_id for entry in entries], [entry.score for entry in entries]
    except AttributeError:
        return _packed([entry if type(entry) is Candidate else Candidate(entry) for entry in entries])
    return CandidateList.of(ids if _are_text(ids) else list(map(_text_id, ids)), scores)


def _are_text(values: list[Any]) -> bool:
    try:
        "".join(values)  # several times quicker than asking each for its type
    except TypeError:
        return False
    return True


def _pieces(listed: bytes) -> Iterator[list[Any]]:
    """The entries between a JSON array's brackets. A piece decodes only if it was cut between two."""
    start, between = 0, b"}," if listed.rstrip().endswith(b"}") else b","
    while (found := listed.find(between, start + PIECE_BYTES)) > 0:
        comma = found + len(between) - 1
        try:
            entries = _decode_entries(b"[%b]" % listed[start:comma])
        except msgspec.DecodeError:
            break
        yield _not_empty(entries)
        start = comma + 1
    yield _not_empty(_decode_entries(b"[%b]" % listed[start:]))


def _not_empty(entries: list[Any]) -> list[Any]:
    """Or a stray comma would pass."""
    if not entries:
        raise ValueError("no entry")
    return entries


def read_entries(listed: bytes) -> CandidateList:
    """From the text between the brackets. Raises ValueError unless it is plain JSON, and all candidates."""
    packed, count = [], 0
    try:
        for entries in _pieces(listed):
            _refuse_too_many(count := count + len(entries))
            packed.append(_packed(entries))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return CandidateList.joined(packed)


def _read(given: Any, info: ValidationInfo) -> CandidateList:
    given = list(given) if isinstance(given, CandidateList) else given
    if isinstance(given, list):
        _refuse_too_many(len(given))
    try:
        # A Python caller's scores are often numpy's, which have to become plain numbers first.
        plain = given if info.mode == "json" else msgspec.to_builtins(given, enc_hook=methodcaller("tolist"))
        entries = msgspec.convert(plain, _Entries, strict=False)
    except (msgspec.ValidationError, AttributeError) as error:
        raise ValueError(str(error)) from None
    _refuse_too_many(len(entries))
    return _packed(entries)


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
