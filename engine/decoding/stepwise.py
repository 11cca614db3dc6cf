"""The default decoder over a batch, a position at a time, for a model that runs outside compiled code."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import Draft
from slatepace.engine.decoding.paced import Progress, pick, start
from slatepace.engine.decoding.pool import Pool


@compiled
def _pick(parts: tuple, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> int:
    pool, draft, progress = Pool(*parts[0]), Draft(*parts[1]), Progress(*parts[2])
    return pick(pool, draft, progress, parts[3], position, relevance, multipliers, forced)


class PacedDecoder:
    """The default `Decoder`."""

    def __init__(self, pools: Sequence[Pool], prices: Floats) -> None:
        self._slates = [
            (len(pool.plan), (pool[:], *map(tuple, start(pool, own)), float(own[-1])))
            for pool, own in zip(pools, prices, strict=True)
        ]

    def pick(self, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> Ints:
        rows = zip(self._slates, relevance, multipliers, forced, strict=True)
        return np.array([_pick(parts, position, *row) if position < k else 0 for (k, parts), *row in rows])
