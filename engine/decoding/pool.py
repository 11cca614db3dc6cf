"""One request's shortlisted candidates, in the form that decoders work on."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask

OPEN, SHOWN, BARRED = 0, 1, 2
NO_CATEGORY, UNCATEGORISED = 0, 1
# In relevance. Each far outweighs those before it, so a shown item returns only to fill a slate or a quota.
LEAST_RELEVANCE, LARGEST_LIFT, READY_MADE_LIFT, SHOWN_PENALTY = -1e3, 2e3, 1e4, 1e6
BY_ROW = (
    "items",
    "relevance",
    "bias",
    "traits",
    "categories",
    "category_weight",
    "amounts",
    "keys",
    "classes",
)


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
    """One request's shortlisted candidates, a row each and best first, with its rules and a plan.

    Attributes:
        items: Each row's index among the candidates.
        relevance: A score is `floor + unit × relevance`, and the best k have a mean relevance of 1.
        bias: Lifts and the penalty on shown items. They steer the slate, and count toward no budget.
        traits, categories: As in `Features`. `category_weight` scales a row's categories to unit length.
        amounts, keys, key_rule, classes, is_count: As in `RuleArrays`.
        asked: The rules' limits, as asked.
        limits: The same, widened where the candidates cannot meet them.
        plan: The rows of a slate that keeps `limits`.
        budget: The most mean relevance that objectives may spend.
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
    classes: Ints
    is_count: Mask
    asked: Floats
    limits: Floats
    plan: Ints
    floor: float
    unit: float
    budget: float

    def part(self, rows: Ints) -> "Pool":
        """Some rows, in rising order, which must include the plan's."""
        by_row = {name: getattr(self, name).take(rows, axis=0) for name in BY_ROW}
        return self._replace(**by_row, plan=np.searchsorted(rows, self.plan))
