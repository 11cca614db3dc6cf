"""Stage 4, steer: the preference picks a point on the front, and the candidates are cut to a pool."""

from dataclasses import dataclass, replace

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.loop import DECODERS, decode
from slatepace.engine.decoding.pool import BARRED, OPEN, READY_MADE_LIFT, Pool
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.rules import LimitsAt
from slatepace.engine.decoding.shortlist import DEPTH
from slatepace.engine.multipliers import spare_lifts
from slatepace.ranking.candidates import NOWHERE
from slatepace.ranking.exploration import Exploration, draw_new_item
from slatepace.ranking.narrowing import falls_short, likely_places, part_of
from slatepace.ranking.objectives import OBJECTIVES
from slatepace.ranking.point import front_for, point_for, prices_at
from slatepace.ranking.preference import Preference, preference_for
from slatepace.ranking.rule_set import LARGE_TABLE
from slatepace.ranking.score import ScoredCandidates
from slatepace.ranking.traffic import RuleLifts, traffic_lifts, with_traffic
from slatepace.schemas.outputs import Front
from slatepace.state.snapshot import Snapshot


@dataclass
class SteeredPool(ScoredCandidates):
    """Scored candidates with the `pool` to decode (None if none is left) and the objectives' `prices`.

    A ready-made `point` is a whole slate of the front. `traffic` has the lifts of each paced rule.
    """

    preference: Preference
    front: Front | None
    point: int | None
    is_ready_made: bool
    prices: Floats
    explored: Exploration | None
    traffic: list[RuleLifts]
    pool: Pool | None


def steer(scored: ScoredCandidates, snapshot: Snapshot, preference: Preference | None = None) -> SteeredPool:
    """`preference` is the user's, if the caller has it already."""
    query, point, pool = scored.query, None, None
    preference, explored = (
        preference or preference_for(query, scored.interactions, snapshot),
        None if query.is_stale else draw_new_item(scored),
    )
    if (front := front_for(query, snapshot)) and scored.k:
        point = point_for(front, query.variant, preference, of_slates=True) if _is_plain(scored) else None
        pool = None if point is None else _ready_made_pool(scored, explored, front.points[point].slate or [])
        if pool is None:
            point = point_for(front, query.variant, preference, of_slates=False)
    is_ready_made = pool is not None
    traffic = traffic_lifts(scored, snapshot, scored.k)
    if scored.k and pool is None:
        pool = _paced_pool(scored, explored, traffic)
    # Hard maximums can shorten the slate.
    k = len(pool.plan) if pool else 0
    if 0 < k < scored.k and traffic:
        # A campaign's share is of the slate as served.
        shorter = traffic_lifts(scored, snapshot, k)
        if any(len(new.withheld) > len(old.withheld) for old, new in zip(traffic, shorter, strict=True)):
            traffic, pool = shorter, _paced_pool(scored, explored, shorter)
            k = len(pool.plan)
    pool = pool if k else None
    return SteeredPool(
        **vars(scored if k == scored.k else replace(scored, k=k)),
        preference=preference,
        front=front,
        point=point,
        is_ready_made=is_ready_made,
        prices=prices_at(front, point),
        explored=explored,
        traffic=traffic,
        pool=pool,
    )


def _paced_pool(scored: ScoredCandidates, explored: Exploration | None, traffic: list[RuleLifts]) -> Pool:
    states, lifts = with_traffic(scored.states, traffic)
    pool = pool_of(
        scored if states is scored.states else replace(scored, states=states), explored, None, lifts
    )
    if lifts is not None:
        pool.bias[:] -= spare_lifts(pool.relevance + pool.bias, lifts[pool.items], pool.plan)
    return pool


def pool_of(
    scored: ScoredCandidates,
    explored: Exploration | None = None,
    also: Ints | None = None,
    paced: Floats | None = None,
) -> Pool:
    """The shortlist, with a plan that keeps the quotas. The places in `also` are sure to be in it.

    `paced` are the candidates' lifts from the rules over traffic.
    """
    if scored.candidates.rows is None and scored.rules.size > LARGE_TABLE:
        wanted = [NOWHERE if also is None else also, np.array([explored.place]) if explored else NOWHERE]
        places = np.unique(np.concatenate([*wanted, _likely_places(scored, paced)]))
        pool = _pool_among(
            part := part_of(scored, places),
            explored and explored._replace(place=int(places.searchsorted(explored.place))),
            None if also is None else places.searchsorted(also),
            None if paced is None else paced[places],
        )
        if scored.rules.are_all_counts or not falls_short(
            part, pool, scored.k, lambda: scored.states != BARRED
        ):
            return pool._replace(items=places[pool.items])
    return _pool_among(scored, explored, also, paced)


def _likely_places(scored: ScoredCandidates, paced: Floats | None) -> Ints:
    """Taking in a few lifted items is quicker than a second shortlist."""
    if paced is not None and np.count_nonzero(is_moved := paced != 0) <= DEPTH and paced.min() >= 0:
        return np.append(likely_places(scored, scored.rules.lifts()), np.flatnonzero(is_moved))
    return likely_places(scored, _total(scored.rules.lifts(), paced))


def _total(boosts: Floats | None, paced: Floats | None) -> Floats | None:
    return boosts if paced is None else paced if boosts is None else boosts + paced


def _pool_among(
    scored: ScoredCandidates, explored: Exploration | None, also: Ints | None, paced: Floats | None
) -> Pool:
    arrays, lifts = scored.rule_arrays(), _total(scored.rules.lifts(scored.candidates.rows_in_table), paced)
    limits_at: LimitsAt = scored.rules.limits
    if explored:
        arrays, limits_at = explored.pinned(arrays, limits_at)
    allowed = scored.query.policy.relevance_budget, scored.query.effort
    return prepare(
        scored.scores, scored.states, scored.features(), arrays, limits_at, scored.k, also, lifts, *allowed
    )


def _is_plain(scored: ScoredCandidates) -> bool:
    """Whether the request is like those that a front's own slates were made for."""
    query, rules = scored.query, scored.rules
    is_personal = scored.model or scored.tastes or scored.candidates.rows is not None or query.request.anchor
    return not (is_personal or rules.paced or rules.boosts or query.without is not None)


def _ready_made_pool(scored: ScoredCandidates, explored: Exploration | None, slate: list[str]) -> Pool | None:
    """A user with no history gets one of the front's slates, while it is eligible and within the budget."""
    places = scored.candidates.places(slate)
    if len(places) != scored.k or not ((places >= 0) & (scored.states[places] == OPEN)).all():
        return None
    pool = pool_of(scored, explored, also=places)
    lifted = pool._replace(bias=pool.bias + READY_MADE_LIFT * np.isin(pool.items, places))
    if len(pool.plan) < scored.k:
        return None
    # Quotas and the exploration slot may still change the slate, so it is measured as it would be served.
    plain, served = decode(
        [pool, lifted], np.zeros((2, len(OBJECTIVES))), DECODERS[scored.query.policy.decoder]
    )
    return lifted if plain.relevance.mean() - served.relevance.mean() <= pool.budget + 1e-10 else None
