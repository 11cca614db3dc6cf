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
            self.reads_percentiles = True
            self.matches &= ~np.isnan(items.numbers(spec.field))
            self._lifts = spec.lift * self.matches * items.percentiles(spec.field)

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Boost)

    def lifts(self) -> Floats:
        return self._lifts
