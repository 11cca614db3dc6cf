"""Builds Pareto fronts: of prices for a sample of requests, or of slates for one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.fronts.moead import Genomes, Search, weight_vectors
from slatepace.engine.fronts.prices import PriceEncoding, affordable_sample, deviations
from slatepace.engine.fronts.slates import SlateEncoding
from slatepace.schemas.errors import SettingsError

SUBPROBLEMS = 35
POINTS = 64


class Points(NamedTuple):
    """Prices or slates, with `measure`'s columns for each. The first spends no relevance."""

    genomes: Genomes
    measures: Floats


def price_front(
    pools: Sequence[Pool],
    objectives: Ints,
    budget: float,
    rng: np.random.Generator,
    last_prices: Floats | None = None,
    generations: int = 4,
) -> Points:
    """The prices whose slates trade the objectives off best over these pools, each within the budget."""
    sample = affordable_sample([pool._replace(budget=float(budget)) for pool in pools])
    spreads, pools = deviations(sample or pools[:1]), sample or pools[:1]
    movable = objectives[(spreads[objectives] > 0) & bool(sample)]
    encoding, genomes = PriceEncoding(pools, movable, spreads, budget), np.zeros((1, len(movable)))
    if len(movable):
        warm_start = None if last_prices is None else encoding.genomes(last_prices)
        search = Search(encoding, weight_vectors(len(movable), SUBPROBLEMS), rng, POINTS, warm_start)
        for _ in range(generations):
            search.step()
        genomes = np.concatenate([genomes, search.archive.genomes])
    return Points(encoding.prices(genomes), encoding.measures(genomes))


def slate_front(
    pool: Pool,
    objectives: Ints | Sequence[int],
    rng: np.random.Generator,
    budget: float = np.inf,
    generations: int = 30,
    subproblems: int = SUBPROBLEMS,
    points: int = POINTS,
) -> Points:
    """The slates of one pool that trade the objectives off best. Each keeps the pool's rules.

    Args:
        pool: The candidates and rules, from `pool_from_arrays`.
        objectives: Which measures to raise. They are numbered as the columns of the pool's traits, then
            diversity, then relevance.
        rng: The search's source of chance. One seed gives one front.
        budget: The most mean relevance that a slate may lose against the slate with no objectives.
        generations: How long to search.
        subproblems: The least number of weight vectors to search along.
        points: The most slates to return, beside the first.

    Returns:
        A row of candidate indices for each slate, and a row of all its measures. The first slate is the
        one with no objectives.

    Raises:
        SettingsError: `objectives` is empty, or names a measure that the pool lacks.

    >>> from slatepace.engine.decoding.library import pool_from_arrays
    >>> pool = pool_from_arrays([3, 2, 1], k=1, traits=[[0.1], [0.9], [0.5]])
    >>> slates, measures = slate_front(pool, [0, 2], np.random.default_rng(0))
    >>> np.unique(slates).tolist()
    [0, 1]
    """
    objectives, last = np.asarray(objectives), pool.traits.shape[1] + 1
    if not len(objectives) or objectives.min() < 0 or objectives.max() > last:
        raise SettingsError(f"objectives must be some of the numbers 0 to {last}, not {objectives.tolist()}")
    if not len(pool.plan):
        return Points(pool.plan[None], measure(pool, pool.plan[None]))
    encoding = SlateEncoding(pool._replace(budget=float(budget)), objectives, budget)
    search = Search(encoding, weight_vectors(len(objectives), subproblems), rng, points)
    for _ in range(generations):
        search.step()
    slates = np.concatenate([encoding.unpriced, search.archive.genomes])
    return Points(pool.items[slates], measure(pool, slates))
