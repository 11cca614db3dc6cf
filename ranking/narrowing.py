"""Cuts a large catalogue to the candidates that a slate is likely to need, before their quotas are read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.gather import scale_of
from slatepace.engine.decoding.pool import SHOWN, Pool
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import HIGH, LOW
from slatepace.engine.decoding.shortlist import shortlist
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.score import ScoredCandidates

# The shortlist is enough to decide counts, but caps and sums may need to look further down.
FOR_CAPS_AND_SUMS = 1000


def best_places(scores: Floats, states: Ints, precedence: Floats, count: int) -> Ints:
    """The best `count` open candidates, or at least the shortlist's depth of them."""
    one_class = QuotaClasses(np.zeros(len(scores), np.int32), np.zeros(0, np.uint32), np.zeros(2, np.int64))
    return shortlist(scores, states, precedence, one_class, count // 2)


def likely_places(scored: ScoredCandidates, lifts: Floats | None) -> Ints:
    """The shortlists with and without the `lifts`, in no order. A place may come twice."""
    scores, states, precedence = scored.scores, scored.states, scored.features().precedence
    classes, k = scored.rules.classes, scored.k
    places = [shortlist(scores, states, precedence, classes, k)]
    if lifts is not None:
        scores = scores + scale_of(scores, states, places[0], k)[1] * lifts
        places.append(shortlist(scores, states, precedence, classes, k))
    if not scored.rules.are_all_counts:
        places.append(best_places(scores, states, precedence, FOR_CAPS_AND_SUMS))
    return np.concatenate(places)


def part_of(scored: ScoredCandidates, rows: Ints) -> ScoredCandidates:
    """Some rows of a scored catalogue."""
    candidates = CandidateSet(scored.candidates.catalogue, rows)
    return replace(scored, candidates=candidates, states=scored.states[rows], scores=scored.scores[rows])


def falls_short(part: ScoredCandidates, pool: Pool | None, k: int, is_eligible: Callable[[], Mask]) -> bool:
    """Whether the rest of the catalogue might fill the slate, keep a quota, or replace an item just shown.

    It cannot help a minimum count whose eligible items are all in the slate already.
    """
    if pool is None or len(pool.plan) < k or (part.states[pool.items[pool.plan]] == SHOWN).any():
        return True
    missed, quotas = np.flatnonzero((pool.limits != pool.asked).any(axis=1)).tolist(), part.rules.quotas
    return any(
        not pool.is_count[n]
        or pool.limits[n, HIGH] != pool.asked[n, HIGH]
        or pool.limits[n, LOW] < np.count_nonzero(quotas[n].covered & is_eligible())
        for n in missed
        if n < len(quotas)
    )
