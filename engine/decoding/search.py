"""Local search on a draft: first until it keeps the rules, then for the most gain that still does."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.draft import (
    TOLERANCE,
    Draft,
    breach,
    breach_if_exchanged,
    breach_if_replaced,
    change_if_replaced,
    draft_of,
    exchange,
    replace,
    total_breach,
)
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import END, FIRST, HIGH, LOW, SPAN

# Gains closer than this tie, so that rounding in shifted or scaled scores decides nothing.
TIE = 1e-7
MOST_KINDS_IN_PAIRS = 64


@inlined
def _list_entrants(pool: Pool, draft: Draft, gains: Floats, one_of_each_kind: bool, above: float) -> int:
    entrants, bars, count = draft.entrants, draft.bars, 0
    if not one_of_each_kind:
        for item in range(len(gains)):
            entrants[count] = item
            count += (gains[item] > above) & ~draft.is_used[item]
        return count
    for kind in range(len(draft.leavers)):
        entrants[kind], bars[kind] = -1, above
    for item in range(len(gains)):
        own = np.uint32(pool.kinds[item])
        if gains[item] > bars[own] and not draft.is_used[item]:
            entrants[own], bars[own] = item, gains[item] + TIE
    for kind in range(len(draft.leavers)):
        if entrants[kind] >= 0:
            entrants[count], count = entrants[kind], count + 1
    return count


@inlined
def _find_leavers(pool: Pool, draft: Draft, gains: Floats) -> None:
    """For each kind, the position of its weakest item, or −1."""
    leavers = draft.leavers
    for kind in range(len(leavers)):
        leavers[kind] = -1
    for position, item in enumerate(draft.slate):
        weakest = leavers[pool.kinds[item]]
        if weakest < 0 or gains[item] < gains[draft.slate[weakest]] + TIE:
            leavers[pool.kinds[item]] = position


@inlined
def _list_leavers(pool: Pool, draft: Draft, gains: Floats) -> int:
    _find_leavers(pool, draft, gains)
    leavers, count = draft.leavers, 0
    for kind in range(len(leavers)):
        if leavers[kind] >= 0:
            leavers[count], count = leavers[kind], count + 1
    return count


@compiled_in_place
def reorder(pool: Pool, draft: Draft, start: int, most_breach: float) -> bool:
    """Exchanges two positions from `start` on, if that leaves no more than the given breach."""
    for one in range(len(draft.slate) - 1, start, -1):
        for other in range(one - 1, start - 1, -1):
            if breach_if_exchanged(pool, draft, one, other) <= most_breach:
                exchange(pool, draft, one, other)
                return True
    return False


@compiled_in_place
def repair(pool: Pool, draft: Draft, gains: Floats) -> bool:
    """Takes the steps that lose least gain for the breach they remove. False if it gets stuck."""
    only_weakest_leave = draft.kinds_are_exact and not draft.order_matters
    while total_breach(pool, draft) > 0:
        before = total_breach(pool, draft)
        if draft.order_matters and reorder(pool, draft, 0, before - TOLERANCE):
            continue
        least_cost, place, entrant = np.inf, -1, -1
        _find_leavers(pool, draft, gains)
        for index in range(_list_entrants(pool, draft, gains, draft.kinds_are_exact, -np.inf)):
            item = draft.entrants[index]
            for position in range(len(draft.slate) - 1, -1, -1):
                leaver = draft.slate[position]
                if only_weakest_leave and draft.leavers[pool.kinds[leaver]] != position:
                    continue
                loss = max(gains[leaver] - gains[item], 0.0)
                needed = max(loss / least_cost, TOLERANCE) if least_cost > TIE else np.inf
                if needed <= before:
                    removed = before - breach_if_replaced(pool, draft, position, item, before - needed)
                    if removed >= needed and loss / removed < least_cost - TIE:
                        least_cost, place, entrant = loss / removed, position, item
        if place < 0:
            return False
        replace(pool, draft, place, entrant)
    return True


@inlined
def improve(pool: Pool, draft: Draft, gains: Floats, start: int) -> None:
    """Replaces items from position `start` on, one at a time, while that gains and keeps the rules."""
    while True:
        most, place, entrant, weakest = 0.0, -1, -1, np.inf
        for item in draft.slate[start:]:
            weakest = min(weakest, gains[item])
        for index in range(_list_entrants(pool, draft, gains, draft.kinds_are_exact, weakest)):
            item = draft.entrants[index]
            if gains[item] - weakest <= most + TIE:
                continue
            for position in range(len(draft.slate) - 1, start - 1, -1):
                gain = gains[item] - gains[draft.slate[position]]
                if gain > most + TIE and breach_if_replaced(pool, draft, position, item, 0.0) == 0:
                    most, place, entrant = gain, position, item
        if place < 0:
            return
        replace(pool, draft, place, entrant)


@inlined
def _bounds_allow(pool: Pool, draft: Draft, move: tuple[int, int, int, int]) -> bool:
    for rule in range(len(pool.limits)):
        if not pool.limits[rule, SPAN]:
            total = draft.totals[rule] + change_if_replaced(pool, draft, rule, move[0], move[1])
            if breach(pool, draft, rule, total + change_if_replaced(pool, draft, rule, move[2], move[3])):
                return False
    return True


@compiled_in_place
def _improve_a_pair(pool: Pool, draft: Draft, gains: Floats) -> bool:
    """Overlapping rules can need two changes at once, as when one item serves for two."""
    entrants, leavers, slate = draft.entrants, draft.leavers, draft.slate
    entering = min(_list_entrants(pool, draft, gains, True, -np.inf), MOST_KINDS_IN_PAIRS)
    leaving = _list_leavers(pool, draft, gains)
    most, move = 0.0, (-1, -1, -1, -1)
    for a in range(leaving):
        for b in range(a):
            lost = gains[slate[leavers[a]]] + gains[slate[leavers[b]]]
            for c in range(entering):
                for d in range(c):
                    gain = gains[entrants[c]] + gains[entrants[d]] - lost
                    trial = leavers[a], entrants[c], leavers[b], entrants[d]
                    if gain > most + TIE and _bounds_allow(pool, draft, trial):
                        leaver = replace(pool, draft, leavers[a], entrants[c])
                        if breach_if_replaced(pool, draft, leavers[b], entrants[d], 0.0) == 0:
                            most, move = gain, trial
                        replace(pool, draft, leavers[a], leaver)
    if most > 0:
        replace(pool, draft, move[0], move[1])
        replace(pool, draft, move[2], move[3])
    return most > 0


@compiled_in_place
def optimise(pool: Pool, draft: Draft, gains: Floats) -> None:
    while True:
        improve(pool, draft, gains, 0)
        if len(pool.limits) < 2 or not _improve_a_pair(pool, draft, gains):
            return


@compiled_in_place
def fill_with_best(gains: Floats, slate: Ints) -> None:
    """The best items in order; quick where the gains are nearly sorted."""
    for item in range(len(gains)):
        place = min(item, len(slate))
        while place and gains[item] > gains[slate[place - 1]] + TIE:
            if place < len(slate):
                slate[place] = slate[place - 1]
            place -= 1
        if place < len(slate):
            slate[place] = item


@compiled_in_place
def _ask_no_more_than_there_is(pool: Pool) -> None:
    for rule, limit in enumerate(pool.limits):
        if pool.is_count[rule]:
            matching, slots = 0.0, limit[END] - limit[FIRST]
            for item in range(len(pool.items)):
                matching += pool.amounts[item, rule]
            limit[LOW] = min(np.ceil(limit[LOW]), matching, slots)
            limit[HIGH] = max(np.floor(limit[HIGH]), slots - (len(pool.items) - matching), 0.0)


@compiled
def _plain_gains(pool: Pool) -> Floats:
    gains = np.empty(len(pool.items))
    for item in range(len(gains)):
        gains[item] = pool.relevance[item] + pool.bias[item]
    return gains


@compiled_in_place
def _keep_as_plan(pool: Pool, draft: Draft) -> None:
    for position, item in enumerate(draft.slate):
        pool.plan[position] = item


@compiled
def find_plan(pool: Pool) -> bool:
    """Fills in `pool.plan`, and says whether it keeps the limits."""
    _ask_no_more_than_there_is(pool)
    gains = _plain_gains(pool)
    fill_with_best(gains, pool.plan)
    draft = draft_of(pool, pool.plan)
    is_kept = repair(pool, draft, gains)
    _keep_as_plan(pool, draft)
    return is_kept


@compiled
def improve_plan(pool: Pool) -> None:
    """For a plan that keeps the limits."""
    draft = draft_of(pool, pool.plan)
    optimise(pool, draft, _plain_gains(pool))
    _keep_as_plan(pool, draft)
