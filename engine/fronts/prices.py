"""Individuals that are prices, judged by decoding a sample of real pools at them."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.fronts.moead import Population

SEED_ROUNDS = 3
MUTATION = 0.15
# Past this, in relevance for one deviation of an objective, a higher price buys nothing more.
HIGHEST_PRICE = 50.0


def deviations(pools: Sequence[Pool]) -> Floats:
    """How much each objective varies among a pool's items. At zero, no price can move it."""
    found = []
    for pool in pools:
        pairs = np.column_stack([np.arange(len(pool.items)), np.roll(np.arange(len(pool.items)), 1)])
        distances = measure(pool, pairs)[:, -2]
        # numpy is ten times quicker along rows than down a few columns.
        spreads = np.append(pool.traits.T.copy().std(axis=1), distances.std() / 2)
        found.append(spreads * (len(pool.items) > len(pool.plan)))
    mean = np.mean(found, axis=0)
    return np.where(mean > 1e-6, mean, 0)


def measured_at(pools: Sequence[Pool], prices: Floats) -> Floats:
    """For each row of prices, the mean over pools of each objective and of relevance."""
    return np.asarray(np.mean([measure(pool, slates_at(pool, prices)) for pool in pools], axis=0))


def share_kept(relevance: Floats, unpriced: float) -> Floats:
    """The share of relevance kept, against the slate with no objectives. The best k have a mean of 1."""
    return np.minimum(1 - (unpriced - relevance), 1)


class PriceEncoding:
    """Prices as individuals. A gene is the relevance paid for one deviation of an objective."""

    def __init__(self, pools: Sequence[Pool], objectives: Ints, spreads: Floats, budget: float) -> None:
        self._pools, self._objectives, self._spreads, self._budget = pools, objectives, spreads, budget
        self._measured: dict[bytes, Floats] = {}
        self.unpriced = self.measures(np.zeros((1, len(objectives))))[0]

    def prices(self, genomes: Floats) -> Floats:
        prices = np.zeros((len(genomes), len(self._spreads)))
        prices[:, self._objectives] = genomes / self._spreads[self._objectives]
        return prices

    def genomes(self, prices: Floats) -> Floats:
        return (prices * self._spreads)[:, self._objectives]

    def measures(self, genomes: Floats) -> Floats:
        unseen = {key: genome for genome in genomes if (key := genome.tobytes()) not in self._measured}
        if unseen:
            means = measured_at(self._pools, self.prices(np.array(list(unseen.values()))))
            self._measured.update(zip(unseen, means, strict=True))
        return np.array([self._measured[genome.tobytes()] for genome in genomes])

    def _spent(self, genomes: Floats) -> Floats:
        return 1 - share_kept(self.measures(genomes)[:, -1], self.unpriced[-1])

    def seed(self, weights: Floats, rng: np.random.Generator) -> Floats:
        """Prices in proportion to the weights, scaled to the budget: their cost grows about as a square."""
        genomes = weights / np.linalg.norm(weights, axis=1, keepdims=True) * np.sqrt(self._budget)
        for _ in range(SEED_ROUNDS):
            room = 0.93 * self._budget / np.maximum(self._spent(genomes), 1e-9)
            genomes = np.minimum(genomes * np.clip(np.sqrt(room), 0.2, 5)[:, None], HIGHEST_PRICE)
        return genomes

    def vary(self, mothers: Floats, fathers: Floats, rng: np.random.Generator) -> Floats:
        children = mothers + rng.uniform(-0.25, 0.75, (len(mothers), 1)) * (fathers - mothers)
        children *= rng.lognormal(0, MUTATION, children.shape)
        return np.clip(children, 0, HIGHEST_PRICE)

    def evaluate(self, genomes: Floats) -> Population:
        excess = np.maximum(self._spent(genomes) - self._budget, 0)
        return Population(genomes, self.measures(genomes)[:, self._objectives], excess)
