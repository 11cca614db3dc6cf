"""Individuals that are slates: distinct rows of one pool that keep its rules."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import (
    ALLOWED,
    SPENT,
    breach_if_replaced,
    draft_of,
    replace,
    restart,
    total_breach,
)
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.shortlist import shortlist
from slatepace.engine.fronts.moead import Population
from slatepace.engine.fronts.prices import PriceEncoding, deviations, share_kept

ATTEMPTS, CHILD_WORK = 8, 100_000
LARGE_POOL = 1000


@compiled
def _children(pool: Pool, mothers: Ints, fathers: Ints, dice: Floats) -> Ints:
    """Each mother takes one or two items, from the father or the pool, wherever the rules still hold."""
    children, k = mothers.copy(), mothers.shape[1]
    draft = draft_of(pool, mothers[0])
    for child in range(len(children)):
        restart(pool, draft, mothers[child])
        draft.work[ALLOWED] = draft.work[SPENT] + CHILD_WORK
        for attempt in range(ATTEMPTS):
            source, place, second_place, pick, second_pick, luck = dice[child, attempt]
            position, second_position = int(place * k), int(second_place * k)
            item = fathers[child, int(pick * k)] if source < 0.5 else int(pick * len(pool.items))
            if draft.is_used[item]:
                continue
            leaver = replace(pool, draft, position, item)
            if total_breach(pool, draft) > 0:
                # Overlapping rules can let an item in only together with another.
                partner = int(second_pick * len(pool.items))
                if (
                    draft.is_used[partner]
                    or breach_if_replaced(pool, draft, second_position, partner, 0.0) > 0
                ):
                    replace(pool, draft, position, leaver)
                    continue
                replace(pool, draft, second_position, partner)
            if luck < 0.6:
                break
        for position in range(k):
            children[child, position] = draft.slate[position]
    return children


def _slates_of_the_best(pool: Pool, prices: Floats) -> Ints:
    """Decodes only the items that make the shortlist at some row of prices."""
    is_open, classes = np.zeros(len(pool.items), np.int8), QuotaClasses.of(pool.classes)
    terms, is_listed = np.array([*pool.traits.T, pool.relevance]), np.zeros(len(pool.items), bool)
    is_listed[pool.plan] = True
    for weights in np.column_stack([prices[:, :-1], np.ones(len(prices))]):
        is_listed[shortlist(weights @ terms, is_open, pool.relevance, classes, len(pool.plan))] = True
    rows = np.flatnonzero(is_listed)
    return rows[slates_at(pool.part(rows), prices)]


class SlateEncoding:
    """Slates as individuals. `objectives` are columns of `measure`, so relevance can be one of them."""

    def __init__(self, pool: Pool, objectives: Ints, budget: float = np.inf) -> None:
        self._pool, self._objectives, self._budget = pool, objectives, budget
        self._relevance_column = pool.traits.shape[1] + 1
        self.unpriced = slates_at(pool, np.zeros((1, self._relevance_column)))
        self._best_relevance = measure(pool, self.unpriced)[0, -1]

    def seed(self, weights: Floats, rng: np.random.Generator) -> Ints:
        """The decoder's slate at prices in proportion to each weight vector."""
        spreads = deviations([self._pool])
        spreads[spreads == 0] = np.inf
        if np.isfinite(self._budget):
            pricing = PriceEncoding([self._pool], self._objectives, spreads, self._budget)
            return slates_at(self._pool, pricing.prices(pricing.seed(weights, rng)))
        whole = np.zeros((len(weights), self._relevance_column + 1))
        whole[:, self._objectives] = weights
        per_relevance = (self._pool.relevance.std() or 1.0) / np.maximum(whole[:, -1:], 1e-3)
        prices = whole[:, :-1] / spreads * per_relevance
        return (
            slates_at(self._pool, prices)
            if len(self._pool.items) <= LARGE_POOL
            else _slates_of_the_best(self._pool, prices)
        )

    def vary(self, mothers: Ints, fathers: Ints, rng: np.random.Generator) -> Ints:
        return _children(self._pool, mothers, fathers, rng.random((len(mothers), ATTEMPTS, 6)))

    def evaluate(self, genomes: Ints) -> Population:
        measures = measure(self._pool, genomes)
        excess = np.maximum(1 - share_kept(measures[:, -1], self._best_relevance) - self._budget, 0)
        # Rounded, or the same items in another order could pass for a different point.
        return Population(genomes, np.ascontiguousarray(measures[:, self._objectives].round(12)), excess)
