"""Individuals that are prices, judged by decoding a sample of real pools at them."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.cores import spread
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import decode_at, slates_at
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.fronts.moead import Population

# A first price, in roots of the budget. What prices spend grows about as their square.
SEED_PRICE = 2.5
# Deviations of the logarithm of each price, and of all of an individual's prices together.
MUTATION, RESCALING = 0.15, 0.6
# Past this, in relevance for one deviation of an objective, a higher price buys nothing more.
HIGHEST_PRICE = 50.0
# The most work to decode a sample at one row of prices. A front takes about 250 rows.
SAMPLE_WORK, MOST_SKIPPED = 2_000_000, 3
# A lift whose square is under this many times its variance is promised as none.
DOUBT = 2.0


def affordable_sample(pools: Sequence[Pool]) -> list[Pool]:
    """As many of the pools as SAMPLE_WORK allows, so that a few huge requests cannot hold up a front."""
    sample, left, skipped = [], SAMPLE_WORK, 0
    for pool in (pool for pool in pools if len(pool.plan)):
        work = decode_at(pool[:], np.ones((1, pool.traits.shape[1] + 1)), False)[-1]
        if work <= left:
            sample.append(pool)
            left -= work
        elif (skipped := skipped + 1) == MOST_SKIPPED:
            break
    return sample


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


def _measured_on_each(pools: Sequence[Pool], prices: Floats) -> Floats:
    return np.array(spread(lambda pool: measure(pool, slates_at(pool, prices)), pools))


def measured_at(pools: Sequence[Pool], prices: Floats) -> Floats:
    """For each row of prices, the mean over pools of each objective and of relevance."""
    return np.asarray(_measured_on_each(pools, prices).mean(axis=0))


def promised_at(pools: Sequence[Pool], prices: Floats) -> Floats:
    """As `measured_at`, but an objective's change from the first row shrinks as far as it may be chance.

    Of many noisy points, the one that gets picked is otherwise one that was lucky on this sample.
    """
    measures = _measured_on_each(pools, prices)
    means, changes = measures.mean(axis=0), (measures - measures[:, :1])[..., :-1]
    lifts, noise = changes.mean(axis=0), DOUBT * changes.var(axis=0) / len(pools)
    means[:, :-1] = means[0, :-1] + lifts * np.maximum(1 - noise / np.maximum(lifts**2, 1e-30), 0)
    return np.asarray(means)


def share_kept(relevance: Floats, unpriced: float) -> Floats:
    """The share of relevance kept, against the slate with no objectives. The best k have a mean of 1."""
    return np.minimum(1 - (unpriced - relevance), 1)


class PriceEncoding:
    """Prices as individuals. A gene is the relevance paid for one deviation of an objective."""

    def __init__(self, pools: Sequence[Pool], objectives: Ints, spreads: Floats, budget: float) -> None:
        self._pools, self._objectives, self._spreads, self._budget = pools, objectives, spreads, budget
        self._measured: dict[bytes, Floats] = {}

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

    def seed(self, weights: Floats, rng: np.random.Generator) -> Floats:
        """Prices in proportion to the weights, high enough to use most of the budget."""
        size = np.minimum(
            SEED_PRICE * self._budget**0.5 * rng.lognormal(0, RESCALING, (len(weights), 1)), HIGHEST_PRICE
        )
        return size * weights / np.linalg.norm(weights, axis=1, keepdims=True)

    def vary(self, mothers: Floats, fathers: Floats, rng: np.random.Generator) -> Floats:
        children = mothers + rng.uniform(-0.25, 0.75, (len(mothers), 1)) * (fathers - mothers)
        children *= rng.lognormal(0, MUTATION, children.shape) * rng.lognormal(
            0, RESCALING, (len(children), 1)
        )
        return np.clip(children, 0, HIGHEST_PRICE)

    def evaluate(self, genomes: Floats) -> Population:
        # The decoder keeps each slate within its pool's budget.
        return Population(genomes, self.measures(genomes)[:, self._objectives], np.zeros(len(genomes)))
