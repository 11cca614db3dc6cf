"""A quota that pins a matching item to one position."""

from slatepace.engine.decoding.rules import Bound
from slatepace.ranking.rules.base import SlateRule
from slatepace.schemas.rules import Quota, RuleSpec


class PinQuota(SlateRule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "pin"

    def constraint(self, k: int, eta: float) -> Bound:
        position = self.spec.position or 1
        return Bound(self.matches, *self.spec.bounds(k), first=position, last=position, eta=eta)
