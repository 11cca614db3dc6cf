"""A campaign: a count of slots or impressions for the matching items, between two times."""

from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import Campaign, RuleSpec


class CampaignRule(Rule):
    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, Campaign)
