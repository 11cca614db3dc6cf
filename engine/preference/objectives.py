"""The objectives that add up over items. Each rates every item from 0 to 1.

To add one, write a class here, list it in TRAITS and name it in `schemas.fields.ObjectiveName`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.engine.similar import Neighbours

PRIOR_EXPOSURES = 20.0
PRIOR_DEPTHS = 5.0


class Facts(NamedTuple):
    """Each item's counts, its listed value or NaN, and the items that new ones borrow from."""

    counts: Floats
    values: Floats
    neighbours: Neighbours

    def smoothed(self, totals: Floats, trials: Floats, prior_trials: float) -> Floats:
        """A rate that starts at the overall one, or for a new item at its neighbours'."""
        prior = np.full(len(totals), totals.sum() / trials.sum() if trials.any() else 0.0)
        estimates = (totals + prior_trials * prior) / (trials + prior_trials)
        prior[self.neighbours.items] = self.neighbours.borrow(estimates)
        return np.clip((totals + prior_trials * prior) / (trials + prior_trials), 0, 1)

    def popularity(self, column: int) -> Floats:
        logs = np.log1p(self.counts[:, column])
        return logs / max(logs.max(), 1e-9)


class Trait(Protocol):
    name: str

    def rate(self, facts: Facts) -> Floats: ...


class Click:
    """The click rate, or recent popularity where impressions and clicks are not both logged."""

    name = "click"

    def rate(self, facts: Facts) -> Floats:
        was_shown = facts.counts[:, counted.IMPRESSIONS] > 0
        clicks = (facts.counts[:, counted.TIED_CLICKS] + facts.counts[:, counted.LOOSE_CLICKS]) * was_shown
        if not clicks.any():
            return facts.popularity(counted.WEEKS)
        return facts.smoothed(clicks, counted.exposures(facts.counts) * was_shown, PRIOR_EXPOSURES)


class Depth:
    name = "depth"

    def rate(self, facts: Facts) -> Floats:
        return facts.smoothed(facts.counts[:, counted.DEPTH], facts.counts[:, counted.DEPTHS], PRIOR_DEPTHS)


class Novelty:
    name = "novelty"

    def rate(self, facts: Facts) -> Floats:
        return 1 - facts.popularity(counted.YEARS)


class Value:
    """The listed value, or else the mean of its events', against the catalogue's 99th percentile."""

    name = "value"

    def rate(self, facts: Facts) -> Floats:
        observed = facts.counts[:, counted.VALUE] / np.maximum(facts.counts[:, counted.VALUES], 1e-12)
        values = np.maximum(np.where(np.isnan(facts.values), observed, facts.values), 0)
        return np.minimum(values / np.quantile(values[values > 0], 0.99), 1) if values.any() else values


TRAITS: tuple[Trait, ...] = (Click(), Depth(), Novelty(), Value())
# The order of prices, weights and measures throughout the engine.
OBJECTIVES = (*(trait.name for trait in TRAITS), "diversity")
MEASURES = (*OBJECTIVES, "relevance")


def traits_of(facts: Facts) -> Floats:
    return np.stack([trait.rate(facts) for trait in TRAITS], axis=1)
