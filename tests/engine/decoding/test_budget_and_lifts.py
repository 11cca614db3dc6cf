from functools import partial

import numpy as np
import pytest

from slatepace.engine.decoding import Bound, decode_slate
from slatepace.engine.decoding.loop import DECODERS, Feedback, decode
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.pool import SHOWN, Features
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.rules import columns_of, limits_of
from support.scorers import random_sasrec
from support.slate_rules import rich_rule


def pool_of(scores, k, rules=(), features=None, states=None, **options):
    size = len(scores)
    states = np.zeros(size, np.int8) if states is None else states
    arrays, limits_at = columns_of(rules, size), partial(limits_of, rules)
    return prepare(scores, states, features or Features.plain(size), arrays, limits_at, k, **options)


def random_features(rng, size):
    return Features(rng.random((size, 2)), rng.integers(2, 6, (size, 1), np.int32), np.zeros(size))


@pytest.mark.parametrize("decoder", DECODERS.values())
def test_every_slate_keeps_the_budget_by_a_recount_of_its_scores(decoder):
    unchecked, losses = [], []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        size, k = rng.integers(12, 300), int(rng.integers(1, 11))
        scores = rng.normal(size=size) - (rng.random(size) < 0.1) * 10.0 ** rng.integers(15, size=size)
        rules = [rich_rule(rng, size, k) for _ in range(rng.integers(3))]
        states, lifts = (rng.random(size) < 0.2) * np.int8(SHOWN), rng.normal(size=size) * (seed % 3 == 0)
        pool = pool_of(scores, k, rules, random_features(rng, size), states, lifts=lifts, budget=0.02)
        prices = rng.random(3) * 10.0 ** rng.integers(-1, 5)
        slates = decode(
            [pool, pool, pool._replace(budget=np.inf)], np.array([0 * prices, prices, prices]), decoder
        )
        plain, held, free = (set(pool.items[slate.rows]) for slate in slates)
        for found, slate in ((losses, held), (unchecked, free)):
            found.append(
                (scores[list(plain - slate)].sum() - scores[list(slate - plain)].sum()) / k / pool.unit
            )
    assert max(losses) <= 0.02 + 1e-9
    assert np.mean(np.array(unchecked) > 0.02) > 0.5 and np.mean(np.array(losses) > 0.01) > 0.15


def test_the_budget_holds_under_feedback_on_the_scores_before_it():
    scorer, unchecked = random_sasrec(), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        pool = pool_of(rng.normal(size=40), 6, features=random_features(rng, 40), budget=0.02)
        feedback = Feedback(
            scorer.start([rng.integers(40, size=5)] * 2, 6), 2, [0, 1], [pool.items] * 2, [3.0] * 2
        )
        held, free = decode(
            [pool, pool._replace(budget=np.inf)], np.full((2, 3), 0.1), DECODERS["default"], feedback
        )
        assert pool.relevance[held.rows].mean() >= 0.98 - 1e-9
        unchecked.append(pool.relevance[free.rows].mean())
    assert min(unchecked) < 0.9


def test_a_budget_that_does_not_bind_changes_nothing_and_rows_of_prices_are_independent():
    rng = np.random.default_rng(0)
    rules, prices = (
        [Bound(rng.random(500) < 0.2, at_least=3)],
        rng.random((6, 3)) * (np.arange(6) % 3)[:, None],
    )
    pool = pool_of(rng.normal(size=500), 10, rules, random_features(rng, 500), budget=0.02)
    assert (
        slates_at(pool._replace(budget=5.0), prices).tolist()
        == slates_at(pool._replace(budget=np.inf), prices).tolist()
    )
    assert slates_at(pool, prices).tolist() == [slates_at(pool, row[None])[0].tolist() for row in prices]


def test_the_budget_buys_the_best_item_that_it_can_afford():
    slate = decode_slate([10, 9.9, 9, 0], 1, traits=[[0], [0.5], [1], [0]], prices=[5], budget=0.02)
    assert slate.items.tolist() == [1]


def test_lifts_act_before_the_shortlist_in_units_of_the_unlifted_scores():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        scores, lifts = 7 * rng.normal(size=5000), rng.normal(size=5000) * 4 * (rng.random(5000) < 0.05)
        ranked = np.sort(scores)[::-1]
        expected = np.argsort(-scores / (ranked[:10].mean() - ranked[49]) - lifts)[:10]
        pool = pool_of(scores, 10, lifts=lifts, budget=0.0)
        assert pool.items[slates_at(pool, np.zeros((1, 1)))[0]].tolist() == expected.tolist()
        assert pool.floor + pool.unit * pool.relevance == pytest.approx(scores[pool.items])


def test_a_lift_outranks_neither_a_quota_nor_the_wait_on_a_shown_item():
    lifts, states = np.array([0, 0, 1e9, 1e9, 1e9]), np.array([0, 0, 0, 0, SHOWN], np.int8)
    pool = pool_of(-np.arange(5.0), 2, [Bound(lifts > 0, at_most=1)], states=states, lifts=lifts)
    assert set(pool.items[slates_at(pool, np.zeros((1, 1)))[0]]) == {0, 2}
