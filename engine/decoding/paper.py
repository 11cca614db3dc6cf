"""The published rule of SPDD (arXiv 2607.19357), on the scores as they are. It promises no quota."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.objectives import similarities
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, ETA, FIRST, HIGH, LOW, SPAN

LARGEST_EXPONENT = 600.0


class _Slate:
    """Takes argmax(score + Σ λ·b), then λ ← λ · exp(−η · (b − R/K)), from λ = 1.

    A maximum is a minimum of −b, and a cap is a maximum for each key.
    """

    def __init__(self, pool: Pool, prices: Floats) -> None:
        self._pool, self._diversity_price = pool, prices[-1]
        self._bonus = pool.bias + pool.traits @ prices[:-1]
        self._chosen = np.empty(len(pool.plan), np.int64)
        columns, constraints = [], []
        for rule, limit in enumerate(pool.asked):
            if limit[SPAN]:
                keys = pool.keys[:, pool.key_rule == rule]
                for key in np.unique(keys[keys >= 0]):
                    columns.append(-1.0 * (keys == key).any(axis=1))
                    constraints.append((rule, 0, -limit[CAP] / limit[SPAN]))
                continue
            for sign, target in ((1, limit[LOW]), (-1, limit[HIGH])):
                if np.isfinite(target) and limit[END] > limit[FIRST]:
                    columns.append(sign * pool.amounts[:, rule])
                    constraints.append((rule, sign, sign * target / (limit[END] - limit[FIRST])))
        self._contributions = np.reshape(columns, (len(columns), len(pool.items)))
        rules, self._signs, self._rates = np.reshape(constraints, (-1, 3)).T
        self._rules = rules.astype(int)
        self._exponents = np.zeros(len(columns))

    def pick(self, position: int, relevance: Floats, by_rule: Floats, forced: Ints) -> int:
        pool, limits = self._pool, self._pool.asked[self._rules]
        is_active = (limits[:, FIRST] <= position) & (position < limits[:, END])
        multipliers = np.exp(np.minimum(self._exponents, LARGEST_EXPONENT)) * is_active
        alike = similarities(pool, self._chosen[:position])
        scores = pool.unit * (relevance[: len(alike)] + self._bonus - self._diversity_price * alike)
        chosen, best = int(np.argmax(scores + multipliers @ self._contributions)), np.argmax(scores)
        contributions = self._contributions[:, chosen]
        np.add.at(by_rule[position], self._rules, self._signs * multipliers / pool.unit)
        deciding = self._rules[is_active & (contributions > self._contributions[:, best])]
        forced[position] = np.bitwise_or.reduce(1 << deciding)
        self._exponents -= limits[:, ETA] * (contributions - self._rates) * is_active
        self._bonus[chosen] = -np.inf
        self._chosen[position] = chosen
        return chosen


class PaperDecoder:
    def __init__(self, pools: Sequence[Pool], prices: Floats) -> None:
        self._slates = [(len(pool.plan), _Slate(pool, row)) for pool, row in zip(pools, prices, strict=True)]

    def pick(self, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> Ints:
        rows = zip(self._slates, relevance, multipliers, forced, strict=True)
        return np.array([slate.pick(position, *row) if position < k else 0 for (k, slate), *row in rows])
