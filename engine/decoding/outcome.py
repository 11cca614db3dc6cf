"""Whether a finished slate kept each rule, and why not."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.draft import TOLERANCE, draft_of
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HIGH, LOW, SPAN


class Outcome(NamedTuple):
    """For a cap, `achieved` is the most items that share a key."""

    target: float
    achieved: float
    met: bool
    reason: str | None = None


def outcomes(pool: Pool, rows: Ints) -> list[Outcome]:
    draft = draft_of(pool, rows)
    found = []
    for rule, (limit, total) in enumerate(zip(pool.asked.tolist(), draft.totals.tolist(), strict=True)):
        slack = TOLERANCE * draft.scales[rule]
        met = bool(limit[LOW] - slack <= total <= limit[HIGH] + slack)
        reason = None if met else _reason(pool, rule, total, slack)
        if limit[SPAN]:
            keys = pool.keys[rows][:, pool.key_rule == rule]
            found.append(
                Outcome(limit[CAP], float(draft.key_counts[keys[keys >= 0]].max(initial=0)), met, reason)
            )
        else:
            nearest = min(limit[LOW], limit[HIGH], key=lambda bound: abs(bound - total))
            found.append(Outcome(nearest if np.isfinite(nearest) else 0.0, total, met, reason))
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
