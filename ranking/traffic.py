"""The part of steering that pays debts over traffic: each paced rule's lifts for one request."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.gather import scale_of
from slatepace.engine.decoding.pool import LARGEST_LIFT, OPEN, SHOWN
from slatepace.engine.hashing import stable_hash
from slatepace.engine.multipliers import scale_of_lifts
from slatepace.ranking.candidates import NOWHERE
from slatepace.ranking.narrowing import best_places
from slatepace.ranking.rules.paced import PacedRule
from slatepace.ranking.score import ScoredCandidates
from slatepace.state.snapshot import Snapshot
from slatepace.state.traffic import Pace


class RuleLifts(NamedTuple):
    """One paced rule in one request. `codes` and `lifts` have a row for each candidate.

    `withheld` are the places of a campaign's items beyond the most that the slate may hold. `draw` is 64
    random bits that are the same on a retry.
    """

    rule: PacedRule
    key: str
    pace: Pace | None
    draw: int
    codes: Ints
    lifts: Floats | None
    withheld: Ints

    def at(self, places: Ints) -> Floats:
        """The lift of each of these candidates."""
        return np.zeros(len(places)) if self.lifts is None else self.lifts[places].sum(axis=1)


def traffic_lifts(scored: ScoredCandidates, snapshot: Snapshot, length: int) -> list[RuleLifts]:
    """For a slate that will be served at this `length`."""
    if not scored.rules.paced:
        return []
    unit = _unit_of(scored)
    return [_rule_lifts(rule, scored, snapshot, unit, length) for rule in scored.rules.paced]


def _unit_of(scored: ScoredCandidates) -> float:
    """The unit of relevance that the request's pool will have. The order of ties does not change it."""
    scores, states, k = scored.scores, scored.states, scored.k
    best = best_places(scores, states, scores, 2 * k) if k else NOWHERE
    return scale_of(scores, states, best, min(k, len(best)))[1] if len(best) else 1.0


def _rule_lifts(
    rule: PacedRule, scored: ScoredCandidates, snapshot: Snapshot, unit: float, length: int
) -> RuleLifts:
    query, key = scored.query, scored.query.variant.paced_keys[rule.name]
    pace = snapshot.pace_of(key, rule.spec)
    draw = stable_hash(key, query.request.request_id, query.row.name if query.row else "")
    codes, lifts, withheld = scored.candidates.select(rule.codes), None, NOWHERE
    if pace:
        scale = scale_of_lifts(pace.usual_unit, unit)
        lifts = pace.multipliers_of(rule.labels).lifts(codes, scored.scores, scored.states, draw, scale)
    if (most := rule.most_in_slate(length, pace, query.traffic, key)) is not None:
        members = np.flatnonzero((codes[:, 0] >= 0) & (scored.states <= SHOWN))
        if len(members) > most:
            worst_last = np.where(scored.states[members] == OPEN, -scored.scores[members], np.inf)
            lifts = np.zeros(codes.shape) if lifts is None else lifts
            if np.count_nonzero(lifts[members]) == 1:
                # The one lifted item stays, also if others tie with it.
                worst_last[lifts[members, 0] > 0] = -np.inf
            withheld = members[np.argpartition(worst_last, most)[most:]]
            lifts[withheld] = -LARGEST_LIFT
    return RuleLifts(rule, key, pace, draw, codes, lifts, withheld)


def with_traffic(states: Ints, traffic: Sequence[RuleLifts]) -> tuple[Ints, Floats | None]:
    """The candidates' states under the paced rules, and the sum of those rules' lifts.

    A withheld item waits as a shown one does, so it is served only to fill a slate or a slate quota.
    """
    lifts = None
    for own in traffic:
        if own.lifts is not None:
            added = own.lifts[:, 0] if own.lifts.shape[1] == 1 else own.lifts.sum(axis=1)
            lifts = added if lifts is None else lifts + added
        if len(own.withheld):
            states = states.copy()
            states[own.withheld] = SHOWN
    return states, lifts
