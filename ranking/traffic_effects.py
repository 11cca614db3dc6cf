"""What a slate tells the pacer: its count for each paced rule, and now and then a sample of its offers."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.pool import LEAST_RELEVANCE, OPEN, Pool
from slatepace.engine.multipliers import best_of, best_of_each_value, having_any, offers_of
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.traffic import RuleLifts
from slatepace.state.traffic import Pace, Sample
from slatepace.state.traffic_counts import SlateCount

# About the most offers in one sample, and the most candidates that are sorted whole.
MOST_OFFERS, MOST_SORTED = 256, 512
TIE_BREAK = 1e-9


def count_of(slate: DecodedSlate, own: RuleLifts, served: Ints) -> SlateCount:
    rule, query = own.rule, slate.query
    if own.pace:
        first_at = own.pace.first_at
    else:
        count = query.traffic.counts.rules.get(own.key) if query.traffic else None
        first_at = count.first_at if count and count.slates else query.now
    codes = [code for code in own.codes[served].ravel().tolist() if code >= 0]
    labels = list(map(rule.labels.__getitem__, codes)) if rule.kind == "floor" else []
    return SlateCount(own.key, first_at, *rule.period(first_at, query.now), len(codes), labels)


def is_sampled(pace: Pace | None, draw: int) -> bool:
    return pace is None or draw >> 32 < pace.sample_share * 2**32


def sample_of(slate: DecodedSlate, pool: Pool, own: RuleLifts, served: Ints) -> Sample:
    """With many values among the candidates, it keeps the best offers of a random part of them."""
    rule, is_open, k = own.rule, slate.states == OPEN, slate.k
    is_member = is_open & (own.codes[:, 0] >= 0)
    values = max(min(int(np.count_nonzero(is_member)), len(rule.labels)), 1)
    depth = min(max(MOST_OFFERS // values, 1), rule.most_in_slate(k, None, None, own.key) or k, k)
    weight, is_drawn = max(values / MOST_OFFERS, 1), None
    if weight > 1:
        is_drawn = np.append(np.random.default_rng(own.draw).random(len(rule.labels)) < 1 / weight, False)
        members = having_any(own.codes, is_drawn)
        members = members[is_member[members]]
    else:
        members = np.flatnonzero(is_member)
    is_short = len(is_open) <= MOST_SORTED
    places = np.flatnonzero(is_open) if is_short else _contenders(slate, pool, own, members)
    codes, is_served = own.codes[places], np.zeros(len(is_open), bool)
    is_served[served] = True
    codes, offers = offers_of(
        _merits(slate, pool, places),
        codes if is_drawn is None else np.where(is_drawn[codes], codes, -1),
        np.zeros(codes.shape) if own.lifts is None else own.lifts[places],
        is_served[places],
        k,
        depth,
    )
    labels = list(map(rule.labels.__getitem__, codes.tolist())) if rule.kind == "floor" else []
    version = own.pace.version if own.pace else 0
    return Sample(slate.query.now, version, k, pool.unit, weight, labels, offers.tobytes())


def _contenders(slate: DecodedSlate, pool: Pool, own: RuleLifts, members: Ints) -> Ints:
    """The open candidates that offers depend on: the pool, the best members, and k others to pass."""
    is_open: Mask = slate.states == OPEN
    found = [pool.items[is_open[pool.items]], best_of(slate.scores, members, MOST_OFFERS)]
    if len(members) > MOST_OFFERS and own.rule.kind == "floor":
        found.append(best_of_each_value(own.codes, slate.scores, members, len(own.rule.labels)))
    if np.count_nonzero(own.codes[found[0], 0] < 0) < slate.k and own.rule.kind != "floor":
        found.append(best_of(slate.scores, np.flatnonzero(is_open & (own.codes[:, 0] < 0)), slate.k))
    return np.unique(np.concatenate(found))


def _merits(slate: DecodedSlate, pool: Pool, places: Ints) -> Floats:
    """Relevance with every lift, and with ties broken as the decoder breaks them."""
    candidates = slate.candidates
    is_listed = slate.query.request.candidates is not None
    precedence = -places if is_listed else candidates.catalogue.precedence[candidates.rows_at(places)]
    merits = (
        np.maximum((slate.scores[places] - pool.floor) / pool.unit, LEAST_RELEVANCE) + TIE_BREAK * precedence
    )
    if (boosts := slate.rules.lifts(candidates.table_rows(places))) is not None:
        merits += boosts
    return np.asarray(merits + sum(each.at(places) for each in slate.traffic))
