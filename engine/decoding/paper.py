"""The published rule of SPDD (arXiv 2607.19357), on the scores as they are.

It promises no quota. It only passes over an item that would break a hard maximum or the relevance budget.
"""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.draft import (
    ALLOWED,
    Draft,
    draft_of,
    exchange,
    has_work,
    replace,
    spare_relevance,
    total_breach,
)
from slatepace.engine.decoding.objectives import similarities
from slatepace.engine.decoding.pool import LEAST_RELEVANCE, Pool
from slatepace.engine.decoding.rules import CAP, END, ETA, FIRST, HIGH, LOW, SPAN, hard_maximums

LARGEST_EXPONENT = 600.0
SLATE_WORK = 20_000_000


@compiled
def _place_first_allowed(parts: tuple, position: int, items: Ints) -> int:
    """Puts at a position the first of the items that the rest of the draft can make room for."""
    pool, draft = Pool(*parts[0]), Draft(*parts[1])
    slate, least = draft.slate, draft.least_relevance[0]
    draft.work[ALLOWED] += SLATE_WORK // len(slate)
    for item in items:
        if item == slate[position] or not has_work(draft):
            break
        is_planned = draft.is_used[item]
        if not is_planned and least > -np.inf and pool.relevance[item] <= LEAST_RELEVANCE:
            continue
        for place in range(len(slate) - 1, position - 1, -1):
            if has_work(draft) and (slate[place] == item or not is_planned):
                leaver = replace(pool, draft, place, item)
                exchange(pool, draft, position, place)
                if not total_breach(pool, draft) and spare_relevance(pool, draft) >= 0:
                    return item
                exchange(pool, draft, position, place)
                replace(pool, draft, place, leaver)
    return slate[position]


class _Slate:
    """Takes argmax(score + Σ λ·b), then λ ← λ · exp(−η · (b − R/K)), from λ = 1.

    A maximum is a minimum of −b, and a cap is a maximum for each key. Each is a constraint with its own λ.
    """

    def __init__(self, pool: Pool, prices: Floats) -> None:
        self._pool, self._diversity_price, k = pool, prices[-1], len(pool.plan)
        self._bonus = pool.bias + pool.traits @ prices[:-1]
        bounds = [
            (rule, sign, sign * target / (limit[END] - limit[FIRST]))
            for rule, limit in enumerate(pool.asked)
            for sign, target in ((1, limit[LOW]), (-1, limit[HIGH]))
            if not limit[SPAN] and np.isfinite(target) and limit[END] > limit[FIRST]
        ]
        rules, signs, rates = np.reshape(bounds, (-1, 3)).T
        self._amounts = (pool.amounts[:, rules.astype(int)] * signs).T
        self._holders, columns = np.nonzero(pool.keys >= 0)
        _, firsts, keys = np.unique(pool.keys[self._holders, columns], return_index=True, return_inverse=True)
        caps, self._keys = pool.key_rule[columns[firsts]], keys + len(bounds)
        self._rules, self._signs = np.append(rules.astype(int), caps), np.append(signs, np.zeros(len(caps)))
        self._rates = np.append(rates, -pool.asked[caps, CAP] / pool.asked[caps, SPAN])
        self._first, self._end, self._eta = (pool.asked[self._rules, column] for column in (FIRST, END, ETA))
        self._exponents = np.zeros(len(self._rules))

        guarded, plan, least = pool._replace(limits=hard_maximums(pool.asked)), pool.plan, -np.inf
        if prices.any() and pool.budget < np.inf:
            unpriced, unused = (
                _Slate(pool, 0 * prices),
                (np.zeros((k, len(pool.asked))), np.zeros(k, np.int64)),
            )
            plan = np.array([unpriced.pick(position, pool.relevance, *unused) for position in range(k)], int)
            least = pool.relevance[plan].sum() - k * pool.budget - 1e-10
        self._draft = draft_of(guarded, plan)
        self._draft.least_relevance[0], self._parts = least, (guarded[:], self._draft[:])

    def _contributions(self, item: int) -> Floats:
        found = np.zeros(len(self._rules))
        found[: len(self._amounts)] = self._amounts[:, item]
        found[self._keys[slice(*self._holders.searchsorted([item, item + 1]))]] = -1
        return found

    @np.errstate(over="ignore", invalid="ignore")
    def pick(self, position: int, relevance: Floats, by_rule: Floats, forced: Ints) -> int:
        pool, size, bounds = self._pool, len(self._pool.items), len(self._amounts)
        is_active = (self._first <= position) & (position < self._end)
        multipliers = np.exp(np.minimum(self._exponents, LARGEST_EXPONENT)) * is_active
        scores = relevance[:size] + self._bonus
        if self._diversity_price:
            scores -= self._diversity_price * similarities(pool, self._draft.slate[:position])
        pushes = multipliers[:bounds] @ self._amounts - np.bincount(
            self._holders, multipliers[self._keys], size
        )
        order = np.argsort(-(pool.unit * scores + pushes), kind="stable")
        chosen = _place_first_allowed(self._parts, position, order)
        contributions = self._contributions(chosen)
        np.add.at(by_rule[position], self._rules[:bounds], (self._signs * multipliers)[:bounds] / pool.unit)
        deciding = self._rules[is_active & (contributions > self._contributions(int(np.argmax(scores))))]
        forced[position] = np.bitwise_or.reduce(1 << deciding)
        self._exponents -= self._eta * (contributions - self._rates) * is_active
        self._bonus[chosen] = -np.inf
        return chosen


class PaperDecoder:
    """The published rule as a `Decoder`."""

    def __init__(self, pools: Sequence[Pool], prices: Floats) -> None:
        self._slates = [(len(pool.plan), _Slate(pool, row)) for pool, row in zip(pools, prices, strict=True)]

    def pick(self, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> Ints:
        rows = zip(self._slates, relevance, multipliers, forced, strict=True)
        return np.array([slate.pick(position, *row) if position < k else 0 for (k, slate), *row in rows])
