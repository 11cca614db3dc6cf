"""The value objective: an item's listed value, or else its events' mean, against the 99th percentile."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.ranking.objectives.base import Objective
from slatepace.state.item_arrays import ItemArrays


class Value(Objective):
    name = "value"

    def rate(self, items: ItemArrays) -> Floats:
        listed = items.catalogue.numbers("value")
        observed = items.counts[:, counted.VALUE] / np.maximum(items.counts[:, counted.VALUES], 1e-12)
        values = np.maximum(np.where(np.isnan(listed), observed, listed), 0)
        return np.minimum(values / np.quantile(values[values > 0], 0.99), 1) if values.any() else values
