"""Requests that no search could settle in full. benchmarks/worst_requests.py times them."""

import numpy as np
import pytest

from slatepace.engine.decoding import Bound, Cap, decode_slate
from support.slate_rules import breaches


@pytest.mark.parametrize(("k", "genres"), [(200, 30), (50, 30), (200, 1000)])
def test_the_first_of_two_caps_holds_in_a_long_slate(k, genres):
    rng = np.random.default_rng(0)
    pairs = (rng.integers(genres, size=(20_000, 1)) + np.arange(2)) % genres
    rules = [Cap(rng.integers(40, size=20_000), 1, within=5), Cap(pairs, 3)]
    slate = decode_slate(rng.random(20_000), k, rules)
    first, second = breaches(rules, slate.items)
    # Each item takes two places, and each genre has three.
    least = max(2 * k - 3 * genres, 0)
    assert first == 0 and least <= second <= 1.2 * least


@pytest.mark.parametrize("k", [10, 200])
def test_the_first_quotas_are_met_when_24_cannot_be(k):
    rng = np.random.default_rng(0)
    rules = [Bound(rng.random(100_000) < 0.3, at_least=0.9 * k) for _ in range(24)]
    slate = decode_slate(rng.random(100_000), k, rules)
    met = [outcome.met for outcome in slate.outcomes]
    assert met == [not each for each in breaches(rules, slate.items)]
    assert all(met[:5]) and not all(met)


def test_tight_overlapping_quotas_that_some_slate_meets_are_met():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        matches, hidden = rng.random((12, 500)) < 0.3, rng.choice(500, 10, replace=False)
        rules = [Bound(row, row[hidden].sum(), max(row[hidden].sum(), 1)) for row in matches]
        assert not any(breaches(rules, decode_slate(rng.random(500), 10, rules).items))


@pytest.mark.parametrize(("authors", "within", "k"), [(5, 5, 50), (60, 50, 200)])
@pytest.mark.parametrize("hard", [False, True])
def test_a_cap_on_runs_that_needs_a_repeating_pattern_is_met(authors, within, k, hard):
    rng = np.random.default_rng(0)
    rules = [Cap(rng.integers(authors, size=20_000), 1, within=within, hard=hard)]
    slate = decode_slate(rng.random(20_000), k, rules)
    assert len(slate.items) == k and breaches(rules, slate.items) == [0]


def test_hard_maximums_find_the_few_allowed_items_among_many():
    authors = np.where(np.arange(100_000) < 99_970, 0, np.arange(100_000))
    slate = decode_slate(-np.arange(100_000.0), 200, [Cap(authors, 2, hard=True)])
    assert slate.items.tolist() == [0, 1, *range(99_970, 100_000)]
