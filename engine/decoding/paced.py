"""The default decoder: primal-dual pacing (SPDD, arXiv 2607.19357) inside a plan that keeps the rules.

At each position the rest of the plan is revised for the newest scores and the prices, and the planned
item with the most `relevance + Σ λ · contribution` is taken. A quota's λ is its clearing price plus a
term for the exposure that it is owed, so its items neither pile up at the top nor sink to the bottom.
"""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place
from slatepace.engine.decoding.draft import Draft, breach, draft_of, exchange, replace, restart, total_breach
from slatepace.engine.decoding.objectives import (
    add_to_profile,
    charge_for_similarity,
    clear_profile,
    empty_profile,
)
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import END, ETA, FIRST, HIGH, LOW
from slatepace.engine.decoding.search import TIE, fill_with_best, improve, optimise, reorder

SIGN, CLEARING, STEP, SHARE, OWED = range(5)
LEAST_SPREAD = 1e-3


class Progress(NamedTuple):
    """Gains decide which items are in the plan. Merits, which leave out the prices, decide their order:
    objectives are the same in any order, so moving an item up for one would only lose relevance."""

    bonus: Floats
    gains: Floats
    merits: Floats
    profile: Floats
    pace: Floats
    scratch: Ints
    multipliers: Floats


@compiled
def _progress_for(pool: Pool) -> Progress:
    size, k, rules = len(pool.items), len(pool.plan), len(pool.limits)
    pace, scratch = np.zeros((rules, OWED + 1)), np.empty(k, np.int64)
    bonus, gains, merits = np.empty(size), np.empty(size), np.empty(size)
    return Progress(bonus, gains, merits, empty_profile(pool), pace, scratch, np.zeros(rules))


@compiled_in_place
def _set_prices(pool: Pool, progress: Progress, prices: Floats) -> None:
    for item in range(len(pool.items)):
        bonus = pool.bias[item]
        for trait in range(pool.traits.shape[1]):
            bonus += prices[trait] * pool.traits[item, trait]
        progress.bonus[item] = bonus


@compiled_in_place
def _set_pace(pool: Pool, draft: Draft, progress: Progress) -> None:
    """Only a count over the whole slate that the best k items would break is paced."""
    gains, merits, k = progress.gains, progress.merits, len(draft.slate)
    # A bias toward a ready-made slate would hide the quotas that shaped it.
    for item in range(len(gains)):
        gains[item] -= max(pool.bias[item], 0.0)
    fill_with_best(gains, progress.scratch)
    for item in range(len(gains)):
        gains[item] += max(pool.bias[item], 0.0)
    for rule, limit in enumerate(pool.limits):
        natural = 0.0
        for item in progress.scratch:
            natural += pool.amounts[item, rule]
        sign = int(natural < limit[LOW]) - int(natural > limit[HIGH])
        best, worst, best_favoured, worst_other = -np.inf, np.inf, -np.inf, np.inf
        for item in draft.slate:
            best, worst = max(best, merits[item]), min(worst, merits[item])
            if (pool.amounts[item, rule] > 0) == (sign > 0):
                best_favoured = max(best_favoured, merits[item])
            else:
                worst_other = min(worst_other, merits[item])
        is_mixed = best_favoured > -np.inf and worst_other < np.inf
        is_paced = is_mixed and pool.is_count[rule] and limit[END] - limit[FIRST] == k
        pace = progress.pace[rule]
        pace[SIGN] = sign if is_paced else 0
        pace[CLEARING] = max(worst_other - best_favoured, 0.0)
        pace[STEP] = limit[ETA] * max(best - worst, LEAST_SPREAD)
        pace[SHARE], pace[OWED] = draft.totals[rule] / k, 0.0


@compiled_in_place
def _bring_forward(pool: Pool, draft: Draft, position: int, place: int) -> bool:
    exchange(pool, draft, position, place)
    if total_breach(pool, draft) == 0 or reorder(pool, draft, position + 1, 0.0):
        return True
    exchange(pool, draft, position, place)
    return False


@compiled_in_place
def _choose(pool: Pool, draft: Draft, progress: Progress, position: int) -> None:
    multipliers, is_refused = progress.multipliers, progress.scratch
    for place in range(position, len(draft.slate)):
        is_refused[place] = False
    while True:
        most, best = -np.inf, position
        for place in range(position, len(draft.slate)):
            item = draft.slate[place]
            value = progress.merits[item]
            for rule in range(len(multipliers)):
                value += multipliers[rule] * pool.amounts[item, rule]
            if not is_refused[place] and value > most + (TIE if item > draft.slate[best] else -TIE):
                most, best = value, place
        if not draft.order_matters:
            exchange(pool, draft, position, best)
            return
        if best == position or _bring_forward(pool, draft, position, best):
            return
        is_refused[best] = True


@compiled_in_place
def _advance(
    pool: Pool, draft: Draft, progress: Progress, position: int, relevance: Floats, diversity_price: float
) -> None:
    gains, penalty = progress.gains, diversity_price / max(position, 1)
    for item in range(len(gains)):
        gains[item] = relevance[item] + progress.bonus[item]
    for item in range(len(gains)):
        progress.merits[item] = relevance[item] + pool.bias[item]
    if position and penalty:
        charge_for_similarity(pool, progress.profile, penalty, gains)
    if position:
        improve(pool, draft, gains, position)
    else:
        optimise(pool, draft, gains)
        _set_pace(pool, draft, progress)
    attention = 1 / np.log2(position + 2)
    for rule, pace in enumerate(progress.pace):
        # Looking half an item ahead rounds the exposure to the nearest, not always down.
        owed = pace[SIGN] * (pace[OWED] + attention * (pace[SHARE] - 0.5))
        size = max(pace[CLEARING] + pace[STEP] * owed / attention, 0.0) if pace[SIGN] else 0.0
        progress.multipliers[rule] = pace[SIGN] * size
    _choose(pool, draft, progress, position)
    chosen = draft.slate[position]
    for rule, pace in enumerate(progress.pace):
        pace[OWED] += attention * (pace[SHARE] - pool.amounts[chosen, rule])
    add_to_profile(pool, progress.profile, chosen)


@compiled_in_place
def _rules_that_decided(pool: Pool, draft: Draft, progress: Progress, position: int) -> int:
    gains, merits, chosen = progress.gains, progress.merits, draft.slate[position]
    passed_over, place = chosen, position
    for later in range(position + 1, len(draft.slate)):
        if merits[draft.slate[later]] > merits[passed_over] + TIE:
            passed_over, place = draft.slate[later], later
    bar = merits[passed_over] + TIE
    for item in range(len(gains)):
        if merits[item] > bar and gains[item] > gains[chosen] and not draft.is_used[item]:
            passed_over, place, bar = item, -1, merits[item] + TIE
    if passed_over == chosen:
        return 0
    if place < 0:
        replace(pool, draft, position, passed_over)
    else:
        exchange(pool, draft, position, place)
    bits = 0
    for rule in range(len(pool.limits)):
        lift = progress.multipliers[rule] * (pool.amounts[chosen, rule] - pool.amounts[passed_over, rule])
        if lift > 0 or breach(pool, draft, rule, draft.totals[rule]) > 0:
            bits |= 1 << rule
    if place < 0:
        replace(pool, draft, position, chosen)
    else:
        exchange(pool, draft, position, place)
    return bits


def slates_at(pool: Pool, prices: Floats) -> Ints:
    """The slate for each row of prices, on scores that do not change."""
    return slates_and_reasons(pool[:], prices, False)[0]


@compiled
def slates_and_reasons(fields: tuple, prices: Floats, explains: bool) -> tuple[Ints, Floats, Ints]:
    """`slates_at` for a pool's fields, with the last slate's `multipliers` and `forced` if it `explains`.

    The tuple is plain, because numba takes longer to recognise a named one than to decode a position.
    """
    pool = Pool(*fields)
    k, draft, progress = len(pool.plan), draft_of(pool, pool.plan), _progress_for(pool)
    slates, multipliers, forced = (
        np.empty((len(prices), k), np.int64),
        np.empty((k, len(pool.limits))),
        np.zeros(k, np.int64),
    )
    for row in range(len(prices)):
        if row:
            clear_profile(pool, progress.profile, draft.slate)
            restart(pool, draft, pool.plan)
        _set_prices(pool, progress, prices[row])
        for position in range(k):
            _advance(pool, draft, progress, position, pool.relevance, prices[row, -1])
            if explains:
                _explain(pool, draft, progress, position, multipliers, forced)
            slates[row, position] = draft.slate[position]
    return slates, multipliers, forced


@compiled_in_place
def _explain(
    pool: Pool, draft: Draft, progress: Progress, position: int, multipliers: Floats, forced: Ints
) -> None:
    for rule, multiplier in enumerate(progress.multipliers):
        multipliers[position, rule] = multiplier
    if len(pool.limits):
        forced[position] = _rules_that_decided(pool, draft, progress, position)


@compiled
def start(pool: Pool, prices: Floats) -> tuple[Draft, Progress]:
    progress = _progress_for(pool)
    _set_prices(pool, progress, prices)
    return draft_of(pool, pool.plan), progress


@compiled_in_place
def pick(
    pool: Pool,
    draft: Draft,
    progress: Progress,
    diversity_price: float,
    position: int,
    relevance: Floats,
    multipliers: Floats,
    forced: Ints,
) -> int:
    """The row for this position. It fills in `multipliers[position]` and `forced[position]`."""
    _advance(pool, draft, progress, position, relevance, diversity_price)
    _explain(pool, draft, progress, position, multipliers, forced)
    return draft.slate[position]
