"""A frequency cap: withholds an item from a user who has been shown it often enough."""

from collections import Counter

from slatepace.engine.arrays import Ints
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.query import Query
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import FrequencyCap, RuleSpec
from slatepace.state.user import shown_since


class FrequencyCapRule(Rule):
    spec: FrequencyCap

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, FrequencyCap)

    def removes(self, query: Query, candidates: CandidateSet) -> Ints:
        counts = Counter(shown_since(query.user, query.now - self.spec.period) if self.spec.period else ())
        at_cap = [item_id for item_id, count in counts.items() if count >= self.spec.max_impressions]
        places = candidates.places_among(at_cap)
        return places[self.matches[candidates.rows_at(places)]]
