"""Stage 1, candidates: the items that a request lists, or else the catalogue."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.hashing import stable_fraction
from slatepace.engine.id_index import NEWLINE
from slatepace.engine.place_table import places_in, table_of
from slatepace.ranking.query import Query
from slatepace.schemas.candidates import CandidateList, OwnFields, unpack_ids
from slatepace.schemas.fields import as_labels
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.catalogue import Catalogue, looked_up
from slatepace.state.fields import MOST_LABELS
from slatepace.state.item_table import ItemTable
from slatepace.state.snapshot import Snapshot

A = TypeVar("A", bound=np.ndarray)
# When the caller's scores are used: whatever is given, if any candidate has one, or only if all have.
ScoreUse = Literal["always", "if any", "if all"]
NOWHERE = np.zeros(0, np.int64)


class PlaceIndex(NamedTuple):
    """Finds where ids stand in a list, by their catalogue `rows`, which is far quicker than by their text.

    `unknown` has the place of each id that the catalogue lacks. `distinct` counts the different ids.
    """

    rows: Ints
    table: Ints
    unknown: dict[str, int]
    distinct: int

    @classmethod
    def of(cls, rows: Ints, ids_where: Callable[[Mask], Iterable[str]]) -> "PlaceIndex":
        (table, distinct, lacking), unknown = table_of(rows), {}
        if lacking:
            unknown = dict(zip(ids_where(rows < 0), np.flatnonzero(rows < 0).tolist(), strict=True))
        return cls(rows, table, unknown, distinct + len(unknown))

    def find(self, ids: Collection[str], catalogue: Catalogue) -> Ints:
        places = self.find_rows(catalogue.indices(ids))
        return np.where(places < 0, looked_up(ids, self.unknown), places) if self.unknown else places

    def find_rows(self, rows: Ints) -> Ints:
        return places_in(self.table, self.rows, rows)


class CandidateSet(NamedTuple):
    """The candidates of one request. A candidate's index in the set is its place.

    `rows` are their catalogue rows, with −1 for an item that the catalogue lacks. With None, the set is the
    whole catalogue. `given_scores` are the caller's, where those are to be used. If any candidate has fields
    of its own, rules read them all from `own_table`.
    """

    catalogue: Catalogue
    rows: Ints | None = None
    lookup: PlaceIndex | None = None
    given_scores: Floats | None = None
    own_table: CandidateTable | None = None

    @classmethod
    def part(cls, catalogue: Catalogue, rows: Ints) -> "CandidateSet":
        return cls(catalogue, rows, PlaceIndex.of(rows, lambda _: ()))

    @classmethod
    def of_ids(cls, catalogue: Catalogue, ids: list[str], fields: OwnFields) -> "CandidateSet":
        """Distinct ids, whose scores the caller will give."""
        rows = catalogue.indices(ids)
        index = PlaceIndex.of(rows, partial(compress, ids))
        table = CandidateTable(catalogue, rows, index.unknown, fields) if fields else None
        return cls(catalogue, rows, index, np.zeros(len(ids)), table)

    @classmethod
    def listed(cls, catalogue: Catalogue, candidates: CandidateList, scores: ScoreUse) -> "CandidateSet":
        """A repeated candidate keeps its best score. One without a score goes last, if scores are used."""
        rows = catalogue.indices_of_packed(candidates.packed_ids)
        index = PlaceIndex.of(rows, partial(_ids_where, candidates.packed_ids))
        if index.distinct < len(rows):
            return cls.listed(catalogue, _distinct(candidates), scores)
        table = (
            CandidateTable(catalogue, rows, index.unknown, candidates.fields) if candidates.fields else None
        )
        is_used = (
            scores == "always"
            or (0 not in candidates.is_scored)
            or (scores == "if any" and 1 in candidates.is_scored)
        )
        return cls(
            catalogue, rows, index, np.frombuffer(candidates.packed_scores).copy() if is_used else None, table
        )

    @property
    def size(self) -> int:
        return len(self.catalogue.ids if self.rows is None else self.rows)

    def take(self, by_row: A) -> A:
        """The candidates' entries of an array over the catalogue."""
        return by_row if self.rows is None else by_row.take(self.rows, axis=0)  # type: ignore[return-value]

    @property
    def table(self) -> ItemTable:
        """Where rules read the candidates' fields."""
        return self.own_table or self.catalogue

    def select(self, by_table_row: A) -> A:
        """The candidates' entries of an array over `table`."""
        return by_table_row if self.own_table else self.take(by_table_row)

    def by_place(self) -> ItemTable:
        """The candidates' fields, with a row for each place."""
        if self.own_table or self.rows is None or self.lookup is None:
            return self.table
        return CandidateTable(self.catalogue, self.rows, self.lookup.unknown, {})

    @property
    def rows_in_table(self) -> Ints | None:
        """None if the candidates are all of `table`."""
        return None if self.own_table else self.rows

    def withdrawn_without_rows(self) -> Ints:
        """The places of the withdrawn items whose rows were freed."""
        if not self.lookup or not (unknown := self.lookup.unknown) or not self.catalogue.withdrawals.count:
            return NOWHERE
        return np.fromiter(unknown.values(), np.int64)[self.catalogue.withdrawals.contains(unknown)]

    def table_rows(self, places: Ints) -> Ints:
        return places if self.own_table else self.rows_at(places)

    def versions(self) -> list["CandidateSet"]:
        """The set, and the same with the catalogue's fields over their own. A removal tests both."""
        if self.own_table is None or self.rows is None or (self.rows < 0).all():
            return [self]
        return [self, self._replace(own_table=self.own_table.with_catalogue_first())]

    def id_hashes(self, places: Ints) -> Floats:
        """The `stable_fraction` of each id, which the catalogue keeps for its own."""
        rows = self.rows_at(places)
        hashes = self.catalogue.precedence[rows]
        hashes[rows < 0] = list(map(stable_fraction, self.ids_at(places[rows < 0])))
        return hashes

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

    def places_of_rows(self, rows: Ints) -> Ints:
        """The place of each catalogue row, or −1."""
        return rows if self.lookup is None else self.lookup.find_rows(rows)

    def places_among(self, ids: Collection[str]) -> Ints:
        """The places of those ids that are candidates."""
        places = self.places(ids)
        return places[places >= 0] if len(places) else places


def find_candidates(query: Query, snapshot: Snapshot) -> CandidateSet:
    if query.request.candidates is None:
        return CandidateSet(snapshot.catalogue)
    scores: ScoreUse = (
        "always" if query.policy.scores == "caller" else "if all" if snapshot.model else "if any"
    )
    return CandidateSet.listed(snapshot.catalogue, query.request.candidates, scores)


def _distinct(candidates: CandidateList) -> CandidateList:
    best: dict[str, float | None] = {}
    for item_id, score in zip(candidates.ids, candidates.scores, strict=True):
        known = best.setdefault(item_id, score)
        if score is not None and (known is None or math.isnan(known) or score > known):
            best[item_id] = score
    # A field of any copy counts, and lists of them add up, so that a repeat cannot hide a banned tag.
    places, fields = {item_id: place for place, item_id in enumerate(best)}, OwnFields()
    for name, values in candidates.fields.items():
        merged = fields[name] = {}
        for old_place, value in values.items():
            first = merged.setdefault(place := places[candidates.ids[old_place]], value)
            if first != value and (isinstance(first, list | str) or isinstance(value, list | str)):
                merged[place] = [*as_labels(first), *as_labels(value)][:MOST_LABELS]
    return replace(CandidateList.of(list(best), list(best.values())), fields=fields)


def _ids_where(packed_ids: bytes, is_chosen: Mask) -> list[str]:
    text = np.frombuffer(packed_ids, np.uint8)
    lengths = np.diff(np.flatnonzero(text == NEWLINE), prepend=-1)
    return unpack_ids(text[is_chosen.repeat(lengths)].tobytes())
