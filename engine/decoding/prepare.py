"""From scored candidates to a pool with a plan."""

import math

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.conflicts import settled
from slatepace.engine.decoding.gather import gather, scale_of
from slatepace.engine.decoding.outcome import totals_of
from slatepace.engine.decoding.pool import BARRED, LARGEST_LIFT, SHOWN, SHOWN_PENALTY, Features, Pool
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import HIGH, LOW, LimitsAt, RuleArrays
from slatepace.engine.decoding.search import find_plan, improve_plan
from slatepace.engine.decoding.shortlist import DEPTH, shortlist
from slatepace.engine.decoding.top_k import best_first

LARGEST_SCORE = 1e150
NO_LIFTS = np.zeros(0)
# The most rows, and the most cells in them, of a pool to decode and of a pool to search for a plan.
POOL_ROWS, POOL_CELLS = 4096, 400_000
SEARCH_ROWS, SEARCH_CELLS = 100_000, 2_500_000


@compiled
def _are_finite(scores: Floats) -> bool:
    count = np.int64(0)
    for index in range(len(scores)):
        count += abs(np.float64(scores[index])) < LARGEST_SCORE
    return count == len(scores)


def finite_scores(scores: Floats) -> Floats:
    """The scores with NaN and −∞ just below every other, and +∞ just above."""
    if _are_finite(scores):
        return scores
    is_finite = np.abs(scores) < LARGEST_SCORE
    low, high = (scores[is_finite].min(), scores[is_finite].max()) if is_finite.any() else (0.0, 0.0)
    margin = (high - low) or abs(high) or 1.0
    return np.where(is_finite, scores, np.where(scores > 0, high + margin, low - margin))


@compiled
def shortlisted(
    scores: Floats, states: Ints, lifts: Floats, parts: tuple, limits: Floats, k: int, most: int
) -> tuple[Pool, bool, Ints]:
    """A pool of `most` rows or fewer, whether its plan keeps the rules, and the whole shortlist.

    `parts` are plain tuples, which pass quicker than named ones.
    """
    amounts, keys, key_rule, is_count = parts[1]
    features, classes = Features(*parts[0]), QuotaClasses(*parts[2])
    listed = shortlist(scores, states, features.precedence, classes, k)
    (floor, unit), items = scale_of(scores, states, listed, k), listed[:most]
    if len(lifts):
        lifted = scores.copy()
        for item in range(len(lifted)):
            lifted[item] += unit * lifts[item]
        listed = shortlist(lifted, states, features.precedence, classes, k)
        items = best_first(listed[:most], scores, features.precedence)
    rules = RuleArrays(amounts, keys, key_rule, classes, is_count)
    pool = gather(items, scores, states, features, rules, limits, k, floor, unit)
    for row in range(len(items) if len(lifts) else 0):
        pool.bias[row] += lifts[items[row]]
    return pool, len(listed) <= most and find_plan(pool), listed


def bounded_lifts(lifts: Floats | None) -> Floats:
    return NO_LIFTS if lifts is None else np.clip(lifts, -LARGEST_LIFT, LARGEST_LIFT, dtype=float)


def _width(rules: RuleArrays) -> int:
    return len(rules.is_count) + len(rules.key_rule) + 1


def most_rows(features: Features, rules: RuleArrays, k: int) -> int:
    """Of a pool to decode."""
    return max(min(POOL_CELLS // (_width(rules) + features.categories.shape[1]), POOL_ROWS), DEPTH, 2 * k)


def prepare(
    scores: Floats,
    states: Ints,
    features: Features,
    rules: RuleArrays,
    limits_at: LimitsAt,
    k: int,
    also: Ints | None = None,
    lifts: Floats | None = None,
    budget: float = math.inf,
    effort: float = 1.0,
) -> Pool:
    """The pool to decode. Its plan has k items, or fewer, even none, where hard maximums allow no more.

    Args:
        scores: Each candidate's finite score.
        states: OPEN, SHOWN or BARRED for each candidate. At least k are not barred.
        features: What the objectives see of each candidate.
        rules: What each candidate adds to each rule.
        limits_at: The rules' table of limits in a slate of a given length.
        k: The length asked for.
        also: Candidates that must be in the pool.
        lifts: What to add to each candidate's relevance, for the shortlist, the choice and the order.
            The unit of relevance and the budget leave it out.
        budget: The most mean relevance that objectives may spend in the slate.
        effort: The share of the usual work to spend on rules that conflict.
    """
    lifts, most = bounded_lifts(lifts), most_rows(features, rules, k)
    parts = features[:], (*rules[:3], rules.is_count), rules.classes[:]
    pool, is_kept, listed = shortlisted(scores, states, lifts, parts, limits_at(k), k, most)
    floor, unit = pool.floor, pool.unit

    def pool_in_order(items: Ints, seen: Features, length: int) -> Pool:
        made = gather(items, scores, states, seen, rules, limits_at(length), length, floor, unit)
        made.bias[:] += lifts[items] if len(lifts) else 0
        return made

    def pool_of(items: Ints, length: int) -> Pool:
        return pool_in_order(best_first(np.unique(items), scores, features.precedence), features, length)

    if len(listed) > most or also is not None:
        items = _cut(listed, states, rules, k, most) if len(listed) > most else listed
        pool = pool_of(items if also is None else np.append(items, also[states[also] != BARRED]), k)
        is_kept = find_plan(pool)
    # The whole shortlist is enough to decide counts, but caps and sums may need any candidate.
    is_enough = len(listed) <= most and all(rules.is_count.tolist())
    if not is_kept and is_enough:
        pool = _fitted(settled(pool, limits_at, effort))
    elif not is_enough and (not is_kept or _plans_shown_items(pool)):
        lifted = scores + unit * lifts if len(lifts) else scores
        rows = _most_likely(
            lifted, states, features.precedence, pool.items, min(SEARCH_CELLS // _width(rules), SEARCH_ROWS)
        )
        wide = pool_in_order(rows, Features.plain(len(scores)), k)
        if not find_plan(wide):
            wide = _fitted(settled(wide, limits_at, effort))
            improve_plan(wide)
        planned = wide.items[wide.plan]
        pool = pool_of(np.append(pool.items, planned), len(planned))
        pool = _fitted(pool._replace(plan=(planned[:, None] == pool.items).argmax(axis=1)))
    return pool._replace(budget=float(budget)) if budget < math.inf else pool


def _cut(listed: Ints, states: Ints, rules: RuleArrays, k: int, most: int) -> Ints:
    """The best of a long shortlist, and the best k that do and do not count toward each quota."""
    listed = listed[np.argsort(states[listed], kind="stable")]
    matches = (rules.amounts != 0).take(listed, axis=0).T
    best = (listed[np.flatnonzero(side)[:k]] for row in matches for side in (row, ~row))
    return np.concatenate([listed[:most], *best])


def _most_likely(scores: Floats, states: Ints, precedence: Floats, also: Ints, most: int) -> Ints:
    """The best `most` eligible candidates and `also`, best first, with shown ones last."""
    items = np.flatnonzero(states != BARRED)
    if len(items) > most:
        worst_last = np.where(states[items] == SHOWN, np.inf, -scores[items])
        items = np.union1d(items[np.argpartition(worst_last, most)[:most]], also)
    return items[np.lexsort((-precedence[items], -scores[items], states[items]))]


def _fitted(pool: Pool) -> Pool:
    """The pool with limits that give way as far as its plan needs, and no further."""
    totals, limits = totals_of(pool, pool.plan)[0], pool.asked.copy()
    limits[:, LOW], limits[:, HIGH] = np.minimum(limits[:, LOW], totals), np.maximum(limits[:, HIGH], totals)
    return pool._replace(limits=limits)


def _plans_shown_items(pool: Pool) -> bool:
    """Whether the plan holds a shown item, for which a candidate beyond the shortlist might stand in."""
    return len(pool.items) > len(pool.plan) and min(pool.bias[pool.plan].tolist()) < -SHOWN_PENALTY / 2
