"""Answers a request's `why`: what became of each item that it asks about."""

from collections import Counter

import numpy as np

from slatepace.engine.decoding.pool import BARRED, SHOWN
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.exploration import EXPLORATION
from slatepace.schemas.outputs import Why

MOST_SWAPS = 8


def why_of(slate: DecodedSlate) -> dict[str, Why]:
    ids = list(dict.fromkeys(slate.query.request.why))
    served = slate.pool.items[slate.decoded.rows].tolist() if slate.pool and slate.decoded else []
    places = slate.candidates.places(ids).tolist()
    return {item_id: _why(slate, item_id, place, served) for item_id, place in zip(ids, places, strict=True)}


def _why(slate: DecodedSlate, item_id: str, place: int, served: list[int]) -> Why:
    cause, is_eligible = slate.removed_by.get(item_id), slate.states != BARRED
    if place < 0 and slate.query.request.candidates is None and slate.candidates.catalogue.is_member(item_id):
        # Retrieval left it out of a large catalogue, so it has no score.
        return Why(cause="removed", rule=cause) if cause else Why(cause="outranked")
    if place < 0 or not (cause or is_eligible[place]):
        return Why(cause="not_a_candidate")
    scores, precedence = slate.scores, slate.features().precedence
    is_ahead = (scores > scores[place]) | ((scores == scores[place]) & (precedence > precedence[place]))
    rank = 1 + int(np.count_nonzero(is_ahead & is_eligible))
    if place in served:
        return Why(cause="served", relevance_rank=rank)
    if cause:
        return Why(cause="removed", rule=cause, relevance_rank=rank)
    if slate.states[place] == SHOWN:
        return Why(cause="waiting", relevance_rank=rank)
    weaker = [other for other in served if not is_ahead[other]]
    if not weaker and len(served) == slate.query.request.k:
        return Why(cause="outranked", relevance_rank=rank)
    return Why(cause="displaced", rule=_displacing_rule(slate, place, served, weaker), relevance_rank=rank)


def _displacing_rule(slate: DecodedSlate, place: int, served: list[int], weaker: list[int]) -> str | None:
    """The rule that most often keeps the item from the place of a weaker one. None means the objectives."""
    leavers = sorted(weaker, key=slate.scores.__getitem__)[:MOST_SWAPS]
    swaps = [[place if other == leaver else other for other in served] for leaver in leavers]
    before, objections = slate.quota_outcomes(np.array(served, int)), Counter[str]()
    for swapped in swaps or [[*served, place]]:
        after = slate.quota_outcomes(np.array(swapped))
        for quota, old, new in zip(slate.rules.quotas, before, after, strict=True):
            is_worse = not new.met and (
                old.met or abs(new.achieved - new.target) > abs(old.achieved - old.target)
            )
            if is_worse:
                objections[quota.name] += 1
    if objections or not leavers:
        return max(objections, key=objections.__getitem__, default=None)
    pair = slate.candidates.table_rows(np.array([leavers[0], place]))
    gaps = {
        rule.name: -np.diff(lifts[pair])[0]
        for rule in slate.rules.boosts
        if (lifts := rule.lifts()) is not None
    }
    gaps |= {own.rule.name: -np.diff(own.at(np.array([leavers[0], place])))[0] for own in slate.traffic}
    if max(gaps.values(), default=0) > 0:
        return max(gaps, key=gaps.__getitem__)
    return EXPLORATION if slate.explored and slate.explored.place in weaker else None
