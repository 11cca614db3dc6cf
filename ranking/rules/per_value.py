"""A quota on how many items may share a value of a field, such as one item for each author."""

import numpy as np

from slatepace.engine.decoding.rules import Cap
from slatepace.ranking.rules.base import SlateRule
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.item_table import ItemTable


class PerValueQuota(SlateRule):
    def __init__(self, spec: Quota, items: ItemTable, now: float) -> None:
        super().__init__(spec, items, now)
        self._keys = np.where(self.matches[:, None], items.field(spec.per or "").codes[: items.rows], -1)
        self._covered = self._keys[:, 0] >= 0

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "per-value"

    def constraint(self, k: int, eta: float) -> Cap:
        return Cap(self._keys, self.spec.bounds(k)[1], self.spec.within, self.spec.top, eta)
