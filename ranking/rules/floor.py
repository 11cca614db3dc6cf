"""A floor: some exposure in each period for every value of a field, such as every seller."""

from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import Quota, RuleSpec


class FloorRule(Rule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Quota) and spec.kind == "floor"
