"""Settles by integer programming which rules can be kept, when local search finds no slate for them."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.rules import CAP, END, FIRST, HIGH, LOW, SPAN

SECONDS_PER_RULE = 1.0
LARGEST_REMEMBERED = 256

# Items that no rule tells apart: their amounts, and their keys with the rule of each.
Signature = tuple[tuple[float, ...], tuple[tuple[int, int], ...]]
Table = tuple[tuple[float, ...], ...]


def least_breaching_plan(pool: Pool) -> Ints:
    """A slate that comes as near as possible to the first rule, then to the second, and so on."""
    k = len(pool.plan)
    groups = _interchangeable(pool)
    signatures = tuple(sorted(groups))
    sizes = tuple(len(groups[signature]) for signature in signatures)
    # A policy that contradicts itself asks the same question of every request.
    solve = _solve if len(groups) <= LARGEST_REMEMBERED else _solve.__wrapped__
    chosen = solve(signatures, sizes, tuple(map(tuple, pool.limits.tolist())), k)
    return pool.plan if chosen is None else np.array([groups[signatures[group]].pop(0) for group in chosen])


def _one_sided_sum(pool: Pool) -> tuple[list[int], Floats]:
    """The first rule, if any, on a sum that only one bound can break, and each item's push toward it."""
    for rule, limit in enumerate(pool.limits):
        if not pool.is_count[rule] and not limit[SPAN]:
            for sign, other_bound in ((1, limit[LOW]), (-1, limit[HIGH])):
                costs = sign * pool.amounts[:, rule]
                if np.sort(costs)[: int(limit[END] - limit[FIRST])].sum() >= sign * other_bound:
                    return [rule], costs
    return [], np.zeros(len(pool.items))


def _interchangeable(pool: Pool) -> dict[Signature, list[int]]:
    """Keeps enough items to decide: among many that share no key, one fits beside any other k − 1.

    Such items stand in for any that is alike, or that differs only in being worse for a one-sided sum.
    """
    k, key_rule = len(pool.plan), pool.key_rule.tolist()
    enough = (k - 1) * max(len(key_rule), 1) + 1
    groups: dict[Signature, list[int]] = defaultdict(list)
    disjoint: dict[tuple[float, ...], int] = defaultdict(int)
    seen: dict[tuple[float, ...], set[tuple[int, int]]] = defaultdict(set)
    ranked, costs = _one_sided_sum(pool)
    compared, order = np.delete(pool.amounts, ranked, axis=1), np.lexsort((-pool.bias, costs))
    for item, likeness in zip(order.tolist(), map(tuple, compared[order].tolist()), strict=True):
        if disjoint[likeness] < enough:
            keyed = zip(pool.keys[item].tolist(), key_rule, strict=True)
            keys = tuple((key, rule) for key, rule in keyed if key >= 0)
            if len(group := groups[tuple(pool.amounts[item].tolist()), keys]) < k:
                group.append(item)
            if seen[likeness].isdisjoint(keys):
                seen[likeness].update(keys)
                disjoint[likeness] += 1
    return groups


class _Programme:
    """Unknowns: how many of each group stand in each stretch of positions, then the rules' breaches."""

    def __init__(
        self, signatures: tuple[Signature, ...], sizes: tuple[int, ...], limits: Floats, k: int
    ) -> None:
        slides = ((limits[:, SPAN] > 0) & (limits[:, SPAN] < limits[:, END])).any()
        edges = range(k + 1) if slides else {0, k, *limits[:, [FIRST, END]].astype(int).ravel()}
        self.stretches = list(pairwise(sorted(edges)))
        self.cells = np.arange(len(sizes) * len(self.stretches)).reshape(len(sizes), -1)
        self.breaches: list[list[int]] = [[] for _ in limits]
        self.unknowns = self.cells.size
        self.rows: list[tuple[Ints, Floats, float, float]] = []
        for cells, size in zip(self.cells, sizes, strict=True):
            self.require(cells, np.ones(len(cells)), 0, size)
        for cells, (start, end) in zip(self.cells.T, self.stretches, strict=True):
            self.require(cells, np.ones(len(cells)), end - start, end - start)
        amounts = np.array([signature[0] for signature in signatures])
        for rule, limit in enumerate(limits):
            if not limit[SPAN]:
                scale = np.abs(amounts[:, rule]).max() or 1.0
                cells = self.cells[:, self._between(limit[FIRST], limit[END])]
                weights = np.repeat(amounts[:, rule] / scale, cells.shape[1])
                self._wish(rule, cells.ravel(), -weights, -limit[LOW] / scale)
                self._wish(rule, cells.ravel(), weights, limit[HIGH] / scale)
        holders = defaultdict(list)
        for group, (_, keys) in enumerate(signatures):
            for key_and_rule in keys:
                holders[key_and_rule].append(group)
        for (_, rule), groups in holders.items():
            span, end, cap = int(limits[rule, SPAN]), int(limits[rule, END]), limits[rule, CAP]
            if sum(sizes[group] for group in groups) > cap:
                for start in range(end - span + 1):
                    cells = self.cells[groups][:, self._between(start, start + span)].ravel()
                    self._wish(rule, cells, np.ones(len(cells)), cap)

    def _between(self, first: float, end: float) -> list[int]:
        return [index for index, (start, _) in enumerate(self.stretches) if first <= start < end]

    def require(self, unknowns: Ints, weights: Floats, low: float, high: float) -> None:
        self.rows.append((unknowns, weights, low, high))

    def _wish(self, rule: int, cells: Ints, weights: Floats, at_most: float) -> None:
        if at_most < np.inf:
            self.require(np.append(cells, self.unknowns), np.append(weights, -1), -np.inf, at_most)
            self.breaches[rule].append(self.unknowns)
            self.unknowns += 1

    def minimise(self, breaches: list[int]) -> Floats | None:
        columns, weights, lows, highs = zip(*self.rows, strict=True)
        rows = np.repeat(np.arange(len(columns)), [len(unknowns) for unknowns in columns])
        places = rows, np.concatenate(columns)
        matrix = coo_array((np.concatenate(weights), places), shape=(len(columns), self.unknowns))
        costs = np.zeros(self.unknowns)
        costs[breaches] = 1
        return milp(
            costs,
            integrality=(np.arange(self.unknowns) < self.cells.size).astype(int),
            bounds=Bounds(0, np.inf),
            constraints=LinearConstraint(matrix, lows, highs),
            options={"time_limit": SECONDS_PER_RULE, "mip_rel_gap": 0},
        ).x


@lru_cache(maxsize=256)
def _solve(signatures: tuple[Signature, ...], sizes: tuple[int, ...], limits: Table, k: int) -> Ints | None:
    """The group at each position."""
    programme = _Programme(signatures, sizes, np.array(limits), k)
    best = programme.minimise([breach for breaches in programme.breaches for breach in breaches])
    if best is None:
        return None
    for breaches in filter(None, programme.breaches):
        if best[breaches].sum() > 1e-7 and (better := programme.minimise(breaches)) is not None:
            best = better
        programme.require(np.array(breaches), np.ones(len(breaches)), 0, best[breaches].sum() + 1e-7)
    counts = np.rint(best[programme.cells]).astype(int)
    return np.concatenate([np.repeat(np.arange(len(sizes)), stretch) for stretch in counts.T])
