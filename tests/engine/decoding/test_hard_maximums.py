import itertools
import math

import numpy as np
import pytest

from slatepace.engine.decoding import Bound, Cap, decode_slate
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import DECODERS, decode
from slatepace.engine.decoding.pool import Features
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.rules import columns_of, limits_of
from slatepace.engine.fronts.build import price_front, slate_front
from support.slate_rules import breaches, rich_rule

ADULT = np.arange(10) < 6


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(
    "rule",
    [
        Bound(ADULT, at_most=0),
        Bound(ADULT * 2.5, at_most=0),
        Cap(np.where(ADULT, 7, -1), 0),
        Cap(np.where(ADULT, 7, -1), 0, within=2),
        Bound(ADULT, at_most=0, last=5),
    ],
)
def test_a_maximum_of_zero_shortens_the_slate_whatever_stands_above_it(rule, decoder):
    slate = decode_slate(-np.arange(10), 10, [Bound(ADULT, at_least=1), rule], decoder=decoder)
    assert slate.items.tolist() == [6, 7, 8, 9]
    assert [outcome.met for outcome in slate.outcomes] == [False, True]


def test_a_ban_on_the_top_positions_leaves_the_rest_alone():
    slate = decode_slate(-np.arange(10), 10, [Bound(ADULT, at_most=0, last=4)])
    assert slate.items.tolist() == [6, 7, 8, 9, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_slate_may_be_empty(decoder):
    slate = decode_slate([2, 1], 2, [Bound([1, 1], at_most=0), Cap(["a", "b"], 1)], decoder=decoder)
    assert not len(slate.items) and all(outcome.met for outcome in slate.outcomes)


def random_rules_at(rng, size, k):
    """Rules as a function of the slate's length, since some are shares."""
    soft = [rich_rule(rng, size, k) for _ in range(rng.integers(3))]
    matches, share, keys = rng.random(size) < 0.6, rng.choice([0.2, 0.34, 0.5]), rng.integers(-1, 2, size)
    amounts, top = rng.integers(-8, 30, size) * 1.0, rng.choice([None, 2])
    kinds = [
        lambda n: Bound(matches, at_most=math.floor(share * n), hard=True),
        lambda n: Bound(~matches, at_most=math.floor(0.5 * n), hard=True),
        lambda n: Bound(matches, 1, 1, last=top, hard=True),
        lambda n: Bound(amounts, at_most=20, last=top, hard=True),
        lambda n: Cap(keys, 1, hard=True),
        lambda n: Cap(keys, 1, within=2, hard=True),
        lambda n: Cap(keys, math.floor(share * n), hard=True),
    ]
    hard = rng.choice(kinds, rng.integers(1, 4), replace=False)
    return lambda n: [*soft, *(kind(n) for kind in hard)]


def breaks_a_hard_maximum(rules, slate):
    maximums = [
        rule._replace(at_least=-math.inf) if isinstance(rule, Bound) else rule for rule in rules if rule.hard
    ]
    return any(breaches(maximums, slate))


def test_the_slate_is_the_longest_that_keeps_the_hard_maximums_and_then_nearest_the_other_rules(
    seeds=range(400),
):
    lengths = set()
    for seed in seeds:
        rng, size, k = np.random.default_rng(seed), 6, 4
        rules_at = random_rules_at(rng, size, k)
        features = Features.plain(size)._replace(traits=rng.random((size, 1)))
        arrays, states = columns_of(rules_at(k), size), np.zeros(size, np.int8)
        pool = prepare(
            rng.random(size), states, features, arrays, lambda n, at=rules_at: limits_of(at(n), n), k
        )
        for length in range(k, -1, -1):
            rules, slates = rules_at(length), itertools.permutations(range(size), length)
            if allowed := [slate for slate in slates if not breaks_a_hard_maximum(rules, slate)]:
                break
        lengths.add(length)
        for name, decoder in DECODERS.items():
            slate = tuple(pool.items[decode([pool], rng.random((1, 2)), decoder)[0].rows])
            assert slate in allowed, seed
            if name == "default":
                assert breaches(rules, slate) == min(breaches(rules, other) for other in allowed), seed
    assert lengths == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("at_most", [0, 2])
def test_a_fronts_slates_keep_hard_maximums(at_most):
    rng = np.random.default_rng(0)
    pool = pool_from_arrays(
        rng.random(30), 5, [Cap(np.arange(30) % 2, at_most, hard=True)], rng.random((30, 1))
    )
    slates = slate_front(pool, [0, 2], rng).genomes
    assert slates.shape[1] == 2 * at_most and ((slates % 2).sum(axis=1) == at_most).all()
    assert len(price_front([pool], np.arange(1), 0.1, rng).genomes)
