"""The novelty objective: how few people have taken an item."""

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.ranking.objectives.base import Objective, popularity
from slatepace.state.item_arrays import ItemArrays


class Novelty(Objective):
    name = "novelty"

    def rate(self, items: ItemArrays) -> Floats:
        return 1 - popularity(items.counts[:, counted.YEARS])
