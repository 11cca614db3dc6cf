"""Runs the search for each encoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.fronts.moead import Genomes, Search, weight_vectors
from slatepace.engine.fronts.prices import PriceEncoding, deviations
from slatepace.engine.fronts.slates import SlateEncoding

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
    spreads = deviations(pools)
    movable = objectives[spreads[objectives] > 0]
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
    objectives: Ints,
    rng: np.random.Generator,
    budget: float = np.inf,
    generations: int = 30,
    subproblems: int = SUBPROBLEMS,
    points: int = POINTS,
) -> Points:
    """Slates are of the pool's candidates. `library.pool_from_arrays` makes a pool from plain arrays."""
    encoding = SlateEncoding(pool, objectives, budget)
    search = Search(encoding, weight_vectors(len(objectives), subproblems), rng, points)
    for _ in range(generations):
        search.step()
    slates = np.concatenate([encoding.unpriced, search.archive.genomes])
    return Points(pool.items[slates], measure(pool, slates))
