"""Whether a finished slate kept each rule, and why not."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import ROUNDING, draft_of, holds_key
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HARD, HIGH, LOW, SPAN


class Outcome(NamedTuple):
    """How a rule fared in a slate. For a cap, `achieved` is the most items that share a key."""

    target: float
    achieved: float
    met: bool
    reason: str | None = None


@compiled
def running_totals(
    amounts: Floats, keys: Ints, key_rule: Ints, limits: Floats, rows: Ints
) -> tuple[Floats, Floats]:
    """By position and rule: what the item adds, and the sum so far or, for a cap, the count of its key."""
    added, totals = np.zeros((len(rows), len(limits))), np.zeros((len(rows), len(limits)))
    for rule, limit in enumerate(limits):
        total = 0.0
        for position in range(int(limit[FIRST]), len(rows)):
            added[position, rule] = amounts[rows[position], rule] if position < limit[END] else 0.0
            totals[position, rule] = total = total + added[position, rule]
    highest = 0
    for key in keys.ravel():
        highest = max(highest, int(key))
    counts = np.zeros(highest + 1)
    for position, row in enumerate(rows):
        for column, rule in enumerate(key_rule):
            key = keys[row, column]
            if key >= 0:
                counts[key] += 1
                added[position, rule], totals[position, rule] = 1.0, max(totals[position, rule], counts[key])
    return added, totals


@compiled
def slate_figures(fields: tuple, rows: Ints, multipliers: Floats, prices: Floats) -> tuple[Floats, Floats]:
    """What the prices paid for each item, and for each rule its two `running_totals` and its multipliers.

    Payments and multipliers are in points of score. A payment is measured from the pool's mean, so that an
    ordinary item has none.
    """
    pool = Pool(*fields)
    added, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, rows)
    paid, figures = np.zeros(len(rows)), np.empty((len(pool.asked), 3, len(rows)))
    for trait in range(pool.traits.shape[1]):
        mean = 0.0
        for item in range(len(pool.items)):
            mean += pool.traits[item, trait]
        for position, row in enumerate(rows):
            paid[position] += prices[trait] * (pool.traits[row, trait] - mean / len(pool.items)) * pool.unit
    for rule, own in enumerate(figures):
        for position in range(len(rows)):
            own[0, position], own[1, position] = added[position, rule], totals[position, rule]
            own[2, position] = multipliers[position, rule] * pool.unit
    return paid, figures


@compiled
def _totals(fields: tuple, rows: Ints) -> tuple[Floats, Floats]:
    pool = Pool(*fields)
    draft, most = draft_of(pool, rows), np.zeros(len(pool.limits))
    for position, row in enumerate(rows):
        for column, rule in enumerate(pool.key_rule):
            key, span, end = pool.keys[row, column], int(pool.limits[rule, SPAN]), int(pool.limits[rule, END])
            if key >= 0 and position < end and draft.key_counts[key] > most[rule]:
                count = 0 if span < end else draft.key_counts[key]
                for later in range(position, min(position + span, end) if span < end else 0):
                    count += holds_key(draft, key, later)
                most[rule] = max(most[rule], count)
    return draft.totals, most


def totals_of(pool: Pool, rows: Ints) -> tuple[Floats, Floats]:
    """Each rule's total in a slate, and for a cap the most items that share a key."""
    return _totals(pool[:], rows)


def _is_within(limit: Sequence[float] | Floats, total: float) -> bool:
    return max(limit[LOW] - total, total - limit[HIGH]) <= ROUNDING * abs(total)


def outcomes(pool: Pool, rows: Ints) -> list[Outcome]:
    """An outcome for each rule, in the slate of these rows."""
    found, by_rule = [], map(np.ndarray.tolist, (pool.asked, *totals_of(pool, rows)))
    for rule, (limit, total, most) in enumerate(zip(*by_rule, strict=True)):
        met = _is_within(limit, total)
        reason = None if met else _reason(pool, rule, total)
        if limit[SPAN]:
            found.append(Outcome(limit[CAP], most, met, reason))
        else:
            nearest = limit[HIGH] if abs(limit[HIGH] - total) < abs(limit[LOW] - total) else limit[LOW]
            found.append(Outcome(nearest if math.isfinite(nearest) else 0.0, total, met, reason))
    return found


def _reason(pool: Pool, rule: int, total: float) -> str:
    asked, others = pool.asked[rule], ["the quotas above it"] * (rule > 0)
    others += ["a hard maximum"] * bool(pool.asked[rule + 1 :, HARD].any())
    if not _is_within(pool.limits[rule], total):
        return "this decoder does not guarantee quotas"
    slots, matching = asked[END] - asked[FIRST], pool.amounts[:, rule].sum()
    if not pool.is_count[rule]:
        return "the eligible candidates do not allow it" + (
            f" beside {' and '.join(others)}" if others else ""
        )
    if asked[LOW] > asked[HIGH]:
        return f"in {slots:g} positions its minimum of {asked[LOW]:g} is above its maximum of {asked[HIGH]:g}"
    if asked[LOW] > slots:
        return f"the slate has only {slots:g} positions for it"
    if asked[LOW] > matching:
        return f"only {matching:g} eligible candidates match"
    if slots - (len(pool.items) - matching) > asked[HIGH]:
        return f"only {len(pool.items) - matching:g} eligible candidates do not match"
    if pool.asked[rule:, HARD].any():
        return "it gave way to a hard maximum" + (" or a quota above it" if rule else "")
    return "it gave way to a quota above it" if rule else "no slate that meets it was found"
