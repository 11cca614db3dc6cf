"""The default decoder on one slate from start to end, in one compiled call that also steps SASRec.

A slate's pool, history and candidates then stay in the processor's cache, and Python sees no position.
"""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place
from slatepace.engine.decoding.paced import pick, start
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.models.kernels import CpuModel, Rows, checked_items, room_to_step, score, step


@compiled_in_place
def feed_back(
    base: Floats, before: Floats, after: Floats, items: Ints, strength: float, relevance: Floats
) -> None:
    """Sets `relevance` to `base` plus the change in the model's logits since the slate began.

    Only a change against the pool's mean counts, so items new to the model keep their place.
    """
    total, known = np.float64(0), 0
    for row in range(len(items)):
        change = after[row] - before[row]
        if items[row] >= 0 and np.isfinite(change):
            total, known = total + change, known + 1
    mean = total / known
    for row in range(len(items)):
        change = after[row] - before[row]
        relevance[row] = base[row] + (
            strength * (change - mean) if items[row] >= 0 and np.isfinite(change) else 0
        )


@compiled
def whole_slate(
    fields: tuple, prices: Floats, session: tuple, row: int, items: Ints, strength: float
) -> tuple[Ints, Floats, Floats, Ints]:
    """From a pool's fields to those of a `Decoded`. `session` is `CpuSession.compiled_arrays`."""
    pool = Pool(*fields)
    k, (draft, progress), relevance = len(pool.plan), start(pool, prices), pool.relevance.copy()
    relevances, multipliers, forced = np.empty(k), np.empty((k, len(pool.limits))), np.zeros(k, np.int64)
    model, rows = CpuModel(*session[0]), Rows(*session[1])
    listed, moving = checked_items(model, items), np.full(1, row)
    room = room_to_step(model, rows, len(moving))
    before, after = np.empty(len(items), np.float32), np.empty(len(items), np.float32)
    score(model, rows, row, listed, before)
    for position in range(k):
        chosen = pick(pool, draft, progress, prices[-1], position, relevance, multipliers, forced)
        relevances[position] = relevance[chosen]
        if position + 1 < k and items[chosen] >= 0:
            step(model, rows, moving, items[chosen : chosen + 1], room)
            score(model, rows, row, listed, after)
            feed_back(pool.relevance, before, after, items, strength, relevance)
    return draft.slate, relevances, multipliers, forced
