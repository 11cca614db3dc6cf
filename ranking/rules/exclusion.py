"""An exclusion: removes the items that match, whatever else asks for them."""

from slatepace.engine.arrays import Mask
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import Exclusion, RuleSpec


class ExclusionRule(Rule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Exclusion)

    def bans(self) -> Mask:
        return self.matches
