"""The value objective: an item's listed value, or else its events' mean, against the 99th percentile."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.ranking.objectives.base import Objective
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.item_arrays import ItemArrays


class Value(Objective):
    name = "value"

    def rate(self, items: ItemArrays) -> Floats:
        values = _values(items)
        return _scaled(values, values)

    def rate_own(self, items: ItemArrays, table: CandidateTable, listed: Floats) -> Floats:
        if not table.has_own("value"):
            return listed
        own, usual = np.maximum(table.numbers("value"), 0), items.derived(_values)
        among = usual if usual.any() else np.nan_to_num(np.maximum(table.compared("value").numbers, 0))
        return np.where(np.isnan(own), listed, _scaled(own, among))


def _values(items: ItemArrays) -> Floats:
    listed = items.catalogue.numbers("value")
    observed = items.counts[:, counted.VALUE] / np.maximum(items.counts[:, counted.VALUES], 1e-12)
    return np.maximum(np.where(np.isnan(listed), observed, listed), 0)


def _scaled(values: Floats, among: Floats) -> Floats:
    return np.minimum(values / np.quantile(among[among > 0], 0.99), 1) if among.any() else values
