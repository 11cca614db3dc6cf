"""A request's candidates. There can be 100,000, so msgspec checks them and they are kept packed."""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from pydantic import (
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)

from slatepace.schemas.fields import MAX_CANDIDATES, MAX_ID_LENGTH, Number, Time, as_text, plain_name

# Read in pieces of this size, candidates stay in the processor's cache for as long as they are objects.
PIECE_BYTES = 40_000

pack_ids: Callable[[Iterable[str]], bytes] = msgspec.json.Encoder().encode_lines
unpack_ids: Callable[[bytes], list[str]] = msgspec.json.Decoder(str).decode_lines

GivenId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int | float


# By a field's plain name, the value of each candidate that gives one, under its place in the list.
OwnFields = dict[str, dict[int, Any]]
MOST_OWN_FIELDS, MOST_OWN_VALUES = 256, 400_000
# Rules read a field as a table as wide as its longest list.
MOST_LIST_CELLS = 4_000_000
_READERS: dict[str, TypeAdapter[Any]] = {
    plain_name(name): TypeAdapter(dict[int, kind])  # type: ignore[valid-type]
    for name, kind in {"available": bool, "published_at": Time, "expires_at": Time, "value": Number}.items()
}


class Candidate(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    # It is read as any id, and made text on its way into a list.
    if TYPE_CHECKING:
        item_id: str
    else:
        item_id: GivenId
    score: float | None = None


class _WithFields(Candidate, forbid_unknown_fields=False):
    """A candidate whose other fields are read apart."""


@dataclass
class CandidateList(Sequence[Candidate]):
    """A list of candidates as columns: ids as JSON Lines, scores as doubles, and their own item `fields`.

    `is_scored` has a byte for each. Where that is 0, NaN stands for no score.
    """

    packed_ids: bytes
    packed_scores: bytes
    is_scored: bytes
    fields: OwnFields = field(default_factory=dict)

    def __post_init__(self) -> None:
        count = cells = 0
        for values in self.fields.values():
            lengths = [len(each) for each in values.values() if type(each) is list]
            count += len(values) - len(lengths) + sum(lengths)
            cells += len(self) * max(lengths, default=0)
        if count > MOST_OWN_VALUES:
            raise ValueError(f"their fields hold {count:,} values, and the limit is {MOST_OWN_VALUES:,}")
        if cells > MOST_LIST_CELLS:
            raise ValueError(
                f"their number times the lengths of each field's longest list is {cells:,}, "
                f"and the limit is {MOST_LIST_CELLS:,}"
            )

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
    def of_columns(cls, ids: list[Any], scores: list[Any], fields: dict[str, list[Any]]) -> "CandidateList":
        """From values that have not been checked, with None where a candidate has none."""
        _refuse_too_many(len(ids))
        own = _converted(scores, list[float | None], "score")
        return replace(cls.of(ids_of_column(ids), own), fields=fields_of_columns(fields))

    @classmethod
    def joined(cls, parts: Sequence["CandidateList"]) -> "CandidateList":
        columns = zip(*((part.packed_ids, part.packed_scores, part.is_scored) for part in parts), strict=True)
        ids, scores, is_scored = map(b"".join, columns)
        fields, start = OwnFields(), 0
        for part in parts:
            for name, values in part.fields.items():
                fields.setdefault(name, {}).update({start + place: value for place, value in values.items()})
            _refuse_too_many_fields(fields)
            start += len(part)
        return cls(ids, scores, is_scored, fields)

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


_KEYS = {"item_id", "score"}
_Entries = list[GivenId | Candidate]
_decode_entries = msgspec.json.Decoder(_Entries, strict=False).decode


class _Listed(msgspec.Struct, array_like=True):
    """Each `convert` takes 30 µs to work out a bare type, and a struct's is worked out once."""

    entries: _Entries


def _refuse_too_many(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise ValueError(f"{count:,} are more than the limit of {MAX_CANDIDATES:,}")


def _refuse_too_many_fields(fields: OwnFields) -> None:
    if len(fields) > MOST_OWN_FIELDS:
        raise ValueError(f"{len(fields):,} different fields are more than the limit of {MOST_OWN_FIELDS}")


def _text_id(given: Any) -> str:
    if type(item_id := as_text(given)) is not str or len(item_id) > MAX_ID_LENGTH:
        raise ValueError(f"{item_id!s:.40} is not an id")
    return item_id


def _text_ids(given: list[Any]) -> list[str]:
    return given if _are_text(given) else list(map(_text_id, given))


def _packed(entries: list[Any]) -> CandidateList:
    """A bare id is short for a candidate with no score."""
    if _are_text(entries):
        return CandidateList.of(entries)
    try:
        ids, scores = [entry.item_id for entry in entries], [entry.score for entry in entries]
    except AttributeError:
        return _packed([entry if isinstance(entry, Candidate) else Candidate(entry) for entry in entries])
    return CandidateList.of(_text_ids(ids), scores)


def _are_text(values: list[Any]) -> bool:
    try:
        "".join(values)  # several times quicker than asking each for its type
    except TypeError:
        return False
    return True


def _pieces(listed: bytes) -> Iterator[CandidateList]:
    """The entries between a JSON array's brackets. A piece decodes only if it was cut between two."""
    start, between = 0, b"}," if listed.rstrip().endswith(b"}") else b","
    while (found := listed.find(between, start + PIECE_BYTES)) > 0:
        comma = found + len(between) - 1
        try:
            piece = _piece(b"[%b]" % listed[start:comma])
        except msgspec.DecodeError:
            break
        yield piece
        start = comma + 1
    yield _piece(b"[%b]" % listed[start:])


def _piece(array: bytes) -> CandidateList:
    try:
        piece = _packed(_decode_entries(array))
    except msgspec.ValidationError:
        piece = _with_fields(msgspec.json.decode(array))
    if not piece:
        raise ValueError("a stray comma")
    return piece


def read_entries(listed: bytes) -> CandidateList:
    """From the text between the brackets. Raises ValueError unless it is plain JSON, and all candidates."""
    pieces, count = [], 0
    try:
        for piece in _pieces(listed):
            _refuse_too_many(count := count + len(piece))
            pieces.append(piece)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return CandidateList.joined(pieces)


def _plain(given: Any) -> Any:
    """A Python caller's values are often numpy's, which have to become plain ones first."""
    return msgspec.to_builtins(given, enc_hook=methodcaller("tolist"))


def _read(given: Any, info: ValidationInfo) -> CandidateList:
    if isinstance(given, list) or type(given) is CandidateList:
        _refuse_too_many(len(given))
    if type(given) is CandidateList:
        return given
    try:
        candidates = _packed(msgspec.convert([given], _Listed, strict=False).entries)
    except (msgspec.ValidationError, TypeError):
        try:
            candidates = _with_fields(given if info.mode == "json" else _plain(given))
        except (msgspec.ValidationError, AttributeError, RecursionError) as error:
            raise ValueError(str(error)) from None
    _refuse_too_many(len(candidates))
    return candidates


def _with_fields(entries: Any) -> CandidateList:
    """From plain lists and dicts, of which some may have item fields besides `item_id` and `score`."""
    bare = _packed(msgspec.convert(entries, list[GivenId | _WithFields], strict=False))
    fields = defaultdict[str, dict[int, Any]](dict)
    for place, entry in enumerate(entries):
        if type(entry) is dict:
            for name, value in entry.items():
                if value is not None:
                    fields[name][place] = value
    return replace(
        bare, fields=checked_fields({name: own for name, own in fields.items() if name not in _KEYS})
    )


def _converted(values: list[Any], kind: Any, name: str) -> Any:
    try:
        return msgspec.convert(_plain(values), kind, strict=False)
    except (msgspec.ValidationError, AttributeError, RecursionError) as error:
        raise ValueError(f"{name}: {error}") from None


def ids_of_column(given: list[Any]) -> list[str]:
    return _text_ids(_converted(given, list[GivenId], "item_id"))


def fields_of_columns(columns: dict[str, list[Any]]) -> OwnFields:
    fields = {
        name: {
            place: value for place, value in enumerate(_converted(values, list, name)) if value is not None
        }
        for name, values in columns.items()
    }
    return checked_fields({name: values for name, values in fields.items() if values})


def checked_fields(fields: OwnFields) -> OwnFields:
    """Under their plain names, with those that decide availability and value read as an item's are."""
    _refuse_too_many_fields(fields)
    checked: OwnFields = {}
    for name, values in fields.items():
        reader = _READERS.get(plain := plain_name(str(name)[:MAX_ID_LENGTH]))
        if plain in ("itemid", "score"):
            raise ValueError(f"{name}: unknown field; a candidate has item_id and score")
        if tuple in set(map(type, values.values())):
            values = {place: list(each) if type(each) is tuple else each for place, each in values.items()}
        try:
            checked.setdefault(plain, {}).update(reader.validate_python(values) if reader else values)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{name} of candidate {int(fault['loc'][0]) + 1}: {fault['msg']}") from None
    return checked


def _write(candidates: CandidateList) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so those scores go as text."""
    written: list[dict[str, Any]] = [
        {"item_id": each.item_id}
        if each.score is None
        else {"item_id": each.item_id, "score": each.score if math.isfinite(each.score) else str(each.score)}
        for each in candidates
    ]
    for name, values in candidates.fields.items():
        for place, value in values.items():
            written[place].setdefault(name, value)
    return written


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
