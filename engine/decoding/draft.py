"""A whole slate under revision, with a running total for each rule."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled, compiled_in_place, inlined
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HIGH, LOW, SPAN

TOLERANCE = 1e-9


class Draft(NamedTuple):
    """`key_counts[key, start]` counts a key in the run of positions from `start`. The search uses
    `entrants`, `leavers` and `bars` as scratch space."""

    slate: Ints
    is_used: Mask
    totals: Floats
    scales: Floats
    key_counts: Ints
    entrants: Ints
    leavers: Ints
    bars: Floats
    kinds_are_exact: bool
    order_matters: bool


@inlined
def _count(pool: Pool, draft: Draft, item: int, position: int, sign: int) -> None:
    limits = pool.limits
    for rule in range(len(limits)):
        if limits[rule, FIRST] <= position < limits[rule, END]:
            draft.totals[rule] += sign * pool.amounts[item, rule]
    for column, rule in enumerate(pool.key_rule):
        key, span, end = pool.keys[item, column], int(limits[rule, SPAN]), int(limits[rule, END])
        if key >= 0 and position < end:
            for start in range(max(0, position - span + 1), min(position, end - span) + 1):
                before = draft.key_counts[key, start]
                draft.key_counts[key, start] = before + sign
                if max(before, before + sign) > limits[rule, CAP]:
                    draft.totals[rule] += sign


@compiled
def draft_of(pool: Pool, slate: Ints) -> Draft:
    rules, kinds, keys = len(pool.limits), 1, 0
    scales = np.ones(rules)
    kinds_are_exact, order_matters = True, False
    for item in range(len(pool.items)):
        kinds = max(kinds, pool.kinds[item] + 1)
        for column in range(len(pool.key_rule)):
            keys = max(keys, pool.keys[item, column] + 1)
    for rule in range(rules):
        first, end, span = pool.limits[rule, FIRST], pool.limits[rule, END], pool.limits[rule, SPAN]
        order_matters |= first > 0 or end < len(slate) or 0 < span < end
        if not pool.is_count[rule]:
            kinds_are_exact, largest = False, 0.0
            for item in range(len(pool.items)):
                largest = max(largest, abs(pool.amounts[item, rule]))
            scales[rule] = largest if largest > 0 else 1.0
    draft = Draft(
        slate.copy(),
        np.zeros(len(pool.items), np.bool_),
        np.zeros(rules),
        scales,
        np.zeros((keys, len(slate)), np.int16),
        np.empty(max(kinds, len(pool.items)), np.int64),
        np.empty(kinds, np.int64),
        np.empty(kinds),
        kinds_are_exact,
        order_matters,
    )
    for position, item in enumerate(slate):
        draft.is_used[item] = True
        _count(pool, draft, item, position, 1)
    return draft


@compiled_in_place
def replace(pool: Pool, draft: Draft, position: int, item: int) -> int:
    """Puts an unused item at a position, and returns the one that was there."""
    leaver = draft.slate[position]
    _count(pool, draft, leaver, position, -1)
    _count(pool, draft, item, position, 1)
    draft.is_used[leaver], draft.is_used[item], draft.slate[position] = False, True, item
    return leaver


@compiled_in_place
def _exchange_and_recount(pool: Pool, draft: Draft, one: int, other: int) -> None:
    first = replace(pool, draft, one, draft.slate[other])
    draft.is_used[replace(pool, draft, other, first)] = True


@inlined
def exchange(pool: Pool, draft: Draft, one: int, other: int) -> None:
    if draft.order_matters and one != other:
        _exchange_and_recount(pool, draft, one, other)
    else:
        draft.slate[one], draft.slate[other] = draft.slate[other], draft.slate[one]


@inlined
def restart(pool: Pool, draft: Draft, slate: Ints) -> None:
    for position, item in enumerate(draft.slate):
        draft.is_used[item] = False
        _count(pool, draft, item, position, -1)
    for position, item in enumerate(slate):
        draft.slate[position], draft.is_used[item] = item, True
        _count(pool, draft, item, position, 1)


@inlined
def breach(pool: Pool, draft: Draft, rule: int, total: float) -> float:
    """How far a total is from keeping a rule, in items."""
    distance = max(pool.limits[rule, LOW] - total, total - pool.limits[rule, HIGH])
    return distance / draft.scales[rule] if distance > TOLERANCE * draft.scales[rule] else 0.0


@inlined
def total_breach(pool: Pool, draft: Draft) -> float:
    total = 0.0
    for rule in range(len(pool.limits)):
        total += breach(pool, draft, rule, draft.totals[rule])
    return total


@compiled_in_place
def _breach_on_trial(pool: Pool, draft: Draft, position: int, item: int) -> float:
    leaver = replace(pool, draft, position, item)
    total = total_breach(pool, draft)
    replace(pool, draft, position, leaver)
    return total


@inlined
def change_if_replaced(pool: Pool, draft: Draft, rule: int, position: int, item: int) -> float:
    """In the total of a bound."""
    is_counted = pool.limits[rule, FIRST] <= position < pool.limits[rule, END]
    return (pool.amounts[item, rule] - pool.amounts[draft.slate[position], rule]) * is_counted


@inlined
def breach_if_replaced(pool: Pool, draft: Draft, position: int, item: int, enough: float) -> float:
    """Stops once past `enough`. Caps are slow to count, so they come last."""
    total = 0.0
    for rule in range(len(pool.limits)):
        if not pool.limits[rule, SPAN]:
            change = change_if_replaced(pool, draft, rule, position, item)
            total += breach(pool, draft, rule, draft.totals[rule] + change)
            if total > enough:
                return total
    return _breach_on_trial(pool, draft, position, item) if len(pool.key_rule) else total


@compiled_in_place
def breach_if_exchanged(pool: Pool, draft: Draft, one: int, other: int) -> float:
    exchange(pool, draft, one, other)
    total = total_breach(pool, draft)
    exchange(pool, draft, one, other)
    return total
