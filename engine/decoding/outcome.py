"""Whether a finished slate kept each rule, and why not."""

import math
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import TOLERANCE, draft_of
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HIGH, LOW, SPAN


class Outcome(NamedTuple):
    """For a cap, `achieved` is the most items that share a key."""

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
    for position, row in enumerate(rows):
        for column, rule in enumerate(key_rule):
            if keys[row, column] >= 0:
                count = 0.0
                for earlier in rows[: position + 1]:
                    for other in range(len(key_rule)):
                        count += keys[earlier, other] == keys[row, column]
                added[position, rule], totals[position, rule] = 1.0, max(totals[position, rule], count)
    return added, totals


@compiled
def _totals(pool: Pool, rows: Ints) -> tuple[Floats, Floats, Floats]:
    """Each rule's total and scale, and for a cap the most items that share a key."""
    draft, most = draft_of(pool, rows), np.zeros(len(pool.limits))
    for row in rows:
        for column, rule in enumerate(pool.key_rule):
            if pool.keys[row, column] >= 0:
                for count in draft.key_counts[pool.keys[row, column]]:
                    most[rule] = max(most[rule], count)
    return draft.totals, draft.scales, most


def outcomes(pool: Pool, rows: Ints) -> list[Outcome]:
    found, by_rule = [], (each.tolist() for each in (pool.asked, *_totals(pool, rows)))
    for rule, (limit, total, scale, most) in enumerate(zip(*by_rule, strict=True)):
        slack = TOLERANCE * scale
        met = limit[LOW] - slack <= total <= limit[HIGH] + slack
        reason = None if met else _reason(pool, rule, total, slack)
        if limit[SPAN]:
            found.append(Outcome(limit[CAP], most, met, reason))
        else:
            nearest = min(limit[LOW], limit[HIGH], key=lambda bound: abs(bound - total))
            found.append(Outcome(nearest if math.isfinite(nearest) else 0.0, total, met, reason))
    return found


def _reason(pool: Pool, rule: int, total: float, slack: float) -> str:
    asked, possible = pool.asked[rule], pool.limits[rule]
    if not possible[LOW] - slack <= total <= possible[HIGH] + slack:
        return "this decoder does not guarantee quotas"
    slots, matching = asked[END] - asked[FIRST], pool.amounts[:, rule].sum()
    if not pool.is_count[rule]:
        return "the eligible candidates do not allow it" + (" beside the quotas above it" if rule else "")
    if asked[LOW] > asked[HIGH]:
        return f"in {slots:g} positions its minimum of {asked[LOW]:g} is above its maximum of {asked[HIGH]:g}"
    if asked[LOW] > slots:
        return f"the slate has only {slots:g} positions for it"
    if asked[LOW] > matching:
        return f"only {matching:g} eligible candidates match"
    if slots - (len(pool.items) - matching) > asked[HIGH]:
        return f"only {len(pool.items) - matching:g} eligible candidates do not match"
    return "it gave way to a quota above it"
