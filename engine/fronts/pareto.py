"""Dominance and crowding, with every objective maximised (Deb and others, 2002)."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled


@compiled
def is_nondominated(values: Floats, settled: int) -> Mask:
    """Which rows no other row beats. Of equal rows only the first is kept.

    The first `settled` rows are known not to beat each other.
    """
    kept = np.ones(len(values), np.bool_)
    for one in range(settled, len(values)):
        for other in range(one):
            if kept[other]:
                is_better = is_worse = False
                for objective in range(values.shape[1]):
                    is_better |= values[one, objective] > values[other, objective]
                    is_worse |= values[one, objective] < values[other, objective]
                if not is_better:
                    kept[one] = False
                    break
                kept[other] = is_worse
    return kept


def crowding_distances(values: Floats) -> Floats:
    distances = np.zeros(len(values))
    for column in values.T:
        order = np.argsort(column, kind="stable")
        ordered = column[order]
        if extent := ordered[-1] - ordered[0]:
            distances[order[1:-1]] += (ordered[2:] - ordered[:-2]) / extent
            distances[order[[0, -1]]] = np.inf
    return distances


def thinned(values: Floats, size: int) -> Ints:
    """The least crowded rows. They go a few at a time, or both of two close rows would be lost."""
    kept = np.arange(len(values))
    while len(kept) > size:
        leaving = max((len(kept) - size + 1) // 2, min(len(kept) - size, 4))
        kept = np.sort(kept[np.argsort(crowding_distances(values[kept]), kind="stable")[leaving:]])
    return kept
