"""From scored candidates to a pool with a plan."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import draft_of
from slatepace.engine.decoding.gather import gather, scale_of
from slatepace.engine.decoding.pool import BARRED, Features, Pool
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import HIGH, LOW, RuleArrays
from slatepace.engine.decoding.search import find_plan, improve_plan
from slatepace.engine.decoding.shortlist import shortlist
from slatepace.engine.decoding.top_k import best_first

LARGEST_SCORE = 1e150


@compiled
def _are_finite(scores: Floats) -> bool:
    count = np.int64(0)
    for index in range(len(scores)):
        count += abs(np.float64(scores[index])) < LARGEST_SCORE
    return count == len(scores)


def finite_scores(scores: Floats) -> Floats:
    """Puts NaN and −∞ just below every other score, and +∞ just above."""
    if _are_finite(scores):
        return scores
    is_finite = np.abs(scores) < LARGEST_SCORE
    low, high = (scores[is_finite].min(), scores[is_finite].max()) if is_finite.any() else (0.0, 0.0)
    margin = (high - low) or abs(high) or 1.0
    return np.where(is_finite, scores, np.where(scores > 0, high + margin, low - margin))


@compiled
def _shortlisted(scores: Floats, states: Ints, parts: tuple, limits: Floats, k: int) -> tuple[Pool, bool]:
    """A pool, and whether its plan keeps the rules. `parts` are plain tuples, which pass quicker."""
    amounts, keys, key_rule, is_count = parts[1]
    features, columns = (
        Features(*parts[0]),
        RuleArrays(amounts, keys, key_rule, QuotaClasses(*parts[2]), is_count),
    )
    listed = shortlist(scores, states, features.precedence, columns.kinds, k)
    floor, unit = scale_of(scores, states, listed, k)
    pool = gather(listed, scores, states, features, columns, limits, k, floor, unit)
    return pool, find_plan(pool)


def prepare(
    scores: Floats,
    states: Ints,
    features: Features,
    columns: RuleArrays,
    limits: Floats,
    k: int,
    also: Ints | None = None,
) -> Pool:
    """Needs finite scores and at least k candidates that are not barred. `also` must make the shortlist."""

    def pool_of(items: Ints) -> Pool:
        ordered = best_first(items, scores, features.precedence)
        return gather(ordered, scores, states, features, columns, limits, k, floor, unit)

    parts = features[:], (*columns[:3], columns.is_count), columns.kinds[:]
    pool, is_kept = _shortlisted(scores, states, parts, limits, k)
    floor, unit = pool.floor, pool.unit
    if also is not None:
        pool = pool_of(np.union1d(pool.items, also[states[also] != BARRED]))
        is_kept = find_plan(pool)
    if is_kept and (all(columns.is_count.tolist()) or not _may_hide_open_items(pool)):
        return pool

    # The shortlist is enough to decide counts, but caps and sums may need any candidate.
    if columns.is_count.all():
        return _planned(pool, _exact_plan(pool))
    wide = pool_of(np.flatnonzero(states != BARRED))
    if not find_plan(wide):
        # The solver pays no heed to relevance, and the better items that keep its totals may be anywhere.
        improve_plan(_planned(wide, _exact_plan(wide)))
    planned = wide.items[wide.plan]
    pool = pool_of(np.union1d(pool.items, planned))
    return _planned(pool, (planned[:, None] == pool.items).argmax(axis=1))


def _planned(pool: Pool, plan: Ints) -> Pool:
    """Sets the plan, and limits that give way as far as it needs."""
    pool.plan[:] = plan
    totals = draft_of(pool, pool.plan).totals
    pool.limits[:, LOW] = np.minimum(pool.asked[:, LOW], totals)
    pool.limits[:, HIGH] = np.maximum(pool.asked[:, HIGH], totals)
    return pool


def _may_hide_open_items(pool: Pool) -> bool:
    return len(pool.items) > len(pool.plan) and bool(pool.bias[pool.plan].any())


def _exact_plan(pool: Pool) -> Ints:
    from slatepace.engine.decoding.exact import least_breaching_plan  # scipy is slow to import

    return least_breaching_plan(pool)
