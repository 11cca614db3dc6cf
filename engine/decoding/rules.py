"""Rules on a slate, as arrays over the candidates."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.policy import DEFAULT_ETA

# Columns of a table of limits. A cap's total is its number of excess items, so every rule bounds a total.
LOW, HIGH, FIRST, END, SPAN, CAP, ETA, HARD = range(8)
MAX_RULES = 62
AMOUNT_BANDS = 4


class Bound(NamedTuple):
    """A rule that keeps a count or a sum between two limits.

    Args:
        amounts: What each candidate adds: true or false for a count, or a number for a sum.
        at_least: The lowest total allowed. For a count it is a number of items, not a share.
        at_most: The highest total allowed.
        first: The first position that counts, from 1.
        last: The last position that counts. By default the slate's last.
        eta: How firmly the matching items are spread through the slate. Near 0 they sink to the end.
        hard: Makes the slate shorter rather than pass `at_most`. `decode_slate` sets it for a maximum of 0.

    `decode_slate` checks the rule, and raises `PolicyError` for a faulty one.

    >>> from slatepace.engine.decoding import decode_slate
    >>> decode_slate([3, 2, 1], 2, [Bound([60, 50, 20], at_most=90)]).items.tolist()
    [0, 2]
    """

    amounts: ArrayLike
    at_least: float = -math.inf
    at_most: float = math.inf
    first: int = 1
    last: int | None = None
    eta: float = DEFAULT_ETA
    hard: bool = False


class Cap(NamedTuple):
    """A rule that limits the items that share a key, such as an author.

    Args:
        keys: For each candidate a key or a list of keys, as strings or integers. None, an empty string
            and a negative number are no key.
        at_most: The most items that may share a key.
        within: Applies the limit to every run of this many positions, and not to the whole slate.
        last: The last position that counts. By default the slate's last.
        eta: The step size of `spdd-paper`. The default decoder ignores it.
        hard: Makes the slate shorter rather than pass `at_most`. `decode_slate` sets it for a maximum of 0.

    `decode_slate` checks the rule, and raises `PolicyError` for a faulty one.

    >>> from slatepace.engine.decoding import decode_slate
    >>> decode_slate([3, 2, 1], 2, [Cap(["ann", "ann", "bo"], at_most=1)]).items.tolist()
    [0, 2]
    """

    keys: Any
    at_most: float
    within: int | None = None
    last: int | None = None
    eta: float = DEFAULT_ETA
    hard: bool = False


Rule = Bound | Cap
# The table of limits in a slate of a given length. Shares are of the slate as served, so it can vary.
LimitsAt = Callable[[int], Floats]


class RuleArrays(NamedTuple):
    """What each candidate adds to each rule.

    `amounts` has a column for each rule. `keys` has the caps' columns, with the rule of each in `key_rule`;
    no two caps share a key, and −1 is none. `is_count` marks the bounds whose amounts are all 0 or 1.
    """

    amounts: Floats
    keys: Ints
    key_rule: Ints
    classes: QuotaClasses
    is_count: Mask

    def of(self, candidates: Ints) -> "RuleArrays":
        amounts, keys = self.amounts.take(candidates, axis=0), self.keys.take(candidates, axis=0)
        return self._replace(
            amounts=amounts, keys=keys, classes=QuotaClasses.of(self.classes.labels.take(candidates))
        )


def columns_of(rules: Sequence[Rule], size: int) -> RuleArrays:
    """The rules as arrays over `size` candidates."""
    if len(rules) > MAX_RULES:
        raise PolicyError(f"{len(rules)} rules are more than the limit of {MAX_RULES}")
    amounts, classes = np.zeros((size, len(rules))), np.zeros(size, np.int64)
    is_count = np.zeros(len(rules), bool)
    keys, key_rule, keys_used = [np.empty((size, 0), np.int64)], [], 0
    for index, rule in enumerate(rules):
        column: np.ndarray = np.asarray(rule[0])
        if len(column) != size or not np.isfinite(column).all():
            raise PolicyError(f"rule {index + 1} needs a finite value for each of {size} candidates")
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
        classes = (_dense(classes) if classes.max(initial=0) > 2**59 else classes) * (
            AMOUNT_BANDS + 1
        ) + bands
    return RuleArrays(
        amounts, np.hstack(keys), np.array(key_rule, np.int64), QuotaClasses.of(_dense(classes)), is_count
    )


def _dense(labels: Ints) -> Ints:
    return np.unique(labels, return_inverse=True)[1]


def _bands(amounts: Floats) -> Ints:
    """0 for an amount of zero, and otherwise its quartile, from 1."""
    edges = np.quantile(amounts[amounts != 0], np.arange(1, AMOUNT_BANDS) / AMOUNT_BANDS)
    return np.where(amounts == 0, 0, 1 + np.searchsorted(edges, amounts))


def limits_of(rules: Sequence[Rule], k: int) -> Floats:
    """The table of limits in a slate of k, with a row for each rule."""
    limits = np.zeros((len(rules), HARD + 1))
    for row, rule in zip(limits, rules, strict=True):
        end, is_hard = min(rule.last or k, k), rule.hard and rule.at_most < math.inf
        if isinstance(rule, Cap):
            row[:] = (
                -math.inf,
                0,
                0,
                end,
                max(min(rule.within or end, end), 1),
                rule.at_most,
                rule.eta,
                is_hard,
            )
        else:
            row[:] = rule.at_least, rule.at_most, min(rule.first - 1, end), end, 0, 0, rule.eta, is_hard
    return limits


def hard_maximums(limits: Floats) -> Floats:
    """The table with no minimum, and with every rule that is not hard switched off."""
    kept = np.where(limits[:, [HARD]], limits, 0)
    kept[:, LOW] = -math.inf
    return kept
