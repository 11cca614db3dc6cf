"""Local search on a draft: first until it keeps the rules, then for the most gain that still does."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.draft import (
    ALLOWED,
    SPENT,
    Draft,
    breach,
    breach_if_exchanged,
    breach_if_replaced,
    change_if_replaced,
    draft_of,
    exchange,
    has_work,
    keep_as_plan,
    replace,
    spare_relevance,
    total_breach,
)
from slatepace.engine.decoding.pool import LEAST_RELEVANCE, Pool
from slatepace.engine.decoding.rules import END, FIRST, HARD, HIGH, LOW, SPAN

# Gains closer than this tie, so that rounding in shifted or scaled scores decides nothing.
TIE = 1e-7
# A repair must remove at least this share of the breach.
LEAST_PROGRESS = 1e-9
MOST_CLASSES_IN_PAIRS = 64
# In a pool of no more rows, every pair of items is tried.
SMALL_POOL = 16
REPAIR_WORK, IMPROVE_WORK = 15_000_000, 25_000_000


@inlined
def _list_entrants(pool: Pool, draft: Draft, gains: Floats, one_of_each_class: bool, above: float) -> int:
    """Lists the unused items that gain more than `above`, or the best of each class, and counts them."""
    entrants, bars, count = draft.entrants, draft.bars, 0
    draft.work[SPENT] += len(gains) + len(bars) + len(draft.slate)
    if not one_of_each_class:
        for item in range(len(gains)):
            entrants[count] = item
            count += (gains[item] > above) & ~draft.is_used[item]
        return count
    for label in range(len(bars)):
        entrants[label], bars[label] = -1, above
    for item in range(len(gains)):
        own = np.uint32(pool.classes[item])
        if gains[item] > bars[own] and not draft.is_used[item]:
            entrants[own], bars[own] = item, gains[item] + TIE
    for label in range(len(bars)):
        if entrants[label] >= 0:
            entrants[count], count = entrants[label], count + 1
    return count


@inlined
def _find_leavers(pool: Pool, draft: Draft, gains: Floats) -> None:
    """For each class, the position of its weakest item, or −1."""
    leavers = draft.leavers
    for label in range(len(draft.bars)):
        leavers[label] = -1
    for position, item in enumerate(draft.slate):
        weakest = leavers[pool.classes[item]]
        if weakest < 0 or gains[item] < gains[draft.slate[weakest]] + TIE:
            leavers[pool.classes[item]] = position


@inlined
def _list_leavers(pool: Pool, draft: Draft, gains: Floats) -> int:
    _find_leavers(pool, draft, gains)
    leavers, count = draft.leavers, 0
    for label in range(len(draft.bars)):
        if leavers[label] >= 0:
            leavers[count], count = leavers[label], count + 1
    return count


@compiled_in_place
def reorder(pool: Pool, draft: Draft, start: int, most_breach: float) -> bool:
    """Exchanges two positions from `start` on, if that leaves no more than the given breach."""
    for one in range(len(draft.slate) - 1, start, -1):
        for other in range(one - 1, start - 1, -1):
            if not has_work(draft):
                return False
            if breach_if_exchanged(pool, draft, one, other, most_breach) <= most_breach:
                exchange(pool, draft, one, other)
                return True
    return False


@compiled_in_place
def repair(pool: Pool, draft: Draft, gains: Floats) -> bool:
    """Makes the swaps that lose least gain for the breach they remove. False if it gets stuck.

    Of two swaps that lose as much, it makes the one that keeps the better item.
    """
    only_weakest_leave, slate = draft.only_counts and not draft.order_matters, draft.slate
    while total_breach(pool, draft) > 0:
        before = total_breach(pool, draft)
        least_progress = LEAST_PROGRESS * max(before, 1.0)
        if (
            draft.order_matters
            and before > least_progress
            and reorder(pool, draft, 0, before - least_progress)
        ):
            continue
        least_cost, place, entrant, weakest = np.inf, -1, -1, np.inf
        for item in slate:
            weakest = min(weakest, gains[item])
        _find_leavers(pool, draft, gains)
        for index in range(_list_entrants(pool, draft, gains, draft.only_counts, -np.inf)):
            if not has_work(draft):
                return False
            item = draft.entrants[index]
            draft.work[SPENT] += 2 * len(slate)
            # It would lose too much even if it removed the whole breach.
            if (weakest - gains[item]) / (least_cost + TIE) > before:
                continue
            for position in range(len(slate) - 1, -1, -1):
                leaver = slate[position]
                if least_cost <= TIE or (
                    only_weakest_leave and draft.leavers[pool.classes[leaver]] != position
                ):
                    continue
                loss = max(gains[leaver] - gains[item], 0.0)
                to_beat = least_cost + (TIE if gains[leaver] < gains[slate[place]] - TIE else -TIE)
                needed = max(loss / to_beat, least_progress)
                if needed <= before:
                    draft.work[SPENT] += 3 * len(pool.limits)
                    removed = before - breach_if_replaced(pool, draft, position, item, before - needed)
                    if removed >= needed:
                        least_cost, place, entrant = loss / removed, position, item
        if place < 0:
            return False
        replace(pool, draft, place, entrant)
    return True


@inlined
def _is_affordable(pool: Pool, item: int, freed: float, spare: float) -> bool:
    """Whether the budget allows this item, in place of so much relevance."""
    # An item at LEAST_RELEVANCE may have any lower score.
    relevance = pool.relevance[item]
    return freed - relevance <= spare and (relevance > LEAST_RELEVANCE or spare == np.inf)


@inlined
def _list_affordable(pool: Pool, draft: Draft, gains: Floats, start: int, above: float, spare: float) -> int:
    """Lists each class's best item that the budget allows in place of one of that class, and counts them."""
    entrants, freed, count, least = draft.entrants, draft.bars, 0, np.inf
    for label in range(len(freed)):
        entrants[label], freed[label] = -1, np.inf
    for item in draft.slate[start:]:
        freed[pool.classes[item]] = min(freed[pool.classes[item]], pool.relevance[item])
        least = min(least, pool.relevance[item])
    for item in range(len(gains)):
        own = np.uint32(pool.classes[item])
        if pool.relevance[item] < least - spare:
            break
        if (
            pool.relevance[item] >= (freed[own] if freed[own] < np.inf else least) - spare
            and gains[item] > (gains[entrants[own]] + TIE if entrants[own] >= 0 else above)
            and not draft.is_used[item]
        ):
            entrants[own] = item
    for label in range(len(freed)):
        if entrants[label] >= 0:
            entrants[count], count = entrants[label], count + 1
    draft.work[SPENT] += len(gains) + len(freed)
    return count


@inlined
def improve(pool: Pool, draft: Draft, gains: Floats, start: int) -> None:
    """Replaces items from position `start` on, one at a time, while that gains within rules and budget."""
    slate, is_held_back = draft.slate, False
    while has_work(draft):
        most, place, entrant, weakest = 0.0, -1, -1, np.inf
        for item in slate[start:]:
            weakest = min(weakest, gains[item])
        spare, was_held_back = spare_relevance(pool, draft), is_held_back
        if is_held_back:
            count = _list_affordable(pool, draft, gains, start, weakest, spare)
        else:
            count = _list_entrants(pool, draft, gains, draft.only_counts, weakest)
        for index in range(count):
            item = draft.entrants[index]
            if gains[item] - weakest <= most + TIE or not has_work(draft):
                continue
            draft.work[SPENT] += (len(slate) - start) * (2 + len(pool.limits) // 2)
            for position in range(len(slate) - 1, start - 1, -1):
                gain = gains[item] - gains[slate[position]]
                if gain > most + TIE:
                    if not _is_affordable(pool, item, pool.relevance[slate[position]], spare):
                        is_held_back = draft.only_counts
                    elif breach_if_replaced(pool, draft, position, item, 0.0) == 0:
                        most, place, entrant = gain, position, item
        if place >= 0:
            replace(pool, draft, place, entrant)
        elif is_held_back == was_held_back:
            return


@inlined
def _bounds_allow(pool: Pool, draft: Draft, move: tuple[int, int, int, int]) -> bool:
    for rule in range(len(pool.limits)):
        if not pool.limits[rule, SPAN]:
            total = draft.totals[rule] + change_if_replaced(pool, draft, rule, move[0], move[1])
            if breach(pool, draft, rule, total + change_if_replaced(pool, draft, rule, move[2], move[3])):
                return False
    return True


@compiled_in_place
def _improve_a_pair(pool: Pool, draft: Draft, gains: Floats, by_class: bool) -> bool:
    """Makes the best two swaps at once, which overlapping rules can need. False if none gains.

    Swaps that neither gain nor lose are made if they bring in a better item than both that leave.
    """
    entrants, leavers, slate, relevance = draft.entrants, draft.leavers, draft.slate, pool.relevance
    entering = min(_list_entrants(pool, draft, gains, by_class, -np.inf), MOST_CLASSES_IN_PAIRS)
    leaving = _list_leavers(pool, draft, gains) if by_class else len(slate)
    for position in range(0 if by_class else leaving):
        leavers[position] = position
    most, move, spare = -2 * TIE, (-1, -1, -1, -1), spare_relevance(pool, draft)
    for a in range(leaving):
        for b in range(a):
            one, other = slate[leavers[a]], slate[leavers[b]]
            lost, freed = gains[one] + gains[other], relevance[one] + relevance[other]
            draft.work[SPENT] += entering * entering // 2 + 2
            for c in range(entering if has_work(draft) else 0):
                for d in range(c):
                    first, second = entrants[c], entrants[d]
                    gain = gains[first] + gains[second] - lost
                    if gain <= most + TIE:
                        continue
                    trial = leavers[a], first, leavers[b], second
                    draft.work[SPENT] += 10 + len(pool.limits)
                    if (
                        (gain > TIE or max(gains[first], gains[second]) > max(gains[one], gains[other]) + TIE)
                        and _is_affordable(pool, first, freed - relevance[second], spare)
                        and _is_affordable(pool, second, freed - relevance[first], spare)
                        and has_work(draft)
                        and _bounds_allow(pool, draft, trial)
                    ):
                        replace(pool, draft, leavers[a], first)
                        if breach_if_replaced(pool, draft, leavers[b], second, 0.0) == 0:
                            most, move = gain, trial
                        replace(pool, draft, leavers[a], one)
    if move[0] >= 0:
        replace(pool, draft, move[0], move[1])
        replace(pool, draft, move[2], move[3])
    return move[0] >= 0


@compiled_in_place
def optimise(pool: Pool, draft: Draft, gains: Floats) -> None:
    """Improves the whole draft by single swaps and pairs of them, until neither gains."""
    by_class = draft.only_counts or len(pool.items) > SMALL_POOL
    while True:
        improve(pool, draft, gains, 0)
        if (by_class and len(pool.limits) < 2) or not _improve_a_pair(pool, draft, gains, by_class):
            return


@compiled_in_place
def fill_with_best(gains: Floats, slate: Ints) -> None:
    """Fills a slate with the best items in order. It is quick where the gains are nearly sorted."""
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
            least = -np.inf if limit[HARD] else max(slots - (len(pool.items) - matching), 0.0)
            limit[HIGH] = max(np.floor(limit[HIGH]), least)


@compiled
def _plain_gains(pool: Pool) -> Floats:
    gains = np.empty(len(pool.items))
    for item in range(len(gains)):
        gains[item] = pool.relevance[item] + pool.bias[item]
    return gains


@compiled
def find_plan(pool: Pool) -> bool:
    """Fills in `pool.plan`, and says whether it keeps the limits."""
    _ask_no_more_than_there_is(pool)
    gains = _plain_gains(pool)
    fill_with_best(gains, pool.plan)
    draft = draft_of(pool, pool.plan)
    draft.work[ALLOWED] = draft.work[SPENT] + REPAIR_WORK
    is_kept = repair(pool, draft, gains)
    keep_as_plan(pool, draft)
    return is_kept


@compiled
def improve_plan(pool: Pool) -> None:
    """Raises the relevance of a plan that keeps the limits."""
    draft = draft_of(pool, pool.plan)
    draft.work[ALLOWED] = draft.work[SPENT] + IMPROVE_WORK
    optimise(pool, draft, _plain_gains(pool))
    keep_as_plan(pool, draft)
