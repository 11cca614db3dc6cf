"""A search for any slate that keeps the limits, for when the cheapest swaps get stuck.

It is min-conflicts with breakout (Morris, 1993): change an item that breaks a rule, and where no change
helps, weigh the broken rules more and move on anyway. Its random numbers always start from one seed.
"""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.draft import (
    ALLOWED,
    ROUNDING,
    SPENT,
    Draft,
    breach,
    breach_if_exchanged,
    breach_if_replaced,
    count,
    distance_outside,
    draft_of,
    exchange,
    has_work,
    keep_as_plan,
    replace,
    restart,
    total_breach,
)
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import END, FIRST, HARD, HIGH, LOW, SPAN

MOST_DEAD_ENDS = 500
POSITIONS_PER_STEP = 8
WEIGHT_GROWTH = 1.1
RANDOM_MOVES = 0.2
# The search's state. Candidates are tried from the cursor on, so that those just refused come last.
SEED, CURSOR, SCANS = range(3)


@inlined
def _random(state: Ints) -> float:
    state[SEED] = state[SEED] * 48271 % 2147483647
    return state[SEED] / 2147483647


@inlined
def _broken_rule(pool: Pool, draft: Draft, state: Ints) -> int:
    chosen, seen = 0, 0
    for rule in range(len(pool.limits)):
        if breach(pool, draft, rule, draft.totals[rule]):
            seen += 1
            chosen = rule if _random(state) * seen < 1 else chosen
    return chosen


@compiled_in_place
def _blame(pool: Pool, draft: Draft, rule: int, position: int) -> float:
    """How much the item at a position pushes a broken rule the wrong way, or −∞ if it does not."""
    item, total = draft.slate[position], draft.totals[rule]
    draft.work[SPENT] += 20
    if not pool.limits[rule, FIRST] <= position < pool.limits[rule, END]:
        return -np.inf
    if pool.limits[rule, SPAN]:
        count(pool, draft, item, position, -1)
        excess = total - draft.totals[rule]
        count(pool, draft, item, position, 1)
        draft.work[SPENT] += 2 * len(pool.limits) + 6 * len(pool.key_rule)
        return excess if excess else -np.inf
    is_over = total > pool.limits[rule, HIGH]
    if pool.is_count[rule] and pool.amounts[item, rule] != is_over:
        return -np.inf
    return pool.amounts[item, rule] if is_over else -pool.amounts[item, rule]


@compiled_in_place
def _best_move(pool: Pool, draft: Draft, state: Ints, position: int, least: float, good: float) -> tuple:
    """The breach, below `least`, of the best item to put at a position, and that item or −1.

    The first that leaves less than `good` will do. An item that is in the slate would be exchanged.
    """
    size, best, item = len(pool.items), -1, state[CURSOR]
    state[SCANS] += 1
    for _ in range(size):
        draft.work[SPENT] += 2
        if not draft.is_used[item] and draft.bars[pool.classes[item]] != state[SCANS]:
            if draft.only_counts:
                draft.bars[pool.classes[item]] = state[SCANS]
            found = breach_if_replaced(pool, draft, position, item, least)
            draft.work[SPENT] += 3 * len(pool.limits)
            if found < least:
                least, best = found, item
            if least < good or not has_work(draft):
                state[CURSOR] = item
                return least, best
        item = item + 1 if item + 1 < size else 0
    for other in range(len(draft.slate) if draft.order_matters else 0):
        if other != position and least >= good and has_work(draft):
            found = breach_if_exchanged(pool, draft, position, other, least)
            if found < least:
                least, best = found, draft.slate[other]
    return least, best


@compiled_in_place
def _put(pool: Pool, draft: Draft, position: int, item: int) -> None:
    if not draft.is_used[item]:
        replace(pool, draft, position, item)
    for other in range(len(draft.slate)):
        if draft.slate[other] == item:
            exchange(pool, draft, position, other)


@compiled_in_place
def _satisfy(pool: Pool, draft: Draft, state: Ints, scales: Floats) -> bool:
    """Changes the draft until it keeps the limits. False if the search gives up."""
    k, dead_ends = len(draft.slate), 0
    for rule, scale in enumerate(scales):
        draft.scales[rule] = scale
    while total_breach(pool, draft):
        if dead_ends == MOST_DEAD_ENDS or not has_work(draft):
            return False
        rule, good = _broken_rule(pool, draft, state), total_breach(pool, draft) * (1 - ROUNDING)
        start, most = int(_random(state) * k) if dead_ends else k - 1, -np.inf
        is_sum = not pool.is_count[rule] and not pool.limits[rule, SPAN]
        for position in range(k if is_sum and not dead_ends else 0):
            blame = _blame(pool, draft, rule, position)
            if blame >= most:
                start, most = position, blame
        least, place, entrant, tried = np.inf, start, -1, 0
        for position in range(start, start - k, -1):
            if _blame(pool, draft, rule, position % k) > -np.inf:
                least, item = _best_move(pool, draft, state, position % k, least, good)
                if item >= 0:
                    place, entrant = position % k, item
                tried += 1
            if least < good or tried == POSITIONS_PER_STEP or not has_work(draft):
                break
        if least >= good:
            dead_ends += 1
            for rule in range(len(pool.limits)):
                if breach(pool, draft, rule, draft.totals[rule]):
                    draft.scales[rule] /= WEIGHT_GROWTH
            # Mostly near the top, where the relevant items are.
            state[CURSOR] = int(_random(state) ** 2 * len(pool.items))
            if entrant < 0 or _random(state) < RANDOM_MOVES:
                place, entrant = int(_random(state) * k), int(_random(state) * len(pool.items))
        _put(pool, draft, place, entrant)
        draft.work[SPENT] += 50 + k + 10 * len(pool.limits)
    return True


@compiled_in_place
def _refill(pool: Pool, draft: Draft) -> None:
    """Fills the slate afresh from the top, each position with the first item that the caps allow there.

    A tight cap on runs needs a repeating pattern, which this finds and single changes seldom do.
    """
    for position, item in enumerate(draft.slate):
        draft.is_used[item] = False
        count(pool, draft, item, position, -1)
    for position in range(len(draft.slate)):
        chosen = -1
        for item in range(len(pool.items)):
            if not draft.is_used[item]:
                chosen = item if chosen < 0 else chosen
                if not has_work(draft):
                    break
                count(pool, draft, item, position, 1)
                excess = 0.0
                for rule in pool.key_rule:
                    excess += breach(pool, draft, rule, draft.totals[rule])
                count(pool, draft, item, position, -1)
                draft.work[SPENT] += 20 + 2 * len(pool.limits) + 8 * len(pool.key_rule)
                if not excess:
                    chosen = item
                    break
        draft.slate[position], draft.is_used[chosen] = chosen, True
        count(pool, draft, chosen, position, 1)


@compiled
def approach(pool: Pool, rule: int, work: int) -> tuple[bool, int]:
    """Brings `pool.plan` as near to a rule as the other limits allow, and widens its limits to match.

    With a rule of −1 it looks for a plan that keeps all limits. Returns whether it kept what was asked,
    and the work spent.
    """
    draft, state = draft_of(pool, pool.plan), np.zeros(3, np.int64)
    scales, draft.work[ALLOWED], state[SEED] = draft.scales.copy(), draft.work[SPENT] + work, 20240607
    for label in range(len(draft.bars)):
        draft.bars[label] = 0
    if total_breach(pool, draft) and len(draft.key_positions) and (rule < 0 or pool.limits[rule, SPAN]):
        draft.work[ALLOWED] -= work // 2
        _refill(pool, draft)
        if not _satisfy(pool, draft, state, scales):
            restart(pool, draft, pool.plan)
        draft.work[ALLOWED] += work // 2
    if rule < 0:
        is_kept = _satisfy(pool, draft, state, scales)
        keep_as_plan(pool, draft)
        return is_kept, draft.work[SPENT]
    limit = pool.limits[rule]
    low, high, softness = limit[LOW], limit[HIGH], 1 - limit[HARD]
    while True:
        keep_as_plan(pool, draft)
        total = draft.totals[rule]
        distance = distance_outside(low, high, total)
        step = 1.0 if pool.is_count[rule] or limit[SPAN] else 4 * ROUNDING * (abs(total) + distance)
        nearer = max(distance - step, 0.0)
        limit[LOW], limit[HIGH] = low - nearer, high + softness * nearer
        if not distance or limit[LOW] > limit[HIGH] or not _satisfy(pool, draft, state, scales):
            limit[LOW], limit[HIGH] = min(low - distance, total), max(high + softness * distance, total)
            return not distance, draft.work[SPENT]
