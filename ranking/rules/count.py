"""A quota on how many items of a slate match: a count or a share, of all positions or the top ones."""

from slatepace.engine.decoding.rules import Bound
from slatepace.ranking.rules.base import SlateRule
from slatepace.schemas.rules import Quota, RuleSpec


class CountQuota(SlateRule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "count"

    def constraint(self, k: int, eta: float) -> Bound:
        return Bound(self.matches, *self.spec.bounds(k), last=self.spec.top, eta=eta)
