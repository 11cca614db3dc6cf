"""Stage 1, candidates: the items that a request lists, or else the catalogue."""

import math
from collections.abc import Collection
from typing import NamedTuple, TypeVar

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.id_index import NEWLINE
from slatepace.ranking.query import Query
from slatepace.schemas.candidates import CandidateList, unpack_ids
from slatepace.state.catalogue import Catalogue, looked_up
from slatepace.state.snapshot import Snapshot

A = TypeVar("A", bound=np.ndarray)
PLACE_BITS = 32
NOWHERE = np.zeros(0, np.int64)


class PlaceIndex(NamedTuple):
    """Finds where ids stand in a list. Sorting their catalogue rows is far quicker than hashing them again.

    `unknown` has the place of each id that the catalogue lacks.
    """

    sorted_rows: Ints
    places: Ints
    unknown: dict[str, int]

    @classmethod
    def of(cls, rows: Ints, unknown: dict[str, int]) -> "PlaceIndex":
        known = np.flatnonzero(rows >= 0)
        pairs = np.sort(rows[known] << PLACE_BITS | known)
        return cls(pairs >> PLACE_BITS, pairs & (1 << PLACE_BITS) - 1, unknown)

    def count_distinct(self) -> int:
        repeats = np.count_nonzero(self.sorted_rows[1:] == self.sorted_rows[:-1])
        return len(self.unknown) + len(self.sorted_rows) - int(repeats)

    def find(self, ids: Collection[str], catalogue: Catalogue) -> Ints:
        places = looked_up(ids, self.unknown)
        if not len(self.sorted_rows):
            return places
        rows = catalogue.indices(ids)
        nearest = self.sorted_rows[:-1].searchsorted(rows)
        return np.where(self.sorted_rows[nearest] == rows, self.places[nearest], places)


class CandidateSet(NamedTuple):
    """The candidates of one request. A candidate's index in the set is its place.

    `rows` are their catalogue rows, with −1 for an item that the catalogue lacks. With None, the set is the
    whole catalogue. `given_scores` are the caller's, where those are to be used.
    """

    catalogue: Catalogue
    rows: Ints | None = None
    lookup: PlaceIndex | None = None
    given_scores: Floats | None = None

    @classmethod
    def part(cls, catalogue: Catalogue, rows: Ints) -> "CandidateSet":
        return cls(catalogue, rows, PlaceIndex.of(rows, {}))

    @classmethod
    def listed(cls, catalogue: Catalogue, candidates: CandidateList, has_model: bool) -> "CandidateSet":
        """A repeated candidate keeps its best score. With no model, one without a score goes last."""
        rows = catalogue.indices_of_packed(candidates.packed_ids)
        places = np.flatnonzero(is_unknown := rows < 0).tolist()
        ids = _ids_where(is_unknown, candidates.packed_ids) if places else []
        index = PlaceIndex.of(rows, dict(zip(ids, places, strict=True)))
        if index.count_distinct() < len(rows):
            return cls.listed(catalogue, _distinct(candidates), has_model)
        return cls(catalogue, rows, index, _scores_to_use(candidates, has_model))

    @property
    def size(self) -> int:
        return len(self.catalogue.ids if self.rows is None else self.rows)

    def take(self, by_row: A) -> A:
        """The candidates' entries of an array over the catalogue."""
        return by_row if self.rows is None else by_row.take(self.rows, axis=0)  # type: ignore[return-value]

    def rows_at(self, places: Ints) -> Ints:
        return places if self.rows is None else self.rows[places]

    def ids_at(self, places: Ints) -> list[str]:
        rows, ids = self.rows_at(places).tolist(), self.catalogue.ids
        if self.rows is None or self.lookup is None or not self.lookup.unknown:
            return [ids[row] for row in rows]
        unknown = list(self.lookup.unknown)
        ranks = np.flatnonzero(self.rows < 0).searchsorted(places).tolist()
        return [ids[row] if row >= 0 else unknown[rank] for row, rank in zip(rows, ranks, strict=True)]

    def places(self, ids: Collection[str]) -> Ints:
        """The place of each id, or −1."""
        if not ids:
            return NOWHERE
        return self.catalogue.indices(ids) if self.lookup is None else self.lookup.find(ids, self.catalogue)

    def places_among(self, ids: Collection[str]) -> Ints:
        """The places of those ids that are candidates."""
        places = self.places(ids)
        return places[places >= 0] if len(places) else places


def find_candidates(query: Query, snapshot: Snapshot) -> CandidateSet:
    if query.request.candidates is None:
        return CandidateSet(snapshot.catalogue)
    return CandidateSet.listed(snapshot.catalogue, query.request.candidates, snapshot.model is not None)


def _distinct(candidates: CandidateList) -> CandidateList:
    best: dict[str, float | None] = {}
    for item_id, score in zip(candidates.ids, candidates.scores, strict=True):
        known = best.setdefault(item_id, score)
        if score is not None and (known is None or math.isnan(known) or score > known):
            best[item_id] = score
    return CandidateList.of(list(best), list(best.values()))


def _scores_to_use(candidates: CandidateList, has_model: bool) -> Floats | None:
    if 0 in candidates.is_scored and (has_model or 1 not in candidates.is_scored):
        return None
    return np.frombuffer(candidates.packed_scores).copy()


def _ids_where(is_chosen: Mask, packed_ids: bytes) -> list[str]:
    text = np.frombuffer(packed_ids, np.uint8)
    lengths = np.diff(np.flatnonzero(text == NEWLINE), prepend=-1)
    return unpack_ids(text[is_chosen.repeat(lengths)].tobytes())
