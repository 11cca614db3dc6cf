import itertools

import numpy as np
import pytest

from slatepace.engine.decoding import Bound, Cap, decode_slate
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.pool import BARRED, OPEN, SHOWN
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.shortlist import shortlist

ATTENTION = 1 / np.log2(np.arange(10) + 2)


def test_the_worked_case_of_the_published_rule():
    promoted = np.arange(40) >= 20
    rule = Bound(promoted, at_least=3, eta=1)
    slate = decode_slate(np.where(promoted, 0.12, 0.30), 10, [rule], decoder="spdd-paper")
    multipliers = slate.multipliers[:, 0]
    assert promoted[slate.items[:4]].tolist() == [True, True, True, False]
    assert multipliers[:5] == pytest.approx(np.exp([0, -0.7, -1.4, -2.1, -1.8]))
    assert round(multipliers[3], 2) == 0.12


def test_the_published_rule_matches_a_plain_loop():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        scores, wanted, limited = rng.normal(size=300), rng.random(300) < 0.1, rng.random(300) < 0.5
        expected, up, down = [], 1.0, 1.0
        for _ in range(10):
            item = max(
                set(range(300)) - set(expected), key=lambda j: scores[j] + up * wanted[j] - down * limited[j]
            )
            expected.append(item)
            up, down = up * np.exp(-0.7 * (wanted[item] - 0.3)), down * np.exp(0.7 * (limited[item] - 0.2))
        rules = [Bound(wanted, at_least=3, eta=0.7), Bound(limited, at_most=2, eta=0.7)]
        assert decode_slate(scores, 10, rules, decoder="spdd-paper").items.tolist() == expected


@pytest.mark.parametrize("count", [1, 3, 5, 7])
@pytest.mark.parametrize("handicap", [0.5, 3])
def test_exposure_is_within_a_tenth_of_the_share(count, handicap):
    rng, placed = np.random.default_rng(0), []
    for _ in range(200):
        promoted = rng.random(1000) < 0.15
        slate = decode_slate(
            rng.normal(size=1000) - handicap * promoted, 10, [Bound(promoted, at_least=count)]
        )
        placed.append(promoted[slate.items])
    by_position = np.mean(placed, axis=0)
    assert by_position @ ATTENTION / ATTENTION.sum() == pytest.approx(by_position.mean(), rel=0.1)


def test_equal_scores_spread_a_quota():
    promoted = np.arange(100) >= 80
    positions = np.flatnonzero(promoted[decode_slate(np.ones(100), 10, [Bound(promoted, at_least=3)]).items])
    assert positions[0] < 3 < positions[-1] < 9


def test_a_rule_that_holds_anyway_changes_nothing():
    scores = np.random.default_rng(0).normal(size=500)
    best = np.argsort(-scores)[:10]
    rules = [Bound(np.isin(np.arange(500), best[-3:]), at_least=3), Cap(np.arange(500), 1)]
    assert decode_slate(scores, 10, rules).items.tolist() == best.tolist()


def test_no_two_in_a_row_keeps_the_best_item_first():
    slate = decode_slate([9, 8, 7, 6, 5, 4], 5, [Cap(np.array([0, 0, 0, 1, 1, 2]), 1, within=2)])
    assert slate.items.tolist() == [0, 3, 1, 4, 2]


def test_prices_match_a_plain_loop_and_the_batched_form():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scores, traits, genres = rng.normal(size=80), rng.random((80, 2)), rng.random((80, 5)) < 0.4
        genres[:, 0] |= ~genres.any(axis=1)
        vectors, ranked = genres / np.linalg.norm(genres, axis=1, keepdims=True), np.sort(scores)[::-1]
        gains, expected = (scores - ranked[49]) / (ranked[:10].mean() - ranked[49]) + traits @ [0.2, 0.1], []
        for placed in range(10):
            alike = vectors @ vectors[expected].sum(axis=0) / max(placed, 1)
            plan = [item for item in np.argsort(0.4 * alike - gains) if item not in expected][: 10 - placed]
            expected.append(max(plan, key=scores.__getitem__))
        categories = [np.flatnonzero(row) for row in genres]
        slate = decode_slate(
            scores, traits=traits, prices=[0.2, 0.1], categories=categories, diversity_price=0.4
        )
        pool = pool_from_arrays(scores, 10, (), traits, categories)
        rows = slates_at(pool, np.array([[1, 0, 2], [0.2, 0.1, 0.4]]))
        assert slate.items.tolist() == pool.items[rows[1]].tolist() == expected
        distance = np.mean([1 - vectors[a] @ vectors[b] for a, b in itertools.combinations(expected, 2)])
        assert measure(pool, rows)[1, :3] == pytest.approx([*traits[expected].mean(axis=0), distance])


@pytest.mark.parametrize(("k", "precision"), [(5, "f8"), (5, "f4"), (120, "f8")])
def test_the_shortlist_holds_the_best_open_items_and_the_best_of_each_kind(k, precision):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        size = rng.integers(10, 5000)
        scores, precedence = rng.normal(size=size).round(seed % 4 - 1).astype(precision), rng.random(size)
        kinds = rng.choice(4, size, p=[0.9, 0.09, 0.007, 0.003])
        states = rng.choice([OPEN, SHOWN, BARRED], size, p=rng.dirichlet([2, 1, 1])).astype(np.int8)
        order = np.lexsort((-precedence, -scores))
        expected = set(order[states[order] == OPEN][: max(100, 2 * k)])
        for kind in range(4):
            fresh, shown = (order[(kinds[order] == kind) & (states[order] == s)][:k] for s in (OPEN, SHOWN))
            expected |= {*fresh, *(shown if len(fresh) < k else ())}
        found = shortlist(scores, states, precedence, QuotaClasses.of(kinds), k)
        assert found.tolist() == [item for item in order if item in expected]
