"""A quota that pins a matching item to one position."""

from slatepace.engine.decoding.outcome import Outcome
from slatepace.engine.decoding.rules import Bound
from slatepace.ranking.rules.base import SlateRule
from slatepace.schemas.outputs import QuotaOutcome
from slatepace.schemas.rules import Quota, RuleSpec


class PinQuota(SlateRule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "pin"

    def constraint(self, k: int, eta: float) -> Bound:
        position = self.spec.position or 1
        return Bound(self.matches, *self.spec.bounds(k), first=position, last=position, eta=eta)

    def outcome(self, counted: Outcome, k: int) -> QuotaOutcome:
        if (self.spec.position or 1) > k:
            reason = f"the slate has only {k} positions"
            return QuotaOutcome(name=self.name, target=1, achieved=0, met=False, reason=reason)
        return super().outcome(counted, k)
