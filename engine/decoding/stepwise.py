"""The default decoder over a batch, a position at a time, for a model that runs outside compiled code."""

from collections.abc import Sequence

import numpy as np
from numba.typed import List

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import Draft
from slatepace.engine.decoding.paced import Progress, pick, start
from slatepace.engine.decoding.pool import Pool

# The last is the price of diversity.
Started = tuple[Pool, Draft, Progress, float]


@compiled
def _started(pool: Pool, prices: Floats) -> Started:
    draft, progress = start(pool, prices)
    return pool, draft, progress, prices[-1]


@compiled
def _batch_of(pool: Pool, prices: Floats) -> list[Started]:
    batch = List()
    batch.append(_started(pool, prices))
    return batch


@compiled
def _extend(batch: list[Started], pool: Pool, prices: Floats) -> None:
    batch.append(_started(pool, prices))


@compiled
def _pick_each(
    batch: list[Started], position: int, relevance: Floats, multipliers: Floats, forced: Ints
) -> Ints:
    chosen = np.zeros(len(batch), np.int64)
    for row in range(len(batch)):
        pool, draft, progress, price = batch[row]
        if position < len(pool.plan):
            chosen[row] = pick(
                pool, draft, progress, price, position, relevance[row], multipliers[row], forced[row]
            )
    return chosen


class PacedDecoder:
    def __init__(self, pools: Sequence[Pool], prices: Floats) -> None:
        self._batch = _batch_of(pools[0], prices[0])
        for row in range(1, len(pools)):
            _extend(self._batch, pools[row], prices[row])

    def pick(self, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> Ints:
        return _pick_each(self._batch, position, relevance, multipliers, forced)
