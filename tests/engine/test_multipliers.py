"""The solver against brute force, and the forecast against traffic whose shape is known."""

import numpy as np
import pytest

from slatepace.engine.decoding.pool import BARRED, OPEN
from slatepace.engine.forecast import Forecast
from slatepace.engine.multipliers import Multipliers, Supply, offers_of

HOUR, DAY = 3600, 86_400


def best(merits, k):
    return np.isin(np.arange(len(merits)), np.argsort(-merits)[:k])


@pytest.mark.parametrize("seed", range(30))
def test_gaps_say_how_many_items_a_multiplier_buys(seed):
    rng = np.random.default_rng(seed)
    size, k, values = rng.integers(3, 30), rng.integers(1, 8), rng.integers(1, 5)
    relevance, codes = rng.normal(size=size), rng.integers(-1, values, (size, 1))
    lifts = np.append(rng.normal(size=values), 0)[codes]
    merits = relevance + lifts[:, 0]
    own, offers = offers_of(merits, codes, lifts, best(merits, k), k, k)
    assert not offers["surplus"].any()
    for value in range(values):
        is_own = codes[:, 0] == value
        for multiplier in rng.normal(0, 2, 5):
            served = best(np.where(is_own, relevance + multiplier, merits), k)
            assert (offers["gap"][own == value] < multiplier).sum() == served[is_own].sum()


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(("shift", "least", "most"), [(-4, 0.02, 1), (-1, 0.3, 1), (2, 0, 0.1)])
def test_solved_multipliers_buy_the_share_also_when_all_requests_tie(noise, shift, least, most):
    rng, k, codes = np.random.default_rng(0), 10, np.where(np.arange(40) < 8, 0, -1)[:, None]
    requests = rng.normal(size=40) + noise * rng.normal(size=(2000, 40)) + shift * (codes[:, 0] == 0)
    offers = np.concatenate([offers_of(r, codes, 0.0 * codes, best(r, k), k, k)[1] for r in requests])
    weight = 1 / (k * len(requests))
    supply = Supply(1, np.zeros(len(offers), int), offers, np.full(len(offers), weight), weight / 2)
    multipliers, share = Multipliers(supply.solve(least, most)), 0
    for draw, relevance in enumerate(requests):
        lifts = multipliers.lifts(codes, relevance, np.zeros(40), draw * 0x9E3779B9, 1)
        share += best(relevance + (0 if lifts is None else lifts[:, 0]), k)[:8].sum() * weight
    assert share == pytest.approx(least or most, rel=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_a_best_only_multiplier_goes_to_the_best_open_item_of_its_value(seed):
    rng = np.random.default_rng(seed)
    codes = np.array([rng.permutation(np.arange(-1, 6))[:2] for _ in range(40)])
    scores, states = rng.normal(size=40), rng.choice([OPEN, OPEN, OPEN, BARRED], 40)
    low, high, is_drawn, best_only = *rng.normal(size=(2, 6)), *rng.integers(2, size=(2, 6))
    lifts = Multipliers(np.array([low, high, is_drawn, best_only])).lifts(codes, scores, states, seed, 2)
    for (item, column), code in np.ndenumerate(codes):
        best_score = scores[(codes == code).any(axis=1) & (states == OPEN)].max()
        is_high = is_drawn[code] and (not best_only[code] or scores[item] == best_score)
        assert lifts[item, column] == (0 if code < 0 else 2 * (high if is_high else low)[code])


def test_a_share_that_holds_anyway_costs_nothing():
    codes, relevance = np.array([[0], [-1], [-1]]), np.array([3.0, 2, 1])
    own, offers = offers_of(relevance, codes, 0.0 * codes, best(relevance, 2), 2, 2)
    multipliers = Multipliers(Supply(1, own, offers, np.array([0.5]), 0.25).solve(0.3, 0.6))
    assert multipliers.lifts(codes, relevance, np.zeros(3), 1, 1) is None


def test_the_forecast_learns_the_night_and_then_the_weekend():
    hours = {hour: 100 for hour in range(9 * 24) if hour % 24 >= 8 and hour // 24 % 7 != 5}
    flat, daily, weekly = (Forecast(hours, 8 * HOUR, now) for now in (20 * HOUR - 1, 3 * DAY, 9 * DAY))
    assert flat.usual(DAY, DAY + 8 * HOUR) == pytest.approx(800, rel=0.01)
    assert daily.usual(3 * DAY, 3 * DAY + 8 * HOUR) < 10
    assert daily.usual(5 * DAY, 6 * DAY) == pytest.approx(1600, rel=0.01)
    assert weekly.usual(12 * DAY, 13 * DAY) < 20
    assert weekly.left(800, 8 * DAY, 11 * DAY) == pytest.approx(1600, rel=0.03)
