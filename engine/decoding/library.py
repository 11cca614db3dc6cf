"""The decoder as one call on arrays."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.loop import DECODERS, decode
from slatepace.engine.decoding.outcome import Outcome, outcomes
from slatepace.engine.decoding.pool import NO_CATEGORY, UNCATEGORISED, Features, Pool
from slatepace.engine.decoding.prepare import finite_scores, prepare
from slatepace.engine.decoding.rules import Bound, Cap, Rule, columns_of, limits_of
from slatepace.schemas.errors import PolicyError, SettingsError


class Slate(NamedTuple):
    """What `decode_slate` returns.

    Attributes:
        items: The chosen candidates' indices, in the order to show them.
        outcomes: For each rule: its target, what was achieved, whether it was met, and if not, why.
        multipliers: Each rule's multiplier (λ) at each position, in units of score.

    >>> decode_slate([2, 1], 1, [Bound([False, True], at_least=1)]).outcomes
    [Outcome(target=1.0, achieved=1.0, met=True, reason=None)]
    """

    items: Ints
    outcomes: list[Outcome]
    multipliers: Floats


def padded_categories(categories: Sequence[Sequence[Hashable]]) -> Ints:
    """Each candidate's categories as a row of `Features.categories`."""
    table = np.full((len(categories), max([1, *map(len, categories)])), NO_CATEGORY, np.int32)
    numbers: dict[Hashable, int] = {}
    for row, own in zip(table, categories, strict=True):
        numbered = {numbers.setdefault(category, UNCATEGORISED + 1 + len(numbers)) for category in own}
        row[: len(numbered) or 1] = sorted(numbered) or UNCATEGORISED
    return table


def _key_table(keys: Any) -> Ints:
    """A row of distinct integers for each candidate, with −1 for no key."""
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "biu" and keys.ndim == 1:
        return keys.astype(np.int64)
    rows = ([own] if isinstance(own, str) or not isinstance(own, Iterable) else own for own in keys)
    return padded_categories([[key for key in row if _is_key(key)] for row in rows]) - (UNCATEGORISED + 1)


def _is_key(key: Any) -> bool:
    return bool(float(key) >= 0 if isinstance(key, Real) else key is not None and key != "")


def _checked(rule: Bound | Cap, number: int) -> Rule:
    """The rule with its first field as an array of numbers."""
    if isinstance(rule, Cap):
        rule, positions, limits = rule._replace(keys=_key_table(rule.keys)), [rule.within], [rule.at_most]
        is_count = True
    else:
        amounts, positions, limits = np.asarray(rule.amounts), [rule.first], [rule.at_least, rule.at_most]
        if amounts.dtype.kind not in "biuf" or amounts.ndim != 1:
            raise PolicyError(f"rule {number} needs one number, or true or false, for each candidate")
        rule = rule._replace(amounts=amounts)
        is_count = amounts.dtype == bool or bool(amounts.any() and np.isin(amounts, (0, 1)).all())
    for limit in limits:
        if math.isnan(limit) or (is_count and 0 < limit < 1):
            raise PolicyError(
                f"rule {number} counts whole items, not {limit:g}; for a share, multiply it by k"
            )
    if any(position is not None and position < 1 for position in (*positions, rule.last)):
        raise PolicyError(f"rule {number} has a position or a run below 1; positions are counted from 1")
    return rule._replace(hard=True) if rule.at_most == 0 else rule


def pool_from_arrays(
    scores: ArrayLike,
    k: int,
    rules: Sequence[Rule] = (),
    traits: ArrayLike | None = None,
    categories: Sequence[Sequence[Hashable]] | None = None,
    keep_all: bool = False,
) -> Pool:
    """One request's shortlisted candidates and rules, as `slate_front` takes them.

    Args:
        scores, rules, traits, categories: As for `decode_slate`.
        k: The length of a slate, from 1 to the number of candidates.
        keep_all: Keeps every candidate, and not only the shortlist that a slate near the best could use.

    Returns:
        The pool. Its `items` are the indices of the candidates kept, best first.

    Raises:
        SettingsError: `k` is out of range, or an array has the wrong shape or a value that is not finite.
        PolicyError: A rule is faulty.

    >>> pool_from_arrays([0.2, 0.9, 0.5], k=2).items.tolist()
    [1, 2, 0]
    """
    rules = [_checked(rule, number) for number, rule in enumerate(rules, 1)]
    values = np.array(scores, float)
    if values.ndim != 1 or not 1 <= k <= len(values):
        raise SettingsError(f"a pool needs a list of at least k scores, and k of at least 1 (got k = {k})")
    size, features = len(values), Features.plain(len(values))
    if traits is not None:
        features = features._replace(traits=np.ascontiguousarray(traits, float))
    if categories is not None:
        features = features._replace(categories=padded_categories(categories))
    if features.traits.ndim != 2 or not np.isfinite(features.traits).all() or {*map(len, features)} != {size}:
        raise SettingsError(
            f"traits and categories need a row of finite values for each of {size} candidates"
        )
    columns, everything = columns_of(rules, size), np.arange(size) if keep_all else None
    states = np.zeros(size, np.int8)
    return prepare(finite_scores(values), states, features, columns, partial(limits_of, rules), k, everything)


def decode_slate(
    scores: Sequence[float] | Floats,
    k: int = 10,
    rules: Sequence[Rule] = (),
    *,
    traits: ArrayLike | None = None,
    prices: Sequence[float] | Floats = (),
    categories: Sequence[Sequence[Hashable]] | None = None,
    diversity_price: float = 0.0,
    budget: float = math.inf,
    decoder: str = "default",
) -> Slate:
    """The best k candidates that keep the rules, in order.

    Args:
        scores: Each candidate's score, on any scale. NaN ranks last.
        k: The length of the slate. It is shorter if the candidates run out, or hard maximums require it.
        rules: `Bound`s and `Cap`s. When they cannot all be met, earlier ones outrank later ones.
        traits: A row for each candidate, with a column for each objective that adds up over items.
        prices: What a unit of each column of `traits` is worth in relevance. The best k candidates have
            a mean relevance of 1.
        categories: Each candidate's categories, from which diversity is measured.
        diversity_price: What a unit of diversity is worth in relevance.
        budget: The most mean relevance that the prices may spend, against the slate without them.
        decoder: `"default"`, or `"spdd-paper"` for the published rule, which keeps only hard maximums
            and the budget.

    Returns:
        The slate, with an outcome for each rule. A rule that cannot be met raises nothing.

    Raises:
        SettingsError: `k` is below 1, the decoder is unknown, or an array has the wrong shape or a value
            that is not finite.
        PolicyError: A rule has no finite amount for some candidate, a position below 1, or a share where
            it counts items.

    >>> indie = np.array([False, False, False, True, True])
    >>> decode_slate([9, 8, 7, 2, 1], 3, [Bound(indie, at_least=1)]).items.tolist()
    [0, 3, 1]
    """
    if decoder not in DECODERS:
        raise SettingsError(f"the decoder must be one of {', '.join(DECODERS)}, not {decoder!r}")
    if not np.isfinite([*prices, diversity_price]).all() or not budget >= 0:
        raise SettingsError("prices must be finite, and the budget at least 0")
    if not len(scores):
        kept = (getattr(rule, "at_least", 0) <= 0 <= rule.at_most for rule in rules)
        counted = [Outcome(0, 0, met, None if met else "there are no candidates") for met in kept]
        return Slate(np.zeros(0, int), counted, np.zeros((0, len(rules))))
    pool = pool_from_arrays(scores, min(k, len(scores)), rules, traits, categories, decoder != "default")
    if len(prices) != pool.traits.shape[1]:
        raise SettingsError(
            f"{pool.traits.shape[1]} columns of traits need as many prices, not {len(prices)}"
        )
    pool = pool._replace(budget=float(budget))
    (slate,) = decode([pool], np.array([[*prices, diversity_price]], float), DECODERS[decoder])
    return Slate(pool.items[slate.rows], outcomes(pool, slate.rows), slate.multipliers * pool.unit)
