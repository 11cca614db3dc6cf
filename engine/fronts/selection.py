"""Picks the point of a front that suits a preference."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.fronts.build import SUBPROBLEMS
from slatepace.engine.fronts.moead import tchebycheff, weight_vectors

# A lift grows as the root of what it spends, so a demand of d buys nearly the share d of the most lift.
SPENDING_COST = 0.6


class PointSelector:
    """Chooses among a front's points that are within the budget and keep the floors, or come nearest."""

    def __init__(self, values: Floats, kept: Floats, budget: float, floors: Floats) -> None:
        missing = np.where(kept >= 1 - budget - 1e-9, np.maximum(floors - values, 0).sum(axis=1), np.inf)
        self._points = np.flatnonzero(missing <= missing.min() + 1e-12)
        # An objective's unit is the most that the budget can raise it, whatever else that costs.
        ideal = values[np.isfinite(missing)].max(axis=0)
        reach = np.maximum(ideal - values[0], 0.25 * (ideal - values.min(axis=0)))
        self._shortfalls = np.where(reach > 1e-9, (ideal - values[self._points]) / np.maximum(reach, 1e-9), 0)
        # Against the dearest point and not the budget, most of which short lists cannot spend.
        spent = 1 - kept[self._points]
        self._spent = spent / max(spent.max(), 1e-9)

    def best_net_gain(self, demands: Floats) -> int:
        """Spends only as far as the demands outweigh the cost."""
        return int(self._points[np.argmin(self._shortfalls @ demands + SPENDING_COST * self._spent)])

    def best_weighted_sum(self, weights: Floats) -> int:
        return int(self._points[np.argmin(self._shortfalls @ weights)])

    def nearest_subproblem(self, weights: Floats) -> int:
        lattice = weight_vectors(len(weights), SUBPROBLEMS)
        nearest = lattice[np.argmin(((lattice - weights) ** 2).sum(axis=1))]
        return int(self._points[np.argmin([tchebycheff(row, nearest) for row in self._shortfalls])])
