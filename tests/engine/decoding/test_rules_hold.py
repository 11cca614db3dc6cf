"""The default decoder against brute force."""

import itertools
import math

import numpy as np
import pytest

from slatepace.engine.decoding import Bound, Cap, decode_slate
from support.slate_rules import breaches, count_rule, rich_rule


def check(rules, slate, every_slate, k):
    assert len(set(slate.items)) == k
    found = breaches(rules, slate.items)
    assert found == min(breaches(rules, other) for other in every_slate)
    assert [outcome.met for outcome in slate.outcomes] == [not each for each in found]
    assert all(outcome.met != bool(outcome.reason) for outcome in slate.outcomes)
    return not any(found)


def test_overlapping_counts_are_met_or_give_way_from_the_lowest_rank():
    feasible, kept, possible = 0, 0.0, 0.0
    for seed in range(3000):
        rng = np.random.default_rng(seed)
        size, k = rng.integers(5, 10), rng.integers(2, 5)
        scores = rng.random(size)
        rules = [count_rule(rng, size, k) for _ in range(rng.integers(1, 9) if seed % 10 == 0 else 3)]
        slate, every_slate = decode_slate(scores, k, rules), list(itertools.combinations(range(size), k))
        if check(rules, slate, every_slate, k):
            feasible += 1
            kept += scores[slate.items].sum()
            possible += max(scores[list(s)].sum() for s in every_slate if not any(breaches(rules, s)))
    assert 1000 < feasible < 2700
    assert kept / possible > 0.998


def test_pins_runs_sums_and_caps_hold_together():
    feasible = 0
    for seed in range(600):
        rng = np.random.default_rng(seed)
        size, k = 6, int(rng.integers(2, 5))
        rules = [rich_rule(rng, size, k) for _ in range(rng.integers(1, 5))]
        slate = decode_slate(rng.random(size), k, rules)
        feasible += check(rules, slate, itertools.permutations(range(size), k), k)
    assert 200 < feasible < 550


def test_a_sum_that_is_hard_to_meet_is_settled_on_the_items_best_for_it():
    feasible = 0
    for seed in range(200):
        rng, size, k = np.random.default_rng(seed), 24, 2
        amounts, (low, high) = rng.normal(size=size).round(1), np.sort(rng.normal(0, 4, 2).round(1))
        sides = [{"at_least": low}, {"at_most": high}, {"at_least": low, "at_most": low + 0.1}]
        rules = [Bound(amounts, **sides[seed % 3]), rich_rule(rng, size, k), rich_rule(rng, size, k)]
        rules = [rules[index] for index in rng.permutation(3)]
        slate = decode_slate(rng.random(size), k, rules)
        feasible += check(rules, slate, itertools.permutations(range(size), k), k)
    assert 30 < feasible < 170


@pytest.mark.parametrize("bounds", [{"at_most": 400}, {"at_least": 100, "at_most": 400}, {"at_least": 2500}])
def test_a_sum_out_of_reach_gets_the_items_that_come_nearest(bounds):
    rng = np.random.default_rng(0)
    values, is_indie = rng.uniform(30, 100, 10_000), rng.random(10_000) < 0.5
    rules = [Bound(is_indie, at_least=2), Cap(rng.integers(1000, size=10_000), 2), Bound(values, **bounds)]
    nearest = np.argsort(values if "at_most" in bounds else -values)[:20]
    assert sorted(decode_slate(rng.random(10_000), 20, rules).items) == sorted(nearest)


def test_of_the_slates_that_come_equally_near_a_sum_the_most_relevant_is_served():
    rng = np.random.default_rng(0)
    scores, values, is_indie = rng.random(5000), rng.integers(30, 70, 5000), rng.random(5000) < 0.5
    cheapest = np.flatnonzero(values == 30)
    slate = decode_slate(scores, 10, [Bound(is_indie, at_least=1), Bound(values, at_most=200)])
    assert sorted(slate.items) == sorted(cheapest[np.argsort(-scores[cheapest])[:10]])


@pytest.mark.parametrize("change", [lambda s: s + 100, lambda s: s * 1e-6, lambda s: s * 1e3 - 7])
def test_shifted_or_scaled_scores_give_the_same_slate(change):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        size = rng.integers(12, 400)
        scores = rng.normal(size=size).round(seed % 4)
        rules = [count_rule(rng, size, 10), rich_rule(rng, size, 10)]
        options = {"traits": rng.random((size, 1)), "prices": [0.3], "diversity_price": 0.2}
        options["categories"] = rng.integers(0, 6, (size, 2)).tolist()
        slates = [decode_slate(each, 10, rules, **options).items for each in (scores, change(scores))]
        assert slates[0].tolist() == slates[1].tolist()


def test_rules_reach_past_the_shortlist():
    scores, authors = -np.arange(5000.0), np.arange(5000) // 1000
    slate = decode_slate(scores, 10, [Cap(authors, 2)])
    assert sorted(slate.items) == [start + offset for start in range(0, 5000, 1000) for offset in (0, 1)]
    minutes = np.where(np.arange(5000) == 4321, 1000.0, 1 + np.arange(5000) % 7)
    assert 4321 in decode_slate(scores, 10, [Bound(minutes, at_least=900)]).items


@pytest.mark.parametrize("outlier", [2147483647, 1e15, -1e15])
def test_one_huge_amount_loosens_no_sum(outlier):
    values = np.array([20, 11, 10.5, 9.5, outlier])
    slate = decode_slate([5, 4, 3, 2, 1], 2, [Bound(values, 0, 30)])
    assert slate.items.tolist() == [0, 3] and slate.outcomes[0][1:3] == (29.5, True)
    assert not decode_slate([5, 4, 3, 2, 1], 2, [Bound(values, 0, 19.9)]).outcomes[0].met


def test_a_sum_is_exact_to_the_rounding_of_its_total():
    assert decode_slate([2, 1], 2, [Bound([0.1, 0.2], at_most=0.3)]).outcomes[0].met
    assert not decode_slate([2, 1], 2, [Bound([1e15, 1], at_most=1e15)]).outcomes[0].met


def test_sums_of_extreme_amounts_match_brute_force():
    for seed in range(300):
        rng, size, k = np.random.default_rng(seed), 7, 3
        amounts = np.where(
            rng.random(size) < 0.3, rng.choice([2**31 - 1, 1e14, -1e14], size), rng.integers(1, 30, size)
        )
        rules = [Bound(amounts, *sorted(rng.integers(1, 60, 2))), rich_rule(rng, size, k)]
        check(rules, decode_slate(rng.random(size), k, rules), itertools.permutations(range(size), k), k)


@pytest.mark.parametrize("others", [0, 200])
def test_of_two_slates_with_equal_totals_the_one_with_the_best_item_is_served(others):
    caps = [Cap([*keys, *[None] * others], 1) for keys in ("aabb", "abab")]
    assert decode_slate([4, 3, 2, 1, *[0] * others], 2, caps).items.tolist() == [0, 3]


def test_ties_go_to_the_best_item_under_any_caps():
    ties = 0
    for seed in range(400):
        rng, scores = np.random.default_rng(seed), np.arange(7.0, 0, -1)
        rules = [Cap(rng.integers(0, 3, 7), 1) for _ in range(3)]
        allowed = [s for s in itertools.combinations(range(7), 2) if not any(breaches(rules, s))]
        best = [s for s in allowed if sum(s) == min(map(sum, allowed))]
        ties += len(best) > 1
        assert not best or tuple(decode_slate(scores, 2, rules).items) == min(best)
    assert ties > 20


def test_an_unmet_rule_says_why():
    few, many = np.arange(20) < 2, np.arange(20) >= 2
    rules = [Bound(few, at_least=3), Bound(many, at_least=9), Bound(many, at_least=11)]
    assert [outcome.reason for outcome in decode_slate(np.arange(20), 10, rules).outcomes] == [
        "only 2 eligible candidates match",
        "it gave way to a quota above it",
        "the slate has only 10 positions for it",
    ]


def test_odd_scores_and_sizes():
    assert decode_slate([1, math.nan, math.inf, -math.inf, 2], 10).items.tolist() == [2, 4, 0, 1, 3]
    assert decode_slate([math.nan] * 3, 2).items.tolist() == [0, 1]
    assert decode_slate([1e308, -1e308, 0, 1], 4).items.tolist() == [0, 3, 2, 1]
    assert decode_slate([], 10).items.tolist() == []
    with pytest.raises(ValueError, match="rule 1 needs a finite value for each of 3"):
        decode_slate([1, 2, 3], 2, [Bound(np.ones(2), at_least=1)])
