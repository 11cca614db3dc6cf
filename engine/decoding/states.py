"""Raises candidates' states, from OPEN to SHOWN or BARRED, and counts those that change."""

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.pool import BARRED


@compiled
def raise_at(states: Ints, places: Ints, state: int) -> int:
    """A place may come twice, and −1 is none."""
    count = 0
    for place in places:
        if 0 <= place < len(states) and states[place] < state:
            states[place], count = state, count + 1
    return count


@compiled
def bar_where(states: Ints, is_barred: Mask) -> int:
    count = np.int64(0)
    for place in range(len(states)):
        count += is_barred[place] & (states[place] != BARRED)
        states[place] = BARRED if is_barred[place] else states[place]
    return int(count)
