"""The default decoder: primal-dual pacing (SPDD, arXiv 2607.19357) inside a plan that keeps the rules.

At each position the rest of the plan is revised for the newest scores and the prices, and the planned
item with the most `relevance + Σ λ · contribution` is taken. A quota's multiplier λ is the score gap that
just admits its best item, plus a term for the exposure that it is owed, so its items neither pile up
at the top nor sink to the bottom.

The relevance budget is the last rule. The plan starts as the slate with no objectives, and no revision may
take its relevance further below that slate's than the budget. Both are measured on the scores before any
feedback, so the model can reorder the plan freely, and swap items within the budget.
"""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.draft import (
    ALLOWED,
    EXPLAINING,
    SPENT,
    Draft,
    breach,
    draft_of,
    exchange,
    has_work,
    replace,
    restart,
    total_breach,
    total_relevance,
)
from slatepace.engine.decoding.objectives import (
    add_to_profile,
    clear_profile,
    empty_profile,
    fill_with_similarities,
)
from slatepace.engine.decoding.pool import READY_MADE_LIFT, Pool
from slatepace.engine.decoding.rules import END, ETA, FIRST, HIGH, LOW
from slatepace.engine.decoding.search import TIE, fill_with_best, improve, optimise, reorder

SIGN, GAP, STEP, SHARE, OWED = range(5)
LEAST_SPREAD = 1e-3
MOST_KEPT_COSINES = 128
# For one slate: a third for its first plan, and the rest in equal parts for revising and ordering.
SLATE_WORK = 30_000_000


class Progress(NamedTuple):
    """The decoder's figures for one slate.

    Attributes:
        bonus: Each item's bias, plus what the prices pay for its traits.
        gains: Relevance and bonus, less the charge for similarity. They decide which items are planned.
        merits: Relevance and bias. They decide the order, since objectives are the same in any order.
        similarity: The sum of each item's cosines with those placed so far.
        cosines: Rows of cosines with the items in `cosines_of`, which a pool's other slates use again.
        profile: An empty profile of categories, to work those out with.
        pace: For each rule, the SIGN of its push, its score GAP, its STEP size, its SHARE of the plan and
            the exposure that it is OWED.
    """

    bonus: Floats
    gains: Floats
    merits: Floats
    similarity: Floats
    cosines: Floats
    cosines_of: Ints
    profile: Floats
    pace: Floats
    scratch: Ints
    multipliers: Floats


@compiled
def _progress_for(pool: Pool, slates: int) -> Progress:
    size, k, rules = len(pool.items), len(pool.plan), len(pool.limits)
    pace, scratch = np.zeros((rules, OWED + 1)), np.empty(k, np.int64)
    bonus, gains, merits = np.empty(size), np.empty(size), np.empty(size)
    kept = min(size, MOST_KEPT_COSINES) if slates > 1 else 1
    alike = np.empty(size), np.empty((kept, size)), np.full(kept, -1), empty_profile(pool)
    return Progress(bonus, gains, merits, *alike, pace, scratch, np.zeros(rules))


@compiled_in_place
def _set_prices(pool: Pool, progress: Progress, prices: Floats) -> None:
    for item in range(len(pool.items)):
        progress.bonus[item] = pool.bias[item]
    for trait in range(pool.traits.shape[1]):
        price = prices[trait]
        for item in range(len(pool.items) if price else 0):
            progress.bonus[item] += price * pool.traits[item, trait]


@compiled_in_place
def _set_pace(pool: Pool, draft: Draft, progress: Progress) -> None:
    """Starts each rule's pace. Only a count over the whole slate that the best k would break is paced."""
    gains, merits, k = progress.gains, progress.merits, len(draft.slate)
    # The lift on a ready-made slate would hide the quotas that shaped it.
    for item in range(len(gains)):
        gains[item] -= READY_MADE_LIFT * (pool.bias[item] > READY_MADE_LIFT / 2)
    fill_with_best(gains, progress.scratch)
    for item in range(len(gains)):
        gains[item] += READY_MADE_LIFT * (pool.bias[item] > READY_MADE_LIFT / 2)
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
        pace[GAP] = max(worst_other - best_favoured, 0.0)
        pace[STEP] = limit[ETA] * max(best - worst, LEAST_SPREAD)
        pace[SHARE], pace[OWED] = draft.totals[rule] / k, 0.0


@compiled_in_place
def _bring_forward(pool: Pool, draft: Draft, position: int, place: int) -> bool:
    exchange(pool, draft, position, place)
    if total_breach(pool, draft) == 0 or reorder(pool, draft, position + 1, 0.0):
        return True
    exchange(pool, draft, position, place)
    return False


@inlined
def _choose(pool: Pool, draft: Draft, progress: Progress, position: int) -> None:
    """Moves to this position the planned item with the most merit and push that the rules allow here."""
    multipliers, is_refused = progress.multipliers, progress.scratch
    for place in range(position, len(draft.slate)):
        is_refused[place] = False
    while has_work(draft) or not draft.order_matters:
        most, best = -np.inf, position
        draft.work[SPENT] += (len(draft.slate) - position) * (2 + len(multipliers))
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


@inlined
def _add_similarities(pool: Pool, draft: Draft, progress: Progress, position: int) -> None:
    """Adds each item's cosine with the one at this position."""
    chosen = draft.slate[position]
    row = min(chosen, len(progress.cosines) - 1)
    cosines = progress.cosines[row]
    if progress.cosines_of[row] != chosen:
        progress.cosines_of[row] = chosen
        add_to_profile(pool, progress.profile, chosen)
        fill_with_similarities(pool, progress.profile, cosines)
        clear_profile(pool, progress.profile, draft.slate[position : position + 1])
    for item in range(len(cosines)):
        progress.similarity[item] += cosines[item]


@inlined
def _advance(
    pool: Pool, draft: Draft, progress: Progress, position: int, relevance: Floats, diversity_price: float
) -> None:
    """Revises the plan from this position on, and settles the position's item."""
    gains, penalty = progress.gains, diversity_price / max(position, 1)
    part = SLATE_WORK // (3 * len(draft.slate))
    draft.work[ALLOWED] = draft.work[ALLOWED] + part if position else draft.work[SPENT] + SLATE_WORK // 3
    draft.work[SPENT] += len(gains) * (1 + pool.categories.shape[1]) // 2
    for item in range(0 if position else len(gains)):
        progress.similarity[item] = 0.0
    for item in range(len(gains)):
        gains[item] = relevance[item] + progress.bonus[item] - penalty * progress.similarity[item]
    for item in range(len(gains)):
        progress.merits[item] = relevance[item] + pool.bias[item]
    if position:
        improve(pool, draft, gains, position)
    else:
        optimise(pool, draft, gains)
        _set_pace(pool, draft, progress)
    attention = 1 / np.log2(position + 2)
    for rule, pace in enumerate(progress.pace):
        # Looking half an item ahead rounds the exposure to the nearest, not always down.
        owed = pace[SIGN] * (pace[OWED] + attention * (pace[SHARE] - 0.5))
        size = max(pace[GAP] + pace[STEP] * owed / attention, 0.0) if pace[SIGN] else 0.0
        progress.multipliers[rule] = pace[SIGN] * size
    draft.work[ALLOWED] += part
    _choose(pool, draft, progress, position)
    chosen = draft.slate[position]
    for rule, pace in enumerate(progress.pace):
        pace[OWED] += attention * (pace[SHARE] - pool.amounts[chosen, rule])
    if diversity_price and position + 1 < len(draft.slate):
        _add_similarities(pool, draft, progress, position)


@compiled_in_place
def _rules_that_decided(pool: Pool, draft: Draft, progress: Progress, position: int) -> int:
    """A bit for each rule that kept the best item passed over from this position."""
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
        push = progress.multipliers[rule] * (pool.amounts[chosen, rule] - pool.amounts[passed_over, rule])
        if push > 0 or breach(pool, draft, rule, draft.totals[rule]) > 0:
            bits |= 1 << rule
    if place < 0:
        replace(pool, draft, position, chosen)
    else:
        exchange(pool, draft, position, place)
    return bits


@compiled_in_place
def _hold_to_budget(pool: Pool, draft: Draft, progress: Progress) -> None:
    """Makes the draft the slate with no objectives, and sets the least relevance by it."""
    for item in range(len(pool.items)):
        progress.bonus[item] = pool.bias[item]
    enough = draft.work[SPENT] + SLATE_WORK // 3
    for position in range(len(draft.slate)):
        _advance(pool, draft, progress, position, pool.relevance, 0.0)
        # A first plan that did not run out of work already has the slate's items.
        if draft.work[SPENT] < enough and not draft.order_matters:
            break
    draft.least_relevance[0] = total_relevance(pool, draft) - len(draft.slate) * pool.budget - 1e-10


@inlined
def _can_overspend(pool: Pool, prices: Floats) -> bool:
    is_priced = False
    for price in prices:
        is_priced |= price != 0
    return is_priced and pool.budget < np.inf


def slates_at(pool: Pool, prices: Floats) -> Ints:
    """The slate for each row of prices, on scores that do not change."""
    return decode_at(pool[:], prices, False)[0]


@compiled
def decode_at(fields: tuple, prices: Floats, explains: bool) -> tuple[Ints, Floats, Ints, int]:
    """`slates_at` for a pool's fields, the last slate's `multipliers` and `forced`, and the work spent.

    The tuple is plain, because numba takes longer to recognise a named one than to decode a position.
    """
    pool = Pool(*fields)
    k, draft, progress = len(pool.plan), draft_of(pool, pool.plan), _progress_for(pool, len(prices))
    slates, unpriced, least = np.empty((len(prices), k), np.int64), pool.plan, -np.inf
    multipliers, forced = np.empty((k, len(pool.limits))), np.zeros(k, np.int64)
    for row in range(len(prices)):
        is_held = _can_overspend(pool, prices[row])
        if row:
            restart(pool, draft, unpriced if is_held else pool.plan)
        if is_held and least == -np.inf:
            _hold_to_budget(pool, draft, progress)
            unpriced, least = draft.slate.copy(), draft.least_relevance[0]
        draft.least_relevance[0] = least if is_held else -np.inf
        _set_prices(pool, progress, prices[row])
        for position in range(k):
            _advance(pool, draft, progress, position, pool.relevance, prices[row, -1])
            if explains:
                _explain(pool, draft, progress, position, multipliers, forced)
            slates[row, position] = draft.slate[position]
    return slates, multipliers, forced, draft.work[SPENT]


@compiled_in_place
def _explain(
    pool: Pool, draft: Draft, progress: Progress, position: int, multipliers: Floats, forced: Ints
) -> None:
    for rule, multiplier in enumerate(progress.multipliers):
        multipliers[position, rule] = multiplier
    # Explaining must not change the slate, so it has a meter of its own.
    spent = draft.work[SPENT]
    if len(pool.limits) and draft.work[EXPLAINING] < SLATE_WORK:
        forced[position] = _rules_that_decided(pool, draft, progress, position)
    draft.work[EXPLAINING] += draft.work[SPENT] - spent
    draft.work[SPENT] = spent


@compiled
def start(pool: Pool, prices: Floats) -> tuple[Draft, Progress]:
    """A slate that is ready for `pick` at its first position."""
    draft, progress = draft_of(pool, pool.plan), _progress_for(pool, 1)
    if _can_overspend(pool, prices):
        _hold_to_budget(pool, draft, progress)
    _set_prices(pool, progress, prices)
    return draft, progress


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
