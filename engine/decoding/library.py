"""The decoder as one call on arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.loop import DECODERS, decode
from slatepace.engine.decoding.outcome import Outcome, outcomes
from slatepace.engine.decoding.pool import NO_CATEGORY, UNCATEGORISED, Features, Pool
from slatepace.engine.decoding.prepare import finite_scores, prepare
from slatepace.engine.decoding.rules import Rule, columns_of, limits_of


class Slate(NamedTuple):
    """Indices of candidates, an outcome for each rule, and each position's λ in units of score."""

    items: Ints
    outcomes: list[Outcome]
    multipliers: Floats


def padded_categories(categories: Sequence[Sequence[int]]) -> Ints:
    table = np.full((len(categories), max([1, *map(len, categories)])), NO_CATEGORY, np.int32)
    numbers: dict[int, int] = {}
    for row, own in zip(table, categories, strict=True):
        numbered = {numbers.setdefault(category, UNCATEGORISED + 1 + len(numbers)) for category in own}
        row[: len(numbered) or 1] = sorted(numbered) or UNCATEGORISED
    return table


def pool_from_arrays(
    scores: ArrayLike,
    k: int,
    rules: Sequence[Rule] = (),
    traits: ArrayLike | None = None,
    categories: Sequence[Sequence[int]] | None = None,
    keep_all: bool = False,
) -> Pool:
    values = np.array(scores, float)
    if values.ndim != 1 or not 1 <= k <= len(values):
        raise ValueError(f"a pool needs a list of at least k scores, and k of at least 1 (got k = {k})")
    size, features = len(values), Features.plain(len(values))
    if traits is not None:
        features = features._replace(traits=np.ascontiguousarray(traits, float))
    if categories is not None:
        features = features._replace(categories=padded_categories(categories))
    if features.traits.ndim != 2 or not np.isfinite(features.traits).all() or {*map(len, features)} != {size}:
        raise ValueError(f"traits and categories need a row of finite values for each of {size} candidates")
    columns, everything = columns_of(rules, size), np.arange(size) if keep_all else None
    states = np.zeros(size, np.int8)
    return prepare(finite_scores(values), states, features, columns, limits_of(rules, k), k, everything)


def decode_slate(
    scores: Sequence[float] | Floats,
    k: int = 10,
    rules: Sequence[Rule] = (),
    *,
    traits: ArrayLike | None = None,
    prices: Sequence[float] | Floats = (),
    categories: Sequence[Sequence[int]] | None = None,
    diversity_price: float = 0.0,
    decoder: str = "default",
) -> Slate:
    """The best k candidates, in order, that keep the rules. Earlier rules outrank later ones.

    `prices` pay for the columns of `traits`, in units of the best k candidates' mean relevance.

    >>> from slatepace.engine.decoding import Bound
    >>> indie = np.array([False, False, False, True, True])
    >>> decode_slate([9, 8, 7, 2, 1], 3, [Bound(indie, at_least=1)]).items.tolist()
    [0, 3, 1]
    """
    if not len(scores):
        unmet = [
            Outcome(0, 0, getattr(rule, "at_least", 0) <= 0, "there are no candidates") for rule in rules
        ]
        return Slate(np.zeros(0, int), unmet, np.zeros((0, len(rules))))
    pool = pool_from_arrays(scores, min(k, len(scores)), rules, traits, categories, decoder != "default")
    if len(prices) != pool.traits.shape[1]:
        raise ValueError(f"{pool.traits.shape[1]} columns of traits need as many prices, not {len(prices)}")
    (slate,) = decode([pool], np.array([[*prices, diversity_price]], float), DECODERS[decoder])
    return Slate(pool.items[slate.rows], outcomes(pool, slate.rows), slate.multipliers * pool.unit)
