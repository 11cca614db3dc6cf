"""A quota on the total of a numeric field over a slate's matching items."""

import numpy as np

from slatepace.engine.decoding.rules import AMOUNT_BANDS, Bound
from slatepace.ranking.rules.base import SlateRule, has_field
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.item_table import ItemTable


class TotalQuota(SlateRule):
    reads_percentiles = True

    def __init__(self, spec: Quota, items: ItemTable, now: float) -> None:
        super().__init__(spec, items, now)
        self._covered = self.matches & has_field(items, spec.sum or "")
        self._amounts = np.nan_to_num(items.numbers(spec.sum or ""), posinf=0, neginf=0) * self.matches
        bands = np.minimum(items.percentiles(spec.sum or "") * AMOUNT_BANDS + 1, AMOUNT_BANDS)
        self.bands = (bands * (self._amounts != 0)).astype(np.int8)

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "total"

    def constraint(self, k: int, eta: float) -> Bound:
        return Bound(self._amounts, *self.spec.bounds(k), last=self.spec.top, eta=eta)
