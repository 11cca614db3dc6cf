import itertools

import moocore
import numpy as np
import pytest

from slatepace.engine.decoding import Bound
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.fronts.build import price_front, slate_front
from slatepace.engine.fronts.moead import weight_vectors
from slatepace.engine.fronts.pareto import crowding_distances, is_nondominated
from slatepace.engine.fronts.prices import measured_at, promised_at
from slatepace.engine.fronts.selection import SPENDING_COST, PointSelector

OBJECTIVES = np.arange(3)


def random_pool(rng, size, k, wanted=1):
    promoted, categories = np.arange(size) % 4 == 0, rng.integers(0, 6, (size, 2)).tolist()
    rules = [Bound(promoted, at_least=wanted)]
    return pool_from_arrays(rng.normal(size=size), k, rules, rng.random((size, 2)), categories, keep_all=True)


def share_of_hypervolume(found, everything):
    front = moocore.filter_dominated(everything, maximise=True)
    reference = front.min(axis=0) - 0.1 * np.ptp(front, axis=0) - 1e-9
    return moocore.hypervolume(found, reference, maximise=True) / moocore.hypervolume(
        front, reference, maximise=True
    )


def test_dominance_matches_moocore():
    for seed in range(30):
        values = np.random.default_rng(seed).integers(0, 6, (60, 2 + seed % 3)).astype(float)
        assert is_nondominated(values, 0).tolist() == moocore.is_nondominated(values, maximise=True).tolist()


def test_crowding_distance_by_hand():
    values = np.array([[0, 10], [1, 6], [3, 4], [4, 0.0]])
    assert crowding_distances(values) == pytest.approx([np.inf, 3 / 4 + 6 / 10, 3 / 4 + 6 / 10, np.inf])


def test_weight_vectors_are_the_whole_lattice():
    expected = sorted(each for each in itertools.product(range(5), repeat=4) if sum(each) == 4)
    assert sorted(map(tuple, weight_vectors(4, 35) * 4)) == expected


@pytest.mark.parametrize("seed", range(6))
def test_slates_reach_the_enumerated_front(seed):
    rng = np.random.default_rng(seed)
    pool = random_pool(rng, 16, 4)
    slates = np.array([each for each in itertools.combinations(range(16), 4) if pool.amounts[each, 0].any()])
    found = slate_front(pool, np.arange(4), rng, generations=100, points=300)
    assert all(len(set(slate)) == 4 and (slate % 4 == 0).any() for slate in found.genomes)
    assert share_of_hypervolume(found.measures, measure(pool, slates)) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_prices_reach_the_front_of_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    pools = [random_pool(rng, 30, 5)._replace(budget=0.05) for _ in range(8)]
    grid = np.array([[a, b, 0] for a in np.linspace(0, 2, 80) for b in np.linspace(0, 2, 80)])
    everything = np.mean([measure(pool, slates_at(pool, grid)) for pool in pools], axis=0)
    found = price_front(pools, np.arange(2), 0.05, rng, generations=30)
    assert found.measures[0, -1] - found.measures[:, -1].min() <= 0.05
    assert share_of_hypervolume(found.measures[:, :2], everything[:, :2]) > 0.99


@pytest.mark.parametrize("rule", ["best_weighted_sum", "nearest_subproblem"])
def test_moving_a_preference_toward_an_objective_raises_it_on_other_pools(rule):
    rng = np.random.default_rng(0)
    pools = [random_pool(rng, 120, 10, wanted=4)._replace(budget=0.05) for _ in range(140)]
    front = price_front(pools[:40], OBJECTIVES, 0.05, rng)
    selector = PointSelector(
        front.measures[:, :3], 1 + front.measures[:, -1] - front.measures[0, -1], 0.05, np.zeros(3)
    )
    for objective in OBJECTIVES:
        tastes = [np.where(objective == OBJECTIVES, share, (1 - share) / 2) for share in (0.05, 0.4, 0.9)]
        prices = front.genomes[[getattr(selector, rule)(weights) for weights in tastes]]
        served = np.mean([measure(pool, slates_at(pool, prices)) for pool in pools[40:]], axis=0)
        assert (np.diff(served[:, objective]) > 0).all()


def test_an_objective_on_which_all_items_tie_gets_no_price():
    rng = np.random.default_rng(0)
    pool = pool_from_arrays(rng.normal(size=50), 5, (), np.column_stack([rng.random(50), np.full(50, 0.3)]))
    front = price_front([pool], OBJECTIVES, 0.1, rng)
    assert front.genomes[:, 0].max() > 0 == front.genomes[:, 1:].max()
    assert price_front([pool], OBJECTIVES[1:], 0.1, rng).genomes.tolist() == [[0, 0, 0]]


def test_selection_keeps_the_budget_and_the_floors():
    values, kept = np.array([[0.1, 0.5], [0.3, 0.4], [0.2, 0.6], [0.9, 0.9]]), np.array([1, 0.98, 0.99, 0.9])
    chosen = [
        PointSelector(values, kept, 0.02, np.array([0, floor])).best_weighted_sum(np.array([1.0, 0]))
        for floor in (0, 0.45, 0.8)
    ]
    assert chosen == [1, 2, 2]


def test_a_large_pools_front_holds_the_best_slate_for_each_objective():
    rng = np.random.default_rng(0)
    pool = random_pool(rng, 3000, 5, wanted=5)
    found = slate_front(pool, np.array([0, 1, 3]), rng, generations=5)
    allowed = np.column_stack([pool.traits, pool.relevance])[pool.amounts[:, 0] > 0]
    assert (found.genomes % 4 == 0).all()
    assert found.measures[:, [0, 1, 3]].max(axis=0) == pytest.approx(
        np.sort(allowed, axis=0)[-5:].mean(axis=0), rel=0.002
    )


def test_a_lift_that_is_chance_is_seldom_promised_and_a_real_one_is_kept():
    """Only the first trait has a price, and the second is independent of it."""
    rng, prices = np.random.default_rng(0), np.array([[0, 0, 0], [0.5, 0, 0]])
    samples = [[random_pool(rng, 30, 5) for _ in range(40)] for _ in range(25)]
    measured, promised = (
        np.array([np.diff(at(pools, prices), axis=0)[0] for pools in samples])
        for at in (measured_at, promised_at)
    )
    assert promised[:, 0].mean() == pytest.approx(measured[:, 0].mean(), rel=0.1)
    assert (measured[:, 1] != 0).all() and (promised[:, 1] == 0).mean() > 0.7
    assert promised[:, -1] == pytest.approx(measured[:, -1])


@pytest.mark.parametrize("budget", [0.02, 0.5])
def test_a_demand_buys_its_share_of_the_lift_whatever_is_left_of_the_budget(budget):
    lifts = np.linspace(0, 1, 101)
    selector = PointSelector(lifts[:, None], 1 - 0.02 * lifts**2, budget, np.zeros(1))
    for demand in (0, 0.3, 0.9, 5):
        best = min(demand / (2 * SPENDING_COST), 1)
        assert lifts[selector.best_net_gain(np.array([demand]))] == pytest.approx(best, abs=0.01)
