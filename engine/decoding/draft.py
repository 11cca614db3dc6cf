"""A whole slate under revision, with a running total for each rule and a meter of the work spent on it.

Searches stop when their work runs out, and never by the clock, so a slate does not depend on the machine.
A unit of work is about one array element read. A change that is judged without a trial is charged for one all
the same, so that such shortcuts change no slate.
"""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HIGH, LOW, SPAN

# A total may pass its limit by this share of itself, so that 0.1 + 0.2 is within a limit of 0.3.
ROUNDING = 2.0**-51
SPENT, ALLOWED, EXPLAINING = range(3)
FEW_KEYS = 16
TRIAL_WORK = 30


class Draft(NamedTuple):
    """A slate of pool rows, and what a search needs to judge a change to it.

    Attributes:
        totals: Each rule's total. `residues` has what rounding left out, so a huge amount leaves no trace.
        scales: For each rule, the amount that counts as one item.
        key_counts: How many of the slate's items hold each key.
        key_positions: For caps on runs of positions, a bit for each position that holds the key.
        entrants, leavers, bars: Scratch space for the search.
        work: The work SPENT on the search and ALLOWED it, and that spent on EXPLAINING the slate.
        least_relevance: The lowest total relevance that the budget allows, as an array of one.
        only_counts: No rule is a sum or a cap, so the items of a class are interchangeable.
        needs_trials: Some rule in force can be judged only by making a change and taking it back.
        order_matters: Some rule looks at positions.
    """

    slate: Ints
    is_used: Mask
    totals: Floats
    residues: Floats
    scales: Floats
    key_counts: Ints
    key_positions: Ints
    entrants: Ints
    leavers: Ints
    bars: Floats
    work: Ints
    least_relevance: Floats
    only_counts: bool
    needs_trials: bool
    order_matters: bool


@inlined
def has_work(draft: Draft) -> bool:
    return draft.work[SPENT] < draft.work[ALLOWED]


@inlined
def _add_to_sum(draft: Draft, rule: int, amount: float) -> None:
    """Knuth's two-sum, which keeps the rounding error of each addition."""
    before = draft.totals[rule]
    rounded = before + amount
    added = rounded - before
    residue = draft.residues[rule] + ((before - (rounded - added)) + (amount - added))
    draft.totals[rule] = total = rounded + residue
    draft.residues[rule] = residue - (total - rounded)


@inlined
def holds_key(draft: Draft, key: int, position: int) -> int:
    return int(draft.key_positions[key, position >> 3]) >> (position & 7) & 1


@inlined
def _next_holder(draft: Draft, key: int, position: int, stop: int) -> int:
    """The next position that holds the key, or else `stop`."""
    for later in range(position + 1, stop):
        if holds_key(draft, key, later):
            return later
    return stop


@inlined
def _full_runs(draft: Draft, key: int, position: int, span: int, end: int, cap: float) -> int:
    """How many of the runs through a position have no room for one more item with this key.

    It slides a group of the key's `cap` nearest holders past the position, and counts the runs around each.
    """
    draft.work[SPENT] += 3 * span
    first, last = max(position - span + 1, 0), min(position, end - span)
    left, right, held, full = position, position, 0, 0
    for earlier in range(position - 1, first - 1, -1):
        if held + 1 > cap:
            break
        if holds_key(draft, key, earlier):
            left, held = earlier, held + 1
    while True:
        while held + 1 <= cap:
            right, held = _next_holder(draft, key, right, last + span), held + 1
            if right == last + span:
                return full
        full += max(min(left, last) - max(right - span + 1, first) + 1, 0)
        if left >= last:
            return full
        first, left, held = left + 1, _next_holder(draft, key, left, position), held - 1


@inlined
def count(pool: Pool, draft: Draft, item: int, position: int, sign: int) -> None:
    """Adds an item at a position to the totals, or with a sign of −1 takes it off."""
    limits = pool.limits
    for rule in range(len(limits)):
        if limits[rule, FIRST] <= position < limits[rule, END]:
            if pool.is_count[rule]:
                draft.totals[rule] += sign * pool.amounts[item, rule]
            elif pool.amounts[item, rule]:
                _add_to_sum(draft, rule, sign * pool.amounts[item, rule])
    for column, rule in enumerate(pool.key_rule):
        key, span, end = pool.keys[item, column], int(limits[rule, SPAN]), int(limits[rule, END])
        if key >= 0 and position < end:
            others = draft.key_counts[key] - (sign < 0)
            draft.key_counts[key] += sign
            excess = int(others + 1 > limits[rule, CAP])
            if span < end:
                byte, bit = position >> 3, 1 << (position & 7)
                draft.key_positions[key, byte] &= 255 - bit
                excess = _full_runs(draft, key, position, span, end, limits[rule, CAP]) if excess else 0
                draft.key_positions[key, byte] |= bit if sign > 0 else 0
            draft.totals[rule] += sign * excess


@inlined
def _scale_of_sum(pool: Pool, rule: int) -> float:
    """The largest amount, unless it dwarfs the rule's limits."""
    scale = 0.0
    for item in range(len(pool.items)):
        scale = max(scale, abs(pool.amounts[item, rule]))
    for limit in (pool.limits[rule, LOW], pool.limits[rule, HIGH]):
        scale = min(scale, 10 * abs(limit)) if limit else scale
    return scale if scale > 0 else 1.0


@compiled
def draft_of(pool: Pool, slate: Ints) -> Draft:
    """A draft of this slate, with no work allowed yet and no budget."""
    rules, size, classes, keys = len(pool.limits), len(pool.items), 1, 0
    scales, only_counts, order_matters, has_runs = np.ones(rules), True, False, False
    needs_trials = False
    for label in pool.classes:
        classes = max(classes, label + 1)
    for key in pool.keys.ravel():
        keys = max(keys, key + 1)
    work = np.zeros(3, np.int64)
    work[SPENT] = size + pool.keys.size + keys
    for rule in range(rules):
        first, end, span = pool.limits[rule, FIRST], pool.limits[rule, END], pool.limits[rule, SPAN]
        if first < end:
            has_runs |= 0 < span < end
            order_matters |= has_runs or first > 0 or end < len(slate)
            columns = 0
            for owner in pool.key_rule:
                columns += int(owner == rule)
            is_simple_cap = columns == 1 and span == len(slate) and len(pool.key_rule) <= FEW_KEYS
            needs_trials |= not (pool.is_count[rule] or is_simple_cap)
            if not pool.is_count[rule] and not span:
                scales[rule] = _scale_of_sum(pool, rule)
                work[SPENT] += 2 * size
        only_counts &= pool.is_count[rule]
    draft = Draft(
        slate.copy(),
        np.zeros(size, np.bool_),
        np.zeros(rules),
        np.zeros(rules),
        scales,
        np.zeros(keys, np.int32),
        np.zeros((keys if has_runs else 0, len(slate) // 8 + 1), np.uint8),
        np.empty(max(classes, size), np.int64),
        np.empty(max(classes, len(slate)), np.int64),
        np.empty(classes),
        work,
        np.full(1, -np.inf),
        only_counts,
        needs_trials,
        order_matters,
    )
    for position, item in enumerate(slate):
        draft.is_used[item] = True
        count(pool, draft, item, position, 1)
    return draft


@inlined
def _work_to_replace(pool: Pool) -> int:
    return 4 + 2 * len(pool.limits) + 6 * len(pool.key_rule)


@inlined
def _replace(pool: Pool, draft: Draft, position: int, item: int) -> int:
    leaver = draft.slate[position]
    count(pool, draft, leaver, position, -1)
    count(pool, draft, item, position, 1)
    draft.is_used[leaver], draft.is_used[item], draft.slate[position] = False, True, item
    draft.work[SPENT] += _work_to_replace(pool)
    return leaver


@compiled_in_place
def replace(pool: Pool, draft: Draft, position: int, item: int) -> int:
    """Puts an unused item at a position, and returns the one that was there."""
    return _replace(pool, draft, position, item)


@compiled_in_place
def _exchange_and_recount(pool: Pool, draft: Draft, one: int, other: int, times: int) -> float:
    """Returns the total breach after the first exchange. A second one takes it back."""
    item, total = draft.slate[other], 0.0
    for step in range(2 * times):
        leaver = _replace(pool, draft, other if step & 1 else one, item)
        draft.is_used[leaver], item = True, draft.slate[other] if step & 1 else leaver
        total = total_breach(pool, draft) if step == 1 else total
    return total


@inlined
def exchange(pool: Pool, draft: Draft, one: int, other: int) -> None:
    """Swaps the items at two positions."""
    if draft.order_matters and one != other:
        _exchange_and_recount(pool, draft, one, other, 1)
    else:
        draft.slate[one], draft.slate[other] = draft.slate[other], draft.slate[one]


@inlined
def restart(pool: Pool, draft: Draft, slate: Ints) -> None:
    for position, item in enumerate(draft.slate):
        draft.is_used[item] = False
        count(pool, draft, item, position, -1)
    for position, item in enumerate(slate):
        draft.slate[position], draft.is_used[item] = item, True
        count(pool, draft, item, position, 1)


@compiled_in_place
def keep_as_plan(pool: Pool, draft: Draft) -> None:
    for position, item in enumerate(draft.slate):
        pool.plan[position] = item


@inlined
def total_relevance(pool: Pool, draft: Draft) -> float:
    total = 0.0
    for item in draft.slate:
        total += pool.relevance[item]
    return total


@inlined
def spare_relevance(pool: Pool, draft: Draft) -> float:
    """How much relevance the budget still lets the slate lose."""
    least = draft.least_relevance[0]
    return total_relevance(pool, draft) - least if least > -np.inf else np.inf


@inlined
def distance_outside(low: float, high: float, total: float) -> float:
    distance = max(low - total, total - high)
    return distance if distance > ROUNDING * abs(total) else 0.0


@inlined
def breach(pool: Pool, draft: Draft, rule: int, total: float) -> float:
    """How far a total is from keeping a rule, in items."""
    low, high = pool.limits[rule, LOW], pool.limits[rule, HIGH]
    return 0.0 if low <= total <= high else distance_outside(low, high, total) / draft.scales[rule]


@inlined
def total_breach(pool: Pool, draft: Draft) -> float:
    total = 0.0
    for rule in range(len(pool.limits)):
        total += breach(pool, draft, rule, draft.totals[rule])
    return total


@compiled_in_place
def _breach_on_trial(pool: Pool, draft: Draft, position: int, item: int) -> float:
    leaver = _replace(pool, draft, position, item)
    total = total_breach(pool, draft)
    _replace(pool, draft, position, leaver)
    return total


@inlined
def change_if_replaced(pool: Pool, draft: Draft, rule: int, position: int, item: int) -> float:
    """The change in a bound's total."""
    is_counted = pool.limits[rule, FIRST] <= position < pool.limits[rule, END]
    return (pool.amounts[item, rule] - pool.amounts[draft.slate[position], rule]) * is_counted


@inlined
def _least_excess(pool: Pool, draft: Draft, rule: int, position: int, item: int) -> float:
    """The least that a cap on the whole slate can total after the change. It is exact for one key an item."""
    total, cap, columns, reaching = draft.totals[rule], pool.limits[rule, CAP], 0, 0
    for column, owner in enumerate(pool.key_rule):
        old, new = pool.keys[draft.slate[position], column], pool.keys[item, column]
        columns += int(owner == rule)
        if owner == rule and old != new:
            total -= int(old >= 0 and draft.key_counts[old] > cap)
            total += int(new >= 0 and draft.key_counts[new] > cap)
            reaching += int(new >= 0 and draft.key_counts[new] <= cap < draft.key_counts[new] + 1)
    draft.work[SPENT] += len(pool.key_rule)
    # With several keys, the item that leaves may free one of these in another column.
    return total + (reaching if columns == 1 else 0)


@inlined
def breach_if_replaced(pool: Pool, draft: Draft, position: int, item: int, enough: float) -> float:
    """The total breach, or any figure above `enough`. Caps and exact sums are slow, so they come last."""
    least = total = 0.0
    for rule in range(len(pool.limits)):
        if not pool.limits[rule, SPAN]:
            change = change_if_replaced(pool, draft, rule, position, item)
            own = breach(pool, draft, rule, draft.totals[rule] + change)
            least, total = least + own, total + own
        elif pool.limits[rule, SPAN] == len(draft.slate) and len(pool.key_rule) <= FEW_KEYS:
            excess = _least_excess(pool, draft, rule, position, item)
            least += max(excess - pool.limits[rule, HIGH], 0.0)
            total += breach(pool, draft, rule, excess)
        if least > enough:
            return least
    if draft.only_counts:
        return total
    if not has_work(draft):
        return np.inf
    draft.work[SPENT] += TRIAL_WORK
    if draft.needs_trials:
        return _breach_on_trial(pool, draft, position, item)
    draft.work[SPENT] += 2 * _work_to_replace(pool)
    return total


@inlined
def breach_if_exchanged(pool: Pool, draft: Draft, one: int, other: int, enough: float) -> float:
    """The total breach with two positions swapped, or any figure above `enough`."""
    draft.work[SPENT] += 2 * TRIAL_WORK
    least = 0.0
    # The work of a trial on runs is not known beforehand.
    for rule in range(0 if len(draft.key_positions) else len(pool.limits)):
        if pool.is_count[rule]:
            change = change_if_replaced(pool, draft, rule, one, draft.slate[other])
            change += change_if_replaced(pool, draft, rule, other, draft.slate[one])
            least += breach(pool, draft, rule, draft.totals[rule] + change)
    if least <= enough:
        return _exchange_and_recount(pool, draft, one, other, 2)
    draft.work[SPENT] += 4 * _work_to_replace(pool)
    return least
