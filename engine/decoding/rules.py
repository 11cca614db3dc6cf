"""Rules on a slate, as arrays over the candidates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.schemas.policy import DEFAULT_ETA

# Columns of a table of limits. A cap's total is its number of excess items, so every rule bounds a total.
LOW, HIGH, FIRST, END, SPAN, CAP, ETA = range(7)
MAX_RULES = 62
AMOUNT_BANDS = 4


class Bound(NamedTuple):
    """Keeps the sum of `amounts` between two limits, over positions `first` to `last`, counted from 1."""

    amounts: Floats | Mask
    at_least: float = -math.inf
    at_most: float = math.inf
    first: int = 1
    last: int | None = None
    eta: float = DEFAULT_ETA


class Cap(NamedTuple):
    """Allows `at_most` items of one key in the slate, or in any run of `within` positions.

    `keys` holds one integer or a row of distinct ones for each candidate; a negative key is no key.
    """

    keys: Ints
    at_most: float
    within: int | None = None
    last: int | None = None
    eta: float = DEFAULT_ETA


Rule = Bound | Cap


class RuleArrays(NamedTuple):
    """What each candidate contributes."""

    amounts: Floats
    keys: Ints
    key_rule: Ints
    kinds: QuotaClasses
    is_count: Mask

    def of(self, candidates: Ints) -> "RuleArrays":
        amounts, keys = self.amounts.take(candidates, axis=0), self.keys.take(candidates, axis=0)
        return self._replace(
            amounts=amounts, keys=keys, kinds=QuotaClasses.of(self.kinds.labels.take(candidates))
        )


def columns_of(rules: Sequence[Rule], size: int) -> RuleArrays:
    if len(rules) > MAX_RULES:
        raise ValueError(f"{len(rules)} rules are more than the limit of {MAX_RULES}")
    amounts, kinds = np.zeros((size, len(rules))), np.zeros(size, np.int64)
    is_count = np.zeros(len(rules), bool)
    keys, key_rule, keys_used = [np.empty((size, 0), np.int64)], [], 0
    for index, rule in enumerate(rules):
        column: np.ndarray = np.asarray(rule[0])
        if len(column) != size or not np.isfinite(column).all():
            raise ValueError(f"rule {index + 1} needs a finite value for each of {size} candidates")
        if isinstance(rule, Cap):
            column = column[:, None] if column.ndim == 1 else column
            distinct, dense = np.unique(column, return_inverse=True)
            keys.append(np.where(column < 0, -1, dense.reshape(column.shape) + keys_used))
            key_rule += [index] * column.shape[1]
            keys_used += len(distinct)
            continue
        amounts[:, index] = column
        is_count[index] = ((column == 0) | (column == 1)).all()
        bands = column.astype(np.int64) if is_count[index] else _bands(amounts[:, index])
        kinds = np.unique(kinds * (AMOUNT_BANDS + 1) + bands, return_inverse=True)[1]
    return RuleArrays(
        amounts, np.hstack(keys), np.array(key_rule, np.int64), QuotaClasses.of(kinds), is_count
    )


def _bands(amounts: Floats) -> Ints:
    edges = np.quantile(amounts[amounts != 0], np.arange(1, AMOUNT_BANDS) / AMOUNT_BANDS)
    return np.where(amounts == 0, 0, 1 + np.searchsorted(edges, amounts))


def limits_of(rules: Sequence[Rule], k: int) -> Floats:
    limits = np.zeros((len(rules), ETA + 1))
    for row, rule in zip(limits, rules, strict=True):
        end = min(rule.last or k, k)
        if isinstance(rule, Cap):
            row[:] = -math.inf, 0, 0, end, min(rule.within or end, end), rule.at_most, rule.eta
        else:
            row[:] = rule.at_least, rule.at_most, min(rule.first - 1, end), end, 0, 0, rule.eta
    return limits
