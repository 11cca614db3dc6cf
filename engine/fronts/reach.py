"""Cuts a pool to the rows that prices can bring into its slate, which makes it quicker to decode."""

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import ALLOWED, breach_if_replaced, draft_of
from slatepace.engine.decoding.paced import SLATE_WORK, slates_at
from slatepace.engine.decoding.pool import SHOWN_PENALTY, Pool


@compiled
def _is_in_reach(fields: tuple, slate: Ints) -> Mask:
    pool = Pool(*fields)
    draft, is_kept = draft_of(pool, slate), np.ones(len(pool.items), np.bool_)
    # Under sums and rules on positions, one swap can pay for another.
    if draft.needs_trials or draft.order_matters:
        return is_kept
    draft.work[ALLOWED], lowest, highest, weakest = SLATE_WORK, np.inf, -np.inf, np.inf
    for bias in pool.bias:
        if bias > -SHOWN_PENALTY / 2:
            lowest, highest = min(lowest, bias), max(highest, bias)
    for item in slate:
        weakest = min(weakest, pool.relevance[item])
    # A lifted item that leaves may give relevance back.
    spare = len(slate) * (pool.budget + max(highest - lowest, 0.0))
    for item in range(len(is_kept)):
        freed = np.inf
        for position, leaver in enumerate(slate):
            if pool.relevance[leaver] < freed and breach_if_replaced(pool, draft, position, item, 0.0) == 0:
                freed = pool.relevance[leaver]
        is_kept[item] = pool.relevance[item] >= (freed if freed < np.inf else weakest) - spare
    for item in slate:
        is_kept[item] = True
    return is_kept


def within_budget(pool: Pool) -> Pool:
    """Without the rows that would overspend the budget in place of any item of the unpriced slate.

    About one slate in a hundred then takes another path, so it serves a search and not a promise.
    """
    [slate] = slates_at(pool, np.zeros((1, pool.traits.shape[1] + 1)))
    return pool._replace(plan=slate).part(_is_in_reach(pool[:], slate).nonzero()[0])
