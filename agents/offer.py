"""The candidates that one request draws on."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from slatepace.agents.catalogue import Catalogue, looked_up
from slatepace.engine.arrays import Floats, Ints
from slatepace.schemas.candidates import Candidate

A = TypeVar("A", bound=np.ndarray)


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    best: dict[str, Candidate] = {}
    for candidate in candidates:
        known, score = best.setdefault(candidate.item_id, candidate).score, candidate.score
        if score is not None and (known is None or math.isnan(known) or score > known):
            best[candidate.item_id] = candidate
    return list(best.values())


class Offer(NamedTuple):
    """The whole catalogue, or with `rows` some of it and perhaps items outside it. A place is an index."""

    catalogue: Catalogue
    ids: list[str]
    rows: Ints | None = None
    place_of: dict[str, int] | None = None
    given_scores: Floats | None = None

    @classmethod
    def whole(cls, catalogue: Catalogue) -> "Offer":
        return cls(catalogue, catalogue.ids)

    @classmethod
    def part(cls, catalogue: Catalogue, ids: list[str]) -> "Offer":
        return cls(catalogue, ids, catalogue.indices(ids), dict(zip(ids, range(len(ids)), strict=True)))

    @classmethod
    def listed(cls, catalogue: Catalogue, candidates: list[Candidate], has_model: bool) -> "Offer":
        """A repeated candidate keeps its best score. With no model, one without a score goes last."""
        offer = cls.part(catalogue, [candidate.item_id for candidate in candidates])
        if len(offer.place_of or ()) < len(candidates):
            return cls.listed(catalogue, _distinct(candidates), has_model)
        values = [candidate.score for candidate in candidates]
        unscored = values.count(None)
        is_scored = unscored == 0 or (unscored < len(values) and not has_model)
        return offer._replace(given_scores=np.array(values, float)) if is_scored else offer

    def take(self, by_row: A) -> A:
        return by_row if self.rows is None else by_row[self.rows]  # type: ignore[return-value]

    def rows_at(self, places: Ints) -> Ints:
        return places if self.rows is None else self.rows[places]

    def places(self, ids: Iterable[str]) -> Ints:
        """One for each id, or −1."""
        if self.place_of is None:
            return self.catalogue.indices(ids)
        return looked_up(ids, self.place_of)

    def places_among(self, ids: Iterable[str]) -> Ints:
        places = self.places(ids)
        return places[places >= 0]
