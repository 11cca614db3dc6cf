"""Answers a request's `why`: what became of each item that it asks about."""

from collections import Counter
from functools import cached_property

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.outcome import Outcome, outcomes
from slatepace.engine.decoding.pool import BARRED, SHOWN, Pool
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.exploration import EXPLORATION
from slatepace.schemas.outputs import Why

MOST_SWAPS = 8


def why_of(slate: DecodedSlate) -> dict[str, Why]:
    ids = list(dict.fromkeys(slate.query.request.why))
    places = slate.candidates.places(ids)
    fates = _Fates(slate, places[places >= 0])
    return {item_id: fates.of(item_id, place) for item_id, place in zip(ids, places.tolist(), strict=True)}


class _Fates:
    """What the answers for the candidates at the `asked` places have in common."""

    def __init__(self, slate: DecodedSlate, asked: Ints) -> None:
        self._slate, self._precedence = slate, slate.features().precedence
        self._served = slate.pool.items[slate.decoded.rows] if slate.pool and slate.decoded else asked[:0]
        self._places = np.append(self._served, asked)
        least = slate.scores[asked].min(initial=np.inf)
        rivals = np.flatnonzero((slate.scores >= least) & (slate.states != BARRED))
        self._rivals, self._rival_scores = rivals, slate.scores.take(rivals)

    def of(self, item_id: str, place: int) -> Why:
        slate, served = self._slate, self._served
        cause, candidates = slate.removed_by.get(item_id), slate.candidates
        if place < 0 and slate.query.request.candidates is None and candidates.catalogue.is_member(item_id):
            # Retrieval left it out of a large catalogue, so it has no score.
            return Why(cause="removed", rule=cause) if cause else Why(cause="outranked")
        if place < 0 or not (cause or slate.states[place] != BARRED):
            return Why(cause="not_a_candidate")
        score, precedence = slate.scores[place], self._precedence[place]
        is_tie_lost = self._precedence[self._rivals[self._rival_scores == score]] > precedence
        rank = 1 + int(np.count_nonzero(self._rival_scores > score) + np.count_nonzero(is_tie_lost))
        if place in served:
            return Why(cause="served", relevance_rank=rank)
        if cause:
            return Why(cause="removed", rule=cause, relevance_rank=rank)
        if slate.states[place] == SHOWN:
            return Why(cause="waiting", relevance_rank=rank)
        scores = slate.scores[served]
        weaker = np.flatnonzero(
            np.where(scores == score, self._precedence[served] <= precedence, scores < score)
        )
        if not len(weaker) and len(served) == slate.query.request.k:
            return Why(cause="outranked", relevance_rank=rank)
        weakest_first = weaker[np.argsort(scores[weaker], kind="stable")]
        return Why(cause="displaced", rule=self._displacing_rule(place, weakest_first), relevance_rank=rank)

    def _displacing_rule(self, place: int, positions: Ints) -> str | None:
        """The rule that most often keeps the item from weaker ones' positions, or None: the objectives."""
        slate, weaker = self._slate, self._served[positions]
        objections = self._objections(place, positions[:MOST_SWAPS]) if slate.rules.quotas else Counter()
        if objections or not len(weaker):
            return max(objections, key=objections.__getitem__, default=None)
        pair = np.array([weaker[0], place])
        rows = slate.candidates.table_rows(pair)
        lifts = {rule.name: own[rows] for rule in slate.rules.boosts if (own := rule.lifts()) is not None}
        lifts |= {own.rule.name: own.at(pair) for own in slate.traffic}
        gaps = {name: own[0] - own[1] for name, own in lifts.items()}
        if max(gaps.values(), default=0) > 0:
            return max(gaps, key=gaps.__getitem__)
        return EXPLORATION if slate.explored and slate.explored.place in weaker else None

    def _objections(self, place: int, positions: Ints) -> Counter[str]:
        """How often each quota fares worse with the item at these positions or, with none, at the end."""
        rows, row = np.arange(len(self._served)), self._places.tolist().index(place)
        trials = [outcomes(self._pool, np.where(rows == position, row, rows)) for position in positions]
        return Counter(
            quota.name
            for after in trials or [self._slate.quota_outcomes(np.append(self._served, place))]
            for quota, old, new in zip(self._slate.rules.quotas, self._as_served, after, strict=True)
            if not new.met and (old.met or abs(new.achieved - new.target) > abs(old.achieved - old.target))
        )

    @cached_property
    def _pool(self) -> Pool:
        return self._slate.quota_pool(self._places, len(self._served))

    @cached_property
    def _as_served(self) -> list[Outcome]:
        rows = np.arange(len(self._served))
        return outcomes(self._pool, rows) if len(rows) else self._slate.quota_outcomes(rows)
