"""A frequency cap: withholds an item from a user who has been shown it often enough."""

from collections import Counter

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.hashing import stable_fraction
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.query import Query
from slatepace.ranking.rules.base import Rule
from slatepace.schemas.rules import FrequencyCap, RuleSpec
from slatepace.state.user import MOST_OLDER_IMPRESSIONS, older_shown_since, shown_since


class FrequencyCapRule(Rule):
    spec: FrequencyCap

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        return isinstance(spec, FrequencyCap)

    def removes(self, query: Query, candidates: CandidateSet) -> Ints | None:
        since, most = query.now - self.spec.period, self.spec.max_impressions
        if not self.spec.period or not (recent := shown_since(query.user, since)):
            return None
        older = older_shown_since(query.user, since)
        if not len(older):
            places = candidates.places_among(
                [item for item, count in Counter(recent).items() if count >= most]
            )
            return places[self.matches[candidates.table_rows(places)]]
        places = np.flatnonzero(candidates.select(self.matches))
        if len(older) >= MOST_OLDER_IMPRESSIONS:
            # Impressions within the period may have been dropped, so any item could be at its cap.
            return places
        hashes, counts = np.unique(np.append(older, list(map(stable_fraction, recent))), return_counts=True)
        return places[np.isin(candidates.id_hashes(places), hashes[counts >= most])]
