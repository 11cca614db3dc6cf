"""Fronts of slates against pymoo, and fronts of prices against decoding one price at a time."""

import time

import moocore
import numpy as np
from pymoo.algorithms.moo.moead import MOEAD
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.crossover import Crossover
from pymoo.core.problem import Problem
from pymoo.decomposition.tchebicheff import Tchebicheff
from pymoo.operators.mutation.nom import NoMutation
from pymoo.optimize import minimize

from slatepace.engine.decoding import Bound
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import decode
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.stepwise import PacedDecoder
from slatepace.engine.fronts.build import price_front
from slatepace.engine.fronts.moead import Search, weight_vectors
from slatepace.engine.fronts.prices import measured_at
from slatepace.engine.fronts.slates import SlateEncoding
from timing import Row, best_seconds, table

WEIGHTS = weight_vectors(4, 84)
GENERATIONS = 100


def random_pool(rng, size, traits, keep_all):
    rules, categories = (
        [Bound(rng.random(size) < 0.15, at_least=3)],
        rng.integers(20, size=(size, 2)).tolist(),
    )
    return pool_from_arrays(
        rng.normal(size=size), 10, rules, rng.random((size, traits)), categories, keep_all
    )


class SlateProblem(Problem):
    """Scaled to the seeds' range, since pymoo's MOEA/D does not normalise."""

    def __init__(self, encoding, seeds):
        super().__init__(n_var=10, n_obj=4, vtype=int)
        values = encoding.evaluate(seeds).values
        self.encoding, self.low, self.range = encoding, values.min(axis=0), np.ptp(values, axis=0)

    def scaled(self, values):
        return -(values - self.low) / self.range

    def _evaluate(self, slates, out, *args, **kwargs):
        out["F"] = self.scaled(self.encoding.evaluate(np.ascontiguousarray(slates, np.int64)).values)

    def hypervolume(self, scaled):
        return moocore.hypervolume(scaled, np.full(4, 0.1))


class OurVariation(Crossover):
    def __init__(self, rng):
        super().__init__(2, 1, prob=1.0)
        self.rng = rng

    def _do(self, problem, parents, *args, **kwargs):
        return problem.encoding.vary(*np.ascontiguousarray(parents, np.int64), self.rng)[None]


def slate_rows(size, generations):
    """All start from our seeds, whose time counts for all, and end with as many points as subproblems."""
    rng = np.random.default_rng(0)
    encoding = SlateEncoding(random_pool(rng, size, 2, True), np.arange(4))
    problem = SlateProblem(encoding, encoding.seed(WEIGHTS, rng))
    Search(encoding, WEIGHTS, rng, len(WEIGHTS)).step()
    operators = {"crossover": OurVariation(rng), "mutation": NoMutation()}
    for name, algorithm in (
        ("MOEA/D", lambda seeds: MOEAD(WEIGHTS, 10, Tchebicheff(), sampling=seeds, **operators)),
        ("NSGA-II", lambda seeds: NSGA2(len(WEIGHTS), sampling=seeds, **operators)),
    ):
        began = time.perf_counter()
        result = minimize(problem, algorithm(encoding.seed(WEIGHTS, rng)), ("n_gen", generations), seed=0)
        theirs, goal = time.perf_counter() - began, problem.hypervolume(result.F)
        ours = np.median([seconds_to_reach(goal, problem, seed, theirs) for seed in range(5)])
        work = f"a front of slates, {size:,} items, against pymoo's {name}"
        yield Row(work, f"{ours * 1e3:.3g} ms", f"{theirs * 1e3:,.0f} ms", theirs / ours, 50)


def seconds_to_reach(goal, problem, seed, limit):
    began = time.perf_counter()
    search = Search(problem.encoding, WEIGHTS, np.random.default_rng(seed), len(WEIGHTS))
    spent = time.perf_counter() - began
    while problem.hypervolume(problem.scaled(search.archive.values)) < goal:
        began = time.perf_counter()
        search.step()
        spent += time.perf_counter() - began
        if spent > limit:
            return np.inf
    return spent


def price_rows():
    rng = np.random.default_rng(0)
    pools, prices = [random_pool(rng, 2000, 3, False) for _ in range(64)], rng.random((35, 4)) * 0.4

    def one_at_a_time():
        slates = [
            [(pool, decode([pool], row[None], PacedDecoder)[0].rows) for pool in pools] for row in prices
        ]
        return np.mean([[measure(pool, rows[None])[0] for pool, rows in each] for each in slates], axis=1)

    assert np.allclose(measured_at(pools, prices), one_at_a_time())
    ours, theirs = best_seconds(lambda: measured_at(pools, prices), one_at_a_time)
    (whole,) = best_seconds(lambda: price_front(pools, np.arange(4), 0.02, rng), repeats=3)
    work = "35 prices on 64 pools, against one price at a time"
    yield Row(work, f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms", theirs / ours, 10)
    yield Row("100 whole fronts of prices, against the period", f"{whole * 100:.0f} s", "300 s", 3 / whole, 1)


def rows(quick=False):
    generations = 10 if quick else GENERATIONS
    return [*slate_rows(200, generations), *slate_rows(10_000, generations), *price_rows()]


if __name__ == "__main__":
    print(table(rows()))
