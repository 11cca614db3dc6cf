"""The depth objective: the share of an item that people get through."""

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.ranking.objectives.base import Objective, smoothed_rate
from slatepace.state.item_arrays import ItemArrays

PRIOR_DEPTHS = 5.0


class Depth(Objective):
    name = "depth"

    def rate(self, items: ItemArrays) -> Floats:
        counts = items.counts
        return smoothed_rate(items, counts[:, counted.DEPTH], counts[:, counted.DEPTHS], PRIOR_DEPTHS)
