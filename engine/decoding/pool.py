"""One request's shortlisted candidates, in the form that decoders work on."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask

OPEN, SHOWN, BARRED = 0, 1, 2
NO_CATEGORY, UNCATEGORISED = 0, 1
BY_ROW = ("items", "relevance", "bias", "traits", "categories", "category_weight", "amounts", "keys", "kinds")


class Features(NamedTuple):
    """What the objectives see of each candidate, and the order in which equal scores are taken.

    `traits` has a column for each objective that adds up over items. Rows of `categories` are padded
    with NO_CATEGORY and hold at least one other value.
    """

    traits: Floats
    categories: Ints
    precedence: Floats

    @classmethod
    def plain(cls, size: int) -> "Features":
        categories = np.full((size, 1), UNCATEGORISED, np.int32)
        return cls(np.zeros((size, 0)), categories, -np.arange(size, dtype=float))

    def of(self, candidates: Ints) -> "Features":
        return Features._make(part.take(candidates, axis=0) for part in self)


class Pool(NamedTuple):
    """Best first. A score is `floor + unit × relevance`, and the best k have a mean relevance of 1.

    `plan` is a slate that keeps `limits`, which are those `asked` wherever the candidates allow it.
    """

    items: Ints
    relevance: Floats
    bias: Floats
    traits: Floats
    categories: Ints
    category_weight: Floats
    amounts: Floats
    keys: Ints
    key_rule: Ints
    kinds: Ints
    is_count: Mask
    asked: Floats
    limits: Floats
    plan: Ints
    floor: float
    unit: float

    def part(self, rows: Ints) -> "Pool":
        """Some rows, in rising order, which must include the plan's."""
        by_row = {name: getattr(self, name).take(rows, axis=0) for name in BY_ROW}
        return self._replace(**by_row, plan=np.searchsorted(rows, self.plan))
