"""A boost: lifts the items that match, by a fixed amount or by their percentile in a field."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import Boost, RuleSpec
from slatepace.state.item_table import ItemTable


class BoostRule(Rule):
    def __init__(self, spec: Boost, items: ItemTable, now: float) -> None:
        super().__init__(spec, items, now)
        self._lifts = spec.lift * self.matches
        if spec.field:
            values = items.numbers(spec.field)
            self.matches &= ~np.isnan(values)
            self._lifts = spec.lift * self.matches * _percentiles(values, items.reference_numbers(spec.field))

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Boost)

    def lifts(self) -> Floats:
        return self._lifts


def _percentiles(values: Floats, reference: Floats) -> Floats:
    """From 0 for the lowest of the reference values to 1 for the highest. Equal values share their mean."""
    ordered = np.sort(reference[~np.isnan(reference)])
    ranks = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1) / 2
    return np.clip(ranks / (len(ordered) - 1), 0, 1) if len(ordered) > 1 else np.full(len(values), 0.5)
