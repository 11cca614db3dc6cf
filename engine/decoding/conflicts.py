"""Decides which rules give way, when no quick repair keeps them all.

Hard maximums come first, and the slate is as long as they allow. Then it comes as near as it can to the
first rule, then to the second, and so on. Earlier rules also get more of the work.
"""

import math

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.draft import ROUNDING
from slatepace.engine.decoding.min_conflicts import approach
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HARD, HIGH, LOW, SPAN, LimitsAt, hard_maximums

LENGTH_WORK, RULES_WORK = 50_000_000, 70_000_000


class _Reach:
    """The lowest and highest totals that the candidates could give each rule on its own."""

    def __init__(self, pool: Pool) -> None:
        k, ordered = len(pool.plan), pool.amounts.T.copy()
        ordered.sort()
        self.lowest, self._highest = ordered[:, :k].tolist(), ordered[:, : -k - 1 : -1].tolist()
        # Only each item's first key is counted. The first count is of the items that have none.
        rules, columns = np.unique(pool.key_rule, return_index=True)
        self._key_counts = {
            rule: np.bincount(pool.keys[:, column] + 1) for rule, column in zip(rules, columns, strict=True)
        }
        self._room: dict[tuple[int, float], int] = {}

    def of(self, rule: int, limit: Floats) -> tuple[float, float]:
        slots = int(limit[END] - limit[FIRST])
        if not limit[SPAN]:
            return math.fsum(self.lowest[rule][:slots]), math.fsum(self._highest[rule][:slots])
        if (key := (rule, limit[CAP])) not in self._room:
            counts = self._key_counts[rule]
            self._room[key] = counts[0] + np.minimum(counts[1:], limit[CAP] // 1).sum()
        return max(limit[SPAN] - self._room[key], 0) * (slots - limit[SPAN] + 1), math.inf

    def allows_hard_maximums(self, limits: Floats) -> bool:
        least = ((self.of(rule, limit)[0], limit[HIGH]) for rule, limit in enumerate(limits) if limit[HARD])
        return all(total - ROUNDING * abs(total) <= high for total, high in least)


def settled(pool: Pool, limits_at: LimitsAt, effort: float) -> Pool:
    """The pool with the best plan found, which may be shorter, and with limits that this plan keeps.

    `effort` is the share of the usual work that the search may spend.
    """
    reach, allowed = _Reach(pool), int(effort * RULES_WORK)
    if pool.asked[:, HARD].any():
        pool = _longest(pool, limits_at, reach, int(effort * LENGTH_WORK))
    pool, work = pool._replace(limits=hard_maximums(pool.asked)), allowed
    for rule, asked in enumerate(pool.asked if len(pool.plan) else ()):
        (least, most), limit = reach.of(rule, asked), pool.limits[rule]
        low, high = (np.ceil(asked[LOW]), np.floor(asked[HIGH])) if pool.is_count[rule] else asked[: HIGH + 1]
        limit[:] = asked
        limit[LOW], limit[HIGH] = min(low, most), max(high, least)
        work -= approach(pool, rule, max(work, 0) // 3 + allowed // 3 // len(pool.asked))[1]
    return pool


def _longest(pool: Pool, limits_at: LimitsAt, reach: _Reach, work: int) -> Pool:
    """Tries the full length, then bisects. Shares can forbid one length and allow a longer one, so the
    lengths that bisection passes over are tried last."""
    k = len(pool.plan)
    lengths = [length for length in range(k, 0, -1) if reach.allows_hard_maximums(limits_at(length))]
    plan, too_long = pool.plan[:0], None
    has_negatives = any(amounts[0] < 0 for amounts in reach.lowest)
    while lengths and work > 0:
        shorter = [length for length in lengths if too_long and length < too_long]
        length = shorter[len(shorter) // 2] if shorter else lengths[0]
        start = np.concatenate([plan, pool.plan[~np.isin(pool.plan, plan)]])[:length]
        trial = pool._replace(limits=hard_maximums(limits_at(length)), plan=start)
        is_kept, spent = approach(trial, -1, work // 4)
        work -= spent + 100_000
        if is_kept:
            plan, lengths = trial.plan, [other for other in lengths if other > length]
            continue
        # Under the same maximums a longer slate would fail too.
        maximums, too_long = trial.limits[:, [HIGH, CAP]], length
        lengths = [
            other
            for other in lengths
            if other < length
            or (
                other > length
                and (has_negatives or (hard_maximums(limits_at(other))[:, [HIGH, CAP]] > maximums).any())
            )
        ]
    return pool._replace(asked=limits_at(len(plan)), plan=plan)
